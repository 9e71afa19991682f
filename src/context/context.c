#include "context/context.h"

#include <stdlib.h>

#include "mem/allocation.h"
#include "net/mapping.h"
#include "net/rdma.h"
#include "state/state.h"
#include "store/store.h"

#define DRAIN_TIME MST_SECOND

enum {
    CACHE_BYTES = 256 << 20
};

void mst_context_init(mst_context *context, mst_loop *loop, const mst_settings *settings)
{
    *context = (mst_context){.loop = loop, .settings = settings};
    mst_tiers_init(&context->tiers, loop, settings, &context->stats);
    mst_list_init(&context->stores);
    mst_list_init(&context->pools);
    mst_cache_init(&context->cache, CACHE_BYTES);
    mst_list_init(&context->replicas);
    mst_list_init(&context->load_windows);
    mst_list_init(&context->saves);
    mst_list_init(&context->reads);
    mst_list_init(&context->inbounds);
}

static muster_status make_region(mst_link *link, muster_pool *pool, mst_error *error)
{
    if (pool->region)
        return MUSTER_OK;
    const mst_shape *shape = &pool->info.shape;
    struct iovec *bases = calloc(shape->base_count + 1, sizeof *bases);
    if (!bases)
        return mst_no_memory(error);
    for (size_t i = 0; i < shape->base_count; i++)
        bases[i] = (struct iovec){pool->bases[i], mst_pool_span(pool, i)};
    muster_status status = mst_region_create(
        link, bases, shape->base_count, pool->info.tier == MUSTER_DEVICE, &pool->region, error);
    free(bases);
    return status;
}

muster_status mst_context_register(mst_context *context, const mst_flow *flow, mst_end end,
                                   size_t *done, mst_error *error)
{
    for (; *done < flow->count; ++*done) {
        muster_pool *pool = flow->parts[*done].pool[end];
        MST_TRY(make_region(context->link, pool, error));
        ucs_status_t refusal = pool->region->refusal;
        muster_status status = mst_region_register(pool->region, error);
        if (refusal != pool->region->refusal)
            mst_log(MST_WARN, "pool \"%s\" cannot use the rdma path: %s", pool->info.name,
                    error->text);
        MST_TRY(status);
    }
    return MUSTER_OK;
}

static muster_status register_there(const mst_cuda *cuda, void *region, mst_error *error)
{
    (void)cuda;
    return mst_region_register_all(region, error);
}

/* Before any card tells of the pool, since a peer chooses its path by that. */
static void register_gpu_pool(mst_context *context, muster_pool *pool)
{
    if (pool->info.tier != MUSTER_DEVICE || !pool->info.shape.base_bytes || !context->link ||
        !(context->settings->paths & MST_PATH_BIT(MST_RDMA)) ||
        !mst_link_reaches_gpus(context->link))
        return;
    mst_error error;
    pool->info.registered = !make_region(context->link, pool, &error) &&
                            !mst_gpu_visit(mst_gpu_cuda(context->tiers.gpu), pool->device,
                                           register_there, pool->region, &error);
    if (!pool->info.registered)
        mst_log(MST_WARN, "peers reach pool \"%s\" through staging: %s", pool->info.name,
                error.text);
}

muster_status mst_context_link(mst_context *context, mst_error *error)
{
    if (context->link)
        return MUSTER_OK;
    MST_TRY(
        mst_link_create(context->loop, context->settings, &context->stats, &context->link, error));
    MST_LIST_EACH (node, &context->pools)
        register_gpu_pool(context, MST_OWNER(node, muster_pool, node));
    return MUSTER_OK;
}

static bool is_quiet(void *argument)
{
    mst_context *context = argument;
    return mst_list_empty(&context->inbounds);
}

void mst_context_drain(mst_context *context)
{
    mst_link_shut(context->link);
    mst_loop_wait(context->loop, is_quiet, context, mst_now() + DRAIN_TIME);
    mst_loop_wait(context->loop, mst_allocations_ended, &context->tiers, MST_NEVER);
}

void mst_context_close(mst_context *context)
{
    MST_LIST_EACH (node, &context->pools) {
        muster_pool *pool = MST_OWNER(node, muster_pool, node);
        mst_loop_wait(context->loop, mst_pool_idle, pool, MST_NEVER);
        mst_region_destroy(pool->region);
    }
    mst_link_destroy(context->link);
}

void mst_context_free(mst_context *context)
{
    MST_LIST_EACH (node, &context->stores)
        mst_store_close(MST_OWNER(node, mst_store, node));
    MST_LIST_EACH (node, &context->pools)
        mst_pool_destroy(MST_OWNER(node, muster_pool, node));
    mst_cache_free(&context->cache);
    mst_tiers_free(&context->tiers);
    mst_trace_close(context->trace);
    mst_stats_free(&context->stats);
    mst_valid_table_free(&context->valid_table);
    mst_map_free(&context->pools_by_name);
}

static muster_pool *pool_named(const mst_context *context, const char *name)
{
    mst_named *found = mst_map_find_named(&context->pools_by_name, name);
    return found ? MST_OWNER(found, muster_pool, by_name) : NULL;
}

void mst_context_note_aliases(const mst_context *context, muster_pool *pool)
{
    MST_LIST_EACH (node, &context->pools) {
        muster_pool *other = MST_OWNER(node, muster_pool, node);
        if (!pool->state && !other->state)
            mst_pools_note_aliasing(pool, other);
        else if (!pool->state)
            mst_pool_note_state(pool, &other->state->binding.spans);
        else if (!other->state)
            mst_pool_note_state(other, &pool->state->binding.spans);
    }
}

muster_status mst_context_add_pool(mst_context *context, muster_pool *pool, mst_error *error)
{
    if (pool_named(context, pool->info.name))
        return mst_fail(error, MUSTER_ERR_ID_NOT_UNIQUE, "this worker has a pool \"%s\" already",
                        pool->info.name);
    register_gpu_pool(context, pool);
    mst_context_note_aliases(context, pool);
    mst_list_append(&context->pools, &pool->node);
    mst_map_add_named(&context->pools_by_name, &pool->by_name, pool->info.name);
    context->pool_changes++;
    return MUSTER_OK;
}

void mst_context_unshare_pool(mst_context *context, muster_pool *pool)
{
    mst_region_destroy(pool->region);
    pool->region = NULL;
    mst_segment_unseal(&pool->segment); /* or a peer could map it again once it has let go */
    if (context->link && pool->info.segment.seal)
        mst_link_unmap(context->link, &pool->info.segment);
}

void mst_context_remove_pool(mst_context *context, muster_pool *pool)
{
    mst_context_unshare_pool(context, pool);
    mst_list_remove(&pool->node);
    mst_map_remove(&context->pools_by_name, &pool->by_name.node);
    context->pool_changes++;
    mst_loop_wait(context->loop, mst_pool_idle, pool, MST_NEVER);
}

muster_status mst_context_find_pool(const mst_context *context, const char *name,
                                    muster_pool **pool, mst_error *error)
{
    *pool = pool_named(context, name);
    if (!*pool)
        return mst_fail(error, MUSTER_ERR_NOT_FOUND,
                        "no pool \"%s\": call muster_pool_create first", name);
    return MUSTER_OK;
}

muster_status mst_context_bind(const mst_context *context, mst_part *part, mst_end end,
                               bool even_hidden, mst_error *error)
{
    muster_pool *pool = pool_named(context, part->info[end]->name);
    if (!pool || pool->info.id != part->info[end]->id || pool->state ||
        (pool->info.hidden && !even_hidden))
        return mst_fail(error, MUSTER_ERR_EXPIRED,
                        "pool \"%s\" was destroyed since the card was made", part->info[end]->name);
    mst_part_set_pool(part, end, pool);
    return MUSTER_OK;
}
