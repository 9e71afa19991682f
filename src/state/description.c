#include "state/description.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "state/cast.h"
#include "util/hash.h"
#include "util/json.h"

enum {
    LEAST_RECORD = 8,      /* bytes */
    BATCH_BYTES = 4 << 20, /* at least; a round trip is small beside it */
};

mst_rank_record mst_rank_record_of(mst_reader record)
{
    mst_reader pools = mst_get_blob(&record);
    uint32_t count = mst_get_count(&record, LEAST_RECORD);
    return (mst_rank_record){pools, record, count};
}

const mst_described_array *mst_description_find(const mst_description *description,
                                                const char *name)
{
    mst_named *found = mst_map_find_named(&description->by_name, name);
    return found ? MST_OWNER(found, mst_described_array, by_name) : NULL;
}

static size_t first_tied(const mst_description *self, size_t array)
{
    while (self->arrays[array].tied_to != array)
        array = self->arrays[array].tied_to;
    return array;
}

/* ---- Reading --------------------------------------------------------------------------------- */

static muster_status malformed(mst_error *error)
{
    return mst_fail(error, MUSTER_ERR_TRANSPORT, "the description of a state is malformed");
}

/* What the first pass over the records finds out of each shard. */
typedef struct sighting {
    mst_array_holder holder; /* with no record if it is empty */
    size_t array;
} sighting;

/* The map's nodes are in the arrays, so it is made anew when those move. */
static bool grow_arrays(mst_description *self)
{
    mst_described_array *arrays = reallocarray(self->arrays, 2 * self->count + 1, sizeof *arrays);
    if (!arrays)
        return false;
    self->arrays = arrays;
    mst_map_free(&self->by_name);
    for (size_t i = 0; i < self->count; i++)
        mst_map_add_named(&self->by_name, &arrays[i].by_name, arrays[i].array.name);
    return true;
}

static muster_status disagreement(const mst_array *known, int its_rank, const mst_array *array,
                                  int rank, mst_error *error)
{
    char first[32], second[32];
    snprintf(first, sizeof first, "on rank %d", its_rank);
    snprintf(second, sizeof second, "on rank %d", rank);
    return mst_arrays_agree(known, first, array, second, false, error);
}

static muster_status note_array(mst_description *self, const sighting *all, sighting *seen,
                                const mst_array *array, mst_error *error)
{
    const mst_described_array *known = mst_description_find(self, array->name);
    seen->array = known ? (size_t)(known - self->arrays) : self->count;
    if (known && mst_arrays_agree(&known->array, "", array, "", false, error)) {
        while (all->array != seen->array)
            all++;
        return disagreement(&known->array, all->holder.rank, array, seen->holder.rank, error);
    }
    if (known)
        return MUSTER_OK;
    bool full = !(self->count & (self->count + 1));
    if (full && !grow_arrays(self))
        return mst_no_memory(error);
    mst_described_array *fresh = &self->arrays[self->count++];
    *fresh = (mst_described_array){.array = *array, .tied_to = seen->array};
    mst_map_add_named(&self->by_name, &fresh->by_name, array->name);
    return MUSTER_OK;
}

static void tie(mst_description *self, size_t one, size_t other)
{
    one = first_tied(self, one);
    other = first_tied(self, other);
    self->arrays[MST_MAX(one, other)].tied_to = MST_MIN(one, other);
}

static muster_status read_rank(mst_description *self, int rank, const sighting *all, sighting *seen,
                               mst_error *error)
{
    mst_rank_record record = self->ranks[rank];
    for (uint32_t i = 0; i < record.count; i++) {
        mst_reader blob = mst_get_blob(&record.shards);
        mst_shard shard;
        if (!mst_get_shard(blob, &shard) || shard.tie > i)
            return malformed(error);
        seen[i].holder = (mst_array_holder){mst_box_empty(&shard.box) ? NULL : blob.data,
                                            (uint32_t)blob.size, rank, .tied = shard.tie != i};
        MST_TRY(note_array(self, all, &seen[i], &shard.array, error));
        mst_described_array *array = &self->arrays[seen[i].array];
        array->holder_count += seen[i].holder.record != NULL;
        array->cells += array->replicated ? 0 : mst_box_volume(&shard.box);
        array->replicated = array->cells > mst_box_volume(&array->array.whole);
        tie(self, seen[i].array, seen[shard.tie].array);
    }
    return MUSTER_OK;
}

static void list_holders(mst_description *self, const sighting *seen, size_t count)
{
    mst_array_holder *next = self->holders;
    for (mst_described_array *array = self->arrays; array != self->arrays + self->count; array++) {
        array->holders = next;
        next += array->holder_count;
        array->holder_count = 0;
    }
    for (size_t i = 0; i < count; i++) {
        mst_described_array *array = &self->arrays[seen[i].array];
        if (seen[i].holder.record)
            array->holders[array->holder_count++] = seen[i].holder;
    }
}

static uint64_t bytes_of(const mst_array *array)
{
    return mst_box_volume(&array->whole) * array->element_bytes;
}

static void cut_into_batches(mst_description *self)
{
    for (size_t i = 0; i < self->count; i++)
        self->bytes += bytes_of(&self->arrays[i].array);
    uint64_t least = MST_MAX(self->bytes / MST_BATCHES_MAX, BATCH_BYTES), filled = 0;
    self->batches = 1;
    for (mst_described_array *array = self->arrays; array != self->arrays + self->count; array++) {
        if (filled >= least && self->batches < MST_BATCHES_MAX) {
            self->batches++;
            filled = 0;
        }
        array->batch = self->batches - 1;
        filled += bytes_of(&array->array);
    }
}

static muster_status read_shards(mst_description *self, size_t shards, mst_error *error)
{
    sighting *all = calloc(shards + 1, sizeof *all), *next = all;
    self->holders = calloc(shards + 1, sizeof *self->holders);
    muster_status status = all && self->holders ? MUSTER_OK : mst_no_memory(error);
    for (int rank = 0; status == MUSTER_OK && rank < self->rank_count; rank++) {
        status = read_rank(self, rank, all, next, error);
        next += self->ranks[rank].count;
    }
    if (status == MUSTER_OK)
        list_holders(self, all, shards);
    free(all);
    return status;
}

static muster_status read_records(mst_description *self, mst_error *error)
{
    mst_reader records = mst_reader_of(self->records.data, self->records.size);
    uint32_t ranks = mst_get_count(&records, LEAST_RECORD);
    if (!ranks || ranks > MST_RANKS_MAX)
        return malformed(error);
    if (!(self->ranks = calloc(ranks, sizeof *self->ranks)))
        return mst_no_memory(error);
    self->rank_count = (int)ranks;
    size_t shards = 0;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        self->ranks[rank] = mst_rank_record_of(mst_get_blob(&records));
        if (self->ranks[rank].shards.failed)
            return malformed(error);
        shards += self->ranks[rank].count;
    }
    MST_TRY(read_shards(self, shards, error));
    cut_into_batches(self);
    self->cached.bytes = self->records.size + ranks * sizeof *self->ranks +
                         shards * sizeof *self->holders + self->count * sizeof *self->arrays;
    return MUSTER_OK;
}

static void destroy(mst_cached *cached)
{
    mst_description *self = MST_OWNER(cached, mst_description, cached);
    mst_map_free(&self->by_name);
    free(self->arrays);
    free(self->holders);
    free(self->ranks);
    mst_buffer_free(&self->records);
    free(self);
}

muster_status mst_description_get(mst_cache *cache, uint64_t hash, mst_reader records,
                                  mst_description **result, mst_error *error)
{
    if ((*result = mst_cache_find(cache, hash, destroy)))
        return MUSTER_OK;
    mst_description *self = malloc(sizeof *self);
    if (!self)
        return mst_no_memory(error);
    *self = (mst_description){.cached = {.references = 1, .destroy = destroy}, .hash = hash};
    mst_put(&self->records, records.data, records.size);
    if (self->records.failed ? mst_no_memory(error) : read_records(self, error)) {
        mst_cached_release(self);
        return error->status;
    }
    mst_cache_add(cache, hash, &self->cached);
    *result = self;
    return MUSTER_OK;
}

muster_status mst_description_of_records(mst_cache *cache, const mst_buffer *records,
                                         mst_description **description, mst_error *error)
{
    if (records->failed)
        return mst_no_memory(error);
    return mst_description_get(cache, mst_hash(records->data, records->size, 0),
                               mst_reader_of(records->data, records->size), description, error);
}

muster_status mst_description_of_record(mst_cache *cache, const mst_buffer *record,
                                        mst_description **description, mst_error *error)
{
    mst_buffer records = {0};
    mst_put_u32(&records, 1);
    mst_put_blob(&records, record->data, record->size);
    records.failed |= record->failed;
    muster_status status = mst_description_of_records(cache, &records, description, error);
    mst_buffer_free(&records);
    return status;
}

/* ---- Comparing ------------------------------------------------------------------------------- */

bool mst_next_shard_to_fill(mst_rank_record *record, const mst_description *source, bool *filled,
                            mst_shard *shard)
{
    while (record->count) {
        record->count--;
        mst_get_shard(mst_get_blob(&record->shards), shard);
        if (!mst_box_empty(&shard->box) && !filled[shard->tie] &&
            mst_description_find(source, shard->array.name))
            return filled[shard->tie] = true;
    }
    return false;
}

static muster_status no_such_array(const char *name, mst_error *error)
{
    return mst_fail(error, MUSTER_ERR_MISMATCH, "the source has no array \"%s\"", name);
}

muster_status mst_check_all_filled(mst_rank_record record, const bool *filled, mst_error *error)
{
    for (mst_shard shard; record.count--;) {
        mst_get_shard(mst_get_blob(&record.shards), &shard);
        if (!mst_box_empty(&shard.box) && !filled[shard.tie])
            return no_such_array(shard.array.name, error);
    }
    return MUSTER_OK;
}

static bool shares_tied_array(const mst_description *self, size_t array,
                              const mst_description *other)
{
    size_t first = first_tied(self, array);
    for (size_t i = first; i < self->count; i++)
        if (first_tied(self, i) == first && mst_description_find(other, self->arrays[i].array.name))
            return true;
    return false;
}

static const char *first_missing(const mst_description *self, const mst_description *other)
{
    for (size_t i = 0; i < self->count; i++)
        if (!mst_description_find(other, self->arrays[i].array.name) &&
            !shares_tied_array(self, i, other))
            return self->arrays[i].array.name;
    return NULL;
}

/* Only one of the source's arrays can fill tied ones, so it must not have two that may differ. */
static muster_status check_ties(const mst_description *from, const mst_description *to,
                                mst_error *error)
{
    for (size_t later = 0; later < to->count; later++) {
        const mst_described_array *one = mst_description_find(from, to->arrays[later].array.name);
        size_t first = first_tied(to, later), earlier = first;
        const mst_described_array *other = NULL;
        for (; one && !other && earlier < later; earlier++)
            if (first_tied(to, earlier) == first)
                other = mst_description_find(from, to->arrays[earlier].array.name);
        if (other && first_tied(from, (size_t)(one - from->arrays)) !=
                         first_tied(from, (size_t)(other - from->arrays)))
            return mst_fail(error, MUSTER_ERR_MISMATCH,
                            "arrays \"%s\" and \"%s\" are tied at the destination, but not at the "
                            "source: MUSTER_PARTIAL fills both from the first",
                            other->array.name, one->array.name);
    }
    return MUSTER_OK;
}

static muster_status match_array(const mst_array *from, const mst_array *to, uint32_t flags,
                                 bool *casts, mst_error *error)
{
    bool castable = strcmp(from->dtype, to->dtype) != 0 && mst_float_of(from) && mst_float_of(to);
    MST_TRY(mst_arrays_agree(from, "at the source", to, "at the destination", castable, error));
    *casts |= castable;
    if (castable && !(flags & MUSTER_CAST))
        return mst_fail(error, MUSTER_ERR_MISMATCH,
                        "array \"%s\" is %s at the source, but %s at the destination: onboard or "
                        "copy it with MUSTER_CAST",
                        to->name, from->dtype, to->dtype);
    return MUSTER_OK;
}

muster_status mst_descriptions_match(const mst_description *from, const mst_description *to,
                                     uint32_t flags, bool *casts, mst_error *error)
{
    const char *missing = first_missing(to, from);
    if (missing)
        return no_such_array(missing, error);
    if (!(flags & MUSTER_PARTIAL) && (missing = first_missing(from, to)))
        return mst_fail(error, MUSTER_ERR_MISMATCH,
                        "the destination has no array \"%s\": MUSTER_PARTIAL leaves it out",
                        missing);
    if (!(flags & MUSTER_PARTIAL))
        MST_TRY(check_ties(from, to, error));
    *casts = false;
    for (const mst_described_array *array = to->arrays; array != to->arrays + to->count; array++) {
        const mst_described_array *source = mst_description_find(from, array->array.name);
        if (source)
            MST_TRY(match_array(&source->array, &array->array, flags, casts, error));
    }
    return MUSTER_OK;
}

void mst_put_arrays_json(mst_buffer *json, const mst_description *description)
{
    mst_put_text(json, "[");
    for (size_t i = 0; i < description->count; i++) {
        const mst_array *array = &description->arrays[i].array;
        mst_put_text(json, "%s{\"name\":", i ? "," : "");
        mst_put_json_string(json, array->name);
        mst_put_text(json, ",\"dtype\":");
        mst_put_json_string(json, array->dtype);
        mst_put_text(json, ",\"element_bytes\":%" PRIu32 ",\"shape\":", array->element_bytes);
        mst_put_shape_text(json, &array->whole);
        mst_put_text(json, "}");
    }
    mst_put_text(json, "]");
}
