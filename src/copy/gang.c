#include "copy/gang.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/settings.h"
#include "copy/host.h"

#define SPIN (100 * MST_US) /* between two slices of one copy, a helper stays awake */

enum {
    SLICE_ALONE = 1 << 20,
    SHARE = 256 << 10,
    SHARES_EACH = 4 /* so that a helper that wakes late holds nobody up */
};

struct mst_gang {
    pthread_mutex_t lock;
    pthread_cond_t more;
    atomic_bool ending;

    mst_copy_job job;
    bool streams;
    mst_cursor starts[MST_COPY_THREADS_MAX * SHARES_EACH];
    atomic_int open, unfinished; /* shares */

    unsigned helpers;
    pthread_t threads[MST_COPY_THREADS_MAX];
};

static bool copy_a_share(mst_gang *gang)
{
    int open = gang->open;
    while (open && !atomic_compare_exchange_weak(&gang->open, &open, open - 1))
        continue;
    if (!open)
        return false;
    mst_copy_job job = gang->job;
    mst_cursor cursor = gang->starts[open - 1];
    job.cursor = &cursor;
    job.size = MST_MIN(job.size - (uint64_t)(open - 1) * SHARE, SHARE);
    mst_host_run(job, gang->streams);
    gang->unfinished--;
    return true;
}

static void *help(void *argument)
{
    mst_gang *gang = argument;
    prctl(PR_SET_NAME, "muster-copy");
    while (!gang->ending) {
        pthread_mutex_lock(&gang->lock);
        while (!gang->open && !gang->ending)
            pthread_cond_wait(&gang->more, &gang->lock);
        pthread_mutex_unlock(&gang->lock);
        for (mst_time until = mst_now() + SPIN; mst_now() < until;)
            if (copy_a_share(gang))
                until = mst_now() + SPIN;
            else
                sched_yield();
    }
    return NULL;
}

uint64_t mst_gang_slice(const mst_gang *gang)
{
    return gang ? (uint64_t)(gang->helpers + 1) * SHARES_EACH * SHARE : SLICE_ALONE;
}

void mst_gang_copy(mst_gang *gang, mst_copy_job job, bool streams)
{
    if (!gang || job.size <= SLICE_ALONE) {
        mst_host_run(job, streams);
        return;
    }
    int shares = 0;
    for (uint64_t at = 0; at < job.size; at += SHARE) {
        gang->starts[shares++] = *job.cursor;
        mst_cursor_skip(job.cursor, MST_MIN(job.size - at, SHARE));
    }
    gang->job = job;
    gang->streams = streams;
    gang->unfinished = shares;
    pthread_mutex_lock(&gang->lock);
    gang->open = shares;
    pthread_mutex_unlock(&gang->lock);
    pthread_cond_broadcast(&gang->more);
    while (gang->unfinished)
        if (!copy_a_share(gang))
            sched_yield();
}

muster_status mst_gang_create(mst_loop *loop, unsigned threads, mst_gang **result, mst_error *error)
{
    if (threads < 2)
        return MUSTER_OK;
    mst_gang *gang = *result = calloc(1, sizeof *gang);
    if (!gang)
        return mst_no_memory(error);
    pthread_mutex_init(&gang->lock, NULL);
    pthread_cond_init(&gang->more, NULL);
    for (; gang->helpers < threads - 1; gang->helpers++)
        MST_TRY(mst_loop_spawn(loop, help, gang, &gang->threads[gang->helpers], error));
    return MUSTER_OK;
}

void mst_gang_destroy(mst_gang *gang)
{
    if (!gang)
        return;
    pthread_mutex_lock(&gang->lock);
    gang->ending = true;
    pthread_mutex_unlock(&gang->lock);
    pthread_cond_broadcast(&gang->more);
    for (unsigned i = 0; i < gang->helpers; i++)
        pthread_join(gang->threads[i], NULL);
    pthread_cond_destroy(&gang->more);
    pthread_mutex_destroy(&gang->lock);
    free(gang);
}
