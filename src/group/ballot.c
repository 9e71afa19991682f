/* The words of a round:
 *  - the backlog past the frontier, with a low bit cleared for each doubling, so that the AND gives
 *    the largest;
 *  - a bit for each fresh number: it has been submitted;
 *  - the votes, sixteen to a word;
 *  - for each fresh number, the fingerprint and its complement. Their ANDs still complement each
 *    other only if all fingerprints are equal. */
#include "group/ballot.h"

#include <stdlib.h>
#include <string.h>

#define IN_EVERY_SLOT(bits) ((bits)*UINT64_C(0x1111111111111111))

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

static size_t words_for(size_t slots)
{
    return (slots + VOTES_PER_WORD - 1) / VOTES_PER_WORD;
}

static layout layout_of(const mst_ballot *ballot)
{
    layout at = {.submitted = 1};
    at.votes = at.submitted + (ballot->fresh + 63) / 64;
    at.fingerprints = at.votes + words_for(ballot->slot_count + ballot->fresh);
    at.end = at.fingerprints + 2 * ballot->fresh;
    return at;
}

static unsigned get_bits(const uint64_t *votes, size_t slot)
{
    return votes[slot / VOTES_PER_WORD] >> slot % VOTES_PER_WORD * VOTE_BITS & VOTE_MASK;
}

static void set_bits(uint64_t *votes, size_t slot, unsigned bits)
{
    uint64_t change = bits ^ get_bits(votes, slot);
    votes[slot / VOTES_PER_WORD] ^= change << slot % VOTES_PER_WORD * VOTE_BITS;
}

static size_t first_slot_in(size_t word, uint64_t bits)
{
    return word * VOTES_PER_WORD + (size_t)__builtin_ctzll(bits) / VOTE_BITS;
}

static mst_vote *vote_after(const mst_ballot *ballot, const mst_vote *vote)
{
    return vote->node.next == &ballot->votes ? NULL : MST_OWNER(vote->node.next, mst_vote, node);
}

/* ---- Votes ----------------------------------------------------------------------------------- */

/* A slot without a vote is MST_UNDERWAY for ever. */
static void seat(mst_ballot *ballot, size_t slot, mst_vote *vote)
{
    ballot->slots[slot] = vote;
    set_bits(ballot->mine, slot, vote ? vote->mine : MST_UNDERWAY);
    set_bits(ballot->all, slot, vote ? vote->all : MST_UNDERWAY);
    if (vote)
        vote->slot = slot;
}

static void tally_unknown(mst_ballot *ballot, const mst_vote *vote, int change)
{
    ballot->unknown_done += vote->mine & MST_DONE ? (size_t)change : 0;
    ballot->unknown_stopping += vote->mine & MST_GO_ON ? 0 : (size_t)change;
}

void mst_ballot_init(mst_ballot *ballot)
{
    *ballot = (mst_ballot){.fresh = FRESH_LEAST};
    mst_list_init(&ballot->votes);
}

void mst_ballot_free(mst_ballot *ballot)
{
    free(ballot->slots);
    free(ballot->mine);
    free(ballot->all);
}

void mst_ballot_add(mst_ballot *ballot, mst_vote *vote)
{
    vote->number = ballot->submitted++;
    vote->all = vote->mine = MST_UNDERWAY;
    mst_list_append(&ballot->votes, &vote->node);
    if (!ballot->unknown)
        ballot->unknown = vote;
}

void mst_ballot_cast(mst_ballot *ballot, mst_vote *vote, unsigned mine)
{
    if (!vote->known)
        tally_unknown(ballot, vote, -1);
    vote->mine = mine;
    if (vote->known)
        set_bits(ballot->mine, vote->slot, mine);
    else
        tally_unknown(ballot, vote, 1);
}

void mst_ballot_restart(mst_ballot *ballot, mst_vote *vote)
{
    vote->all = vote->mine = MST_UNDERWAY;
    seat(ballot, vote->slot, vote);
}

void mst_ballot_remove(mst_ballot *ballot, mst_vote *vote)
{
    mst_ballot_cast(ballot, vote, MST_UNDERWAY);
    if (vote->known)
        seat(ballot, vote->slot, NULL);
    ballot->gaps += vote->known;
    if (ballot->unknown == vote)
        ballot->unknown = vote_after(ballot, vote);
    mst_list_remove(&vote->node);
    mst_list_remove(&vote->stirred);
}

bool mst_ballot_any_done(const mst_ballot *ballot)
{
    uint64_t any = 0;
    for (size_t word = 0; word < words_for(ballot->slot_count); word++)
        any |= ballot->mine[word];
    return any & IN_EVERY_SLOT(MST_DONE) || ballot->unknown_done;
}

uint64_t mst_ballot_first_objection(const mst_ballot *ballot)
{
    for (size_t word = 0; word < words_for(ballot->slot_count); word++) {
        uint64_t unheard = ~ballot->mine[word] & ballot->all[word] & IN_EVERY_SLOT(MST_GO_ON);
        if (unheard)
            return ballot->slots[first_slot_in(word, unheard)]->number;
    }
    const mst_vote *vote = ballot->unknown_stopping ? ballot->unknown : NULL;
    while (vote && vote->mine & MST_GO_ON)
        vote = vote_after(ballot, vote);
    return vote ? vote->number : MST_NO_VOTE;
}

/* ---- Rounds ---------------------------------------------------------------------------------- */

static void close_gaps(mst_ballot *ballot)
{
    size_t count = 0;
    for (size_t slot = 0; slot < ballot->slot_count; slot++) {
        mst_vote *vote = ballot->slots[slot];
        seat(ballot, slot, NULL);
        if (vote)
            seat(ballot, count++, vote);
    }
    ballot->slot_count = count;
    ballot->gaps = 0;
}

static bool grow_words(uint64_t **words, size_t from, size_t to)
{
    uint64_t *grown = reallocarray(*words, to, sizeof *grown);
    if (!grown)
        return false;
    while (from < to)
        grown[from++] = IN_EVERY_SLOT(MST_UNDERWAY);
    *words = grown;
    return true;
}

static bool grow(mst_ballot *ballot, size_t room)
{
    mst_vote **slots = reallocarray(ballot->slots, room, sizeof *slots);
    if (!slots)
        return false;
    ballot->slots = slots;
    if (!grow_words(&ballot->mine, words_for(ballot->room), words_for(room)) ||
        !grow_words(&ballot->all, words_for(ballot->room), words_for(room)))
        return false;
    ballot->room = room;
    return true;
}

size_t mst_ballot_prepare(mst_ballot *ballot)
{
    if (2 * ballot->gaps > ballot->slot_count)
        close_gaps(ballot);
    size_t needed = ballot->slot_count + ballot->fresh;
    return needed <= ballot->room || grow(ballot, 2 * needed) ? layout_of(ballot).end : 0;
}

void mst_ballot_fill(const mst_ballot *ballot, uint64_t *words)
{
    layout at = layout_of(ballot);
    memset(words, 0xff, at.end * sizeof *words);
    for (size_t room = FRESH_LEAST;
         room < ballot->submitted - ballot->frontier && room < FRESH_MOST; room *= 2)
        words[0] <<= 1;
    memset(words + at.submitted, 0, (at.votes - at.submitted) * sizeof *words);
    memcpy(words + at.votes, ballot->mine, (at.fingerprints - at.votes) * sizeof *words);

    const mst_vote *vote = ballot->unknown;
    for (size_t i = 0; vote && i < ballot->fresh; i++, vote = vote_after(ballot, vote)) {
        words[at.submitted + i / 64] |= UINT64_C(1) << i % 64;
        set_bits(words + at.votes, ballot->slot_count + i, vote->mine);
        if (vote->fingerprint) {
            words[at.fingerprints + 2 * i] = vote->fingerprint;
            words[at.fingerprints + 2 * i + 1] = ~vote->fingerprint;
        }
    }
}

static void count_known(mst_ballot *ballot, const uint64_t *votes, mst_list *stirred)
{
    for (size_t word = 0; word < words_for(ballot->slot_count); word++) {
        for (uint64_t news = votes[word] ^ ballot->all[word]; news; news &= news - 1) {
            size_t slot = first_slot_in(word, news);
            mst_vote *vote = slot < ballot->slot_count ? ballot->slots[slot] : NULL;
            if (!vote || mst_listed(&vote->stirred))
                continue;
            vote->all = get_bits(votes, slot);
            set_bits(ballot->all, slot, vote->all);
            mst_list_append(stirred, &vote->stirred);
        }
    }
}

/* Whatever another rank sends, a vote is not done before this rank's part is. */
static void drop_false_news(mst_ballot *ballot, mst_list *stirred)
{
    MST_LIST_EACH (node, stirred) {
        mst_vote *vote = MST_OWNER(node, mst_vote, stirred);
        if (!vote->known || !(vote->mine & MST_DONE))
            vote->all &= ~MST_DONE;
        if (vote->known)
            set_bits(ballot->all, vote->slot, vote->all);
    }
}

bool mst_ballot_count(mst_ballot *ballot, const uint64_t *words, mst_list *stirred)
{
    layout at = layout_of(ballot);
    size_t before = ballot->slot_count;
    count_known(ballot, words + at.votes, stirred);
    mst_vote *vote = ballot->unknown;
    for (size_t i = 0; vote && i < ballot->fresh; i++, vote = vote_after(ballot, vote)) {
        vote->all = get_bits(words + at.votes, before + i);
        if (vote == ballot->unknown && words[at.submitted + i / 64] >> i % 64 & 1) {
            const uint64_t *pair = &words[at.fingerprints + 2 * i];
            vote->mismatch = (pair[0] | pair[1]) != UINT64_MAX;
            vote->known = true;
            tally_unknown(ballot, vote, -1);
            seat(ballot, ballot->slot_count++, vote);
            ballot->unknown = vote_after(ballot, vote);
            ballot->frontier++;
        }
        if (vote->all != MST_UNDERWAY || vote->mismatch)
            mst_list_append(stirred, &vote->stirred);
    }
    drop_false_news(ballot, stirred);
    ballot->fresh = FRESH_LEAST;
    for (uint64_t backlog = words[0]; !(backlog & 1) && ballot->fresh < FRESH_MOST; backlog >>= 1)
        ballot->fresh *= 2;
    return ballot->slot_count > before;
}
