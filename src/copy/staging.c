#include "copy/staging.h"

#include <stdlib.h>
#include <sys/mman.h>

#define STALL_TIME (100 * MST_MS)

enum {
    BERTHS_PER_SHARE = 256 /* at most, which keeps the search for a gap short */
};

typedef struct mst_account {
    mst_staging *staging;
    const void *key;
    mst_list node;
    mst_list waiting;
    size_t held, count;
} account;

static char *map(size_t size)
{
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    madvise(data, size, MADV_HUGEPAGE);
    return data;
}

bool mst_staging_open(mst_staging *staging)
{
    if (!staging->arena)
        staging->arena = map(staging->size);
    return staging->arena != NULL;
}

/* ---- Placing --------------------------------------------------------------------------------- */

/* The lowest gap, so that the same few pages serve again and stay in the cache. */
static bool place_inside(mst_staging *staging, mst_berth *berth)
{
    char *start = staging->arena;
    mst_list *next = staging->inside.next;
    for (; next != &staging->inside; next = next->next) {
        const mst_berth *other = MST_OWNER(next, mst_berth, node);
        if ((size_t)(other->data - start) >= berth->size)
            break;
        start = other->data + other->size;
    }
    if ((size_t)(staging->arena + staging->size - start) < berth->size)
        return false;
    mst_list_remove(&berth->node);
    mst_list_append(next, &berth->node);
    berth->data = start;
    return true;
}

/* What counts against those that are written off. One that could never be inside does not. */
static size_t overdraft(const mst_staging *staging, const mst_berth *berth)
{
    return berth->outside && berth->size <= staging->size ? berth->size : 0;
}

static void place_outside(mst_staging *staging, mst_berth *berth)
{
    mst_list_remove(&berth->node);
    berth->data = map(berth->size);
    berth->outside = berth->data != NULL;
    staging->outside += overdraft(staging, berth);
}

static bool is_within_share(const account *its, size_t size)
{
    return !its->count ||
           (its->count < BERTHS_PER_SHARE && its->held + size <= mst_staging_share(its->staging));
}

/* For the first that waits in its account. */
static bool grant(mst_berth *berth)
{
    account *its = berth->account;
    mst_staging *staging = its->staging;
    if (!berth->urgent && !is_within_share(its, berth->size))
        return false;
    if (!mst_staging_open(staging) || !place_inside(staging, berth)) {
        if (berth->size <= staging->size && staging->outside >= staging->written_off &&
            staging->arena)
            return false;
        place_outside(staging, berth);
    }
    berth->refused = !berth->data;
    its->held += berth->size;
    its->count++;
    staging->held += berth->size;
    staging->stats->staging_peak = MST_MAX(staging->stats->staging_peak, staging->held);
    return true;
}

/* ---- Waiting --------------------------------------------------------------------------------- */

static mst_berth *first_waiting(const account *its)
{
    return mst_list_empty(&its->waiting) ? NULL : MST_OWNER(its->waiting.next, mst_berth, node);
}

/* The accounts take turns. One whose berth finds no gap holds the others up, or small berths would
 * starve it. */
static mst_berth *next_in_line(const mst_staging *staging)
{
    mst_berth *next = NULL;
    MST_LIST_EACH (node, &staging->accounts) {
        const account *its = MST_OWNER(node, account, node);
        mst_berth *first = first_waiting(its);
        if (first && first->urgent)
            return first;
        if (first && !next && is_within_share(its, first->size))
            next = first;
    }
    return next;
}

static void serve(mst_task *task)
{
    mst_staging *staging = MST_OWNER(task, mst_staging, serve);
    mst_berth *berth;
    while ((berth = next_in_line(staging)) && grant(berth)) {
        mst_list_remove(&berth->account->node);
        mst_list_append(&staging->accounts, &berth->account->node);
        mst_timer_stop(staging->loop, &staging->stalled);
        berth->granted(berth);
    }
    if (!berth)
        mst_timer_stop(staging->loop, &staging->stalled);
    else if (!staging->stalled.set)
        mst_timer_start(staging->loop, &staging->stalled, mst_now() + STALL_TIME);
}

/* What is held waits for peers or stores that may never answer, or for those who wait here. So as
 * much again may be had outside the arena, until it comes back. */
static void on_stalled(mst_timer *timer)
{
    mst_staging *staging = MST_OWNER(timer, mst_staging, stalled);
    bool any = staging->working > 0;
    MST_LIST_EACH (node, &staging->inside) {
        mst_berth *berth = MST_OWNER(node, mst_berth, node);
        if (!staging->working && !berth->written_off) {
            any = berth->written_off = true;
            staging->written_off += berth->size;
        }
    }
    mst_berth *next = any ? NULL : next_in_line(staging);
    if (next && !next->written_off) { /* and if that stands still too, one berth at a time */
        next->written_off = true;
        staging->written_off += next->size;
    }
    mst_task_post(staging->loop, &staging->serve);
}

/* ---- Berths ---------------------------------------------------------------------------------- */

static account *account_for(mst_staging *staging, const void *key)
{
    MST_LIST_EACH (node, &staging->accounts)
        if (MST_OWNER(node, account, node)->key == key)
            return MST_OWNER(node, account, node);
    account *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return NULL;
    *fresh = (account){.staging = staging, .key = key};
    mst_list_init(&fresh->waiting);
    mst_list_append(&staging->accounts, &fresh->node);
    return fresh;
}

bool mst_berth_claim(mst_berth *berth, mst_staging *staging, size_t size, mst_claim_terms terms)
{
    account *its = account_for(staging, terms.account);
    *berth = (mst_berth){.granted = berth->granted,
                         .size = MST_ROUND_UP(size, MST_STAGING_ALIGN),
                         .account = its,
                         .refused = !its,
                         .urgent = terms.urgent};
    if (!its)
        return true;
    mst_list_append(terms.urgent ? its->waiting.next : &its->waiting, &berth->node);
    if (next_in_line(staging) == berth && grant(berth))
        return true;
    mst_task_post(staging->loop, &staging->serve);
    return false;
}

void mst_berth_drop(mst_berth *berth)
{
    account *its = berth->account;
    if (!its)
        return;
    mst_staging *staging = its->staging;
    if (berth->data || berth->refused) {
        its->held -= berth->size;
        its->count--;
        staging->held -= berth->size;
    }
    if (berth->outside)
        munmap(berth->data, berth->size);
    staging->outside -= overdraft(staging, berth);
    staging->written_off -= berth->written_off ? berth->size : 0;
    mst_list_remove(&berth->node);
    *berth = (mst_berth){.granted = berth->granted};
    if (!its->count && mst_list_empty(&its->waiting)) {
        mst_list_remove(&its->node);
        free(its);
    }
    mst_task_post(staging->loop, &staging->serve);
}

/* ---- Life ------------------------------------------------------------------------------------ */

void mst_staging_init(mst_staging *staging, mst_loop *loop, mst_stats *stats, size_t size)
{
    *staging = (mst_staging){.loop = loop,
                             .stats = stats,
                             .size = size - size % MST_STAGING_ALIGN,
                             .serve.run = serve,
                             .stalled.fire = on_stalled};
    mst_list_init(&staging->accounts);
    mst_list_init(&staging->inside);
}

void mst_staging_free(mst_staging *staging)
{
    if (staging->arena && !staging->held)
        munmap(staging->arena, staging->size);
}
