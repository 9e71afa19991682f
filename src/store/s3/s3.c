/* The store over S3. Each store request is an HTTP call on the loop. If its failure may be
 * transient, the call is made again after a growing, random pause. A server that throttles also
 * gets fewer calls at once. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "http/address.h"
#include "http/http.h"
#include "store/s3/aws_renewal.h"
#include "store/s3/s3_files.h"
#include "store/s3/s3_text.h"
#include "store/s3/sigv4.h"
#include "store/upkeep.h"
#include "util/hash.h"

#define SILENCE_MS 10000
#define PAUSE_MIN (100 * MST_MS)
#define PAUSE_MAX (5 * MST_SECOND)
#define THROTTLED_PAUSE_MAX MST_SECOND

enum {
    CONNECTIONS = 16,
    FAILURES_MIN = 5, /* before a request is given up, unless the user has set a limit */
    RENEWALS_MAX = 2  /* for one request */
};

typedef struct s3 {
    mst_store store;
    mst_aws aws;
    mst_renewal renewal;
    mst_http *http;
    int64_t silence_ms;
    bool has_answered;
    size_t connections, active;
    size_t writes;             /* requests that change the store, active or not */
    size_t allowed, successes; /* requests at once: halved when throttled, and growing by one */
    unsigned halvings;         /* how often that has been halved */
    mst_list queue;            /* store requests, by their work items */
    mst_list parked;           /* throttled requests, which are not active */
    mst_list awaiting_keys;    /* active requests that wait for credentials */
} s3;

typedef struct s3_call {
    s3 *owner;
    mst_store_request *request;
    mst_list node;
    bool parked;
    mst_http_call call;
    mst_timer timer;
    uint64_t progress;
    mst_time failing_since;
    unsigned attempts, failures, renewals;
    unsigned version, halvings; /* of the credentials and of the store, as of this attempt */
    mst_s3_refusal refusal;     /* while it waits for other credentials */
} s3_call;

static void serve_queue(s3 *self);

static bool is_write(const mst_store_request *request)
{
    return request->verb == MST_SAVE || request->verb == MST_DELETE || mst_changes_file(request);
}

static void finish(s3_call *self)
{
    s3 *owner = self->owner;
    mst_loop *loop = owner->store.tiers->loop;
    mst_http_stop(&self->call);
    mst_timer_stop(loop, &self->timer);
    mst_task_post(loop, &self->request->work_item.done);
    self->request->own = NULL;
    mst_list_remove(&self->node);
    owner->active -= !self->parked;
    owner->writes -= is_write(self->request);
    free(self);
    serve_queue(owner);
}

/* ---- Sending --------------------------------------------------------------------------------- */

static const char *method_of(const mst_store_request *request)
{
    static const char *const methods[] = {
        [MST_STAT] = "HEAD", [MST_LOAD] = "GET",      [MST_PEEK] = "GET",
        [MST_SAVE] = "PUT",  [MST_DELETE] = "DELETE", [MST_LIST] = "GET"};
    const mst_file_request *file = mst_file_request_of(request);
    return file ? mst_s3_file_method(file) : methods[request->verb];
}

static const char *name_of(const mst_store_request *request)
{
    return request->verb == MST_FILE ? mst_file_request_of(request)->path : request->name;
}

static void on_stall_check(mst_timer *timer);

/* The object has a checksum of its own, so the body goes unsigned and is not hashed twice. */
static bool sign(const s3 *owner, const mst_store_request *request, const char *url,
                 mst_headers *headers)
{
    mst_signing signing = {
        &owner->renewal.current.keys, owner->aws.region, "s3", method_of(request), url, NULL,
        mst_time_on(CLOCK_REALTIME)};
    return !signing.keys->id || mst_sign(&signing, headers);
}

static void send_request(s3_call *self)
{
    s3 *owner = self->owner;
    const mst_store_request *request = self->request;
    mst_buffer url = {0}, body = {.data = request->data, .size = request->room};
    mst_headers headers = {0};
    const mst_file_request *file = mst_file_request_of(request);
    bool ranged = file ? file->action == MST_FILE_READ : request->verb == MST_PEEK;
    bool sends = *method_of(request) == 'P'; /* PUT or POST */
    char range[64];
    uint64_t first = file ? file->offset : 0;
    snprintf(range, sizeof range, "Range: bytes=%" PRIu64 "-%" PRIu64, first,
             first + request->room - 1);
    if (ranged)
        mst_headers_add(&headers, range);
    char condition[sizeof "If-Match: " + MST_HTTP_ETAG_MAX];
    if (file && file->expected) {
        snprintf(condition, sizeof condition, "If-Match: %s", file->expected);
        mst_headers_add(&headers, *file->expected ? condition : "If-None-Match: *");
    }
    if (sends)
        mst_headers_add(&headers, "Content-Type: application/octet-stream");
    if (file)
        mst_put_s3_file_url(&url, owner->aws.base, owner->store.url.path, file);
    else
        mst_put_s3_url(&url, owner->aws.base, owner->store.url.path, request);
    bool ready = !url.failed && sign(owner, request, url.data, &headers);
    bool loads = request->verb == MST_LOAD || ranged;
    mst_http_send(owner->http, &self->call,
                  &(mst_http_request){.url = ready ? url.data : "",
                                      .headers = headers.list,
                                      .body = sends ? &body : NULL,
                                      .runs = file ? file->runs : NULL,
                                      .run_count = file ? file->run_count : 0,
                                      .direct = true,
                                      .method = method_of(request),
                                      .asks_first = true,
                                      .sink = loads ? request->data : NULL,
                                      .sink_room = loads ? request->room : 0});
    mst_buffer_free(&url);
    mst_buffer_free(&headers.text);
    self->attempts++;
    self->version = owner->renewal.version;
    self->halvings = owner->halvings;
    self->progress = 0;
    self->refusal.http = 0;
    self->timer.fire = on_stall_check;
    mst_timer_start(owner->store.tiers->loop, &self->timer, mst_deadline(owner->silence_ms));
}

static void await_credentials(s3_call *self)
{
    mst_store *store = &self->owner->store;
    mst_http_stop(&self->call);
    mst_timer_stop(store->tiers->loop, &self->timer);
    mst_list_append(&self->owner->awaiting_keys, &self->node);
    snprintf(store->trouble, sizeof store->trouble, "waiting for credentials from %s",
             self->owner->aws.identity.role_count ? "role_arn" : self->owner->aws.identity.setting);
}

static void attempt(s3_call *self)
{
    if (mst_renewal_ensure(&self->owner->renewal))
        send_request(self);
    else
        await_credentials(self);
}

/* A call stays active while it pauses, so that no other request is sent in its place. */
static void on_pause_over(mst_timer *timer)
{
    s3_call *self = MST_OWNER(timer, s3_call, timer);
    s3 *owner = self->owner;
    self->parked = owner->active > owner->allowed;
    if (!self->parked) {
        attempt(self);
        return;
    }
    owner->active--;
    mst_list_append(&owner->parked, &self->node);
}

/* ---- Failures -------------------------------------------------------------------------------- */

static void give_up(s3_call *self, muster_status status, bool hopeless, const char *cause)
{
    mst_store_request *request = self->request;
    char attempts[32] = "";
    if (self->attempts > 1)
        snprintf(attempts, sizeof attempts, ", in %u attempts", self->attempts);
    mst_store_request_fail(request, status, "cannot %s %s/%s%s%s: %s",
                           request->verb == MST_LIST ? "list" : method_of(request),
                           self->owner->aws.base, self->owner->store.url.path, name_of(request),
                           attempts, cause);
    request->hopeless = hopeless;
    finish(self);
}

static void pause_request(s3_call *self, mst_time most, const char *cause)
{
    mst_store *store = &self->owner->store;
    unsigned limit = self->owner->aws.attempts;
    if (limit && self->attempts >= limit) {
        give_up(self, MUSTER_ERR_IO, true, cause);
        return;
    }
    snprintf(store->trouble, sizeof store->trouble, "%.255s", cause);
    mst_log(MST_INFO, "store \"%s\": trying %s again: %s", store->name, name_of(self->request),
            cause);
    mst_http_stop(&self->call);
    self->timer.fire = on_pause_over;
    mst_timer_start(store->tiers->loop, &self->timer,
                    mst_now() + mst_back_off(PAUSE_MIN, most, self->attempts - 1));
}

/* A server that has answered before gets the time to restart. */
static void try_again(s3_call *self, const char *cause)
{
    const s3 *owner = self->owner;
    if (!self->failures++)
        self->failing_since = mst_now();
    bool lasts =
        !owner->has_answered || mst_now() >= mst_time_after(self->failing_since, owner->silence_ms);
    if (!owner->aws.attempts && self->failures >= FAILURES_MIN && lasts)
        give_up(self, self->call.out_of_fds ? MUSTER_ERR_RESOURCE : MUSTER_ERR_IO, true, cause);
    else
        pause_request(self, PAUSE_MAX, cause);
}

/* Throttling is retried until the operation's deadline. Requests that were sent together halve the
 * number allowed only once. */
static void slow_down(s3_call *self, const char *cause)
{
    s3 *owner = self->owner;
    if (self->halvings == owner->halvings) {
        owner->halvings++;
        owner->allowed = MST_MAX(owner->allowed / 2, 1);
        owner->successes = 0;
    }
    pause_request(self, THROTTLED_PAUSE_MAX, cause);
}

static void note_success(s3 *owner)
{
    owner->has_answered = true;
    owner->store.trouble[0] = '\0';
    if (owner->allowed < owner->connections && ++owner->successes >= owner->allowed) {
        owner->allowed++;
        owner->successes = 0;
    }
}

static void on_stall_check(mst_timer *timer)
{
    s3_call *self = MST_OWNER(timer, s3_call, timer);
    if (self->call.state != MST_HTTP_OPEN)
        return;
    uint64_t progress = mst_http_progress(&self->call);
    if (progress == self->progress) {
        char cause[64];
        snprintf(cause, sizeof cause, "no answer for %" PRId64 " ms", self->owner->silence_ms);
        try_again(self, cause);
        return;
    }
    self->progress = progress;
    mst_timer_start(self->owner->store.tiers->loop, timer, mst_deadline(self->owner->silence_ms));
}

static muster_status status_of(long http, const char *code)
{
    if (http == 401 || http == 403 || strstr(code, "Token"))
        return MUSTER_ERR_DENIED;
    if (http == 507 || strstr(code, "Quota") || strstr(code, "StorageFull"))
        return MUSTER_ERR_RESOURCE;
    return strcmp(code, "EntityTooLarge") == 0 ? MUSTER_ERR_LIMIT : MUSTER_ERR_IO;
}

/* AWS answers an expired token with 400, and the answer to a HEAD has no body to say so. */
static bool may_be_for_credentials(muster_status status, long http, const char *code)
{
    return status == MUSTER_ERR_DENIED || (http == 400 && !*code);
}

static bool is_transient(long http, const char *code)
{
    return (http >= 500 && http != 501) || http == 408 || http == 409 ||
           strcmp(code, "InternalError") == 0 || strcmp(code, "RequestTimeout") == 0 ||
           strcmp(code, "IncompleteBody") == 0;
}

/* `renewal` is why there are no other credentials; or NULL. */
static void accept_refusal(s3_call *self, const mst_error *renewal)
{
    const mst_s3_refusal *refusal = &self->refusal;
    muster_status status = status_of(refusal->http, refusal->code);
    const char *more = renewal ? renewal->text : "";
    if (status == MUSTER_ERR_DENIED && !self->owner->renewal.current.keys.id)
        more = "no credentials were found in the AWS_ variables or in the profile";
    mst_error why;
    mst_error_set(&why, status, "%s%s%s%s", refusal->words, *more ? " (" : "", more,
                  *more ? ")" : "");
    give_up(self, status, refusal->http == 404, why.text);
}

static void try_other_credentials(s3_call *self)
{
    mst_renewal *renewal = &self->owner->renewal;
    bool hopeful = self->renewals++ < RENEWALS_MAX;
    if (hopeful && self->version != renewal->version) {
        mst_http_stop(&self->call);
        attempt(self);
    } else if (hopeful && mst_renewal_after_refusal(renewal)) {
        await_credentials(self);
    } else {
        accept_refusal(self, NULL);
    }
}

static void on_credentials(mst_renewal *renewal, const mst_error *error)
{
    s3 *owner = MST_OWNER(renewal, s3, renewal);
    mst_list waiting;
    mst_list_init(&waiting);
    mst_list_splice(&waiting, &owner->awaiting_keys);
    if (!mst_list_empty(&waiting))
        owner->store.trouble[0] = '\0';
    for (mst_list *node; (node = mst_list_take(&waiting));) {
        s3_call *self = MST_OWNER(node, s3_call, node);
        if (self->refusal.http && self->version == renewal->version)
            accept_refusal(self, error);
        else if (error)
            give_up(self, error->status, true, error->text);
        else
            send_request(self);
    }
}

/* What a 404 means: OK, NOT_FOUND, or PENDING if it is a refusal. */
static muster_status absence_of(const s3_call *self)
{
    mst_verb verb = self->request->verb;
    if (verb == MST_FILE)
        return mst_s3_file_absence(mst_file_request_of(self->request),
                                   self->attempts > 1 || self->call.sendings > 1);
    if (verb == MST_LIST || verb == MST_SAVE)
        return MUSTER_PENDING;
    return verb == MST_DELETE ? MUSTER_OK : MUSTER_ERR_NOT_FOUND;
}

static void take_refusal(s3_call *self, const char *reply)
{
    long http = self->call.code;
    mst_s3_refusal refusal;
    mst_s3_read_refusal(http, reply, &refusal);
    muster_status status = status_of(http, refusal.code);
    if (http == 404 && absence_of(self) != MUSTER_PENDING &&
        strcmp(refusal.code, "NoSuchBucket") != 0) {
        self->request->status = absence_of(self);
        note_success(self->owner);
        finish(self);
    } else if (status == MUSTER_ERR_IO && mst_s3_is_throttling(&refusal)) {
        slow_down(self, refusal.words);
    } else if (status == MUSTER_ERR_IO && is_transient(http, refusal.code)) {
        try_again(self, refusal.words);
    } else if (status == MUSTER_ERR_IO &&
               mst_s3_refuses_condition(mst_file_request_of(self->request), http)) {
        give_up(self, MUSTER_ERR_BUSY, false, refusal.words);
    } else {
        self->refusal = refusal;
        if (may_be_for_credentials(status, http, refusal.code))
            try_other_credentials(self);
        else
            accept_refusal(self, NULL);
    }
}

/* ---- Answers --------------------------------------------------------------------------------- */

static void take_answer(s3_call *self, const char *reply)
{
    mst_store_request *request = self->request;
    const mst_http_call *call = &self->call;
    if (request->verb == MST_LIST && !mst_s3_read_page(reply, request)) {
        give_up(self, MUSTER_ERR_IO, true, "the answer is not an S3 listing");
        return;
    }
    request->size = request->verb == MST_STAT || call->code == 206 || call->sunk > request->room
                        ? MST_MAX((uint64_t)MST_MAX(call->length, 0), call->sunk)
                        : call->sunk;
    note_success(self->owner);
    finish(self);
}

/* A reply that is cut within its headers may look whole. */
static void take_file_answer(s3_call *self, mst_file_request *file)
{
    const char *wrong = mst_s3_read_file_answer(file, self->owner->store.url.path, &self->call);
    if (wrong) {
        try_again(self, wrong);
        return;
    }
    note_success(self->owner);
    finish(self);
}

/* An empty object has no range, which is 416. */
static bool is_answer(const mst_store_request *request, long http)
{
    return http == 200 || http == 204 ||
           (request->verb == MST_PEEK && (http == 206 || http == 416));
}

static void on_http_event(mst_task *task)
{
    s3_call *self = MST_OWNER(task, s3_call, call.news);
    const mst_http_call *call = &self->call;
    const char *reply = call->response.data ? call->response.data : "";
    mst_file_request *file = mst_file_request_of(self->request);
    char reason[MST_HTTP_REASON_MAX];
    memcpy(reason, call->reason, sizeof reason);
    if (call->state == MST_HTTP_UNTRUSTED)
        give_up(self, MUSTER_ERR_DENIED, true, reason);
    else if (call->state == MST_HTTP_BROKEN)
        try_again(self, reason);
    else if (call->state == MST_HTTP_ANSWERED && file && mst_s3_file_succeeded(file, call))
        take_file_answer(self, file);
    else if (call->state == MST_HTTP_ANSWERED && !file && is_answer(self->request, call->code))
        take_answer(self, reply);
    else if (call->state == MST_HTTP_ANSWERED)
        take_refusal(self, reply);
}

/* ---- The back end ---------------------------------------------------------------------------- */

/* Writes leave one connection free, so that reads go on while writes are stalled. */
static mst_store_request *take_next(s3 *self)
{
    MST_LIST_EACH (node, &self->queue) {
        mst_store_request *request = MST_OWNER(node, mst_store_request, work_item.node);
        if (!is_write(request) || !self->writes || self->writes + 1 < self->connections) {
            mst_list_remove(node);
            return request;
        }
    }
    return NULL;
}

static void serve_queue(s3 *self)
{
    for (mst_list *node; self->active < self->allowed && (node = mst_list_take(&self->parked));) {
        MST_OWNER(node, s3_call, node)->parked = false;
        self->active++;
        attempt(MST_OWNER(node, s3_call, node));
    }
    for (mst_store_request *request; self->active < self->allowed && (request = take_next(self));) {
        s3_call *fresh = request->own = malloc(sizeof *fresh);
        if (!fresh) {
            request->status = MUSTER_ERR_RESOURCE;
            mst_task_post(self->store.tiers->loop, &request->work_item.done);
            continue;
        }
        *fresh = (s3_call){.owner = self, .request = request, .call.news.run = on_http_event};
        self->active++;
        self->writes += is_write(request);
        attempt(fresh);
    }
}

static void start(mst_store *store, mst_store_request *request)
{
    s3 *self = MST_OWNER(store, s3, store);
    mst_list_append(&self->queue, &request->work_item.node);
    serve_queue(self);
}

static void stop(mst_store *store, mst_store_request *request)
{
    request->status = MUSTER_ERR_CANCELED;
    mst_list_remove(&request->work_item.node);
    if (request->own)
        finish(request->own);
    else
        mst_task_post(store->tiers->loop, &request->work_item.done);
}

/* A few more than can be sent, so that the next is ready when a connection is free. */
static size_t window(const mst_store *store, uint64_t bytes)
{
    (void)bytes;
    return MST_OWNER(store, s3, store)->connections + 2;
}

/* A server on loopback is another one on each host. */
static uint64_t identify(const s3 *self)
{
    mst_address address;
    mst_error ignored;
    bool local = mst_address_parse(&address, self->aws.base, true, &ignored) != MUSTER_OK ||
                 mst_address_is_loopback(&address);
    mst_address_free(&address);
    uint64_t server = mst_hash_string(self->aws.base, local ? mst_segment_domain() : 0);
    return mst_hash_string(self->store.url.path, server);
}

/* One listing shows at once whether the address, the bucket and the credentials are right. */
static muster_status open_s3(mst_store *store, mst_error *error)
{
    s3 *self = MST_OWNER(store, s3, store);
    mst_list_init(&self->queue);
    mst_list_init(&self->parked);
    mst_list_init(&self->awaiting_keys);
    self->connections = store->url.connections ? store->url.connections : CONNECTIONS;
    self->allowed = self->connections;
    self->silence_ms = store->url.timeout_ms ? store->url.timeout_ms : SILENCE_MS;
    MST_TRY(mst_aws_read(&self->aws, &store->url, error));
    store->id = identify(self);
    mst_loop *loop = store->tiers->loop;
    self->renewal = (mst_renewal){
        .aws = &self->aws, .loop = loop, .silence_ms = self->silence_ms, .ended = on_credentials};
    MST_TRY(mst_renewal_start(&self->renewal, error));
    mst_loop_enter(loop);
    muster_status status =
        mst_http_create(loop, &(mst_tls){.ca = self->aws.ca}, &self->http, error);
    if (status == MUSTER_OK)
        status = mst_store_probe(store, error);
    mst_loop_leave(loop);
    return status;
}

static bool close_s3(mst_store *store)
{
    s3 *self = MST_OWNER(store, s3, store);
    mst_loop_enter(store->tiers->loop);
    mst_http_destroy(self->http);
    mst_loop_leave(store->tiers->loop);
    if (!mst_renewal_stop(&self->renewal))
        return false;
    mst_aws_free(&self->aws);
    return true;
}

const mst_store_ops mst_s3_store = {sizeof(s3), open_s3, close_s3, start, stop, window};
