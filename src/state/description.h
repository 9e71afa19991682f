/* A state as a whole group holds it: every rank's shards, by array. It is made from the ranks'
 * records, is immutable, and is cached by their hash.
 *
 * A rank's record is the list of its pools, and then a count of shards and the shards. */
#ifndef MST_STATE_DESCRIPTION_H
#define MST_STATE_DESCRIPTION_H

#include "layout/shard.h"
#include "util/cache.h"

enum {
    MST_BATCHES_MAX = 64
};

/* Goes over one rank's record. */
typedef struct mst_rank_record {
    mst_reader pools;
    mst_reader shards; /* blobs, for mst_get_shard */
    uint32_t count;
} mst_rank_record;

mst_rank_record mst_rank_record_of(mst_reader record);

/* A shard that is not empty, as its array lists it. */
typedef struct mst_array_holder {
    const char *record;
    uint32_t size;
    int rank;
    bool tied; /* to an earlier shard of its rank */
} mst_array_holder;

typedef struct mst_described_array {
    mst_array array;
    mst_named by_name;
    mst_array_holder *holders; /* by rank */
    size_t holder_count;
    uint64_t cells;  /* of all those, until it is known to be replicated */
    bool replicated; /* they have more cells than the array */
    size_t tied_to;  /* leads to the first of the arrays that share memory on some rank */
    unsigned batch;  /* readers that relay move a state in batches of arrays, one after another */
} mst_described_array;

typedef struct mst_description {
    mst_cached cached;
    uint64_t hash;
    mst_buffer records; /* a count of ranks, and a blob for each */
    mst_rank_record *ranks;
    int rank_count;
    mst_described_array *arrays; /* in the order in which the records first name them */
    size_t count;
    mst_map by_name;
    mst_array_holder *holders;
    uint64_t bytes; /* of the whole arrays */
    unsigned batches;
} mst_description;

/* From the cache, or else read and cached; the caller gets a reference. MISMATCH, naming the array,
 * if ranks disagree on a shape or dtype. */
muster_status mst_description_get(mst_cache *cache, uint64_t hash, mst_reader records,
                                  mst_description **description, mst_error *error);

/* The same, for records that were just written; and for one rank's record alone. */
muster_status mst_description_of_records(mst_cache *cache, const mst_buffer *records,
                                         mst_description **description, mst_error *error);
muster_status mst_description_of_record(mst_cache *cache, const mst_buffer *record,
                                        mst_description **description, mst_error *error);

const mst_described_array *mst_description_find(const mst_description *description,
                                                const char *name); /* or NULL */

/* Steps to the next of a rank's shards that is to be filled from `source`. Of tied shards, that is
 * the first whose array the source has. `filled` has a zeroed flag for each shard. At the end, the
 * check is MISMATCH if some shard was passed over for want of such an array. */
bool mst_next_shard_to_fill(mst_rank_record *record, const mst_description *source, bool *filled,
                            mst_shard *shard);
muster_status mst_check_all_filled(mst_rank_record record, const bool *filled, mst_error *error);

/* MISMATCH, naming an array, unless the two have the same arrays. Of tied arrays, one is enough;
 * if the source has several, they must be tied there too. `flags` may have MUSTER_PARTIAL and
 * MUSTER_CAST. `casts` tells whether any dtype differs. */
muster_status mst_descriptions_match(const mst_description *from, const mst_description *to,
                                     uint32_t flags, bool *casts, mst_error *error);

void mst_put_arrays_json(mst_buffer *json, const mst_description *description);

#endif
