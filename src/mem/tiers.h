/* What a worker's pools share: its staging, its copying threads and its GPUs. */
#ifndef MST_MEM_TIERS_H
#define MST_MEM_TIERS_H

#include "mem/cuda/gpu.h"
#include "mem/cuda/import.h"
#include "mem/host/parallel_copy.h"
#include "mem/staging.h"
#include "util/map.h"

typedef struct mst_tiers {
    mst_loop *loop;
    const mst_settings *settings;
    mst_stats *stats;
    mst_staging staging;
    mst_parallel_copy *copiers;
    mst_workqueue *allocator; /* see mem/allocation.h; NULL until it is needed */
    size_t allocations;       /* that it has */
    mst_list accesses;        /* the flows that read or write the pools now */
    mst_map write_locks;      /* the blocks that they write */
    mst_list state_locks;     /* the memory that operations on states use */

    pthread_mutex_t lock;   /* for loading CUDA */
    _Atomic(mst_gpu *) gpu; /* NULL until it is needed */
    _Atomic int home;       /* the first GPU with a pool, through which memory is pinned; or -1 */
    bool lacks_gpus;        /* CUDA is loaded, but of no use */
    mst_importer importer;
} mst_tiers;

void mst_tiers_init(mst_tiers *tiers, mst_loop *loop, const mst_settings *settings,
                    mst_stats *stats);
void mst_tiers_free(mst_tiers *tiers); /* outside the loop, once the pools are gone */

/* From anywhere. Loads CUDA, unless it is loaded. */
muster_status mst_tiers_gpu(mst_tiers *tiers, mst_gpu **gpu, mst_error *error);

/* Inside the loop. Whether a GPU may be at work for the process, with or without a pool on it. */
bool mst_tiers_may_use_gpus(mst_tiers *tiers);

/* Outside the loop, for each pool on a GPU. The first pins the staging, and the first on each
 * device loads the kernel. */
muster_status mst_tiers_settle(mst_tiers *tiers, int device, mst_error *error);

/* Outside the loop, once `home` is set. A GPU reaches only pinned memory at full speed. */
muster_status mst_tiers_pin(mst_tiers *tiers, void *memory, size_t size, mst_error *error);
void mst_tiers_unpin(mst_tiers *tiers, void *memory);

#endif
