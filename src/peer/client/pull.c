#include "peer/client/pull.h"

/* Reads from a stopped owner never end where UCX emulates them. Closing the connection ends them.
 */
#define DRAIN_TIME (500 * MST_MS)

static const mst_path_ops *const paths[MST_PATHS] = {[MST_MAPPED] = &mst_mapped_path,
                                                     [MST_RING] = &mst_staged_path,
                                                     [MST_RDMA] = &mst_rdma_path,
                                                     [MST_RDMA_RING] = &mst_staged_path,
                                                     [MST_PACKED] = &mst_staged_path};

/* ---- Ending ---------------------------------------------------------------------------------- */

static void release_path(mst_pull *pull)
{
    if (pull->ops && pull->ops->release)
        pull->ops->release(pull);
    pull->ops = NULL;
    mst_buffer_free(&pull->held);
}

static void finish(mst_task *task)
{
    mst_pull *pull = MST_OWNER(task, mst_pull, end);
    mst_timer_stop(pull->context->loop, &pull->give_up);
    mst_task_cancel(&pull->task);
    mst_access_end(&pull->pipeline.access);
    pull->rechecks &= pull->error.status == MUSTER_OK || pull->flow->itemized;
    if (!pull->rechecks)
        mst_pull_close(pull);
    pull->done(pull);
}

void mst_pull_close(mst_pull *pull)
{
    pull->rechecks = false;
    mst_port_close(&pull->port, &pull->error);
    mst_buffer_free(&pull->early);
    release_path(pull);
}

bool mst_pull_awaits_recheck(const mst_pull *pull)
{
    return pull->rechecks;
}

static void give_up(mst_timer *timer)
{
    mst_pull *pull = MST_OWNER(timer, mst_pull, give_up);
    if (pull->reads.pending)
        mst_conn_fail(pull->reads.conn, "remote reads do not end");
}

void mst_pull_stop(mst_pull *pull, const mst_error *why)
{
    if (pull->ended)
        return;
    pull->ended = true;
    if (why)
        pull->error = *why;
    else
        pull->error.status = MUSTER_OK;
    mst_task_cancel(&pull->task);
    pull->end.run = finish;
    pull->give_up.fire = give_up;
    if (pull->reads.pending)
        mst_timer_start(pull->context->loop, &pull->give_up, mst_now() + DRAIN_TIME);
    else if (mst_pipeline_stop(&pull->pipeline))
        mst_task_post(pull->context->loop, &pull->end);
}

/* ---- Taking a path --------------------------------------------------------------------------- */

static void resume(mst_pull *pull)
{
    mst_task_post_slice(pull->context->loop, &pull->task);
}

static muster_status no_path(const mst_pull *pull, mst_error *error)
{
    const char *memory = "memory";
    for (const mst_part *part = pull->flow->parts; part != pull->flow->parts + pull->flow->count;
         part++)
        if (part->info[MST_FROM]->tier != MUSTER_HOST || part->info[MST_TO]->tier != MUSTER_HOST)
            return mst_fail(error, MUSTER_ERR_UNSUPPORTED,
                            "no path that MUSTER_PATHS allows on both sides leads from a %s pool "
                            "to a %s pool: ring and packed do",
                            mst_tier_name(part->info[MST_FROM]->tier),
                            mst_tier_name(part->info[MST_TO]->tier));
        else if (!part->info[MST_FROM]->segment.seal)
            memory = "the caller's own memory";
    return mst_fail(error, MUSTER_ERR_UNSUPPORTED,
                    "no path that MUSTER_PATHS allows on both sides reaches %s on %s", memory,
                    mst_conn_reach(pull->port.conn)->same_host ? "this host" : "another host");
}

static void send_open(mst_pull *pull, unsigned allowed, const mst_error *absent)
{
    mst_buffer *body = mst_link_draft(pull->context->link);
    mst_put_u32(body, allowed);
    mst_put_flow_for(body, pull->port.conn, pull->flow);
    if (pull->ticket)
        mst_put_string(body, pull->ticket);
    mst_port_dial(&pull->port, pull->handle.port, absent, MST_OPEN, body);
    pull->opened = true;
}

/* The owner packs if it cannot have its side of a ring. */
void mst_pull_open(mst_pull *pull)
{
    unsigned fallback = mst_chunk_kind(pull->path) ? MST_PATH_BIT(MST_PACKED) : 0;
    if (!pull->opened)
        send_open(pull, MST_PATH_BIT(pull->path) | fallback, pull->gone);
}

static muster_status take_path(mst_pull *pull, mst_path path, mst_error *error)
{
    pull->path = path;
    pull->ops = paths[path];
    if (pull->ops->begin(pull, error) == MUSTER_OK)
        return MUSTER_OK;
    release_path(pull);
    mst_log(MST_INFO, "cannot use the %s path: %s", mst_path_names[path], error->text);
    return error->status;
}

static muster_status take_best_path(mst_pull *pull, mst_error *error)
{
    unsigned open = mst_paths_for(pull->context, mst_conn_reach(pull->port.conn), pull->flow);
    if (!pull->handle.word.page.seal)
        open &= ~MST_PATH_BIT(MST_MAPPED);
    if (!open)
        return no_path(pull, error);
    open &= ~pull->unusable;
    for (mst_path path; (path = mst_path_for(open, pull->flow)) != MST_PATHS;
         open &= ~MST_PATH_BIT(path))
        if (take_path(pull, path, error) == MUSTER_OK)
            return MUSTER_OK;
    pull->path = MST_PATHS;
    return error->status;
}

muster_status mst_pull_change_path(mst_pull *pull, mst_error *error)
{
    mst_conn *conn = pull->port.conn;
    const mst_port_ops *ops = pull->port.ops;
    pull->unusable |= MST_PATH_BIT(pull->path);
    release_path(pull);
    mst_port_close(&pull->port, NULL);
    mst_port_tie(&pull->port, ops, conn);
    pull->opened = pull->may_move = false;
    return take_best_path(pull, error);
}

/* Only the owner knows an offer's blocks, so it chooses among the paths that we can take. */
static muster_status open_offer(mst_pull *pull, mst_error *error)
{
    mst_conn *conn = pull->port.conn;
    unsigned open = mst_paths_for(pull->context, mst_conn_reach(conn), pull->flow);
    if (!open)
        return no_path(pull, error);
    if (mst_path_for(open, pull->flow) == MST_RING && mst_ring_expect(conn, error) &&
        !(open &= ~MST_PATH_BIT(MST_RING)))
        return error->status;
    send_open(pull, open, &mst_group_gone);
    return MUSTER_OK;
}

/* PENDING while another flow writes its cells. */
static muster_status lock_and_open(mst_pull *pull, mst_error *error)
{
    MST_TRY(mst_access_begin_write(&pull->pipeline.access, error));
    if (pull->locked)
        MST_TRY(pull->locked(pull, error));
    return pull->ticket ? open_offer(pull, error) : take_best_path(pull, error);
}

static void begin(mst_pull *pull)
{
    mst_error error;
    muster_status status = lock_and_open(pull, &error);
    if (status == MUSTER_OK)
        resume(pull);
    else if (status != MUSTER_PENDING)
        mst_pull_stop(pull, &error);
}

/* The offer may hold fewer tokens than were locked, so the lock is taken anew. Nothing can have
 * come between. */
static muster_status plan_from_offer(mst_pull *pull, mst_reader *sources, mst_error *error)
{
    mst_access_end(&pull->pipeline.access);
    pull->flow->layered = pull->handle.layered;
    MST_TRY(mst_get_sources(sources, pull->flow, error));
    MST_TRY(mst_flow_plan(pull->flow, error));
    muster_status status = mst_access_begin_write(&pull->pipeline.access, error);
    return status == MUSTER_PENDING ? error->status : status;
}

static muster_status take_early_chunks(mst_pull *pull, mst_error *error)
{
    mst_reader early = mst_reader_of(pull->early.data, pull->early.size);
    while (early.size && pull->path == MST_RING) {
        mst_message chunk = {pull->port.conn, MST_BY_RING, .body = mst_get_blob(&early)};
        MST_TRY(pull->ops->message(pull, &chunk, error));
    }
    mst_buffer_free(&pull->early);
    return MUSTER_OK;
}

static muster_status take_offer(mst_pull *pull, mst_message *message, mst_error *error)
{
    if (message->kind == MST_BY_RING &&
        pull->early.size < 2 * pull->flow->bytes + 64 * pull->flow->count + MST_CHUNK) {
        mst_put_blob(&pull->early, message->body.data, message->body.size);
        return pull->early.failed ? mst_no_memory(error) : MUSTER_OK;
    }
    mst_conn *conn = message->conn;
    uint32_t path = mst_get_u32(&message->body);
    pull->handle = mst_get_export_handle(&message->body);
    if (message->kind != MST_OPENED || message->body.failed || path >= MST_PATHS ||
        !(mst_paths_for(pull->context, mst_conn_reach(conn), pull->flow) & MST_PATH_BIT(path)))
        return mst_unexpected(message, error);
    pull->ticket = NULL;
    MST_TRY(plan_from_offer(pull, &message->body, error));
    if (take_path(pull, (mst_path)path, error) == MUSTER_OK)
        return take_early_chunks(pull, error);
    return mst_pull_change_path(pull, error);
}

/* ---- Moving ---------------------------------------------------------------------------------- */

void mst_pull_landed(mst_pull *pull, uint64_t bytes)
{
    if (!bytes)
        return;
    pull->context->stats.bytes_in[pull->path] += bytes;
    if (pull->landed)
        pull->landed(pull);
    mst_loop_notify(pull->context->loop);
}

void mst_pull_ask(mst_pull *pull)
{
    if (!pull->asked)
        mst_port_send(&pull->port, MST_CONFIRM, NULL);
    pull->asked = true;
}

/* PENDING until the pull has its result. */
static muster_status proceed(mst_pull *pull, mst_error *error)
{
    if (!pull->moved) {
        MST_TRY(mst_access_begin_read(&pull->pipeline.access, error));
        muster_status status = pull->ops->move(pull, error);
        mst_pull_landed(pull, mst_pipeline_take_landed(&pull->pipeline));
        MST_TRY(status);
        if (!mst_pipeline_through(&pull->pipeline))
            return MUSTER_PENDING;
        pull->moved = true;
    }
    MST_TRY(pull->ops->confirm(pull, error));
    MST_TRY(mst_pipeline_digest(&pull->pipeline, MST_TO, error));
    if (pull->asked != pull->answered)
        return MUSTER_PENDING;
    MST_TRY(mst_access_check(&pull->pipeline.access, error));
    return mst_flow_conclude(pull->flow, error);
}

static void work(mst_task *task)
{
    mst_pull *pull = MST_OWNER(task, mst_pull, task);
    if (pull->ended && !pull->reads.pending && mst_pipeline_stop(&pull->pipeline))
        mst_task_post(pull->context->loop, &pull->end);
    if (!pull->ended && !pull->ops && !pull->opened)
        begin(pull);
    if (pull->ended || !pull->ops || !pull->may_move)
        return;
    mst_error error;
    muster_status status = proceed(pull, &error);
    if (status != MUSTER_PENDING)
        mst_pull_stop(pull, status == MUSTER_OK ? NULL : &error);
}

static muster_status dispatch(mst_pull *pull, mst_message *message, mst_error *error)
{
    if (pull->ticket)
        return take_offer(pull, message, error);
    if (message->kind == MST_READY) {
        mst_access_set_ready(&pull->pipeline.access, mst_get_u32(&message->body));
        pull->may_move = true;
        return MUSTER_OK;
    }
    if (message->kind == MST_CONFIRMED && pull->asked) {
        pull->answered = true;
        return mst_get_digests(&message->body, pull->flow, MST_FROM, error);
    }
    if (pull->ops && pull->ops->message)
        return pull->ops->message(pull, message, error);
    return mst_unexpected(message, error);
}

static void on_message(mst_port *port, mst_message *message)
{
    mst_pull *pull = MST_OWNER(port, mst_pull, port);
    mst_error error;
    if (pull->ended)
        return;
    if (dispatch(pull, message, &error))
        mst_pull_stop(pull, &error);
    else
        resume(pull);
}

static void on_lost(mst_port *port, const mst_error *error)
{
    mst_pull *pull = MST_OWNER(port, mst_pull, port);
    const mst_error *why = error->status == MUSTER_OK ? pull->gone : error;
    if (pull->ended && pull->rechecks) {
        pull->flow->itemized = false;
        pull->error = *why;
    }
    mst_pull_stop(pull, why);
}

void mst_pull_recheck(mst_pull *pull)
{
    pull->rechecks = false;
    if (!pull->port.link) {
        mst_task_post(pull->context->loop, &pull->end);
        return;
    }
    pull->flow->itemized = pull->ended = pull->asked = pull->answered = false;
    pull->rechecking = true;
    resume(pull);
}

/* ---- Starting -------------------------------------------------------------------------------- */

static void preempt(mst_access *access, const mst_error *why)
{
    mst_pull_stop(MST_OWNER(access, mst_pull, pipeline.access), why);
}

void mst_pull_start(mst_pull *pull, mst_conn *conn, const mst_export_handle *handle)
{
    static const mst_port_ops ops = {.message = on_message, .lost = on_lost};
    pull->handle = *handle;
    pull->path = MST_PATHS;
    pull->task.run = work;
    mst_pipeline_init(&pull->pipeline, pull->flow,
                      (mst_fragment_env){.tiers = &pull->context->tiers,
                                         .account = mst_account_of(conn, MST_TO),
                                         .wake = &pull->task});
    pull->pipeline.access.preempt = pull->preemptible ? preempt : NULL;
    mst_port_tie(&pull->port, &ops, conn);
    begin(pull);
}

void mst_pull_start_offered(mst_pull *pull, mst_conn *conn, uint64_t service, const char *ticket)
{
    mst_error error;
    pull->ticket = ticket;
    pull->path = MST_PATHS;
    if (mst_flow_plan_provisionally(pull->flow, &error))
        mst_pull_stop(pull, &error);
    else
        mst_pull_start(pull, conn, &(mst_export_handle){.port = service});
}
