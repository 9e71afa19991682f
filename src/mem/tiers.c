#include "mem/tiers.h"

#include <stdatomic.h>

void mst_tiers_init(mst_tiers *tiers, mst_loop *loop, const mst_settings *settings,
                    mst_stats *stats)
{
    *tiers = (mst_tiers){
        .loop = loop, .settings = settings, .stats = stats, .home = -1, .importer.loop = loop};
    mst_staging_init(&tiers->staging, loop, stats, settings->staging_bytes);
    mst_list_init(&tiers->accesses);
    mst_list_init(&tiers->state_locks);
    pthread_mutex_init(&tiers->lock, NULL);
}

void mst_tiers_free(mst_tiers *tiers)
{
    mst_importer_free(&tiers->importer);
    mst_workqueue_destroy(tiers->allocator);
    if (tiers->home >= 0)
        mst_tiers_unpin(tiers, tiers->staging.arena);
    mst_gpu_destroy(tiers->gpu);
    mst_parallel_copy_destroy(tiers->copiers);
    mst_staging_free(&tiers->staging);
    mst_map_free(&tiers->write_locks);
    pthread_mutex_destroy(&tiers->lock);
}

muster_status mst_tiers_gpu(mst_tiers *tiers, mst_gpu **gpu, mst_error *error)
{
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&tiers->lock);
    *gpu = tiers->gpu;
    if (!*gpu)
        status = mst_gpu_create(tiers->loop, tiers->settings->cuda_library, gpu, error);
    tiers->gpu = *gpu;
    pthread_mutex_unlock(&tiers->lock);
    return status;
}

bool mst_tiers_may_use_gpus(mst_tiers *tiers)
{
    mst_gpu *gpu = tiers->gpu;
    mst_error ignored;
    if (!gpu && (tiers->lacks_gpus || !mst_cuda_is_loaded(tiers->settings->cuda_library)))
        return false;
    tiers->lacks_gpus = mst_tiers_gpu(tiers, &gpu, &ignored) == MUSTER_ERR_UNSUPPORTED;
    return !tiers->lacks_gpus;
}

typedef struct memory_range {
    void *memory;
    size_t size;
} memory_range;

static muster_status pin(const mst_cuda *cuda, void *user, mst_error *error)
{
    const memory_range *range = user;
    return mst_cuda_check(
        cuda, cuda->pin(range->memory, range->size, MST_CUDA_PORTABLE | MST_CUDA_MAPPED), "pin it",
        error);
}

static muster_status unpin(const mst_cuda *cuda, void *memory, mst_error *error)
{
    return mst_cuda_check(cuda, cuda->unpin(memory), "unpin it", error);
}

muster_status mst_tiers_pin(mst_tiers *tiers, void *memory, size_t size, mst_error *error)
{
    return mst_gpu_visit(mst_gpu_cuda(tiers->gpu), tiers->home, pin, &(memory_range){memory, size},
                         error);
}

void mst_tiers_unpin(mst_tiers *tiers, void *memory)
{
    mst_error ignored;
    mst_gpu_visit(mst_gpu_cuda(tiers->gpu), tiers->home, unpin, memory, &ignored);
}

muster_status mst_tiers_settle(mst_tiers *tiers, int device, mst_error *error)
{
    mst_staging *staging = &tiers->staging;
    mst_loop_enter(tiers->loop);
    bool mapped = mst_staging_open(staging);
    mst_loop_leave(tiers->loop);
    if (!mapped)
        return mst_fail(error, MUSTER_ERR_RESOURCE,
                        "cannot allocate the %zu bytes of MUSTER_STAGING", staging->size);
    int none = -1;
    if (atomic_compare_exchange_strong(&tiers->home, &none, device) &&
        mst_tiers_pin(tiers, staging->arena, staging->size, error))
        mst_log(MST_WARN, "copies with the GPU will be slow: MUSTER_STAGING: %s", error->text);
    if (tiers->settings->gpu_kernel)
        mst_gpu_load_kernel(tiers->gpu, device);
    return MUSTER_OK;
}
