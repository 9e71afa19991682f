#include "mem/pool.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/fork.h"
#include "util/hash.h"
#include "util/params.h"

/* ---- The tiers ------------------------------------------------------------------------------- */

static muster_status open_disk(muster_pool *pool, const muster_pool_params *params,
                               mst_error *error)
{
    static _Atomic uintptr_t unused_addresses = UINT64_C(1) << 62;
    if (!params->path || !*params->path)
        return mst_fail(error, MUSTER_ERR_INVALID, "a MUSTER_DISK pool needs the path of its file");
    MST_TRY(mst_disk_create(&pool->tiers->staging, &pool->info.shape, params->path,
                            pool->tiers->settings->disk_io, &pool->disk, error));
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed */
    pool->bases[0] = (char *)atomic_fetch_add(&unused_addresses, pool->info.shape.base_bytes);
    return MUSTER_OK;
}

static void close_disk(muster_pool *pool)
{
    mst_disk_destroy(pool->disk);
}

static const mst_tier_ops disk_tier = {"disk", open_disk, .close = close_disk};

static const mst_tier_ops *const tier_ops[] = {
    [MUSTER_HOST] = &mst_host_tier, [MUSTER_DEVICE] = &mst_device_tier, [MUSTER_DISK] = &disk_tier};

const char *mst_tier_name(muster_tier tier)
{
    return tier_ops[tier]->name;
}

/* ---- On the wire ----------------------------------------------------------------------------- */

size_t mst_pool_versions_offset(const mst_pool_info *info)
{
    if (info->tier == MUSTER_DEVICE)
        return MST_ROUND_UP(mst_ipc_handles_size(info->shape.base_count), 64);
    return mst_versions_offset(&info->shape);
}

static bool fits_in_segment(const mst_pool_info *info)
{
    const mst_shape *shape = &info->shape;
    uint64_t size = info->segment.size;
    bool starts_well = info->tier == MUSTER_HOST
                           ? shape->base_count == 1 && shape->base_bytes <= size
                           : info->tier == MUSTER_DEVICE &&
                                 shape->base_count <= size / sizeof(struct mst_ipc_base);
    return starts_well && mst_pool_versions_offset(info) + mst_versions_size(shape) <= size;
}

void mst_put_pool_info(mst_buffer *buffer, const mst_pool_info *info)
{
    size_t record = mst_begin_blob(buffer);
    mst_put_string(buffer, info->name);
    mst_put_u64(buffer, info->id);
    mst_put_u32(buffer, info->tier);
    mst_put_u32(buffer, info->hidden);
    mst_put_u32(buffer, info->registered);
    mst_put_segment_key(buffer, &info->segment);
    mst_put_shape(buffer, &info->shape);
    mst_end_blob(buffer, record);
}

muster_status mst_get_pool_info(mst_reader *outer, mst_pool_info *info, mst_error *error)
{
    mst_reader record = mst_get_blob(outer), *reader = &record;
    const char *name = mst_get_string(reader);
    MST_TRY(mst_name_check(name, "pool name", error));
    snprintf(info->name, sizeof info->name, "%s", name);
    info->id = mst_get_u64(reader);
    uint32_t tier = mst_get_u32(reader);
    if (tier >= MST_COUNT(tier_ops))
        return mst_fail(error, MUSTER_ERR_INVALID, "pool \"%s\" is on an unknown tier", name);
    info->tier = (muster_tier)tier;
    info->hidden = mst_get_u32(reader);
    info->registered = mst_get_u32(reader);
    info->segment = mst_get_segment_key(reader);
    MST_TRY(mst_get_shape(reader, &info->shape, error));
    if (info->segment.seal && !fits_in_segment(info))
        return mst_fail(error, MUSTER_ERR_INVALID, "pool \"%s\" is larger than its memory", name);
    return MUSTER_OK;
}

/* ---- Guards and aliases ---------------------------------------------------------------------- */

typedef struct mst_guard {
    const volatile uintptr_t *word;
    uintptr_t value;
    char *name;
} guard;

static muster_status keep_guards(muster_pool *pool, const muster_pool_params *params,
                                 mst_error *error)
{
    if (!params->guard_count)
        return MUSTER_OK;
    if (!params->guards || !params->bases)
        return mst_fail(error, MUSTER_ERR_INVALID, "a guard_count needs guards, and bases");
    if (!(pool->guards = calloc(params->guard_count, sizeof *pool->guards)))
        return mst_no_memory(error);
    for (; pool->guard_count < params->guard_count; pool->guard_count++) {
        const muster_guard *given = &params->guards[pool->guard_count];
        MST_TRY(mst_name_check(given->name, "guard's name", error));
        if (!given->word)
            return mst_fail(error, MUSTER_ERR_INVALID, "the guard of %s has no word", given->name);
        pool->guards[pool->guard_count] = (guard){given->word, *given->word, strdup(given->name)};
        if (!pool->guards[pool->guard_count].name)
            return mst_no_memory(error);
    }
    return MUSTER_OK;
}

muster_status mst_pool_check_guards(const muster_pool *pool, mst_error *error)
{
    for (size_t i = 0; i < pool->guard_count; i++)
        if (*pool->guards[i].word != pool->guards[i].value)
            return mst_fail(error, MUSTER_ERR_INVALID,
                            "pool \"%s\": %s has moved or been freed since the pool was made: "
                            "make the pool again",
                            pool->info.name, pool->guards[i].name);
    return MUSTER_OK;
}

static void find_bounds(muster_pool *pool)
{
    pool->lowest = UINTPTR_MAX;
    for (uint64_t i = 0; i < pool->info.shape.base_count; i++) {
        uintptr_t start = (uintptr_t)pool->bases[i];
        pool->lowest = MST_MIN(pool->lowest, start);
        pool->highest = MST_MAX(pool->highest, start + pool->info.shape.base_bytes);
    }
}

static bool reaches_into(const muster_pool *pool, uintptr_t start, uintptr_t end)
{
    for (uint64_t i = 0; i < pool->info.shape.base_count; i++)
        if ((uintptr_t)pool->bases[i] < end &&
            start < (uintptr_t)pool->bases[i] + pool->info.shape.base_bytes)
            return true;
    return false;
}

void mst_pools_note_aliasing(muster_pool *one, muster_pool *other)
{
    if (one->lowest >= other->highest || other->lowest >= one->highest)
        return;
    for (uint64_t i = 0; i < one->info.shape.base_count; i++) {
        uintptr_t start = (uintptr_t)one->bases[i];
        if (reaches_into(other, start, start + one->info.shape.base_bytes)) {
            mst_versions_mark_aliased(one->versions);
            mst_versions_mark_aliased(other->versions);
            return;
        }
    }
}

void mst_pool_note_state(muster_pool *pool, const mst_address_set *memory)
{
    for (uint64_t i = 0; pool->versions && i < pool->info.shape.base_count; i++) {
        uintptr_t start = (uintptr_t)pool->bases[i];
        if (mst_address_set_meets(memory,
                                  (mst_address_range){start, start + pool->info.shape.base_bytes}))
            mst_versions_mark_aliased(pool->versions);
    }
}

/* ---- Life ------------------------------------------------------------------------------------ */

static muster_status check_tier(const muster_pool_params *params, mst_error *error)
{
    if ((unsigned)params->tier >= MST_COUNT(tier_ops))
        return mst_fail(error, MUSTER_ERR_INVALID, "%d is not a tier", (int)params->tier);
    if (params->path && params->tier != MUSTER_DISK)
        return mst_fail(error, MUSTER_ERR_INVALID, "only a MUSTER_DISK pool has a path");
    if (params->bases && params->tier == MUSTER_DISK)
        return mst_fail(error, MUSTER_ERR_INVALID, "a MUSTER_DISK pool has no base pointers");
    if (params->device && params->tier != MUSTER_DEVICE)
        return mst_fail(error, MUSTER_ERR_INVALID, "only a MUSTER_DEVICE pool has a device");
    if (params->base_count && !params->bases && params->blocks)
        return mst_fail(error, MUSTER_ERR_INVALID, "base_count is %zu, but bases is NULL",
                        params->base_count);
    return MUSTER_OK;
}

static muster_status build(muster_pool *pool, const muster_pool_params *params, mst_error *error)
{
    MST_TRY(check_tier(params, error));
    pool->info.tier = params->tier;
    MST_TRY(mst_shape_init(&pool->info.shape, params, error));
    pool->bases = calloc(pool->info.shape.base_count, sizeof *pool->bases);
    if (!pool->bases)
        return mst_no_memory(error);
    if (!params->blocks)
        return MUSTER_OK;
    for (uint64_t i = 0; params->bases && i < pool->info.shape.base_count; i++)
        if (!(pool->bases[i] = params->bases[i]))
            return mst_fail(error, MUSTER_ERR_INVALID, "base pointer %" PRIu64 " is NULL", i);
    MST_TRY(keep_guards(pool, params, error));
    MST_TRY(tier_ops[params->tier]->open(pool, params, error));
    find_bounds(pool);
    if (!pool->versions && !(pool->versions = calloc(1, mst_versions_size(&pool->info.shape))))
        return mst_no_memory(error);
    return MUSTER_OK;
}

static muster_status keep_spans(muster_pool *pool, const uint64_t *spans, size_t count,
                                mst_error *error)
{
    if (!spans)
        return MUSTER_OK;
    if (!(pool->spans = reallocarray(NULL, count, sizeof *spans)))
        return mst_no_memory(error);
    memcpy(pool->spans, spans, count * sizeof *spans);
    return MUSTER_OK;
}

muster_status mst_pool_create(const muster_pool_params *params, mst_tiers *tiers,
                              muster_pool **pool, mst_error *error)
{
    return mst_pool_create_ragged(params, NULL, tiers, pool, error);
}

muster_status mst_pool_create_ragged(const muster_pool_params *params, const uint64_t *spans,
                                     mst_tiers *tiers, muster_pool **result, mst_error *error)
{
    MST_TRY(mst_name_check(params->name, "pool name", error));
    muster_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return mst_no_memory(error);
    snprintf(pool->info.name, sizeof pool->info.name, "%s", params->name);
    pool->info.id = mst_random();
    pool->info.hidden = params->hidden;
    pool->tiers = tiers;
    pool->hold = (muster_hold){1, mst_lineage()};
    if (keep_spans(pool, spans, params->base_count, error) || build(pool, params, error)) {
        mst_pool_destroy(pool);
        return mst_error_within(error, "pool \"%s\"", params->name);
    }
    *result = pool;
    return MUSTER_OK;
}

bool mst_pool_idle(void *pool)
{
    return !((muster_pool *)pool)->fragments && mst_disk_idle(((muster_pool *)pool)->disk);
}

void mst_pool_destroy(muster_pool *pool)
{
    if (!pool)
        return;
    if (tier_ops[pool->info.tier]->close)
        tier_ops[pool->info.tier]->close(pool);
    mst_hold_release(&pool->hold);
}

void mst_hold_release(muster_hold *hold)
{
    muster_pool *pool = MST_OWNER(hold, muster_pool, hold);
    if (hold->lineage != mst_lineage() || --hold->count)
        return;
    if (!pool->segment.data)
        free(pool->versions);
    for (size_t i = 0; i < pool->guard_count; i++)
        free(pool->guards[i].name);
    free(pool->guards);
    if (pool->allocated)
        tier_ops[pool->info.tier]->free_memory(pool);
    free(pool->bases);
    free(pool->spans);
    free(pool);
}
