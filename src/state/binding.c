#include "state/binding.h"

#include <stdlib.h>
#include <string.h>

#include "mem/locate.h"
#include "util/hash.h"
#include "util/params.h"

enum {
    ALIGN = 64,
    ON_HOST = -1 /* in place of a GPU's number */
};

/* ---- The caller's arrays --------------------------------------------------------------------- */

static uint64_t hash_geometry(const mst_shard *shard, uint64_t hash)
{
    size_t axes = shard->box.dims * sizeof *shard->box.axis;
    hash = mst_hash_string(shard->array.name, mst_hash_string(shard->array.dtype, hash));
    hash = mst_hash(shard->array.whole.axis, axes, hash + shard->array.element_bytes);
    return mst_hash(shard->box.axis, axes, hash);
}

static muster_status place_in_library(mst_shards *shards, mst_shard *shard, mst_error *error)
{
    uint64_t before, after;
    mst_shard_span(shard, &before, &after);
    if (before + after > INT64_MAX / 2 - shards->library_bytes)
        return mst_fail(error, MUSTER_ERR_LIMIT, "the boxes are larger than any address space");
    shard->offset = shards->library_bytes + before;
    shards->library_bytes = MST_ROUND_UP(shard->offset + after, ALIGN);
    shards->library_hash = mst_hash(shard->strides, shard->box.dims * sizeof *shard->strides,
                                    hash_geometry(shard, shards->library_hash));
    return MUSTER_OK;
}

typedef struct named_shard {
    mst_named by_name;
    const mst_shard *shard;
} named_shard;

static muster_status check_namesakes(const mst_shard *shards, size_t count, mst_error *error)
{
    named_shard *nodes = calloc(count + 1, sizeof *nodes);
    mst_map by_name = {0};
    muster_status status = nodes ? MUSTER_OK : mst_no_memory(error);
    for (size_t i = 0; status == MUSTER_OK && i < count; i++) {
        mst_named *first = mst_map_find_named(&by_name, shards[i].array.name);
        nodes[i].shard = &shards[i];
        if (!first)
            mst_map_add_named(&by_name, &nodes[i].by_name, shards[i].array.name);
        else if (mst_arrays_agree(&MST_OWNER(first, named_shard, by_name)->shard->array,
                                  "in one box", &shards[i].array, "in another", false, error))
            status = error->status = MUSTER_ERR_INVALID;
    }
    mst_map_free(&by_name);
    free(nodes);
    return status;
}

muster_status mst_shards_read(mst_shards *shards, const muster_state_params *params,
                              mst_error *error)
{
    *shards = (mst_shards){0};
    if (params->count && !params->arrays)
        return mst_fail(error, MUSTER_ERR_INVALID, "its arrays are NULL");
    if (params->count > MST_BOXES_MAX)
        return mst_fail(error, MUSTER_ERR_LIMIT, "it has more than %d boxes", MST_BOXES_MAX);
    if (!(shards->all = calloc(params->count + 1, sizeof *shards->all)))
        return mst_no_memory(error);
    for (size_t i = 0; i < params->count; i++) {
        const muster_array *given = &params->arrays[i];
        mst_shard *shard = &shards->all[i];
        if (mst_name_check(given->name, "array's name", error))
            return mst_error_within(error, "array %zu", i);
        if (mst_shard_init(shard, given, error) ||
            (!given->base && !mst_box_empty(&shard->box) && place_in_library(shards, shard, error)))
            return mst_error_within(error, "array \"%s\"", given->name);
        shard->tie = (uint32_t)i;
    }
    return check_namesakes(shards->all, params->count, error);
}

/* ---- Where they lie -------------------------------------------------------------------------- */

/* A shard that is not empty. */
typedef struct located {
    mst_shard *shard;
    uint32_t index;
    uintptr_t first; /* element */
    mst_address_range span;
    bool callers;
    int device;
} located;

typedef struct maker {
    mst_binding *binding;
    const muster_state_params *params;
    located *boxes; /* by address, once they are sorted */
    size_t count;
} maker;

static void list_boxes(maker *self, mst_shard *shards)
{
    for (uint32_t i = 0; i < self->params->count; i++) {
        char *base = self->params->arrays[i].base;
        uint64_t before, after;
        mst_shard_span(&shards[i], &before, &after);
        if (!after)
            continue;
        char *first = base ? base : self->binding->pools[0]->bases[0] + shards[i].offset;
        uintptr_t at = (uintptr_t)(self->binding->firsts[i] = first);
        self->boxes[self->count++] =
            (located){&shards[i], i, at, {at - before, at + after}, base != NULL, ON_HOST};
    }
}

static muster_status find_devices(maker *self, mst_error *error)
{
    mst_locator locator;
    MST_TRY(mst_locator_open(&locator, self->binding->pools[0]->tiers, error));
    muster_status status = MUSTER_OK;
    for (located *box = self->boxes; status == MUSTER_OK && box != self->boxes + self->count; box++)
        if (box->callers &&
            mst_locate(&locator, box->span.start, box->span.end, &box->device, error))
            status = mst_error_within(error, "array \"%s\"", box->shard->array.name);
    mst_locator_close(&locator);
    return status;
}

static int by_address(const void *left, const void *right)
{
    const located *one = left, *other = right;
    if (one->span.start != other->span.start)
        return one->span.start < other->span.start ? -1 : 1;
    return (one->index > other->index) - (one->index < other->index);
}

/* ---- Shared memory --------------------------------------------------------------------------- */

static bool are_tied(const located *one, const located *other)
{
    const mst_shard *a = one->shard, *b = other->shard;
    mst_error ignored;
    if (one->first != other->first ||
        mst_arrays_agree(&a->array, "", &b->array, "", false, &ignored))
        return false;
    for (unsigned d = 0; d < a->box.dims; d++)
        if (memcmp(&a->box.axis[d], &b->box.axis[d], sizeof *a->box.axis) != 0 ||
            (a->strides[d] != b->strides[d] && mst_interval_length(a->box.axis[d]) > 1))
            return false;
    return true;
}

static muster_status note_unwritable(mst_binding *binding, const located *one, const located *other,
                                     mst_error *error)
{
    if (binding->unwritable)
        return MUSTER_OK;
    if (!(binding->unwritable = malloc(sizeof *binding->unwritable)))
        return mst_no_memory(error);
    if (one == other)
        mst_error_set(
            binding->unwritable, MUSTER_ERR_INVALID,
            "array \"%s\" cannot be written: its strides lay its elements over each other",
            one->shard->array.name);
    else
        mst_error_set(binding->unwritable, MUSTER_ERR_INVALID,
                      "arrays \"%s\" and \"%s\" cannot be written: their memory overlaps",
                      one->shard->array.name, other->shard->array.name);
    return MUSTER_OK;
}

/* Ties the later boxes that are this one again, and checks it against the others that it reaches.
 */
static muster_status compare_with_later(maker *self, const located *box, mst_error *error)
{
    if (!mst_shard_is_disjoint(box->shard))
        MST_TRY(note_unwritable(self->binding, box, box, error));
    for (const located *later = box + 1;
         later != self->boxes + self->count && later->span.start < box->span.end; later++) {
        if (are_tied(box, later))
            later->shard->tie = box->index;
        else if (!mst_shards_interleave(box->shard, box->first, later->shard, later->first))
            MST_TRY(note_unwritable(self->binding, box, later, error));
    }
    return MUSTER_OK;
}

static muster_status find_overlaps(maker *self, mst_error *error)
{
    mst_binding *binding = self->binding;
    qsort(self->boxes, self->count, sizeof *self->boxes, by_address);
    mst_address_range *last = NULL;
    for (const located *box = self->boxes; box != self->boxes + self->count; box++) {
        if (box->shard->tie == box->index)
            MST_TRY(compare_with_later(self, box, error));
        if (last && box->span.start <= last->end)
            last->end = MST_MAX(last->end, box->span.end);
        else
            *(last = &binding->spans.ranges[binding->spans.count++]) = box->span;
    }
    return MUSTER_OK;
}

/* ---- The pools of the caller's memory -------------------------------------------------------- */

/* `bases` and `spans` have room for every box. */
static muster_status make_pool(maker *self, int device, void **bases, uint64_t *spans,
                               mst_error *error)
{
    mst_binding *binding = self->binding;
    uint32_t count = 0;
    for (const located *box = self->boxes; box != self->boxes + self->count; box++) {
        if (!box->callers || box->device != device)
            continue;
        box->shard->pool = (uint32_t)binding->pool_count;
        box->shard->base = count;
        box->shard->offset = box->first - box->span.start;
        bases[count] = binding->firsts[box->index] - box->shard->offset;
        spans[count++] = box->span.end - box->span.start;
    }
    const muster_pool *library = binding->pools[0];
    const muster_pool_params params = {.name = library->info.name,
                                       .tier = device == ON_HOST ? MUSTER_HOST : MUSTER_DEVICE,
                                       .blocks = 1,
                                       .layers = count,
                                       .head_bytes = 1,
                                       .order = "LBKTH",
                                       .bases = bases,
                                       .base_count = count,
                                       .hidden = true,
                                       .guards = self->params->guards,
                                       .guard_count = self->params->guard_count};
    MST_TRY(mst_pool_create_ragged(&params, spans, library->tiers,
                                   &binding->pools[binding->pool_count], error));
    binding->pool_count++;
    return MUSTER_OK;
}

static muster_status make_pools(maker *self, mst_error *error)
{
    void **bases = calloc(self->count + 1, sizeof *bases);
    uint64_t *spans = calloc(self->count + 1, sizeof *spans);
    muster_status status = bases && spans ? MUSTER_OK : mst_no_memory(error);
    for (size_t i = 0; status == MUSTER_OK && i < self->count; i++)
        if (self->boxes[i].callers && !self->boxes[i].shard->pool)
            status = make_pool(self, self->boxes[i].device, bases, spans, error);
    free(bases);
    free(spans);
    return status;
}

/* ---- Life ------------------------------------------------------------------------------------ */

bool mst_binding_of_pool(mst_binding *binding, muster_pool *pool)
{
    *binding = (mst_binding){.pools = malloc(sizeof *binding->pools), .pool_count = 1};
    if (binding->pools)
        *binding->pools = pool;
    return binding->pools != NULL;
}

void mst_binding_begin_record(mst_binding *binding, size_t shards)
{
    size_t list = mst_begin_blob(&binding->record);
    mst_put_u32(&binding->record, (uint32_t)binding->pool_count);
    for (size_t i = 0; i < binding->pool_count; i++)
        mst_put_pool_info(&binding->record, &binding->pools[i]->info);
    mst_end_blob(&binding->record, list);
    mst_put_u32(&binding->record, (uint32_t)shards);
}

static muster_status bind_boxes(maker *self, mst_shard *shards, mst_error *error)
{
    mst_binding *binding = self->binding;
    list_boxes(self, shards);
    MST_TRY(find_devices(self, error));
    MST_TRY(find_overlaps(self, error));
    MST_TRY(make_pools(self, error));
    mst_binding_begin_record(binding, binding->count);
    for (size_t i = 0; i < binding->count; i++) {
        mst_put_shard(&binding->record, &shards[i]);
        binding->geometry = hash_geometry(&shards[i], binding->geometry + shards[i].tie);
    }
    binding->record_hash = mst_hash(binding->record.data, binding->record.size, 0);
    return binding->record.failed ? mst_no_memory(error) : MUSTER_OK;
}

muster_status mst_binding_make(mst_binding *binding, const muster_state_params *params,
                               mst_shard *shards, muster_pool *library, mst_error *error)
{
    size_t room = params->count + 1;
    *binding = (mst_binding){.pools = calloc(room, sizeof *binding->pools),
                             .firsts = calloc(room, sizeof *binding->firsts),
                             .count = params->count,
                             .spans.ranges = calloc(room, sizeof *binding->spans.ranges)};
    if (!binding->pools || !binding->firsts || !binding->spans.ranges)
        return mst_no_memory(error);
    binding->pools[binding->pool_count++] = library;
    maker self = {binding, params, .boxes = calloc(room, sizeof *self.boxes)};
    muster_status status = self.boxes ? bind_boxes(&self, shards, error) : mst_no_memory(error);
    free(self.boxes);
    return status;
}

void mst_binding_free(mst_binding *binding)
{
    for (size_t i = 1; i < binding->pool_count; i++)
        mst_pool_destroy(binding->pools[i]);
    free(binding->pools);
    mst_buffer_free(&binding->record);
    free(binding->firsts);
    free(binding->spans.ranges);
    free(binding->unwritable);
    *binding = (mst_binding){0};
}
