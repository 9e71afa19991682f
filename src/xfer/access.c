#include "xfer/access.h"

#include <inttypes.h>
#include <stdlib.h>

#include "xfer/aliases.h"

/* Undecided blocks are looked at again this often: a peer that maps them is told of nothing. */
#define RETRY_TIME (100 * MST_US)

void mst_access_init(mst_access *access, mst_tiers *tiers, mst_flow *flow, mst_task *wake)
{
    *access = (mst_access){.tiers = tiers, .flow = flow, .wake = wake};
    mst_list_init(&access->waiters);
}

static mst_access *access_of(mst_list *node)
{
    return MST_OWNER(node, mst_access, node);
}

/* A flow that was stopped may still have fragments in one of its pools. None of them can go before.
 */
static void count_in_pools(const mst_access *self, int change)
{
    const mst_flow *flow = self->flow;
    for (const mst_part *part = flow->parts; part != flow->parts + flow->count; part++)
        for (mst_end end = MST_FROM; end <= MST_TO; end++)
            if (part->pool[end] && !(part->pool[end]->fragments += (size_t)change))
                mst_loop_notify(self->tiers->loop);
}

static void track(mst_access *self)
{
    if (mst_listed(&self->node))
        return;
    mst_list_append(&self->tiers->accesses, &self->node);
    count_in_pools(self, 1);
}

static muster_status check_guards(const mst_flow *flow, mst_end end, mst_error *error)
{
    for (size_t i = 0; i < flow->count; i++)
        if (flow->parts[i].pool[end] && mst_flow_changes_pool(flow, i, end))
            MST_TRY(mst_pool_check_guards(flow->parts[i].pool[end], error));
    return MUSTER_OK;
}

/* ---- Pools and states over the same memory --------------------------------------------------- */

static mst_access *aliased_writer(const mst_access *self, mst_end end, const mst_part **part)
{
    if (!mst_flow_is_aliased(self->flow, end))
        return NULL;
    MST_LIST_EACH (node, &self->tiers->accesses) {
        mst_access *other = access_of(node);
        if (other != self && other->writing &&
            (*part = mst_flow_part_overwritten(other->flow, self->flow, end)))
            return other;
    }
    return NULL;
}

static void tear(mst_access *self, const mst_part *part, size_t block)
{
    if (self->torn || !part)
        return;
    self->torn = part;
    self->torn_block = block;
}

/* A lock that forbids the flow to use one of its ends. */
static const mst_state_lock *state_in_the_way(const mst_access *self, mst_end end,
                                              const mst_part **part)
{
    MST_LIST_EACH (node, &self->tiers->state_locks) {
        const mst_state_lock *lock = MST_OWNER(node, mst_state_lock, node);
        if ((lock->writes || end == MST_TO) &&
            (*part = mst_flow_part_meeting(self->flow, end, lock->memory)))
            return lock;
    }
    return NULL;
}

static void look_for_aliased_writer(mst_access *self)
{
    const mst_part *part;
    if (aliased_writer(self, MST_FROM, &part) || state_in_the_way(self, MST_FROM, &part))
        tear(self, part, SIZE_MAX);
}

static void tear_aliased_reads(const mst_access *self)
{
    if (!mst_flow_is_aliased(self->flow, MST_TO))
        return;
    MST_LIST_EACH (node, &self->tiers->accesses) {
        mst_access *other = access_of(node);
        if (other != self && other->reading)
            tear(other, mst_flow_part_overwritten(self->flow, other->flow, MST_FROM), SIZE_MAX);
    }
}

muster_status mst_access_check_state(const mst_tiers *tiers, const mst_state_lock *lock,
                                     mst_error *error)
{
    MST_LIST_EACH (node, &tiers->accesses) {
        const mst_access *other = access_of(node);
        const mst_part *part =
            other->writing ? mst_flow_part_meeting(other->flow, MST_TO, lock->memory) : NULL;
        if (part)
            return mst_fail(error, MUSTER_ERR_BUSY,
                            "state \"%s\": an unfinished operation writes its memory, as pool "
                            "\"%s\": wait for that, or pass it as `after`",
                            lock->state, part->run[MST_TO].pool);
    }
    return mst_state_lock_check(lock, &tiers->state_locks, error);
}

void mst_access_lock_state(mst_tiers *tiers, mst_state_lock *lock)
{
    mst_list_append(&tiers->state_locks, &lock->node);
    MST_LIST_EACH (node, &tiers->accesses) {
        mst_access *other = access_of(node);
        if (lock->writes && other->reading)
            tear(other, mst_flow_part_meeting(other->flow, MST_FROM, lock->memory), SIZE_MAX);
    }
}

/* ---- Writing --------------------------------------------------------------------------------- */

static muster_status wait_for(mst_access *self, mst_access *writer)
{
    mst_list_remove(&self->waiting);
    mst_list_append(&writer->waiters, &self->waiting);
    return MUSTER_PENDING;
}

static void wake_waiters(mst_access *self)
{
    for (mst_list *node; (node = mst_list_take(&self->waiters));)
        mst_task_post_slice(self->tiers->loop, MST_OWNER(node, mst_access, waiting)->wake);
}

static muster_status follow(mst_access *self, mst_access *earlier, const mst_error *cause)
{
    mst_error why;
    mst_error_set(&why, MUSTER_ERR_CANCELED, "%s", cause->text);
    wait_for(self, earlier);
    if (earlier->preempt)
        earlier->preempt(earlier, &why);
    return MUSTER_PENDING;
}

static muster_status take_lock(mst_access *self, mst_error *error)
{
    const mst_part *part;
    const mst_state_lock *held = state_in_the_way(self, MST_TO, &part);
    if (held)
        return mst_state_lock_refuse(held, "pool", part->run[MST_TO].pool, error);
    mst_access *earlier = aliased_writer(self, MST_TO, &part);
    if (earlier) {
        mst_error_set(error, MUSTER_ERR_BUSY, "a later write to pool \"%s\" has taken its memory",
                      part->run[MST_TO].pool);
        return follow(self, earlier, error);
    }
    mst_write_lock *rival;
    muster_status status =
        mst_write_lock_take(&self->lock, &self->tiers->write_locks, self->flow, &rival, error);
    return status == MUSTER_ERR_BUSY ? follow(self, MST_OWNER(rival, mst_access, lock), error)
                                     : status;
}

static void stamp_writes(const mst_flow *flow, void (*stamp)(mst_versions *, const mst_cells *))
{
    for (const mst_part *part = flow->parts; part != flow->parts + flow->count; part++) {
        mst_cells cells = mst_part_cells(flow, part, MST_TO);
        if (part->versions[MST_TO])
            stamp(part->versions[MST_TO], &cells);
    }
}

muster_status mst_access_begin_write(mst_access *access, mst_error *error)
{
    if (access->writing)
        return MUSTER_OK;
    MST_TRY(check_guards(access->flow, MST_TO, error));
    MST_TRY(take_lock(access, error));
    mst_list_remove(&access->waiting);
    access->writing = true;
    track(access);
    stamp_writes(access->flow, mst_versions_begin_write);
    tear_aliased_reads(access);
    return MUSTER_OK;
}

void mst_access_release_landed(mst_access *access)
{
    if (!access->writing)
        return;
    mst_flow *flow = access->flow;
    for (mst_part *part = flow->parts; part != flow->parts + flow->count; part++) {
        mst_cells cells = mst_part_cells(flow, part, MST_TO);
        part->released = mst_part_landed(part);
        cells.end_layer = part->slice.to_layer + part->released;
        if (part->versions[MST_TO] && cells.first_layer < cells.end_layer) {
            mst_versions_release(part->versions[MST_TO], &cells);
            wake_waiters(access);
        }
    }
}

/* ---- Reading --------------------------------------------------------------------------------- */

static void note_clocks(mst_flow *flow)
{
    for (mst_part *part = flow->parts; part != flow->parts + flow->count; part++)
        if (part->versions[MST_FROM])
            part->since = mst_versions_clock(part->versions[MST_FROM]);
}

static void look_for_writes(mst_access *self, const mst_part *part)
{
    if (!part->versions[MST_FROM])
        return;
    mst_cells cells = mst_part_cells(self->flow, part, MST_FROM);
    size_t block = mst_versions_find_written(part->versions[MST_FROM], &cells, part->since);
    if (block < cells.run->count)
        tear(self, part, block);
}

/* The clock is read first: an owner in another process may write between the two. */
static void renew_clocks(mst_access *self)
{
    mst_flow *flow = self->flow;
    for (mst_part *part = flow->parts; part != flow->parts + flow->count; part++) {
        uint64_t now = part->versions[MST_FROM] ? mst_versions_clock(part->versions[MST_FROM]) : 0;
        look_for_writes(self, part);
        part->since = now;
    }
}

static muster_status check_read(mst_access *self, mst_error *error)
{
    MST_TRY(check_guards(self->flow, MST_FROM, error));
    for (size_t i = 0; i < self->flow->count; i++)
        look_for_writes(self, &self->flow->parts[i]);
    if (!self->torn)
        return MUSTER_OK;
    const mst_run *run = &self->torn->run[MST_FROM];
    if (self->torn_block >= run->count)
        return mst_fail(error, MUSTER_ERR_BUSY,
                        "pool \"%s\": its memory was written through another pool or a state while "
                        "it was being read",
                        run->pool);
    return mst_fail(error, MUSTER_ERR_BUSY,
                    "pool \"%s\": block %" PRIu64 " was written by another operation while it was "
                    "being read",
                    run->pool, run->ids[self->torn_block]);
}

static bool is_undecided(const mst_flow *flow)
{
    for (const mst_part *part = flow->parts; part != flow->parts + flow->count; part++)
        if (part->versions[MST_FROM] &&
            mst_versions_any_undecided(part->versions[MST_FROM], &part->run[MST_FROM]))
            return true;
    return false;
}

static void on_retry(mst_timer *timer)
{
    mst_access *self = MST_OWNER(timer, mst_access, retry);
    mst_task_post_slice(self->tiers->loop, self->wake);
}

muster_status mst_access_begin_read(mst_access *access, mst_error *error)
{
    if (access->reading)
        return MUSTER_OK;
    /* The clocks come first: a call that is marked after them is caught by its writes. */
    note_clocks(access->flow);
    look_for_aliased_writer(access);
    MST_TRY(check_read(access, error));
    if (access->flow->snapshot && is_undecided(access->flow)) {
        access->retry.fire = on_retry;
        mst_timer_start(access->tiers->loop, &access->retry, mst_now() + RETRY_TIME);
        return MUSTER_PENDING;
    }
    access->reading = true;
    track(access);
    return MUSTER_OK;
}

void mst_access_set_ready(mst_access *access, uint32_t layers)
{
    if (access->reading && layers > access->flow->ready)
        renew_clocks(access);
    mst_flow_set_ready(access->flow, layers);
    if (access->reading)
        look_for_aliased_writer(access);
}

/* ---- Both ------------------------------------------------------------------------------------ */

muster_status mst_access_begin(mst_access *access, mst_error *error)
{
    if (access->writing)
        return MUSTER_OK;
    const mst_part *part;
    mst_write_lock *held = mst_write_lock_on_source(&access->tiers->write_locks, access->flow);
    mst_access *writer =
        held ? MST_OWNER(held, mst_access, lock) : aliased_writer(access, MST_FROM, &part);
    if (writer)
        return wait_for(access, writer);
    MST_TRY(mst_access_begin_write(access, error));
    return mst_access_begin_read(access, error);
}

muster_status mst_access_check(mst_access *access, mst_error *error)
{
    MST_TRY(check_guards(access->flow, MST_TO, error));
    return check_read(access, error);
}

void mst_access_end(mst_access *access)
{
    if (!access->tiers)
        return;
    if (access->writing) {
        stamp_writes(access->flow, mst_versions_end_write);
        mst_write_lock_drop(&access->lock, &access->tiers->write_locks);
    }
    if (mst_listed(&access->node))
        count_in_pools(access, -1);
    access->reading = access->writing = false;
    mst_list_remove(&access->node);
    mst_list_remove(&access->waiting);
    mst_timer_stop(access->tiers->loop, &access->retry);
    wake_waiters(access);
}
