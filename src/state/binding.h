/* A state's boxes on one rank, and the memory that they are bound to.
 *
 * Transfers work on pools, and a pool lies on one tier. So the boxes are sorted into hidden pools:
 * the first is the memory that the library allocated, and the others have the caller's boxes on the
 * host or on one GPU, with a base for each box. */
#ifndef MST_STATE_BINDING_H
#define MST_STATE_BINDING_H

#include "layout/overlap.h"
#include "layout/shard.h"
#include "mem/pool.h"

/* A zeroed binding can be freed. */
typedef struct mst_binding {
    muster_pool **pools; /* it owns all but the first */
    size_t pool_count;
    mst_buffer record; /* see state/description.h */
    uint64_t record_hash;
    uint64_t geometry; /* a hash of the arrays, boxes and ties, wherever they lie */

    char **firsts; /* the first element of each of the caller's arrays; NULL if it is empty */
    size_t count;
    mst_address_set spans; /* every element lies within one */
    mst_error *unwritable; /* why not, if two of its elements may share a byte */
} mst_binding;

/* A caller's arrays, checked. Those without a base have their places in the library's memory. */
typedef struct mst_shards {
    mst_shard *all;
    uint64_t library_bytes;
    uint64_t library_hash; /* of the boxes there */
} mst_shards;

/* Free `all` whatever the result. */
muster_status mst_shards_read(mst_shards *shards, const muster_state_params *params,
                              mst_error *error);

/* Outside the loop. `library` has `library_bytes`. Free the binding whatever the result. */
muster_status mst_binding_make(mst_binding *binding, const muster_state_params *params,
                               mst_shard *shards, muster_pool *library, mst_error *error);
void mst_binding_free(mst_binding *binding);

/* A binding with one pool, whose record is yet to be written. False if memory ran out. */
bool mst_binding_of_pool(mst_binding *binding, muster_pool *pool);

/* Starts a record: its pools, and how many shards follow. */
void mst_binding_begin_record(mst_binding *binding, size_t shards);

#endif
