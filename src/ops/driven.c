#include "ops/driven.h"

#include <string.h>

#include "ops/submit.h"

/* ---- The driver ------------------------------------------------------------------------------ */

static bool has_blocks(const mst_context *context)
{
    MST_LIST_EACH (node, &context->pools)
        if (MST_OWNER(node, muster_pool, node)->info.shape.extent[MST_BLOCK] ||
            MST_OWNER(node, muster_pool, node)->state)
            return true;
    return false;
}

static void set_first_actor(muster_group *group, int rank)
{
    if (rank != group->first_actor)
        mst_members_forget(&group->members);
    group->first_actor = rank;
}

muster_status mst_driven_drive(muster_group *group, mst_error *error)
{
    if (group->tree.rank != 0)
        return mst_fail(error, MUSTER_ERR_INVALID, "only rank 0 drives: rank %d calls muster_serve",
                        group->tree.rank);
    if (group->driven.role == MST_DRIVER)
        return MUSTER_OK;
    if (!mst_list_empty(&group->rounds.status_vector.votes))
        return mst_fail(error, MUSTER_ERR_BUSY, "wait for the group's open operations first");
    group->driven.role = MST_DRIVER;
    set_first_actor(group, group->tree.size > 1 && !has_blocks(group->context));
    return MUSTER_OK;
}

muster_status mst_driven_check(const muster_group *group, const mst_call *call, const void *stream,
                               mst_error *error)
{
    const char *what = call->kind == MST_CALL_ALLGATHER ? "muster_allgather"
                       : call->flags & MUSTER_LAYERED   ? "MUSTER_LAYERED"
                       : (uintptr_t)stream > MST_CUDA_LEGACY_STREAM
                           ? "a stream other than the default"
                       : call->flags & MUSTER_PEER_RANK ? "MUSTER_PEER_RANK"
                       : call->flags & MUSTER_PER_RANK  ? "MUSTER_PER_RANK"
                                                        : NULL;
    if (group->driven.role != MST_DRIVER || !what)
        return MUSTER_OK;
    return mst_fail(error, MUSTER_ERR_INVALID,
                    "%s needs each rank's own say, which a driven group does not have", what);
}

/* ---- The followers --------------------------------------------------------------------------- */

static void on_driver_message(muster_group *group, unsigned kind, mst_reader body)
{
    uint64_t number = mst_get_u64(&body);
    if (kind == MST_TREE_EXTEND) {
        mst_op *op = mst_op_find(group, number);
        if (op)
            mst_op_set_deadline(op, mst_deadline((int64_t)mst_get_u64(&body)));
        return;
    }
    if (number < group->rounds.status_vector.submitted)
        return; /* this rank made that call itself, and the fingerprints are compared */
    mst_error error;
    if (number > group->rounds.status_vector.submitted) {
        mst_error_set(&error, MUSTER_ERR_MISMATCH,
                      "it made fewer collective calls before muster_serve than rank 0 before "
                      "muster_drive");
        mst_group_leave(group, &error);
        return;
    }
    set_first_actor(group, mst_get_u32(&body) != 0);
    mst_call call;
    bool refused = mst_get_call(mst_get_blob(&body), &call, &error) != MUSTER_OK;
    mst_op_submit(group, &call, refused ? &error : NULL, NULL, NULL, NULL);
}

/* Over MPI, a call can overtake a verdict that the driver had when it made the call. It waits for
 * that verdict here, or it would find the earlier operation unfinished. */
static void follow(mst_task *task)
{
    muster_group *group = MST_OWNER(task, muster_group, driven.follow);
    mst_buffer *backlog = &group->driven.backlog;
    mst_reader rest = mst_reader_of(backlog->data, backlog->size);
    for (mst_reader next = rest; rest.size && !group->broken; rest = next) {
        unsigned kind = mst_get_u32(&next);
        mst_reader body = mst_get_blob(&next);
        if (mst_get_u64(&body) > mst_rounds_ended(&group->rounds))
            break;
        on_driver_message(group, kind, body);
    }
    if (rest.size)
        memmove(backlog->data, rest.data, rest.size);
    backlog->size = rest.size;
}

static void begin_to_serve(muster_group *group)
{
    group->driven.role = MST_FOLLOWER;
    group->driven.follow.run = follow;
    follow(&group->driven.follow);
}

muster_status mst_driven_serve(muster_group *group, mst_time deadline, mst_error *error)
{
    if (group->tree.rank == 0)
        return mst_fail(error, MUSTER_ERR_INVALID, "rank 0 does not serve: it calls muster_drive");
    if (group->driven.role != MST_FOLLOWER)
        begin_to_serve(group);
    if (!mst_loop_wait(group->context->loop, mst_group_has_ended, group, deadline))
        return MUSTER_PENDING;
    if (group->leader_left)
        return MUSTER_OK;
    return mst_fail(error, group->loss.status, "%s", group->loss.text);
}
