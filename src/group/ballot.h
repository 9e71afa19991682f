/* What one round's AND-reduce carries, and what its result means. Pure: no I/O.
 *
 * Operations are numbered in the order of their calls. One that every rank has submitted is
 * *known*. A round has four bits for each known operation that is undecided, and four bits and a
 * fingerprint for each of the next few numbers; how many of those is agreed in the round before.
 * So all ranks work out the same length, whatever each has submitted.
 *
 * The bits of known operations stay packed between rounds, so one that has no news costs a round
 * next to nothing. */
#ifndef MST_BALLOT_H
#define MST_BALLOT_H

#include <stdint.h>

#include "base/list.h"

#define MST_NO_VOTE UINT64_MAX

/* A round yields the AND of these over all ranks. */
enum {
    MST_DONE = 1 << 0,  /* this rank's part is over; never set for one that it has not submitted */
    MST_GOOD = 1 << 1,  /* it has not failed */
    MST_GO_ON = 1 << 2, /* it does not ask the others to stop */
    MST_QUIET = 1 << 3  /* it has nothing to report with the verdict */
        ,
    MST_UNDERWAY = MST_GOOD | MST_GO_ON | MST_QUIET
};

/* Zero it, and set the fingerprint. */
typedef struct mst_vote {
    uint64_t fingerprint; /* of the call; 0 matches any */
    mst_list node;
    uint64_t number;
    size_t slot; /* once it is known */
    unsigned mine;

    /* From the last round. */
    unsigned all;
    bool known, mismatch;
    mst_list stirred;
} mst_vote;

typedef struct mst_ballot {
    mst_list votes; /* undecided, by number */
    uint64_t submitted;
    uint64_t frontier; /* the operations below it are known */
    size_t fresh;      /* numbers from the frontier on that the next round covers */
    mst_vote *unknown; /* the first; or NULL */
    size_t unknown_done, unknown_stopping;

    mst_vote **slots; /* the known ones in order, with gaps */
    uint64_t *mine, *all;
    size_t slot_count, gaps, room;
} mst_ballot;

void mst_ballot_init(mst_ballot *ballot);
void mst_ballot_free(mst_ballot *ballot);
void mst_ballot_add(mst_ballot *ballot, mst_vote *vote); /* gives it the next number */
void mst_ballot_cast(mst_ballot *ballot, mst_vote *vote, unsigned mine);

/* Every rank does these to the same votes between two rounds. */
void mst_ballot_restart(mst_ballot *ballot, mst_vote *vote);
void mst_ballot_remove(mst_ballot *ballot, mst_vote *vote);

/* Readies the next round, and returns its length in words; 0 if memory ran out. */
size_t mst_ballot_prepare(mst_ballot *ballot);
void mst_ballot_fill(const mst_ballot *ballot, uint64_t *words);

/* Takes in a round's result, and lists the votes that it has news of. Votes may have been added or
 * cast since it was filled. Returns whether any became known. */
bool mst_ballot_count(mst_ballot *ballot, const uint64_t *words, mst_list *stirred);

bool mst_ballot_any_done(const mst_ballot *ballot); /* on this rank */

/* The first that this rank wants stopped, which no round has told yet; or MST_NO_VOTE. */
uint64_t mst_ballot_first_objection(const mst_ballot *ballot);

#endif
