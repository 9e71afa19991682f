/* The public calls on checkpoints that are not collective. They run on the caller's thread. */
#include <inttypes.h>

#include "api/worker.h"
#include "checkpoint/fetch.h"
#include "checkpoint/removal.h"
#include "checkpoint/survey.h"
#include "checkpoint/wrong_store.h"
#include "util/params.h"

static bool is_copied(void *subject)
{
    const muster_request *request = subject;
    return request->copied || request->status != MUSTER_PENDING;
}

muster_status muster_wait_copied(muster_request *request, int64_t timeout_ms)
{
    MST_REQUIRE_OWN(request);
    MST_TRY(mst_timeout_check(timeout_ms, mst_thread_error()));
    mst_loop *loop = request->home->loop;
    mst_loop_enter(loop);
    mst_loop_wait(loop, is_copied, request, mst_deadline(timeout_ms));
    bool copied = request->copied;
    mst_loop_leave(loop);
    return copied ? MUSTER_OK : mst_request_result(request, mst_thread_error());
}

/* After OK the store is in use, until `end`. */
static muster_status begin(muster *worker, const char *name, const muster_options *options,
                           mst_files *files)
{
    mst_error *error = mst_thread_error();
    int64_t timeout_ms;
    mst_store *store;
    MST_TRY(mst_name_check(name, "store name", error));
    MST_TRY(mst_timeout_from(options, worker->settings.timeout_ms, &timeout_ms, error));
    mst_loop_enter(worker->loop);
    muster_status status = mst_store_find(&worker->context.stores, name, &store, error);
    if (status == MUSTER_OK) {
        store->users++;
        mst_files_open(files, store, timeout_ms);
    }
    mst_loop_leave(worker->loop);
    return status;
}

/* Tasks that run on this thread meanwhile may set its error, so the calls have their own. */
static muster_status end(mst_files *files, muster_status status, mst_error *error)
{
    mst_store *store = files->store;
    mst_loop *loop = store->tiers->loop;
    status = mst_explain_not_found(files, status, error);
    if (status != MUSTER_OK)
        mst_error_within(error, "store \"%s\"", store->name);
    mst_loop_enter(loop);
    mst_files_close(files);
    store->users--;
    mst_loop_leave(loop);
    return status ? mst_fail(mst_thread_error(), status, "%s", error->text) : MUSTER_OK;
}

static muster_status read_manifest(mst_files *files, const char *name, mst_manifest *manifest,
                                   mst_error *error)
{
    if (name)
        MST_TRY(mst_name_check(name, "checkpoint's name", error));
    mst_buffer found = {0};
    muster_status status = mst_put_found(&found, files, name, error);
    if (status == MUSTER_OK)
        status = mst_get_found(mst_reader_of(found.data, found.size), manifest, error);
    mst_buffer_free(&found);
    return status;
}

muster_status muster_checkpoint_list(muster *worker, const char *store,
                                     const muster_options *options, char **json)
{
    MST_REQUIRE_RESULT(json);
    MST_REQUIRE_OWN(worker);
    mst_files files;
    mst_error error;
    mst_survey all = {0};
    mst_buffer text = {0};
    MST_TRY(begin(worker, store, options, &files));
    muster_status status = mst_survey_take(&all, &files, &error);
    if (status == MUSTER_OK && !all.heads.size)
        status = mst_check_not_a_checkpoint(&files, &error);
    status = end(&files, status, &error);
    if (status == MUSTER_OK)
        mst_put_survey_json(&text, &all);
    mst_survey_free(&all);
    return status ? status : mst_buffer_hand_over(&text, json, mst_thread_error());
}

muster_status muster_checkpoint_describe(muster *worker, const char *store, const char *name,
                                         const muster_options *options, char **json)
{
    MST_REQUIRE_RESULT(json);
    MST_REQUIRE_OWN(worker);
    mst_files files;
    mst_error error;
    mst_manifest manifest = {0};
    mst_buffer text = {0};
    MST_TRY(begin(worker, store, options, &files));
    muster_status status = end(&files, read_manifest(&files, name, &manifest, &error), &error);
    if (status == MUSTER_OK)
        mst_put_manifest_json(&text, &manifest);
    mst_manifest_free(&manifest);
    return status ? status : mst_buffer_hand_over(&text, json, mst_thread_error());
}

muster_status muster_checkpoint_verify(muster *worker, const char *store, const char *name,
                                       const muster_options *options)
{
    MST_REQUIRE_OWN(worker);
    mst_files files;
    mst_error error;
    mst_manifest manifest = {0};
    MST_TRY(begin(worker, store, options, &files));
    muster_status status = read_manifest(&files, name, &manifest, &error);
    if (status == MUSTER_OK)
        status = mst_verify_checkpoint(&files, &manifest, &error);
    mst_manifest_free(&manifest);
    return end(&files, status, &error);
}

muster_status muster_checkpoint_remove(muster *worker, const char *store, const char *name,
                                       const muster_options *options)
{
    MST_REQUIRE_OWN(worker);
    MST_TRY(mst_name_check(name, "checkpoint's name", mst_thread_error()));
    mst_files files;
    mst_error error;
    MST_TRY(begin(worker, store, options, &files));
    muster_status status = mst_store_check_writable(files.store, &error);
    return end(&files, status ? status : mst_remove_checkpoint(&files, name, &error), &error);
}

muster_status muster_checkpoint_prune(muster *worker, const char *store, int64_t grace_ms,
                                      const muster_options *options, char **json)
{
    if (json)
        *json = NULL;
    MST_REQUIRE_OWN(worker);
    MST_TRY(mst_timeout_check(grace_ms, mst_thread_error()));
    mst_pruning pruning = {.grace_ms = grace_ms < 0 ? INT64_MAX
                                       : grace_ms   ? grace_ms
                                                    : MST_GRACE_MS};
    mst_files files;
    mst_error error;
    MST_TRY(begin(worker, store, options, &files));
    muster_status status = mst_store_check_writable(files.store, &error);
    if (status == MUSTER_OK)
        status = mst_check_not_a_checkpoint(&files, &error);
    MST_TRY(end(&files, status ? status : mst_prune(&files, &pruning, &error), &error));
    if (!json)
        return MUSTER_OK;
    mst_buffer text = {0};
    mst_put_text(&text, "{\"removed\":%" PRIu64 ",\"bytes\":%" PRIu64 ",\"spared\":%" PRIu64 "}",
                 pruning.removed, pruning.bytes, pruning.spared);
    return mst_buffer_hand_over(&text, json, mst_thread_error());
}
