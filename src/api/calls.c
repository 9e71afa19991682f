/* The public collective calls. Each describes itself as an mst_call, and submits that. */
#include <stdlib.h>
#include <string.h>

#include "api/worker.h"
#include "ops/driven.h"
#include "ops/submit.h"
#include "util/params.h"

_Static_assert(sizeof(muster_move) == 2 * sizeof(muster_blocks), "moves are read as lists");

static muster_status take_refusal(mst_call *call, const muster_options *options, mst_error *error)
{
    MST_TRY(mst_timeout_check(options->timeout_ms, error));
    call->timeout_ms = options->timeout_ms;
    if (options->refusal <= MUSTER_PENDING || options->refusal > MUSTER_ERR_TRANSPORT ||
        !options->reason)
        return mst_fail(error, MUSTER_ERR_INVALID, "`refusal` takes a failure, and a `reason`");
    return mst_fail(error, options->refusal, "%s", options->reason);
}

/* Runs outside the loop, since a call may be large. A refused call is still submitted, as spoiled,
 * or the other ranks would wait for it. */
static muster_status copy_arguments(const muster_group *group, mst_call *call,
                                    const muster_options *given, muster_options *options,
                                    mst_error *error)
{
    muster_status status =
        mst_params_copy(options, sizeof *options, given, "muster_options", error);
    if (status == MUSTER_OK && options->after && options->after->home != group->requests)
        status = mst_fail(error, MUSTER_ERR_INVALID, "`after` is a request of another worker");
    if (status == MUSTER_OK && options->refusal)
        status = take_refusal(call, options, error);
    if (status == MUSTER_OK)
        return mst_call_keep(call, options, error);
    mst_call_spoil(call);
    return status;
}

static muster_status submit(muster_group *group, mst_call *call, const muster_options *given,
                            void *out, muster_request **request)
{
    muster_options options;
    mst_error refusal;
    muster_status copied = copy_arguments(group, call, given, &options, &refusal), status;
    mst_loop_enter(group->context->loop);
    if (copied == MUSTER_OK &&
        (copied = mst_driven_check(group, call, options.cuda_stream, &refusal)))
        mst_call_spoil(call);
    if (group->driven.role == MST_FOLLOWER) {
        mst_call_free(call);
        status = mst_fail(mst_thread_error(), MUSTER_ERR_INVALID,
                          "this rank serves: only rank 0 makes the group's calls");
    } else {
        status = mst_op_submit(group, call, copied ? &refusal : NULL, &options, out, request);
    }
    mst_loop_leave(group->context->loop);
    return status;
}

static muster_status submit_and_wait(muster_group *group, mst_call *call,
                                     const muster_options *options, void *out)
{
    muster_request *request;
    MST_TRY(submit(group, call, options, out, &request));
    muster_status status = muster_wait(request, MUSTER_FOREVER);
    muster_request_free(request);
    return status;
}

/* Without these two arguments, a call cannot be submitted even as a failure. */
#define REQUIRE_COLLECTIVE(group, request)                                                         \
    do {                                                                                           \
        MST_REQUIRE_RESULT(request);                                                               \
        MST_REQUIRE_OWN(group);                                                                    \
    } while (0)

static muster_status transfer(muster_group *group, mst_call_kind kind, const char *peer,
                              const muster_move *moves, size_t count, const muster_options *options,
                              muster_request **request)
{
    mst_call call = {.kind = kind,
                     .peer = peer,
                     .lists = (const muster_blocks *)moves,
                     .list_count = 2 * MST_MIN(count, SIZE_MAX / 2)};
    return submit(group, &call, options, NULL, request);
}

muster_status muster_copy(muster_group *group, const muster_move *moves, size_t count,
                          const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    return transfer(group, MST_CALL_COPY, NULL, moves, count, options, request);
}

muster_status muster_onboard(muster_group *group, const char *peer, const muster_move *moves,
                             size_t count, const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    return transfer(group, MST_CALL_ONBOARD, peer, moves, count, options, request);
}

muster_status muster_offload(muster_group *group, const char *peer, const muster_move *moves,
                             size_t count, const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    return transfer(group, MST_CALL_OFFLOAD, peer, moves, count, options, request);
}

muster_status muster_offer(muster_group *group, const char *ticket, const muster_blocks *blocks,
                           size_t count, const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    mst_call call = {
        .kind = MST_CALL_OFFER, .ticket = ticket, .lists = blocks, .list_count = count};
    return submit(group, &call, options, NULL, request);
}

/* A request that is no atomic transfer of this group makes a call with no lists, which is refused.
 */
muster_status muster_commit(muster_group *group, muster_request *transfer,
                            const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    mst_reader staged = {0};
    if (transfer && transfer->home == group->requests)
        staged = mst_reader_of(transfer->staged.data, transfer->staged.size);
    bool ours = mst_get_u64(&staged) == group->incarnation;
    mst_call call = {.kind = MST_CALL_COMMIT};
    if (ours) {
        call.data = mst_reader_of(mst_get(&staged, sizeof(uint64_t)), sizeof(uint64_t));
        call.list_count = mst_get_u32(&staged);
    }
    muster_blocks *lists = calloc(call.list_count + 1, sizeof *lists);
    for (size_t i = 0; lists && i < call.list_count; i++)
        lists[i].pool = mst_get_string(&staged);
    call.lists = lists;
    muster_options copy;
    mst_error reported_later;
    if (ours && !mst_params_copy(&copy, sizeof copy, options, "muster_options", &reported_later)) {
        copy.size = sizeof copy;
        copy.after = copy.after ? copy.after : transfer;
        if (!lists) {
            copy.refusal = mst_out_of_memory.status;
            copy.reason = mst_out_of_memory.text;
        }
        options = &copy;
    }
    muster_status status = submit(group, &call, options, NULL, request);
    free(lists);
    return status;
}

muster_status muster_snapshot(muster_group *group, const muster_blocks *states, size_t count,
                              uint32_t copies, const void *data, size_t bytes,
                              const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    mst_call call = {.kind = MST_CALL_SNAPSHOT,
                     .copies = copies ? copies : 2,
                     .data = mst_reader_of(data, bytes),
                     .lists = states,
                     .list_count = count};
    return submit(group, &call, options, NULL, request);
}

muster_status muster_recover(muster_group *group, const muster_blocks *states, size_t count,
                             const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    mst_call call = {.kind = MST_CALL_RECOVER, .lists = states, .list_count = count};
    return submit(group, &call, options, NULL, request);
}

muster_status muster_snapshot_info(muster_group *group, const char *state,
                                   const muster_options *options, char **json)
{
    if (json)
        *json = NULL;
    MST_REQUIRE_OWN(group);
    mst_call call = {
        .kind = MST_CALL_SNAPSHOT_INFO, .lists = &(muster_blocks){.pool = state}, .list_count = 1};
    MST_TRY(submit_and_wait(group, &call, options, json));
    return json && *json ? MUSTER_OK : mst_no_memory(mst_thread_error());
}

muster_status muster_allgather(muster_group *group, const void *mine, void *all, size_t bytes,
                               const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    mst_call call = {.kind = MST_CALL_ALLGATHER, .data = mst_reader_of(mine, bytes)};
    return submit(group, &call, options, all, request);
}

muster_status muster_connect(muster_group *group, const char *peer, const char *card,
                             const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    mst_call call = {.kind = MST_CALL_CONNECT, .peer = peer};
    if (card)
        call.data = mst_reader_of(card, strnlen(card, MST_CARD_MAX + 1) + 1);
    return submit(group, &call, options, NULL, request);
}

muster_status muster_disconnect(muster_group *group, const char *peer)
{
    MST_REQUIRE_OWN(group);
    return submit_and_wait(group, &(mst_call){.kind = MST_CALL_DISCONNECT, .peer = peer}, NULL,
                           NULL);
}

muster_status muster_group_card(muster_group *group, const muster_options *options, char **card)
{
    if (card)
        *card = NULL;
    MST_REQUIRE_OWN(group);
    MST_TRY(submit_and_wait(group, &(mst_call){.kind = MST_CALL_CARD}, options, card));
    return card && *card ? MUSTER_OK : mst_no_memory(mst_thread_error());
}

muster_status muster_publish(muster_group *group, const muster_options *options)
{
    MST_REQUIRE_OWN(group);
    return submit_and_wait(group, &(mst_call){.kind = MST_CALL_PUBLISH}, options, NULL);
}

static muster_status on_store(muster_group *group, mst_call_kind kind, const char *store,
                              const muster_keyed *lists, size_t count,
                              const muster_options *options, muster_request **request)
{
    mst_call call = {.kind = kind, .store = store, .keyed = lists, .list_count = count};
    return submit(group, &call, options, NULL, request);
}

muster_status muster_put(muster_group *group, const char *store, const muster_keyed *lists,
                         size_t count, const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    return on_store(group, MST_CALL_PUT, store, lists, count, options, request);
}

muster_status muster_get(muster_group *group, const char *store, const muster_keyed *lists,
                         size_t count, const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    return on_store(group, MST_CALL_GET, store, lists, count, options, request);
}

muster_status muster_has(muster_group *group, const char *store, const muster_keyed *lists,
                         size_t count, const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    return on_store(group, MST_CALL_HAS, store, lists, count, options, request);
}

muster_status muster_remove(muster_group *group, const char *store, const muster_keyed *lists,
                            size_t count, const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    return on_store(group, MST_CALL_REMOVE, store, lists, count, options, request);
}

muster_status muster_save(muster_group *group, const char *store, const char *name,
                          const muster_blocks *states, size_t count, const void *data, size_t bytes,
                          const muster_options *options, muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    mst_call call = {.kind = MST_CALL_SAVE,
                     .store = store,
                     .checkpoint = name,
                     .data = mst_reader_of(data, bytes),
                     .lists = states,
                     .list_count = count};
    return submit(group, &call, options, NULL, request);
}

muster_status muster_load(muster_group *group, const char *store, const char *name,
                          const muster_blocks *states, size_t count, const muster_options *options,
                          muster_request **request)
{
    REQUIRE_COLLECTIVE(group, request);
    mst_call call = {.kind = MST_CALL_LOAD,
                     .store = store,
                     .checkpoint = name,
                     .lists = states,
                     .list_count = count};
    return submit(group, &call, options, NULL, request);
}
