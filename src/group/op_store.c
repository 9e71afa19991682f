/* muster_put, muster_get, muster_has and muster_remove. Each rank hauls its own part of every key,
 * and a key is good only if it is on all. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "group/group.h"
#include "group/holding.h"
#include "store/haul.h"

typedef enum stage {
    MEET, /* a put's ranks learn of each other's places, so that replicas share the work */
    WORK,
    /* A remove, once all have seen what was there. A put, once a key's new parts are all stored, if
     * shards of another split may hold its old ones. */
    SWEEP
} stage;

typedef struct store_op {
    mst_op op;
    stage stage;
    mst_holding holding;
    mst_haul haul;
} store_op;

static store_op *self_of(mst_op *op)
{
    return MST_OWNER(op, store_op, op);
}

static bool meets(const mst_op *op)
{
    return op->call.kind == MST_CALL_PUT && mst_group_actors(op->group) > 1;
}

/* ---- At its turn ----------------------------------------------------------------------------- */

static muster_status load_shelves(store_op *self, mst_error *error)
{
    const mst_op *op = &self->op;
    MST_TRY(mst_haul_init(&self->haul, self->holding.count, error));
    for (size_t list = 0; list < self->holding.count; list++) {
        muster_pool *pool = self->holding.lots[list].pool;
        MST_TRY(mst_haul_add(&self->haul, pool, &op->call.keyed[list], mst_group_actor(op->group),
                             mst_group_actors(op->group), error));
        if (op->request)
            op->request->lists[list].bytes = mst_block_bytes(&pool->info.shape);
    }
    return MUSTER_OK;
}

static void on_hauled(mst_haul *haul);

static muster_status prepare(mst_op *op, mst_error *error)
{
    store_op *self = self_of(op);
    mst_call_kind kind = op->call.kind;
    self->stage = meets(op) ? MEET : WORK;
    MST_TRY(mst_op_make_items(op, 0, 1, error));
    if (!mst_op_acts(op))
        return MUSTER_OK;
    MST_TRY(mst_store_find(&op->group->site->stores, op->call.store, &self->haul.store, error));
    self->haul.store->users++;
    self->haul.verify = op->call.flags & MUSTER_VERIFY;
    self->haul.done = on_hauled;
    if (kind == MST_CALL_PUT || kind == MST_CALL_REMOVE)
        MST_TRY(mst_store_check_writable(self->haul.store, error));
    MST_TRY(mst_holding_take(&self->holding, op, 0, 1, error));
    MST_TRY(load_shelves(self, error));
    if (kind == MST_CALL_GET)
        return mst_holding_check_distinct(&self->holding, error);
    return kind == MST_CALL_PUT ? mst_haul_check_distinct(&self->haul, error) : MUSTER_OK;
}

/* ---- What a put needs to know of the other ranks --------------------------------------------- */

/* Empty if there are none. */
static muster_status fellows_of(const mst_op *op, const mst_shelf *shelf, mst_side *side,
                                mst_error *error)
{
    mst_peer *members;
    *side = (mst_side){0};
    if (!meets(op) || !mst_shape_placed(&shelf->pool->info.shape))
        return MUSTER_OK;
    MST_TRY(mst_members_peer(op->group, &members, error));
    return mst_peer_side(members, shelf->pool->info.name, true, side, error);
}

static bool are_replicas(const mst_shape *one, const mst_shape *other)
{
    mst_error ignored;
    return other && memcmp(&one->place, &other->place, sizeof one->place) == 0 &&
           memcmp(one->extent + MST_LAYER, other->extent + MST_LAYER,
                  (MST_AXES - MST_LAYER) * sizeof *one->extent) == 0 &&
           mst_shapes_agree(one, other, &ignored) == MUSTER_OK;
}

/* Replicas with the same keys take them by turns. */
static muster_status take_turns(const mst_op *op, mst_shelf *shelf, size_t list, mst_error *error)
{
    mst_side side;
    MST_TRY(fellows_of(op, shelf, &side, error));
    size_t others = 0, before = 0;
    for (int actor = 0; actor < side.size && !(op->call.flags & MUSTER_PER_RANK); actor++) {
        bool other = actor != mst_group_actor(op->group) &&
                     are_replicas(&shelf->pool->info.shape, side.shapes[actor]);
        others += other;
        before += other && actor < mst_group_actor(op->group);
    }
    for (size_t item = 0; item < shelf->count; item++)
        shelf->due[item] = (list + item) % (others + 1) == before;
    return MUSTER_OK;
}

/* Whether a shard that is no rank's of this call may hold old bytes of a key that was put here. */
static bool has_rivals(store_op *self)
{
    bool any = false;
    for (size_t list = 0; list < self->haul.count; list++) {
        const mst_shelf *shelf = &self->haul.shelves[list];
        mst_catalog *catalog = mst_shelf_catalog(shelf);
        mst_side side;
        mst_error ignored;
        if (catalog->count && fellows_of(&self->op, shelf, &side, &ignored) == MUSTER_OK)
            for (int actor = 0; actor < side.size; actor++)
                if (side.shapes[actor])
                    mst_catalog_spare(catalog, mst_cells_of(side.shapes[actor]));
        any |= catalog->count > 0;
    }
    return any;
}

/* ---- Stages ---------------------------------------------------------------------------------- */

static void report_items(store_op *self, muster_status unfinished)
{
    for (size_t list = 0; list < self->haul.count; list++) {
        const mst_shelf *shelf = &self->haul.shelves[list];
        for (size_t item = 0; item < shelf->count; item++) {
            muster_status status = shelf->due[item] ? unfinished : shelf->statuses[item];
            if (status != MUSTER_OK)
                mst_report_item(&self->op.report, list, item, status);
        }
    }
}

/* A get or a look-up that is cut short still tells which keys it had by then. */
static void on_hauled(mst_haul *haul)
{
    store_op *self = MST_OWNER(haul, store_op, haul);
    mst_op *op = &self->op;
    if (haul->stopping) {
        op->report.itemized = op->call.kind == MST_CALL_GET || op->call.kind == MST_CALL_HAS;
        report_items(self, op->report.error.status);
    } else {
        report_items(self, MUSTER_ERR_CANCELED);
        if (haul->task == MST_HAUL_PUT && has_rivals(self))
            mst_put_u32(&op->report.share, true);
        if (haul->error.status != MUSTER_OK)
            mst_op_blemish(op, &haul->error);
    }
    mst_op_done(op);
}

/* Of the keys that this rank has put, those that all the others have too. */
static muster_status sweep_what_was_put(store_op *self, const mst_verdict *put, mst_error *error)
{
    mst_haul *haul = &self->haul;
    mst_items *lists = calloc(haul->count + 1, sizeof *lists);
    if (!lists)
        return mst_no_memory(error);
    muster_status status = MUSTER_OK;
    for (size_t list = 0; list < haul->count && status == MUSTER_OK; list++) {
        mst_shelf *shelf = &haul->shelves[list];
        lists[list] = (mst_items){.count = shelf->count, .statuses = shelf->statuses};
        status = take_turns(&self->op, shelf, list, error);
    }
    mst_verdict_mark(put, lists, haul->count);
    free(lists);
    for (const mst_shelf *shelf = haul->shelves; shelf != haul->shelves + haul->count; shelf++)
        for (size_t item = 0; item < shelf->count; item++)
            shelf->due[item] &= shelf->statuses[item] == MUSTER_OK;
    return status;
}

static mst_haul_task task_of(const store_op *self)
{
    switch (self->op.call.kind) {
    case MST_CALL_PUT:
        return self->stage == SWEEP ? MST_HAUL_SWEEP : MST_HAUL_PUT;
    case MST_CALL_GET:
        return MST_HAUL_GET;
    default:
        return self->stage == SWEEP ? MST_HAUL_REMOVE : MST_HAUL_LOOK;
    }
}

static muster_status start(mst_op *op, const mst_verdict *before, mst_error *error)
{
    store_op *self = self_of(op);
    if (!mst_op_acts(op))
        return MUSTER_OK;
    if (self->stage == MEET)
        return mst_members_share(op, false, error);
    mst_haul_task task = task_of(self);
    for (size_t list = 0; list < self->haul.count; list++) {
        mst_shelf *shelf = &self->haul.shelves[list];
        memset(shelf->due, true, shelf->count);
        if (task == MST_HAUL_PUT)
            MST_TRY(take_turns(op, shelf, list, error));
    }
    if (task == MST_HAUL_SWEEP)
        MST_TRY(sweep_what_was_put(self, before, error));
    mst_haul_start(&self->haul, task);
    return MUSTER_PENDING;
}

static void stop(mst_op *op)
{
    if (self_of(op)->haul.running)
        mst_haul_stop(&self_of(op)->haul);
    else
        mst_op_done(op);
}

static bool needs_sweep(const mst_op *op, const mst_verdict *verdict)
{
    bool rivals = false;
    for (int rank = 0; verdict->heard && rank < verdict->size; rank++) {
        if (verdict->heard[rank].outcome > MST_BLEMISHED)
            return false;
        rivals |= verdict->heard[rank].share.size > 0;
    }
    bool only_items = verdict->status == MUSTER_OK || (verdict->heard && !verdict->mismatch);
    return only_items && (op->call.kind == MST_CALL_REMOVE || rivals);
}

static bool decide(mst_op *op, const mst_verdict *verdict)
{
    store_op *self = self_of(op);
    if (op->call.spoiled)
        return false;
    if (self->stage == MEET && verdict->status == MUSTER_OK)
        mst_members_learn(op->group, verdict);
    bool goes_on = self->stage == MEET ? verdict->status == MUSTER_OK
                                       : self->stage == WORK && needs_sweep(op, verdict);
    self->stage += goes_on;
    return goes_on;
}

static void let_go(mst_op *op)
{
    store_op *self = self_of(op);
    mst_haul_free(&self->haul);
    mst_holding_release(&self->holding);
    if (self->haul.store)
        self->haul.store->users--;
}

static const char *waits_for(const mst_op *op)
{
    static _Thread_local char text[MST_ERROR_MAX / 2 + 64];
    const mst_store *store = MST_OWNER(op, store_op, op)->haul.store;
    snprintf(text, sizeof text, "store \"%s\"%s%s", store->name, *store->trouble ? ": " : "",
             store->trouble);
    return text;
}

const mst_op_class mst_store_class = {.size = sizeof(store_op),
                                      .prepare = prepare,
                                      .start = start,
                                      .stop = stop,
                                      .decide = decide,
                                      .let_go = let_go,
                                      .waits_for = waits_for};
