/* A pool: a shape with memory, or a file, behind it. */
#ifndef MST_MEM_POOL_H
#define MST_MEM_POOL_H

#include <stdatomic.h>

#include "layout/overlap.h"
#include "mem/disk/disk.h"
#include "mem/tiers.h"
#include "mem/versions.h"
#include "util/map.h"
#include "util/segment.h"

/* What others need to know of a pool. */
typedef struct mst_pool_info {
    char name[MST_NAME_MAX + 1];
    uint64_t id; /* random: another pool of the same name has another */
    muster_tier tier;
    bool hidden;
    bool registered; /* on a GPU, and UCX can reach it there */
    mst_shape shape;

    /* If its memory can be mapped. The tier tells what the segment starts with: the bytes of a host
     * pool, or the IPC handles of a GPU pool. The versions follow. */
    mst_segment_key segment;
} mst_pool_info;

size_t mst_pool_versions_offset(const mst_pool_info *info); /* in its segment */

void mst_put_pool_info(mst_buffer *buffer, const mst_pool_info *info);
muster_status mst_get_pool_info(mst_reader *outer, mst_pool_info *info, mst_error *error);

const char *mst_tier_name(muster_tier tier);

typedef enum mst_pinning {
    MST_UNTRIED,
    MST_PAGEABLE,
    MST_PINNED, /* by its owner */
    MST_PINNED_BY_US
} mst_pinning;

/* Counts the pool's own reference to its memory, and those of muster_pool_hold. The last to be
 * released frees the memory. */
struct muster_hold {
    atomic_size_t count;
    unsigned lineage;
};

struct muster_pool {
    mst_pool_info info;
    mst_tiers *tiers;
    char **bases;     /* on disk, addresses that no memory has: they only tell blocks apart */
    uint64_t *spans;  /* the bytes at each base; NULL if each has the shape's base_bytes */
    bool allocated;   /* by the library */
    size_t fragments; /* of pipelines, and whatever else must end before it can go */

    uintptr_t lowest, highest; /* its memory lies between these addresses */
    mst_versions *versions;    /* in the segment, if it has one */
    struct mst_guard *guards;
    size_t guard_count;

    mst_segment segment; /* as in its info */
    mst_pinning pinning;
    int device;
    mst_cuda cuda; /* to free its memory, which may outlast the tiers */
    mst_ipc_export ipc;
    muster_hold hold;
    mst_disk *disk;

    /* For the modules above. */
    muster *worker;
    mst_list node;
    mst_named by_name;
    size_t users; /* requests and pins, which make it BUSY */
    struct mst_region *region;
    struct mst_state *state; /* if it is a state's handle */
};

/* Outside the loop, since these take a while. */
muster_status mst_pool_create(const muster_pool_params *params, mst_tiers *tiers,
                              muster_pool **pool, mst_error *error);
void mst_pool_destroy(muster_pool *pool);
void mst_hold_release(muster_hold *hold);

/* For a state's boxes: a pool of the caller's memory whose bases each have a length of their own.
 */
muster_status mst_pool_create_ragged(const muster_pool_params *params, const uint64_t *spans,
                                     mst_tiers *tiers, muster_pool **pool, mst_error *error);

static inline uint64_t mst_pool_span(const muster_pool *pool, uint64_t base)
{
    return pool->spans ? pool->spans[base] : pool->info.shape.base_bytes;
}

/* INVALID, with the guard's name, if the caller's memory has moved. */
muster_status mst_pool_check_guards(const muster_pool *pool, mst_error *error);

/* Marks both as aliased if they may share a byte. */
void mst_pools_note_aliasing(muster_pool *one, muster_pool *other);

/* Marks it as aliased if it may share a byte with a state's memory. */
void mst_pool_note_state(muster_pool *pool, const mst_address_set *memory);

/* For mst_loop_wait: nothing that the library began is still at work on it. */
bool mst_pool_idle(void *pool);

/* What differs between tiers. `close` also takes a pool that `open` has failed on. */
typedef struct mst_tier_ops {
    const char *name;
    muster_status (*open)(muster_pool *pool, const muster_pool_params *params, mst_error *error);
    void (*close)(muster_pool *pool);       /* may be NULL */
    void (*free_memory)(muster_pool *pool); /* if it is `allocated`; the tiers may be gone */
} mst_tier_ops;

extern const mst_tier_ops mst_host_tier, mst_device_tier;

/* Outside the loop, for a host pool once the worker has a GPU pool. The library's own memory is
 * pinned if it can be; the caller's is only looked at. */
mst_pinning mst_pool_pin(const muster_pool *pool);

/* What kind of memory a pool's bases lead to, and on which GPU. INVALID if they differ in that. */
muster_status mst_pool_examine(const muster_pool *pool, mst_cuda_pointer *kind, mst_error *error);

#endif
