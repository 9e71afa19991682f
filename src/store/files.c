#include "store/files.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CLOSED_CHECK (100 * MST_MS) /* a store that closes tells no one */

enum {
    SERIES_MAX = 64 /* calls at once */
};

static mst_loop *loop_of(const mst_store *store)
{
    return store->tiers->loop;
}

static void wake(mst_files *files)
{
    pthread_mutex_lock(&files->lock);
    pthread_cond_signal(&files->changed);
    pthread_mutex_unlock(&files->lock);
}

/* ---- Inside the loop ------------------------------------------------------------------------- */

static void destroy(mst_file_call *self)
{
    mst_store_request_free(&self->request.base);
    free(self->request.receipt);
    free(self->request.expected);
    mst_buffer_free(&self->own);
    mst_buffer_free(&self->runs);
    mst_buffer_free(&self->pieces);
    mst_buffer_free(&self->texts);
    if (self->hold)
        mst_hold_release(self->hold);
    free(self);
}

static void release(mst_file_call *self)
{
    self->files = NULL;
    mst_list_remove(&self->node);
    if (self->request.base.store)
        mst_store_request_abandon(&self->request.base);
    else
        destroy(self);
}

static void on_ended(mst_store_request *request)
{
    mst_file_call *self = MST_OWNER(request, mst_file_call, request.base);
    if (!self->files) {
        destroy(self);
        return;
    }
    self->files->progress++;
    if (request->status == MUSTER_OK && request->next_page) {
        mst_store_request_start(request, self->store);
        return;
    }
    mst_stats *stats = self->store->tiers->stats;
    stats->bytes_got += self->request.moved;
    if (request->status == MUSTER_OK && mst_changes_file(request))
        stats->bytes_put += request->room;
    self->ended = true;
    wake(self->files);
}

void mst_files_open(mst_files *files, mst_store *store, int64_t timeout_ms)
{
    *files = (mst_files){.store = store, .timeout_ms = timeout_ms};
    mst_list_init(&files->calls);
    pthread_mutex_init(&files->lock, NULL);
    mst_condition_init(&files->changed);
}

void mst_files_cancel(mst_files *files)
{
    files->canceled = true;
    wake(files);
}

void mst_files_close(mst_files *files)
{
    MST_LIST_EACH (node, &files->calls)
        release(MST_OWNER(node, mst_file_call, node));
    pthread_cond_destroy(&files->changed);
    pthread_mutex_destroy(&files->lock);
}

/* ---- One call -------------------------------------------------------------------------------- */

mst_file_call *mst_file_call_create(mst_files *files, mst_file_action action, const char *format,
                                    ...)
{
    char *path;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&path, format, arguments);
    va_end(arguments);
    if (length < 0)
        return NULL;
    mst_file_call *self = malloc(sizeof *self);
    if (self) {
        *self = (mst_file_call){.request = {{on_ended, .verb = MST_FILE}, .action = action},
                                .files = files,
                                .store = files->store};
        mst_put(&self->texts, path, (size_t)length + 1);
    }
    free(path);
    return self;
}

mst_file_call *mst_file_call_with(mst_file_call *call, const char *text)
{
    if (call && text)
        mst_put(&call->texts, text, strlen(text) + 1);
    return call;
}

mst_file_call *mst_file_call_range(mst_file_call *call, uint64_t offset, size_t bytes)
{
    if (call) {
        call->request.offset = offset;
        call->request.base.room = bytes;
    }
    return call;
}

void mst_file_call_hold(mst_file_call *call, muster_hold *hold)
{
    hold->count++;
    call->hold = hold;
}

static void gather_runs(mst_file_call *self)
{
    mst_file_request *request = &self->request;
    struct iovec first = {self->own.data, self->own.size};
    if (first.iov_len && mst_buffer_extend(&self->runs, sizeof first)) {
        memmove(self->runs.data + sizeof first, self->runs.data, self->runs.size - sizeof first);
        memcpy(self->runs.data, &first, sizeof first);
    }
    request->runs = (const struct iovec *)(void *)self->runs.data;
    request->run_count = self->runs.size / sizeof first;
    for (size_t i = 0; i < request->run_count; i++)
        request->base.room += request->runs[i].iov_len;
}

static bool prepare(mst_file_call *self)
{
    mst_file_request *request = &self->request;
    if (request->action == MST_FILE_READ && !request->base.data)
        request->base.data = mst_buffer_extend(&self->own, request->base.room);
    else if (mst_changes_file(&request->base))
        gather_runs(self);
    if (self->own.failed || self->runs.failed || self->pieces.failed || self->texts.failed)
        return false;
    request->pieces = (uint64_t *)(void *)self->pieces.data;
    request->path = self->texts.data;
    size_t second = strlen(request->path) + 1;
    if (second < self->texts.size)
        *(request->action == MST_FILE_REPLACE ? &request->temp : &request->upload) =
            request->path + second;
    return true;
}

void mst_file_call_start(mst_file_call *call)
{
    if (!call)
        return;
    mst_store_request *request = &call->request.base;
    bool ready = prepare(call);
    mst_loop_enter(loop_of(call->store));
    mst_list_append(&call->files->calls, &call->node);
    if (ready && !call->store->closed && !call->files->canceled) {
        mst_store_request_start(request, call->store);
    } else {
        request->status = ready ? MUSTER_ERR_CANCELED : MUSTER_ERR_RESOURCE;
        call->ended = true;
    }
    mst_loop_leave(loop_of(call->store));
}

static muster_status time_out(const mst_file_call *call, mst_error *error)
{
    const char *trouble = call->store->trouble;
    mst_loop_enter(loop_of(call->store));
    mst_error_set(error, MUSTER_ERR_TIMEOUT, "it did not answer in time for %s%s%s",
                  *call->request.path ? call->request.path : "a listing", *trouble ? ": " : "",
                  trouble);
    mst_loop_leave(loop_of(call->store));
    return MUSTER_ERR_TIMEOUT;
}

muster_status mst_file_call_wait(mst_file_call *call, mst_error *error)
{
    if (!call)
        return mst_no_memory(error);
    mst_files *files = call->files;
    mst_time deadline = mst_deadline(files->timeout_ms);
    pthread_mutex_lock(&files->lock);
    while (!call->ended && !files->canceled && !call->store->closed && mst_now() < deadline) {
        struct timespec until = mst_timespec(MST_MIN(deadline, mst_now() + CLOSED_CHECK));
        pthread_cond_timedwait(&files->changed, &files->lock, &until);
    }
    pthread_mutex_unlock(&files->lock);
    if (files->canceled || call->store->closed)
        return mst_fail(error, MUSTER_ERR_CANCELED, "stopped");
    if (!call->ended)
        return time_out(call, error);
    if (call->request.action == MST_FILE_READ && call->own.data)
        call->own.data[call->own.size = call->request.moved] = '\0';
    return error->status = mst_store_request_result(&call->request.base, error);
}

void mst_file_call_release(mst_file_call *call)
{
    if (!call)
        return;
    mst_loop *loop = loop_of(call->store);
    mst_loop_enter(loop);
    release(call);
    mst_loop_leave(loop);
}

muster_status mst_file_call_run(mst_file_call *call, mst_buffer *result, mst_error *error)
{
    mst_file_call_start(call);
    muster_status status = mst_file_call_wait(call, error);
    if (status == MUSTER_OK && result) {
        mst_buffer *got =
            call->request.action == MST_FILE_READ ? &call->own : &call->request.base.listing;
        *result = *got;
        *got = (mst_buffer){0};
    }
    mst_file_call_release(call);
    return status;
}

/* ---- Many ------------------------------------------------------------------------------------ */

static muster_status take(const mst_file_series *series, size_t index, mst_file_call *call,
                          mst_error *error)
{
    muster_status status = mst_file_call_wait(call, error);
    if (series->take && call && call->ended && status != MUSTER_ERR_CANCELED &&
        status != MUSTER_ERR_TIMEOUT)
        status = series->take(index, call, series->user, error);
    mst_file_call_release(call);
    return status;
}

muster_status mst_files_run_series(mst_files *files, const mst_file_series *series,
                                   mst_error *error)
{
    mst_file_call *calls[SERIES_MAX] = {0};
    size_t window = MST_MIN(files->store->ops->window(files->store, series->bytes) + 1, SERIES_MAX);
    size_t started = 0, taken = 0;
    muster_status status = MUSTER_OK;
    for (; status == MUSTER_OK && taken < series->count; taken++) {
        for (; started < MST_MIN(taken + window, series->count); started++)
            mst_file_call_start(calls[started % SERIES_MAX] = series->make(started, series->user));
        status = take(series, taken, calls[taken % SERIES_MAX], error);
    }
    for (; taken < started; taken++)
        mst_file_call_release(calls[taken % SERIES_MAX]);
    return status;
}
