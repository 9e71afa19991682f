#include "ops/submit.h"

#include <stdlib.h>

#include "ops/stream_waits.h"
#include "ops/watchdog.h"

static const mst_op_class *const classes[MST_CALL_KINDS] = {
    [MST_CALL_COPY] = &mst_transfer_class,
    [MST_CALL_ONBOARD] = &mst_transfer_class,
    [MST_CALL_OFFLOAD] = &mst_transfer_class,
    [MST_CALL_OFFER] = &mst_offer_class,
    [MST_CALL_CONNECT] = &mst_connect_class,
    [MST_CALL_DISCONNECT] = &mst_connect_class,
    [MST_CALL_CARD] = &mst_card_class,
    [MST_CALL_PUBLISH] = &mst_card_class,
    [MST_CALL_ALLGATHER] = &mst_allgather_class,
    [MST_CALL_PUT] = &mst_store_class,
    [MST_CALL_GET] = &mst_store_class,
    [MST_CALL_HAS] = &mst_store_class,
    [MST_CALL_REMOVE] = &mst_store_class,
    [MST_CALL_COMMIT] = &mst_commit_class,
    [MST_CALL_SNAPSHOT] = &mst_snapshot_class,
    [MST_CALL_SNAPSHOT_INFO] = &mst_snapshot_info_class,
    [MST_CALL_RECOVER] = &mst_recover_class,
    [MST_CALL_SAVE] = &mst_save_class,
    [MST_CALL_LOAD] = &mst_load_class,
};

/* ---- What a driver tells the other ranks ----------------------------------------------------- */

/* Starts a message to the followers about `op`. NULL unless this rank drives other ranks. */
static mst_buffer *draft_about(const mst_op *op)
{
    if (op->group->driven.role != MST_DRIVER || !op->group->tree.link)
        return NULL;
    mst_buffer *body = mst_link_draft(op->group->tree.link);
    mst_put_u64(body, mst_rounds_ended(&op->group->rounds));
    mst_put_u64(body, op->vote.number);
    return body;
}

static void announce_call(const mst_op *op, int64_t timeout_ms)
{
    mst_buffer *body = draft_about(op);
    if (!body)
        return;
    mst_call call = op->call;
    call.timeout_ms = timeout_ms;
    mst_put_u32(body, (uint32_t)op->group->first_actor);
    size_t record = mst_begin_blob(body);
    mst_put_call(body, &call);
    mst_end_blob(body, record);
    mst_tree_flood(&op->group->tree, NULL, MST_TREE_CALL, body);
}

static void announce_deadline(const mst_op *op, mst_time deadline)
{
    mst_buffer *body = draft_about(op);
    if (!body)
        return;
    mst_put_u64(body, (uint64_t)mst_ms_until(deadline));
    mst_tree_flood(&op->group->tree, NULL, MST_TREE_EXTEND, body);
}

/* ---- What the caller may ask of a request ---------------------------------------------------- */

static void cancel(void *owner, bool abandoned)
{
    static const mst_error canceled = {MUSTER_ERR_CANCELED, "canceled"};
    mst_op *op = owner;
    op->canceled = true;
    mst_op_fail(op, &canceled);
    if (abandoned)
        mst_op_detach(op, MST_ABANDONED);
}

static muster_status extend(void *owner, mst_time deadline, mst_error *error)
{
    mst_op *op = owner;
    if (op->vote.overdue)
        return mst_fail(error, MUSTER_ERR_ALREADY_COMPLETED, "its deadline has passed");
    mst_op_set_deadline(op, deadline);
    announce_deadline(op, deadline);
    return MUSTER_OK;
}

static muster_status layers_ready(void *owner, uint32_t layers, const muster_options *options,
                                  mst_error *error)
{
    mst_op *op = owner;
    if (op->call.spoiled)
        return MUSTER_OK; /* the request will tell */
    if (!(op->call.flags & MUSTER_LAYERED))
        return mst_fail(error, MUSTER_ERR_INVALID, "the request was made without MUSTER_LAYERED");
    return mst_stream_waits_add(op, layers, options, error);
}

static muster_status layers_landed(void *owner, uint32_t layers, mst_error *error)
{
    mst_op *op = owner;
    uint32_t landed = 0;
    if (!op->class->layers_landed)
        return mst_fail(error, MUSTER_ERR_INVALID, "muster_%s has no layers",
                        mst_call_name(op->call.kind));
    if (!op->call.spoiled)
        MST_TRY(op->class->layers_landed(op, &landed, error));
    return landed >= layers && op->report.outcome == MST_SUCCEEDED ? MUSTER_OK : MUSTER_PENDING;
}

/* ---- Submitting ------------------------------------------------------------------------------ */

/* Covers the call, and what else decides the operation's stages, since a rank may have made a call
 * itself where the driver makes one for all. */
static uint64_t fingerprint_of(const mst_op *op)
{
    uint64_t of_call = mst_call_fingerprint(&op->call, mst_group_is(op->group, op->call.peer));
    return of_call ? of_call ^ (op->awaits_driver ? 2 : 0) ^ (op->group->first_actor ? 4 : 0) : 0;
}

static mst_op *create(muster_group *group, const mst_call *call, const muster_options *options)
{
    static const mst_request_ops ops = {cancel, extend, layers_ready, layers_landed};
    mst_op *op = calloc(1, classes[call->kind]->size);
    if (op && options && !(op->request = mst_request_create(group->requests, &ops, op))) {
        free(op);
        return NULL;
    }
    if (!op)
        return NULL;
    op->class = classes[call->kind];
    op->group = group;
    op->call = *call;
    op->awaits_driver = call->has_after && group->driven.role != MST_UNDRIVEN;
    op->vote.fingerprint = fingerprint_of(op);
    if (options) {
        op->request->user = options->user;
        op->request->queued = options->flags & MUSTER_QUEUE;
        op->request->rank_count = group->tree.size;
    }
    return op;
}

static muster_status prepare(mst_op *op, const muster_options *options, mst_error *error)
{
    if (op->class->prepare)
        MST_TRY(op->class->prepare(op, error));
    if (!(op->call.flags & MUSTER_STREAM))
        return MUSTER_OK;
    /* A driver asks for the default streams without knowing which ranks have any. */
    if (op->group->driven.role != MST_UNDRIVEN &&
        !(mst_op_acts(op) && mst_tiers_may_use_gpus(&op->group->context->tiers)))
        return MUSTER_OK;
    return mst_stream_waits_gate(op, options ? options->cuda_stream : NULL, error);
}

static void open_gates(mst_op *op, const muster_options *options)
{
    muster_request *after = options ? options->after : NULL;
    mst_error error;
    if (!op->call.spoiled && prepare(op, options, &error))
        mst_op_fail(op, &error);
    else if (after)
        mst_op_follow(op, after);
    else
        mst_op_try_start(op);
}

muster_status mst_op_submit(muster_group *group, mst_call *call, const mst_error *refusal,
                            const muster_options *options, void *out, muster_request **request)
{
    mst_op *op = create(group, call, options);
    if (!op) {
        /* This rank has skipped a number, so its later calls would pair with the wrong ones. */
        mst_call_free(call);
        mst_group_leave(group, &mst_out_of_memory);
        return mst_no_memory(mst_thread_error());
    }
    op->out = out;
    if (request)
        *request = op->request;
    mst_op_take_turn(op);
    if (group->broken) {
        mst_op_detach(op, MST_GROUP_BROKEN);
        return MUSTER_OK;
    }
    int64_t timeout = call->timeout_ms ? call->timeout_ms : group->context->settings->timeout_ms;
    mst_op_set_deadline(op, mst_time_after(op->submitted_at, timeout));
    mst_watchdog_watch(op);
    announce_call(op, timeout);
    if (refusal)
        mst_op_fail(op, refusal);
    else
        open_gates(op, options);
    return MUSTER_OK;
}
