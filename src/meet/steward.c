#include "meet/steward.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The members' keys, counted. A survivor has a rank in the present view, and a joiner has none. */
typedef struct census {
    int survivors, survivors_ready;
    int joiners_ready;
    int joiners_expected; /* came during this generation, and have yet to ask */
    int asker;            /* a survivor that is ready; or -1 */
    int64_t newest;
} census;

static census take_census(const mst_roll *roll, const mst_list *members)
{
    census count = {.asker = -1};
    MST_LIST_EACH (node, members) {
        const mst_entry *entry = MST_OWNER(node, mst_entry, node);
        mst_standing standing;
        if (!mst_standing_read(entry, &standing))
            continue;
        int rank = mst_lineup_rank(roll->lineup, entry->created);
        bool ready = mst_standing_ready(&standing, roll->lineup, rank);
        count.survivors += rank >= 0;
        count.survivors_ready += rank >= 0 && ready;
        count.joiners_ready += rank < 0 && ready;
        count.joiners_expected += !ready && entry->created > roll->view_revision;
        count.newest = MST_MAX(count.newest, entry->created);
        if (ready && count.asker < 0)
            count.asker = rank;
    }
    return count;
}

/* The size of a generation for which that many are at hand; 0 if they are too few. */
static int size_for(const mst_roster_terms *terms, int members)
{
    uint32_t size = MST_MIN((uint32_t)members, terms->max);
    size -= size % terms->multiple_of;
    return size >= terms->min ? (int)size : 0;
}

/* ---- Waiting for more ------------------------------------------------------------------------ */

/* Whether `span` from `start` has yet to pass. */
static bool within(mst_time start, mst_time span, mst_time now, mst_time *wake)
{
    if (start == MST_NEVER || now - start >= span)
        return false;
    if (span != MST_NEVER)
        *wake = MST_MIN(*wake, start + span);
    return true;
}

static void note_arrivals(mst_steward *steward, const mst_roll *roll, const census *count,
                          mst_time now)
{
    if (steward->term != roll->steward_revision || steward->view_revision != roll->view_revision) {
        steward->term = roll->steward_revision;
        steward->view_revision = steward->newest = roll->view_revision;
        steward->arrived_at = steward->enough_since = MST_NEVER;
        mst_buffer_free(&steward->draft);
    }
    if (count->newest > steward->newest) {
        steward->newest = count->newest;
        steward->arrived_at = now;
    }
}

/* The size that the next generation should have; 0 while there are too few, or more may come. Only
 * a recent arrival makes it wait, so survivors and spares go on at once after a death. */
static int choose_size(mst_steward *steward, const census *count, mst_time now, mst_time *wake)
{
    int at_hand = count->survivors + count->joiners_ready;
    if (count->joiners_expected && within(steward->arrived_at, steward->patience, now, wake))
        at_hand += count->joiners_expected;
    int size = size_for(&steward->terms, at_hand);
    if (size <= count->survivors || steward->arrived_at == MST_NEVER) {
        steward->enough_since = MST_NEVER;
        return size;
    }
    steward->enough_since = MST_MIN(steward->enough_since, steward->arrived_at);
    bool full = size == size_for(&steward->terms, (int)steward->terms.max);
    return !full && within(steward->enough_since, steward->settle, now, wake) ? 0 : size;
}

/* ---- Notices --------------------------------------------------------------------------------- */

/* The lowest rank whose key is gone. Without the memory to find it, 0. */
static int first_gone(const mst_lineup *lineup, const mst_list *members)
{
    bool *present = calloc((size_t)lineup->count, sizeof *present);
    if (!present)
        return 0;
    MST_LIST_EACH (node, members) {
        int rank = mst_lineup_rank(lineup, MST_OWNER(node, mst_entry, node)->created);
        if (rank >= 0)
            present[rank] = true;
    }
    int rank = 0;
    while (rank < lineup->count - 1 && present[rank])
        rank++;
    free(present);
    return rank;
}

static mst_notice choose_notice(const mst_roll *roll, const mst_list *members, const census *count,
                                int size)
{
    if (!roll->lineup || roll->notice.cause >= MST_GONE)
        return roll->notice;
    if (count->survivors < roll->lineup->count)
        return (mst_notice){MST_GONE, first_gone(roll->lineup, members)};
    if (count->asker >= 0)
        return (mst_notice){MST_ASKED, count->asker};
    return (mst_notice){size > count->survivors ? MST_ROOM : MST_NOT_DUE, 0};
}

/* ---- The next view --------------------------------------------------------------------------- */

static void draft(mst_steward *steward, const mst_roll *roll, const mst_list *members,
                  int64_t since, int ready, int size)
{
    mst_candidate *candidates = calloc((size_t)ready, sizeof *candidates), *next = candidates;
    if (!candidates) {
        steward->draft.failed = true;
        return;
    }
    size_t id_at = strlen(roll->base) + strlen(MST_ROLL_MEMBERS);
    MST_LIST_EACH (node, members) {
        const mst_entry *entry = MST_OWNER(node, mst_entry, node);
        int rank = mst_lineup_rank(roll->lineup, entry->created);
        mst_standing standing;
        if (mst_standing_read(entry, &standing) &&
            mst_standing_ready(&standing, roll->lineup, rank))
            *next++ = (mst_candidate){entry->key + id_at, entry->created, rank,
                                      standing.preferred_rank, standing.data};
    }
    mst_put_lineup(&steward->draft, roll->generation + 1, roll->lineup, candidates, ready, size);
    steward->pages_written = 0;
    steward->stays = false;
    for (int i = 0; i < size; i++)
        steward->stays |= candidates[i].since == since;
    free(candidates);
}

static void put_page(mst_steward *steward, const mst_roll *roll, mst_txn *txn)
{
    size_t page = steward->pages_written++, start = page * steward->page_size;
    mst_txn_put(
        txn, MST_KEY("%s" MST_ROLL_PAGES "%" PRIu64 "/%zu", roll->base, roll->generation + 1, page),
        steward->draft.data + start, MST_MIN(steward->page_size, steward->draft.size - start), 0);
}

/* A steward that is left a spare steps down, since no transport would tell of its death. */
static void put_view(mst_steward *steward, const mst_roll *roll, mst_txn *txn)
{
    const char *key = MST_ROLL_KEY(roll, MST_ROLL_VIEW);
    if (steward->pages_written)
        mst_txn_put_text(txn, key,
                         MST_KEY("{\"generation\":\"%" PRIu64 "\",\"pages\":%zu}",
                                 roll->generation + 1, steward->pages_written),
                         0);
    else
        mst_txn_put_buffer(txn, key, &steward->draft, 0);
    mst_txn_delete(
        txn, mst_under(MST_KEY("%s" MST_ROLL_PAGES "%" PRIu64 "/", roll->base, roll->generation)));
    mst_roll_clear_generation(roll, txn);
    if (!steward->stays)
        mst_txn_delete(txn, mst_only(MST_ROLL_KEY(roll, MST_ROLL_STEWARD)));
    mst_buffer_free(&steward->draft);
}

static void write_draft(mst_steward *steward, const mst_roll *roll, mst_txn *txn)
{
    size_t size = steward->draft.size;
    mst_roll_if_current(roll, txn);
    if (size > steward->page_size && size > steward->pages_written * steward->page_size &&
        !steward->draft.failed)
        put_page(steward, roll, txn);
    else
        put_view(steward, roll, txn);
}

bool mst_steward_decide(mst_steward *steward, const mst_roll *roll, const mst_list *members,
                        int64_t since, mst_time now, mst_txn *txn, mst_time *wake)
{
    census count = take_census(roll, members);
    note_arrivals(steward, roll, &count, now);
    int size = choose_size(steward, &count, now, wake);
    int ready = count.survivors_ready + count.joiners_ready;
    bool drafting = steward->draft.size > 0;
    bool can_form = size && ready >= size && count.survivors_ready == count.survivors;
    mst_notice notice = choose_notice(roll, members, &count, size);
    if (!drafting && !can_form && notice.cause == roll->notice.cause)
        return false;

    mst_txn_if_revision(txn, MST_ROLL_KEY(roll, MST_ROLL_STEWARD), steward->term);
    if (!drafting && can_form)
        draft(steward, roll, members, since, ready, size);
    if (drafting || can_form)
        write_draft(steward, roll, txn);
    else
        mst_roll_swap_notice(roll, txn, notice);
    return true;
}

void mst_steward_free(mst_steward *steward)
{
    mst_buffer_free(&steward->draft);
}
