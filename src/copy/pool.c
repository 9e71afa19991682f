#include "copy/pool.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/hash.h"
#include "base/params.h"

void mst_put_pool_info(mst_buffer *buffer, const mst_pool_info *info)
{
    mst_put_string(buffer, info->name);
    mst_put_u64(buffer, info->id);
    mst_put_u32(buffer, info->hidden);
    mst_put_segment_key(buffer, &info->segment);
    mst_put_shape(buffer, &info->shape);
}

muster_status mst_get_pool_info(mst_reader *reader, mst_pool_info *info, mst_error *error)
{
    const char *name = mst_get_string(reader);
    MST_TRY(mst_name_check(name, "pool name", error));
    snprintf(info->name, sizeof info->name, "%s", name);
    info->id = mst_get_u64(reader);
    info->hidden = mst_get_u32(reader);
    info->segment = mst_get_segment_key(reader);
    MST_TRY(mst_get_shape(reader, &info->shape, error));
    if (info->segment.seal &&
        (info->shape.base_count != 1 || info->shape.base_bytes > info->segment.size))
        return mst_fail(error, MUSTER_ERR_INVALID, "pool \"%s\" is larger than its memory", name);
    return MUSTER_OK;
}

static muster_status check_tier(const muster_pool_params *params, mst_error *error)
{
    if (params->tier == MUSTER_DEVICE || params->tier == MUSTER_DISK)
        return mst_fail(error, MUSTER_ERR_UNSUPPORTED, "muster %s has only MUSTER_HOST pools",
                        muster_version());
    if (params->tier != MUSTER_HOST)
        return mst_fail(error, MUSTER_ERR_INVALID, "%d is not a tier", (int)params->tier);
    if (params->path)
        return mst_fail(error, MUSTER_ERR_INVALID, "only a MUSTER_DISK pool has a path");
    return MUSTER_OK;
}

static muster_status adopt(muster_pool *pool, void *const *bases, mst_error *error)
{
    for (uint64_t i = 0; i < pool->info.shape.base_count; i++) {
        if (!bases[i])
            return mst_fail(error, MUSTER_ERR_INVALID, "base pointer %" PRIu64 " is NULL", i);
        pool->bases[i] = bases[i];
    }
    return MUSTER_OK;
}

static muster_status allocate(muster_pool *pool, const mst_settings *settings, mst_error *error)
{
    size_t size = pool->info.shape.base_bytes;
    if (mst_segment_create(&pool->segment, size, settings->huge_pages, error) == MUSTER_OK) {
        pool->info.segment = pool->segment.key;
        pool->bases[0] = pool->segment.data;
        return MUSTER_OK;
    }
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return mst_fail(error, MUSTER_ERR_RESOURCE, "cannot allocate %zu bytes: %s", size,
                        strerror(errno));
    mst_log(MST_WARN, "peers cannot map pool \"%s\": %s", pool->info.name, error->text);
    pool->bases[0] = pool->unshared = memory;
    return MUSTER_OK;
}

static muster_status build(muster_pool *pool, const muster_pool_params *params,
                           const mst_settings *settings, mst_error *error)
{
    MST_TRY(check_tier(params, error));
    MST_TRY(mst_shape_init(&pool->info.shape, params, error));
    pool->bases = calloc(pool->info.shape.base_count, sizeof *pool->bases);
    if (!pool->bases)
        return mst_no_memory(error);
    if (!params->blocks)
        return MUSTER_OK;
    return params->bases ? adopt(pool, params->bases, error) : allocate(pool, settings, error);
}

muster_status mst_pool_create(const muster_pool_params *params, const mst_settings *settings,
                              muster_pool **result, mst_error *error)
{
    MST_TRY(mst_name_check(params->name, "pool name", error));
    muster_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return mst_no_memory(error);
    snprintf(pool->info.name, sizeof pool->info.name, "%s", params->name);
    pool->info.id = mst_random();
    pool->info.hidden = params->hidden;
    if (build(pool, params, settings, error)) {
        mst_pool_destroy(pool);
        return mst_error_within(error, "pool \"%s\"", params->name);
    }
    *result = pool;
    return MUSTER_OK;
}

void mst_pool_destroy(muster_pool *pool)
{
    if (!pool)
        return;
    mst_segment_close(&pool->segment);
    if (pool->unshared)
        munmap(pool->unshared, pool->info.shape.base_bytes);
    free(pool->bases);
    free(pool);
}
