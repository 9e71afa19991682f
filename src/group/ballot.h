/* What one round's AND-reduce carries, and what its result means. Pure: no I/O.
 *
 * Operations are numbered in the order of their calls. One that every rank has submitted is
 * *known*. A round has four bits for each known operation that is undecided, and four bits and a
 * fingerprint for each of the next few numbers; how many of those is agreed in the round before.
 * So all ranks work out the same length, whatever each has submitted. */
#ifndef MST_BALLOT_H
#define MST_BALLOT_H

#include <stdint.h>

#include "base/list.h"

/* A round yields the AND of these over all ranks. */
enum {
    MST_DONE = 1 << 0,  /* this rank's part is over; never set for one that it has not submitted */
    MST_GOOD = 1 << 1,  /* it has not failed */
    MST_GO_ON = 1 << 2, /* it does not ask the others to stop */
    MST_QUIET = 1 << 3  /* it has nothing to report with the verdict */
};

typedef struct mst_vote {
    mst_list node;
    uint64_t number;
    uint64_t fingerprint; /* of the call; 0 matches any */
    unsigned mine;

    /* From the last round. */
    unsigned all;
    bool known, mismatch;
} mst_vote;

typedef struct mst_ballot {
    mst_list votes; /* undecided, by number */
    uint64_t submitted;
    uint64_t frontier; /* the operations below it are known */
    size_t known;      /* of `votes` */
    size_t fresh;      /* numbers from the frontier on that the next round covers */
} mst_ballot;

void mst_ballot_init(mst_ballot *ballot);
void mst_ballot_add(mst_ballot *ballot, mst_vote *vote); /* gives it the next number */

/* Every rank removes the same votes between two rounds. */
void mst_ballot_remove(mst_ballot *ballot, mst_vote *vote);

size_t mst_ballot_words(const mst_ballot *ballot);
void mst_ballot_fill(const mst_ballot *ballot, uint64_t *words);

/* Takes in a round's result. Votes may have been added since it was filled. Returns whether any
 * became known. */
bool mst_ballot_count(mst_ballot *ballot, const uint64_t *words);

#endif
