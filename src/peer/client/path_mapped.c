/* `mapped`: the reader maps the source and copies. The owner hears of it only if it has to say
 * which layers are ready or whether an alias was written, or has yet to show that it is alive.
 *
 * A GPU pool is mapped by CUDA IPC. Unlike shared memory it is good only while its owner lives and
 * has not freed it, so the owner vouches for it before the first byte and after the last. */
#include "net/mapping.h"
#include "peer/client/pull.h"
#include "xfer/aliases.h"

/* The first is the page of the export's word, and the others are pools. */
static mst_mapping **mappings_of(const mst_pull *pull, size_t *count)
{
    *count = pull->held.size / sizeof(mst_mapping *);
    return (mst_mapping **)(void *)pull->held.data;
}

static muster_status hold(mst_pull *pull, const mst_segment_key *key, mst_mapping **mapping,
                          mst_error *error)
{
    MST_TRY(mst_mapping_hold(pull->port.conn, key, mapping, error));
    mst_put(&pull->held, mapping, sizeof *mapping);
    if (!pull->held.failed)
        return MUSTER_OK;
    mst_mapping_release(*mapping);
    return mst_no_memory(error);
}

static muster_status revoked(const mst_pull *pull, mst_error *error)
{
    return mst_fail(error, pull->gone->status, "%s", pull->gone->text);
}

static muster_status pool_gone(const mst_part *part, mst_error *error)
{
    return mst_fail(error, MUSTER_ERR_EXPIRED, "pool \"%s\" was destroyed",
                    part->info[MST_FROM]->name);
}

/* ---- Within reach of our GPUs ---------------------------------------------------------------- */

/* No context is made for a transfer, so the GPU is one that has a pool; -1 if none has. */
static int reading_gpu(const mst_pull *pull, const mst_part *part)
{
    const muster_pool *to = part->pool[MST_TO];
    return to->info.tier == MUSTER_DEVICE ? to->device : pull->context->tiers.home;
}

static muster_status import(mst_pull *pull, mst_part *part, mst_mapping *mapping, mst_error *error)
{
    mst_tiers *tiers = &pull->context->tiers;
    const mst_pool_info *from = part->info[MST_FROM];
    mst_import_params params = {
        mst_gpu_cuda(tiers->gpu),    reading_gpu(pull, part), from->segment,
        from->tier == MUSTER_DEVICE, from->shape.base_count,  from->shape.base_bytes};
    part->import = mst_import_hold(&tiers->importer, &mapping->imports, &params);
    return part->import ? MUSTER_OK : mst_no_memory(error);
}

/* Until a host pool is pinned, and if it cannot be, the CPU takes its bytes to staging. */
static void use_if_pinned(mst_pull *pull, mst_part *part, mst_mapping *mapping)
{
    mst_error ignored;
    if (!import(pull, part, mapping, &ignored) && !mst_import_check(part->import, NULL, &ignored)) {
        part->bases[MST_FROM] = part->import->bases;
        return;
    }
    mst_import_release(part->import);
    part->import = NULL;
}

/* PENDING until all GPU pools are open. */
static muster_status open_gpu_pools(mst_pull *pull, mst_error *error)
{
    size_t count;
    mst_mapping **mapping = mappings_of(pull, &count);
    for (size_t i = 0; i < pull->flow->count; i++) {
        mst_part *part = &pull->flow->parts[i];
        mapping += mst_flow_changes_pool(pull->flow, i, MST_FROM);
        if (part->bases[MST_FROM])
            continue;
        if (!part->import)
            MST_TRY(import(pull, part, *mapping, error));
        muster_status status = mst_import_check(part->import, &pull->importing, error);
        if (status == MUSTER_PENDING)
            return status;
        if (status != MUSTER_OK)
            return mst_error_within(error, "pool \"%s\"", part->info[MST_FROM]->name);
        part->bases[MST_FROM] = part->import->bases;
    }
    return MUSTER_OK;
}

static void release_imports(mst_pull *pull)
{
    mst_list_remove(&pull->importing.node);
    for (mst_part *part = pull->flow->parts; part != pull->flow->parts + pull->flow->count;
         part++) {
        mst_import_release(part->import);
        part->import = NULL;
        part->bases[MST_FROM] = NULL;
    }
}

/* ---- The path -------------------------------------------------------------------------------- */

static muster_status bind_source(mst_pull *pull, mst_part *part, mst_mapping *mapping,
                                 mst_error *error)
{
    const mst_pool_info *from = part->info[MST_FROM];
    if (!pull->flow->arrays)
        part->versions[MST_FROM] = (void *)(mapping->segment.data + mst_pool_versions_offset(from));
    if (from->tier == MUSTER_DEVICE && reading_gpu(pull, part) < 0)
        return mst_fail(error, MUSTER_ERR_UNSUPPORTED,
                        "only a worker that has a GPU pool can map the GPU pool \"%s\"",
                        from->name);
    if (from->tier == MUSTER_DEVICE)
        return MUSTER_OK;
    part->bases[MST_FROM] = &mapping->segment.data;
    if (part->info[MST_TO]->tier == MUSTER_DEVICE)
        use_if_pinned(pull, part, mapping);
    return MUSTER_OK;
}

static muster_status begin(mst_pull *pull, mst_error *error)
{
    mst_mapping *mapping;
    if (hold(pull, &pull->handle.word.page, &mapping, error))
        return error->status == MUSTER_ERR_EXPIRED ? revoked(pull, error) : error->status;
    if (!mst_valid_word_is_set(&pull->handle.word, &mapping->segment))
        return revoked(pull, error);
    for (size_t i = 0; i < pull->flow->count; i++) {
        mst_part *part = &pull->flow->parts[i];
        if (mst_flow_changes_pool(pull->flow, i, MST_FROM) &&
            hold(pull, &part->info[MST_FROM]->segment, &mapping, error))
            return error->status == MUSTER_ERR_EXPIRED ? pool_gone(part, error) : error->status;
        MST_TRY(bind_source(pull, part, mapping, error));
    }
    pull->importing.wake = &pull->task;
    pull->owner_checks =
        !pull->pipeline.on_host[MST_FROM] || mst_flow_is_aliased(pull->flow, MST_FROM);
    pull->may_move =
        !pull->handle.layered && !pull->owner_checks && mst_conn_reach(pull->port.conn)->answered;
    if (!pull->may_move)
        mst_pull_open(pull);
    return MUSTER_OK;
}

/* Nothing has moved yet, so another path can still take it all. */
static muster_status fall_back(mst_pull *pull, mst_error *error)
{
    mst_log(MST_INFO, "cannot use the mapped path: %s", error->text);
    MST_TRY(mst_pull_change_path(pull, error));
    mst_task_post_slice(pull->context->loop, &pull->task);
    return MUSTER_PENDING;
}

static muster_status move(mst_pull *pull, mst_error *error)
{
    if (!pull->pipeline.on_host[MST_FROM] && pull->flow->left == pull->flow->bytes) {
        muster_status status = open_gpu_pools(pull, error);
        if (status != MUSTER_OK)
            return status == MUSTER_PENDING ? status : fall_back(pull, error);
    }
    return mst_pipeline_copy(&pull->pipeline, error);
}

static muster_status confirm(mst_pull *pull, mst_error *error)
{
    if (!pull->owner_checks) /* or else the owner sends its digests */
        MST_TRY(mst_pipeline_digest(&pull->pipeline, MST_FROM, error));
    release_imports(pull);
    size_t count;
    mst_mapping **mapping = mappings_of(pull, &count);
    if (!mst_valid_word_is_set(&pull->handle.word, &(*mapping)->segment))
        return revoked(pull, error);
    for (size_t i = 0; i < pull->flow->count; i++)
        if (mst_flow_changes_pool(pull->flow, i, MST_FROM) &&
            !mst_segment_sealed(&(*++mapping)->segment))
            return pool_gone(&pull->flow->parts[i], error);
    if (pull->owner_checks)
        mst_pull_ask(pull);
    else if (mst_flow_is_aliased(pull->flow, MST_FROM))
        return mst_fail(error, MUSTER_ERR_BUSY,
                        "a pool or state was laid over the source while it was being read");
    return MUSTER_OK;
}

static void release(mst_pull *pull)
{
    release_imports(pull);
    size_t count;
    mst_mapping **mappings = mappings_of(pull, &count);
    for (size_t i = 0; i < count; i++)
        mst_mapping_release(mappings[i]);
    for (size_t i = 0; i < pull->flow->count; i++)
        pull->flow->parts[i].versions[MST_FROM] = NULL;
}

const mst_path_ops mst_mapped_path = {
    .begin = begin, .move = move, .confirm = confirm, .release = release};
