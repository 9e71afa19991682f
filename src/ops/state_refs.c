#include "ops/state_refs.h"

#include <stdlib.h>

#include "ops/members.h"
#include "xfer/access.h"

#define EACH_STATE(ref, refs)                                                                      \
    for (mst_state_ref * (ref) = (refs)->lists;                                                    \
         (ref) && (ref) != (refs)->lists + (refs)->op->call.list_count; (ref)++)                   \
        if ((ref)->state)

static size_t list_of(const mst_state_refs *refs, const mst_state_ref *ref)
{
    return (size_t)(ref - refs->lists);
}

static muster_pool *handle_of(const mst_state_ref *ref)
{
    return ref->state->binding.pools[0];
}

/* ---- Taking ---------------------------------------------------------------------------------- */

static bool is_own_list(const mst_op *op, size_t list)
{
    const mst_call *call = &op->call;
    if (!call->peer || (mst_group_is(op->group, call->peer) && !call->ticket))
        return true;
    return list % 2 == (call->kind == MST_CALL_ONBOARD ? MST_TO : MST_FROM);
}

muster_status mst_state_refs_take(mst_state_refs *refs, mst_op *op, mst_error *error)
{
    refs->op = op;
    for (size_t list = 0; list < op->call.list_count; list++) {
        const char *name = op->call.lists[list].pool;
        muster_pool *pool;
        if (!mst_call_is_whole(&op->call, list) || !is_own_list(op, list) ||
            mst_context_find_pool(op->group->context, name, &pool, error) || !pool->state)
            continue;
        if (!refs->lists && !(refs->lists = calloc(op->call.list_count, sizeof *refs->lists)))
            return mst_no_memory(error);
        refs->lists[list] = (mst_state_ref){.name = name, .state = pool->state};
        pool->users++;
    }
    return MUSTER_OK;
}

muster_status mst_state_refs_take_all(mst_state_refs *refs, mst_op *op, mst_error *error)
{
    MST_TRY(mst_state_refs_take(refs, op, error));
    for (size_t list = 0; list < op->call.list_count; list++) {
        const char *name = op->call.lists[list].pool;
        if (!mst_call_is_whole(&op->call, list))
            return mst_fail(error, MUSTER_ERR_INVALID,
                            "muster_%s takes states, not blocks of \"%s\"",
                            mst_call_name(op->call.kind), name);
        if (!refs->lists || !refs->lists[list].state)
            return mst_fail(error, MUSTER_ERR_NOT_FOUND,
                            "no state \"%s\": call muster_state_create first", name);
        for (size_t earlier = 0; earlier < list; earlier++)
            if (refs->lists[earlier].state == refs->lists[list].state)
                return mst_fail(error, MUSTER_ERR_INVALID, "state \"%s\" is named twice", name);
    }
    return MUSTER_OK;
}

void mst_state_refs_unlock(mst_state_refs *refs)
{
    EACH_STATE (ref, refs)
        mst_list_remove(&ref->lock.node);
}

void mst_state_refs_release(mst_state_refs *refs)
{
    mst_state_refs_unlock(refs);
    EACH_STATE (ref, refs) {
        handle_of(ref)->users--;
        mst_cached_release(ref->description);
        mst_buffer_free(&ref->values);
    }
    free(refs->lists);
    refs->lists = NULL;
}

/* ---- Locking --------------------------------------------------------------------------------- */

static bool is_destination(const mst_state_refs *refs, const mst_state_ref *ref)
{
    const mst_call *call = &refs->op->call;
    if (call->kind == MST_CALL_OFFER)
        return call->flags & MUSTER_WRITABLE;
    if (call->kind == MST_CALL_SNAPSHOT || call->kind == MST_CALL_SAVE)
        return false;
    return call->kind == MST_CALL_COMMIT || call->kind == MST_CALL_RECOVER ||
           call->kind == MST_CALL_LOAD || list_of(refs, ref) % 2 == MST_TO;
}

/* An atomic transfer leaves its destination to the commit. */
static bool is_untouched(const mst_state_refs *refs, const mst_state_ref *ref)
{
    return refs->op->call.flags & MUSTER_ATOMIC && is_destination(refs, ref);
}

static bool overlap(const mst_state_ref *one, const mst_state_ref *other)
{
    return one->state == other->state ||
           mst_address_sets_meet(&one->state->binding.spans, &other->state->binding.spans);
}

static muster_status check_writable(const mst_state_refs *refs, const mst_state_ref *ref,
                                    mst_error *error)
{
    const mst_error *unwritable = ref->state->binding.unwritable;
    if (unwritable)
        return mst_fail(error, unwritable->status, "state \"%s\": %s", ref->name, unwritable->text);
    EACH_STATE (other, refs)
        if (other < ref && is_destination(refs, other) && overlap(ref, other))
            return mst_fail(error, MUSTER_ERR_INVALID,
                            "states \"%s\" and \"%s\" are both to be written, and share memory",
                            other->name, ref->name);
    return MUSTER_OK;
}

/* All are checked before any is held, since a call may write the state that it reads. */
muster_status mst_state_refs_lock(mst_state_refs *refs, mst_error *error)
{
    EACH_STATE (ref, refs) {
        ref->lock = (mst_state_lock){.memory = &ref->state->binding.spans,
                                     .writes = is_destination(refs, ref),
                                     .state = ref->name,
                                     .call = mst_call_name(refs->op->call.kind)};
        if (ref->lock.writes)
            MST_TRY(check_writable(refs, ref, error));
        if (!is_untouched(refs, ref))
            MST_TRY(mst_access_check_state(handle_of(ref)->tiers, &ref->lock, error));
    }
    EACH_STATE (ref, refs)
        if (!is_untouched(refs, ref))
            mst_access_lock_state(handle_of(ref)->tiers, &ref->lock);
    return MUSTER_OK;
}

bool mst_state_refs_read_over(const mst_state_refs *refs, size_t list)
{
    EACH_STATE (ref, refs)
        if (!is_destination(refs, ref) && overlap(ref, &refs->lists[list]))
            return true;
    return false;
}

/* ---- Shares ---------------------------------------------------------------------------------- */

size_t mst_begin_share_entry(mst_buffer *share, size_t list)
{
    size_t entry = mst_begin_blob(share);
    mst_put_u32(share, (uint32_t)list);
    return entry;
}

mst_reader mst_find_share_entry(mst_reader share, size_t list)
{
    while (share.size && !share.failed) {
        mst_reader entry = mst_get_blob(&share);
        if (mst_get_u32(&entry) == list)
            return entry;
    }
    return (mst_reader){.failed = true};
}

muster_status mst_description_of_shares(const muster_group *group, const mst_verdict *verdict,
                                        size_t list, unsigned skip, mst_description **description,
                                        mst_error *error)
{
    mst_buffer records = {0};
    bool whole = true;
    mst_put_u32(&records, (uint32_t)mst_group_actors(group));
    for (int rank = group->first_actor; whole && rank < group->tree.size; rank++) {
        mst_reader entry = mst_find_share_entry(mst_verdict_share(verdict, rank), list);
        for (unsigned i = 0; i < skip; i++)
            mst_get_blob(&entry);
        mst_reader record = mst_get_blob(&entry);
        mst_put_blob(&records, record.data, record.size);
        whole = record.size;
    }
    *description = NULL;
    muster_status status =
        whole ? mst_description_of_records(&group->context->cache, &records, description, error)
              : MUSTER_OK;
    mst_buffer_free(&records);
    return status;
}

/* ---- Describing ------------------------------------------------------------------------------ */

void mst_state_refs_meet(mst_state_refs *refs, mst_buffer *share)
{
    EACH_STATE (ref, refs) {
        const mst_state *state = ref->state;
        if (state->described_in == refs->op->group->incarnation)
            ref->description = mst_cached_hold(state->description);
        size_t entry = mst_begin_share_entry(share, list_of(refs, ref));
        mst_put_u64(share, ref->description ? ref->description->hash : 0);
        mst_put_blob(share, state->values.data, state->values.size);
        mst_end_blob(share, entry);
    }
}

void mst_state_refs_note(mst_state_refs *refs, const muster_group *group, const mst_verdict *met)
{
    mst_reader first = mst_members_rest(group, met, 0);
    for (int actor = 0; met->heard && actor < mst_group_actors(group); actor++)
        for (mst_reader rest = mst_members_rest(group, met, actor); rest.size && !rest.failed;) {
            mst_reader entry = mst_get_blob(&rest);
            mst_reader firsts = mst_find_share_entry(first, mst_get_u32(&entry));
            uint64_t hash = mst_get_u64(&entry);
            refs->stale |= !hash || hash != mst_get_u64(&firsts);
        }
}

muster_status mst_state_refs_take_values(mst_state_refs *refs, const mst_verdict *met,
                                         mst_error *error)
{
    EACH_STATE (ref, refs) {
        const muster_group *group = refs->op->group;
        for (int actor = 0; met->heard && actor < mst_group_actors(group); actor++) {
            mst_reader entry =
                mst_find_share_entry(mst_members_rest(group, met, actor), list_of(refs, ref));
            mst_get_u64(&entry);
            mst_reader values = mst_get_blob(&entry);
            mst_put_blob(&ref->values, values.data, values.size);
        }
        if (ref->values.failed)
            return mst_no_memory(error);
    }
    return MUSTER_OK;
}

/* A state forgets its description first. So one that it holds is that of the last gather, even if
 * this rank does not see the end of this one. */
muster_status mst_state_refs_describe(mst_state_refs *refs, mst_error *error)
{
    if (!refs->lists)
        return MUSTER_OK;
    mst_buffer *share = &refs->op->report.share;
    EACH_STATE (ref, refs) {
        const mst_buffer *record = &ref->state->binding.record;
        mst_state_set_description(ref->state, NULL, 0);
        size_t entry = mst_begin_share_entry(share, list_of(refs, ref));
        mst_put_blob(share, record->data, record->size);
        mst_end_blob(share, entry);
        refs->op->group->context->stats.description_bytes += record->size;
    }
    return share->failed ? mst_no_memory(error) : MUSTER_OK;
}

muster_status mst_state_refs_take_records(mst_state_refs *refs, const mst_verdict *described,
                                          mst_error *error)
{
    EACH_STATE (ref, refs) {
        const muster_group *group = refs->op->group;
        mst_cached_release(ref->description);
        if (mst_description_of_shares(group, described, list_of(refs, ref), 0, &ref->description,
                                      error))
            return mst_error_within(error, "state \"%s\"", ref->name);
        if (!ref->description)
            return mst_fail(error, MUSTER_ERR_MISMATCH,
                            "\"%s\" is a state here, but not on every rank", ref->name);
        mst_state_set_description(ref->state, ref->description, group->incarnation);
    }
    return MUSTER_OK;
}

muster_status mst_state_refs_follow(mst_state_refs *refs, const mst_verdict *before,
                                    mst_error *error)
{
    unsigned stage = refs->op->stage;
    if (stage == 1)
        MST_TRY(mst_state_refs_take_values(refs, before, error));
    if (stage == 1 && refs->stale)
        return mst_state_refs_describe(refs, error);
    return stage == 2 && refs->stale ? mst_state_refs_take_records(refs, before, error) : MUSTER_OK;
}
