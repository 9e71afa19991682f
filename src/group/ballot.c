/* The words of a round:
 *  - the backlog past the frontier, with a low bit cleared for each doubling, so that the AND gives
 *    the largest;
 *  - a bit for each fresh number: it has been submitted;
 *  - the votes, sixteen to a word;
 *  - for each fresh number, the fingerprint and its complement. Their ANDs still complement each
 *    other only if all fingerprints are equal. */
#include "group/ballot.h"

#include <string.h>

enum {
    FRESH_LEAST = 4,
    FRESH_MOST = 4096,
    VOTE_BITS = 4,
    VOTE_MASK = (1 << VOTE_BITS) - 1,
    VOTES_PER_WORD = 64 / VOTE_BITS
};

/* Where each part starts. */
typedef struct layout {
    size_t submitted, votes, fingerprints, end;
} layout;

static layout layout_of(const mst_ballot *ballot)
{
    layout at = {.submitted = 1};
    at.votes = at.submitted + (ballot->fresh + 63) / 64;
    at.fingerprints =
        at.votes + (ballot->known + ballot->fresh + VOTES_PER_WORD - 1) / VOTES_PER_WORD;
    at.end = at.fingerprints + 2 * ballot->fresh;
    return at;
}

void mst_ballot_init(mst_ballot *ballot)
{
    *ballot = (mst_ballot){.fresh = FRESH_LEAST};
    mst_list_init(&ballot->votes);
}

void mst_ballot_add(mst_ballot *ballot, mst_vote *vote)
{
    vote->number = ballot->submitted++;
    vote->all = VOTE_MASK & ~MST_DONE;
    mst_list_append(&ballot->votes, &vote->node);
}

void mst_ballot_remove(mst_ballot *ballot, mst_vote *vote)
{
    ballot->known -= vote->known;
    mst_list_remove(&vote->node);
}

size_t mst_ballot_words(const mst_ballot *ballot)
{
    return layout_of(ballot).end;
}

static void clear_bits(uint64_t *votes, size_t slot, unsigned bits)
{
    votes[slot / VOTES_PER_WORD] &= ~((uint64_t)bits << slot % VOTES_PER_WORD * VOTE_BITS);
}

void mst_ballot_fill(const mst_ballot *ballot, uint64_t *words)
{
    layout at = layout_of(ballot);
    memset(words, 0xff, at.end * sizeof *words);
    for (size_t room = FRESH_LEAST;
         room < ballot->submitted - ballot->frontier && room < FRESH_MOST; room *= 2)
        words[0] <<= 1;

    const mst_list *node = ballot->votes.next;
    for (size_t slot = 0; slot < ballot->known + ballot->fresh; slot++) {
        size_t fresh = slot - ballot->known;
        if (node == &ballot->votes) {
            clear_bits(words + at.votes, slot, MST_DONE);
            words[at.submitted + fresh / 64] &= ~(UINT64_C(1) << fresh % 64);
            continue;
        }
        const mst_vote *vote = MST_OWNER(node, mst_vote, node);
        clear_bits(words + at.votes, slot, ~vote->mine & VOTE_MASK);
        if (!vote->known && vote->fingerprint) {
            words[at.fingerprints + 2 * fresh] = vote->fingerprint;
            words[at.fingerprints + 2 * fresh + 1] = ~vote->fingerprint;
        }
        node = node->next;
    }
}

bool mst_ballot_count(mst_ballot *ballot, const uint64_t *words)
{
    layout at = layout_of(ballot);
    size_t known = ballot->known, slot = 0;
    for (mst_list *node = ballot->votes.next;
         node != &ballot->votes && slot < known + ballot->fresh; node = node->next, slot++) {
        mst_vote *vote = MST_OWNER(node, mst_vote, node);
        uint64_t word = words[at.votes + slot / VOTES_PER_WORD];
        vote->all = word >> slot % VOTES_PER_WORD * VOTE_BITS & VOTE_MASK;
        size_t fresh = slot - known;
        if (vote->known || !(words[at.submitted + fresh / 64] >> fresh % 64 & 1))
            continue;
        const uint64_t *pair = &words[at.fingerprints + 2 * fresh];
        vote->mismatch = (pair[0] | pair[1]) != UINT64_MAX;
        vote->known = true;
        ballot->known++;
        ballot->frontier++;
    }
    ballot->fresh = FRESH_LEAST;
    for (uint64_t backlog = words[0]; !(backlog & 1) && ballot->fresh < FRESH_MOST; backlog >>= 1)
        ballot->fresh *= 2;
    return ballot->known > known;
}
