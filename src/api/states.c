/* The public calls on states that are not collective. */
#include "context/states.h"
#include "api/pools.h"
#include "context/replicas.h"
#include "group/group.h"
#include "peer/client/describe.h"
#include "state/values.h"
#include "util/params.h"

muster_status muster_state_create(muster *worker, const muster_state_params *params,
                                  muster_pool **state)
{
    mst_error *error = mst_thread_error();
    MST_REQUIRE(state);
    *state = NULL;
    MST_REQUIRE_OWN(worker);
    MST_REQUIRE(params);
    muster_state_params copy;
    muster_pool *made;
    MST_TRY(mst_params_copy(&copy, sizeof copy, params, "muster_state_params", error));
    MST_TRY(mst_state_create(&copy, &worker->context.tiers, &made, error));
    return mst_worker_add_pool(worker, made, state, error);
}

static muster_status swap_in(mst_context *context, mst_state *state, mst_state_contents *contents,
                             mst_error *error)
{
    if (contents->binding.pools && mst_state_is_busy(state))
        return mst_fail(error, MUSTER_ERR_BUSY,
                        "its arrays have changed, but an unfinished request uses the old ones");
    mst_state_swap(state, contents);
    if (contents->binding.pools)
        mst_context_note_aliases(context, state->binding.pools[0]);
    mst_context_retire_binding(context, &contents->binding);
    return MUSTER_OK;
}

muster_status muster_state_rebind(muster_pool *state, const muster_state_params *params)
{
    mst_error *error = mst_thread_error();
    MST_REQUIRE_OWN(state);
    MST_REQUIRE(params);
    if (!state->state)
        return mst_fail(error, MUSTER_ERR_INVALID, "\"%s\" is a pool, not a state",
                        state->info.name);
    muster_state_params copy;
    MST_TRY(mst_params_copy(&copy, sizeof copy, params, "muster_state_params", error));
    mst_state_contents contents;
    muster_status status = mst_state_read_params(state, &copy, &contents, error);
    if (status == MUSTER_OK) {
        mst_loop_enter(state->worker->loop);
        status = swap_in(&state->worker->context, state->state, &contents, error);
        mst_loop_leave(state->worker->loop);
    }
    mst_state_contents_free(&contents);
    return status ? mst_error_within(error, "state \"%s\"", state->info.name) : MUSTER_OK;
}

void *muster_state_at(const muster_pool *state, size_t array)
{
    if (!state || !state->state || array >= state->state->binding.count)
        return NULL;
    return state->state->binding.firsts[array];
}

static muster_status list_values(mst_state *state, const muster_value **values, size_t *count)
{
    mst_buffer *array = &state->value_array;
    mst_reader list = mst_reader_of(state->values.data, array->size ? 0 : state->values.size);
    for (muster_value value; mst_get_value(&list, &value);)
        mst_put(array, &value, sizeof value);
    if (array->failed) {
        mst_buffer_free(array);
        return mst_no_memory(mst_thread_error());
    }
    *values = (const muster_value *)(void *)array->data;
    *count = array->size / sizeof **values;
    return MUSTER_OK;
}

muster_status muster_state_values(muster_pool *state, const muster_value **values, size_t *count)
{
    MST_REQUIRE(values);
    MST_REQUIRE(count);
    *values = NULL;
    *count = 0;
    MST_REQUIRE_OWN(state);
    if (!state->state)
        return MUSTER_OK;
    mst_loop_enter(state->worker->loop);
    muster_status status = list_values(state->state, values, count);
    mst_loop_leave(state->worker->loop);
    return status;
}

bool muster_request_left_per_rank(const muster_request *request)
{
    return request && request->status == MUSTER_OK && request->left_per_rank;
}

const void *muster_request_data(const muster_request *request, size_t *bytes)
{
    bool has = request && request->status == MUSTER_OK && request->data.size;
    if (bytes)
        *bytes = has ? request->data.size : 0;
    return has ? request->data.data : "";
}

muster_status muster_snapshot_drop(muster *worker, const char *state)
{
    mst_error *error = mst_thread_error();
    MST_REQUIRE_OWN(worker);
    MST_TRY(mst_name_check(state, "state's name", error));
    mst_loop_enter(worker->loop);
    muster_status status = mst_replicas_check_free(&worker->context, state, error);
    if (status == MUSTER_OK) {
        mst_replicas_keep_only(&worker->context, state, NULL);
        mst_replicas_free_spare(&worker->context, state);
    }
    mst_loop_leave(worker->loop);
    return status;
}

/* ---- A peer's state -------------------------------------------------------------------------- */

typedef struct question {
    mst_describe describe;
    mst_task answered;
} question;

static void on_answered(mst_task *task)
{
    mst_loop_notify(MST_OWNER(task, question, answered)->describe.context->loop);
}

static bool is_answered(void *describe)
{
    return !((mst_describe *)describe)->pending;
}

static muster_status ask(muster_group *group, mst_peer *peer, const char *ticket, const char *name,
                         mst_time deadline, mst_describe *describe, mst_error *error)
{
    int rank = MST_MAX(mst_group_actor(group), 0), asked = rank % peer->size;
    mst_conn *conn;
    MST_TRY(mst_peer_reach(peer, asked, &conn, error));
    mst_describe_start(describe, conn, peer->entries[asked].service, name, ticket, 0, rank);
    mst_loop_wait(group->context->loop, is_answered, describe, deadline);
    if (describe->pending)
        return mst_fail(error, MUSTER_ERR_TIMEOUT,
                        "timed out waiting for offer \"%s\" of peer \"%s\"", ticket, peer->name);
    *error = describe->error;
    return error->status ? mst_peer_blame(peer, asked, error) : MUSTER_OK;
}

static void put_answer_json(mst_buffer *json, const mst_describe *answer)
{
    mst_put_text(json, "{\"ranks\":%d,\"writable\":%s,\"arrays\":", answer->description->rank_count,
                 answer->writable ? "true" : "false");
    mst_put_arrays_json(json, answer->description);
    mst_put_text(json, ",\"values\":");
    mst_put_values_json(json, mst_reader_of(answer->values.data, answer->values.size));
    mst_put_text(json, "}");
}

muster_status muster_peer_state(muster_group *group, const char *peer, const char *ticket,
                                const char *name, const muster_options *options, char **json)
{
    mst_error *error = mst_thread_error(), failure;
    MST_REQUIRE(json);
    *json = NULL;
    MST_REQUIRE_OWN(group);
    MST_TRY(mst_name_check(peer, "peer's name", error));
    MST_TRY(mst_name_check(ticket, "ticket", error));
    MST_TRY(mst_name_check(name, "state's name", error));
    int64_t timeout_ms;
    MST_TRY(mst_timeout_from(options, group->context->settings->timeout_ms, &timeout_ms, error));

    question self = {{.context = group->context, .done = &self.answered}, {.run = on_answered}};
    mst_buffer text = {0};
    mst_loop_enter(group->context->loop);
    mst_peer *known = mst_peer_hold(mst_peer_table_find(&group->peer_table, peer));
    muster_status status =
        known ? ask(group, known, ticket, name, mst_time_after(mst_now(), timeout_ms),
                    &self.describe, &failure)
              : mst_fail(&failure, MUSTER_ERR_NOT_FOUND,
                         "no peer \"%s\": call muster_connect first, and wait for it", peer);
    if (status == MUSTER_OK)
        put_answer_json(&text, &self.describe);
    mst_describe_free(&self.describe);
    mst_task_cancel(&self.answered);
    mst_peer_release(known);
    mst_loop_leave(group->context->loop);
    return status ? mst_fail(error, status, "%s", failure.text)
                  : mst_buffer_hand_over(&text, json, error);
}
