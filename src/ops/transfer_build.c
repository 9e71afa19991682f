#include "ops/transfer_build.h"

#include <stdlib.h>

#include "layout/overlap.h"
#include "ops/members.h"
#include "util/hash.h"

typedef struct builder {
    mst_op *op;
    const mst_pool_refs *refs;
    mst_list *subs;
    const mst_call *call;
    muster_group *group;
    mst_peer *peer; /* NULL for a copy */
    const mst_verdict *met;
    mst_end mine, theirs; /* for a copy, as for an onboard */

    mst_route route;
    mst_map by_rank;
    const mst_shape **senders;
    mst_run *destinations; /* by move, with their lengths */
    uint64_t *tokens;
    size_t parts;
} builder;

static const mst_block_list *own_block_list(const builder *self, size_t move, mst_end end)
{
    return &self->refs[end].block_lists[move];
}

/* ---- Routes ---------------------------------------------------------------------------------- */

static uint64_t destination_hash(const mst_call *call, size_t move)
{
    uint64_t hash = mst_hash(&call->layers, sizeof call->layers, mst_hash_string(call->peer, 0));
    hash = mst_hash_string(mst_call_side(call, move, MST_FROM)->pool, hash);
    return mst_blocks_hash(mst_call_side(call, move, MST_TO), hash);
}

void mst_put_destinations(mst_buffer *buffer, const mst_call *call)
{
    for (size_t move = 0; move < mst_call_moves(call); move++)
        mst_put_u64(buffer, destination_hash(call, move));
}

/* Leaves out the ranks whose move of this number goes elsewhere. */
static muster_status keep_same_destination(builder *self, size_t move, mst_side *senders,
                                           mst_error *error)
{
    if (!self->senders && !(self->senders = calloc((size_t)senders->size, sizeof *self->senders)))
        return mst_no_memory(error);
    uint64_t hash = destination_hash(self->call, move);
    for (int actor = 0; actor < senders->size; actor++) {
        mst_reader theirs = mst_members_rest(self->group, self->met, actor);
        mst_get(&theirs, move * sizeof hash);
        self->senders[actor] = mst_get_u64(&theirs) == hash ? senders->shapes[actor] : NULL;
    }
    senders->shapes = self->senders;
    return MUSTER_OK;
}

static muster_status route_out(builder *self, size_t move, const mst_side *receivers,
                               mst_error *error)
{
    const mst_run *from = &own_block_list(self, move, MST_FROM)->run;
    bool per_rank = self->call->flags & MUSTER_PER_RANK;
    mst_side senders = {.shapes = &from->shape, .size = 1};
    if (mst_group_actors(self->group) > 1) {
        mst_peer *members;
        MST_TRY(mst_members_peer(self->group, &members, error));
        MST_TRY(mst_peer_side(members, from->pool, true, &senders, error));
        if (per_rank)
            MST_TRY(keep_same_destination(self, move, &senders, error));
    }
    return mst_route_out(&self->route, &senders, mst_group_actor(self->group), receivers,
                         self->call->layers, per_rank, error);
}

static muster_status route_direct(builder *self, size_t move, const mst_side *others,
                                  mst_error *error)
{
    int rank = self->call->peer_rank;
    if (rank < 0 || rank >= others->size)
        return mst_fail(error, MUSTER_ERR_INVALID, "peer_rank is %d, but the peer has %d ranks",
                        rank, others->size);
    if (!others->shapes[rank])
        return mst_fail(error, MUSTER_ERR_NOT_FOUND, "the peer's rank %d has no such pool", rank);
    const mst_shape *shapes[2];
    shapes[self->mine] = own_block_list(self, move, self->mine)->run.shape;
    shapes[self->theirs] = others->shapes[rank];
    return mst_route_direct(&self->route, shapes[MST_FROM], shapes[MST_TO], shapes[self->mine],
                            rank, self->call->layers, error);
}

static muster_status route_with(builder *self, size_t move, const mst_side *others,
                                mst_error *error)
{
    if (self->call->flags & MUSTER_PEER_RANK)
        return route_direct(self, move, others, error);
    if (self->mine == MST_FROM)
        return route_out(self, move, others, error);
    bool alone = !self->peer;
    return mst_route_in(&self->route, others, own_block_list(self, move, MST_TO)->run.shape,
                        alone ? 0 : mst_group_actor(self->group),
                        alone ? 1 : mst_group_actors(self->group), self->call->layers, error);
}

static muster_status route(builder *self, size_t move, mst_error *error)
{
    const char *from = mst_call_side(self->call, move, MST_FROM)->pool;
    const char *to = mst_call_side(self->call, move, MST_TO)->pool;
    mst_side others = {.size = 1};
    if (self->peer)
        MST_TRY(
            mst_peer_side(self->peer, self->theirs == MST_FROM ? from : to, false, &others, error));
    else
        others.shapes = &own_block_list(self, move, MST_FROM)->run.shape;
    if (route_with(self, move, &others, error))
        return mst_error_within(error, "from pool \"%s\" to pool \"%s\"", from, to);
    return MUSTER_OK;
}

/* ---- Subtransfers ---------------------------------------------------------------------------- */

static mst_subtransfer_kind kind_for(const builder *self, int rank)
{
    if (!self->peer ||
        (self->peer->own && rank == mst_group_actor(self->group) && !self->call->ticket))
        return MST_SUB_COPY;
    return self->mine == MST_TO ? MST_SUB_PULL : MST_SUB_PUSH;
}

static mst_subtransfer *sub_to(builder *self, int rank)
{
    mst_map_node *node = mst_map_find(&self->by_rank, (uint64_t)rank);
    if (node)
        return MST_OWNER(node, mst_subtransfer, by_rank);
    mst_subtransfer *sub = calloc(1, sizeof *sub);
    if (!sub)
        return NULL;
    sub->op = self->op;
    sub->kind = kind_for(self, rank);
    sub->flow.verify = self->call->flags & MUSTER_VERIFY;
    sub->flow.layered = self->call->flags & MUSTER_LAYERED;
    sub->flow.snapshot = sub->kind == MST_SUB_PULL && !self->peer->own && !self->call->ticket;
    mst_map_add(&self->by_rank, &sub->by_rank, (uint64_t)rank);
    mst_list_append(self->subs, &sub->node);
    return sub;
}

static muster_status set_other_end(builder *self, mst_subtransfer *sub, mst_part *part,
                                   mst_error *error)
{
    const muster_blocks *blocks = mst_call_side(self->call, part->list, self->theirs);
    const mst_pool_info *info =
        self->peer ? mst_entry_pool(&self->peer->entries[mst_subtransfer_rank(sub)], blocks->pool)
                   : &own_block_list(self, part->list, MST_FROM)->pool->info;
    part->run[self->theirs] = mst_run_of(blocks, info);
    mst_part_set_info(part, self->theirs, info);
    if (blocks->count == MUSTER_AS_NEEDED) {
        mst_run *offered = &part->run[self->theirs];
        offered->count = mst_run_blocks_for(offered, &part->run[self->mine]);
        part->at_most[self->theirs] = true;
    }
    if (sub->kind == MST_SUB_COPY)
        MST_TRY(mst_context_bind(self->group->context, part, self->theirs, true, error));
    if (mst_run_check(&part->run[self->theirs], error))
        return self->peer ? mst_error_within(error, "peer \"%s\"", self->peer->name)
                          : error->status;
    return MUSTER_OK;
}

static muster_status add_part(builder *self, size_t move, const mst_leg *leg, mst_error *error)
{
    mst_subtransfer *sub = sub_to(self, leg->rank);
    mst_part *part = sub ? mst_flow_add(&sub->flow) : NULL;
    if (!part)
        return mst_no_memory(error);
    self->parts++;
    part->list = move;
    part->slice = leg->slice;
    part->run[self->mine] = own_block_list(self, move, self->mine)->run;
    mst_part_set_pool(part, self->mine, own_block_list(self, move, self->mine)->pool);
    MST_TRY(set_other_end(self, sub, part, error));
    self->destinations[move] = part->run[MST_TO];
    return mst_runs_length(&part->run[MST_FROM], &part->run[MST_TO], &self->tokens[move], error);
}

/* ---- Checks on the whole --------------------------------------------------------------------- */

/* The others are planned by whoever pulls, once the offer's ids are known. */
static bool is_planned_here(const builder *self, const mst_subtransfer *sub)
{
    return sub->kind == MST_SUB_COPY || (sub->kind == MST_SUB_PULL && !self->call->ticket);
}

static muster_status plan(builder *self, mst_footprint *footprints, mst_error *error)
{
    size_t count = 0;
    MST_LIST_EACH (node, self->subs) {
        mst_subtransfer *sub = MST_OWNER(node, mst_subtransfer, node);
        if (!is_planned_here(self, sub))
            continue;
        MST_TRY(mst_flow_plan(&sub->flow, error));
        for (size_t i = 0; i < sub->flow.count; i++) {
            const mst_part *part = &sub->flow.parts[i];
            footprints[count++] =
                (mst_footprint){.plan = &part->plan,
                                .run = {&part->run[MST_FROM], &part->run[MST_TO]},
                                .bases = {part->bases[MST_FROM], part->bases[MST_TO]}};
        }
    }
    return mst_overlap_check(footprints, count, error);
}

static muster_status build(builder *self, mst_error *error)
{
    size_t moves = mst_call_moves(self->call), routed = 0;
    self->destinations = reallocarray(NULL, moves, sizeof *self->destinations);
    self->tokens = reallocarray(NULL, moves, sizeof *self->tokens);
    if (!self->destinations || !self->tokens)
        return mst_no_memory(error);
    for (size_t move = 0; move < moves; move++) {
        if (own_block_list(self, move, self->mine)->pool->state)
            continue;
        MST_TRY(route(self, move, error));
        for (size_t i = 0; i < self->route.count; i++)
            MST_TRY(add_part(self, move, &self->route.legs[i], error));
        if (self->route.count) {
            self->destinations[routed] = self->destinations[move];
            self->tokens[routed++] = self->tokens[move];
        }
    }
    MST_TRY(mst_runs_distinct(self->destinations, self->tokens, routed, error));

    mst_footprint *footprints = reallocarray(NULL, self->parts + 1, sizeof *footprints);
    muster_status status = footprints ? plan(self, footprints, error) : mst_no_memory(error);
    free(footprints);
    return status;
}

muster_status mst_transfer_build(mst_op *op, const mst_pool_refs refs[2], const mst_verdict *met,
                                 mst_list *subs, mst_error *error)
{
    if (!mst_call_moves(&op->call))
        return MUSTER_OK;
    bool outward = op->call.kind == MST_CALL_OFFLOAD;
    builder self = {.op = op,
                    .refs = refs,
                    .subs = subs,
                    .call = &op->call,
                    .group = op->group,
                    .peer = op->peer,
                    .met = met,
                    .mine = outward ? MST_FROM : MST_TO,
                    .theirs = outward ? MST_TO : MST_FROM};
    muster_status status = build(&self, error);
    mst_route_free(&self.route);
    mst_map_free(&self.by_rank);
    free(self.senders);
    free(self.destinations);
    free(self.tokens);
    return status;
}
