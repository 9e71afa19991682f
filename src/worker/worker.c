#include "worker/worker.h"

#include <stdlib.h>

#include "config.h"

const char *muster_version(void)
{
    return PACKAGE_VERSION;
}

void muster_free(void *memory)
{
    free(memory);
}

static muster_status start(muster *worker, const char *const *settings, mst_error *error)
{
    MST_TRY(mst_settings_read(&worker->settings, settings, error));
    MST_TRY(mst_loop_create(&worker->settings.progress_cpus, &worker->loop, error));
    return mst_requests_init(&worker->requests, worker->loop, error);
}

muster_status muster_open(const char *const *settings, muster **worker)
{
    MST_REQUIRE(worker);
    *worker = calloc(1, sizeof **worker);
    if (!*worker)
        return mst_no_memory(mst_thread_error());
    muster_status status = start(*worker, settings, mst_thread_error());
    if (status != MUSTER_OK) {
        muster_close(*worker);
        *worker = NULL;
    }
    return status;
}

void muster_close(muster *worker)
{
    if (!worker)
        return;
    mst_loop_destroy(worker->loop);
    mst_requests_free(&worker->requests);
    mst_settings_free(&worker->settings);
    free(worker);
}
