#include "ops/pool_refs.h"

#include <stdlib.h>

#include "group/group.h"

mst_run mst_run_of(const muster_blocks *blocks, const mst_pool_info *pool)
{
    return (mst_run){.pool = pool->name,
                     .shape = &pool->shape,
                     .ids = blocks->ids,
                     .count = blocks->count,
                     .first_token = blocks->first_token};
}

muster_status mst_pool_refs_take(mst_pool_refs *refs, const mst_op *op, size_t first, size_t step,
                                 mst_error *error)
{
    size_t count = op->call.list_count / step;
    if (count && !(refs->block_lists = reallocarray(NULL, count, sizeof *refs->block_lists)))
        return mst_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        const muster_blocks *blocks = &op->call.lists[first + i * step];
        mst_block_list *block_list = &refs->block_lists[i];
        MST_TRY(mst_context_find_pool(op->group->context, blocks->pool, &block_list->pool, error));
        if (block_list->pool->state && !mst_call_is_whole(&op->call, first + i * step))
            return mst_fail(
                error, MUSTER_ERR_INVALID,
                "\"%s\" is a state, which moves whole: it takes no blocks, keys or layers, "
                "and no MUSTER_PER_RANK",
                blocks->pool);
        block_list->pool->users++;
        refs->count++;
        block_list->run = mst_run_of(blocks, &block_list->pool->info);
        MST_TRY(mst_run_check(&block_list->run, error));
        MST_TRY(mst_pool_check_guards(block_list->pool, error));
    }
    return MUSTER_OK;
}

muster_status mst_pool_refs_check_distinct(const mst_pool_refs *refs, mst_error *error)
{
    mst_run *runs = calloc(refs->count + 1, sizeof *runs);
    uint64_t *tokens = calloc(refs->count + 1, sizeof *tokens);
    for (size_t i = 0; runs && tokens && i < refs->count; i++) {
        runs[i] = refs->block_lists[i].run;
        if (runs[i].count)
            tokens[i] = runs[i].count * runs[i].shape->extent[MST_TOKEN] - runs[i].first_token;
    }
    muster_status status =
        runs && tokens ? mst_runs_distinct(runs, tokens, refs->count, error) : mst_no_memory(error);
    free(runs);
    free(tokens);
    return status;
}

static void mark(mst_pool_refs *refs, bool undecided)
{
    for (size_t i = 0; refs->undecided != undecided && i < refs->count; i++)
        if (refs->block_lists[i].run.count)
            mst_versions_mark_undecided(refs->block_lists[i].pool->versions,
                                        &refs->block_lists[i].run, undecided);
    refs->undecided = undecided;
}

void mst_pool_refs_mark_undecided(mst_pool_refs *refs)
{
    mark(refs, true);
}

void mst_pool_refs_release(mst_pool_refs *refs)
{
    mark(refs, false);
    for (size_t i = 0; i < refs->count; i++)
        refs->block_lists[i].pool->users--;
    free(refs->block_lists);
    *refs = (mst_pool_refs){0};
}
