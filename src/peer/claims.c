#include "peer/claims.h"

#include <inttypes.h>
#include <stdlib.h>

/* One block of one part. */
typedef struct mst_claim {
    mst_map_node node;
    mst_claims *holder;
    const mst_part *part;
    uint64_t first_token, end_token;
} claim;

static bool meet(uint64_t first, uint64_t count, uint64_t other_first, uint64_t other_count)
{
    return first < other_first + other_count && other_first < first + count;
}

static bool collide(const claim *one, const claim *other)
{
    const mst_slice *a = &one->part->slice, *b = &other->part->slice;
    return one->part->pool[MST_TO] == other->part->pool[MST_TO] &&
           meet(a->to_layer, a->layers, b->to_layer, b->layers) &&
           meet(a->to_head, a->heads, b->to_head, b->heads) &&
           one->first_token < other->end_token && other->first_token < one->end_token;
}

/* Within a pool, keys are equal only for the same block. */
static mst_claims *try_add(mst_map *table, claim *fresh, uint64_t block)
{
    uint64_t key = fresh->part->info[MST_TO]->id + block;
    for (mst_map_node *node = mst_map_find(table, key); node; node = mst_map_find_next(node))
        if (collide(fresh, MST_OWNER(node, claim, node)))
            return MST_OWNER(node, claim, node)->holder;
    mst_map_add(table, &fresh->node, key);
    return NULL;
}

static muster_status take_part(mst_claims *claims, mst_map *table, const mst_part *part,
                               mst_claims **rival, mst_error *error)
{
    const mst_run *to = &part->run[MST_TO];
    for (size_t i = 0; i < to->count; i++) {
        claim *fresh = &claims->claims[claims->count];
        *fresh = (claim){.holder = claims, .part = part};
        mst_run_tokens_in(to, part->plan.tokens, i, &fresh->first_token, &fresh->end_token);
        *rival = try_add(table, fresh, to->ids[i]);
        if (*rival == claims)
            return mst_fail(error, MUSTER_ERR_INVALID,
                            "pool \"%s\": block %" PRIu64 " is twice among the destinations",
                            to->pool, to->ids[i]);
        if (*rival)
            return mst_fail(error, MUSTER_ERR_BUSY,
                            "pool \"%s\": a later offload has taken block %" PRIu64, to->pool,
                            to->ids[i]);
        claims->count++;
    }
    return MUSTER_OK;
}

muster_status mst_claims_take(mst_claims *claims, mst_map *table, const mst_flow *flow,
                              mst_claims **rival, mst_error *error)
{
    size_t blocks = 0;
    for (size_t i = 0; i < flow->count; i++)
        blocks += flow->parts[i].run[MST_TO].count;
    claims->claims = malloc((blocks + 1) * sizeof *claims->claims);
    if (!claims->claims)
        return mst_no_memory(error);
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < flow->count && status == MUSTER_OK; i++)
        status = take_part(claims, table, &flow->parts[i], rival, error);
    if (status != MUSTER_OK)
        mst_claims_drop(claims, table);
    return status;
}

void mst_claims_drop(mst_claims *claims, mst_map *table)
{
    for (size_t i = 0; i < claims->count; i++)
        mst_map_remove(table, &claims->claims[i].node);
    free(claims->claims);
    *claims = (mst_claims){0};
}
