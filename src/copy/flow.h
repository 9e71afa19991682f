/* A flow: all that one rank sends another in one call, or copies within itself. It is a list of
 * parts, one for each move that the two share, and moves a slice at a time. Both ends of a transfer
 * hold the same flow. */
#ifndef MST_FLOW_H
#define MST_FLOW_H

#include "copy/pool.h"
#include "layout/plan.h"

#define MST_ALL_LAYERS UINT32_MAX

/* The arrays go by mst_end. */
typedef struct mst_part {
    const mst_pool_info *info[2];
    muster_pool *pool[2];  /* where that end is ours */
    char *const *bases[2]; /* where that end can be addressed */
    mst_run run[2];
    mst_slice slice;
    size_t list; /* which of the call's moves */

    mst_plan plan;
    mst_cursor cursor;
    uint64_t landed; /* bytes of the stream */
    uint32_t marked; /* landed layers that a writable offer has been told of */
    uint64_t *digests[2];
} mst_part;

/* A zeroed flow is empty. Add its parts, then plan it. */
typedef struct mst_flow {
    mst_part *parts;
    size_t count, room;
    bool layered, verify;

    uint64_t bytes, left; /* in all, and not yet started */
    uint64_t run_bytes;   /* the mean length of what is contiguous at both ends */
    uint32_t ready;       /* the source's layers that may be read */
    size_t current;       /* the parts before it have nothing ready */
    size_t digested[2];   /* parts */
    mst_cursor digesting[2];
    mst_buffer kept; /* pointers to free */
} mst_flow;

/* A zeroed part, good until the next is added; or NULL. */
mst_part *mst_flow_add(mst_flow *flow);
void mst_part_set_pool(mst_part *part, mst_end end, muster_pool *pool);
void mst_part_set_info(mst_part *part, mst_end end, const mst_pool_info *info);
muster_status mst_part_make_digests(mst_part *part, mst_end end, mst_error *error);

/* Has the flow free `memory`, and returns it. NULL if it is NULL, or if memory ran out. */
void *mst_flow_keep(mst_flow *flow, void *memory);

/* Builds the plans. If the flow is layered, none of the source's layers is ready yet. */
muster_status mst_flow_plan(mst_flow *flow, mst_error *error);
void mst_flow_free(mst_flow *flow);

/* On the wire: the parts' pools, runs and slices, and the two flags. */
void mst_put_flow(mst_buffer *buffer, const mst_flow *flow);
muster_status mst_get_flow(mst_reader *reader, mst_flow *flow, mst_error *error);

/* The digests of one end, if the flow has any. */
void mst_put_digests(mst_buffer *buffer, const mst_flow *flow, mst_end end);
muster_status mst_get_digests(mst_reader *reader, mst_flow *flow, mst_end end, mst_error *error);

bool mst_flow_uses(const mst_flow *flow, mst_end end, const muster_pool *pool);
void mst_flow_pin(mst_flow *flow, mst_end end, bool pinned); /* keeps our pools at that end BUSY */

/* Whether a part is the first, or has another pool at that end than the part before. */
bool mst_flow_changes_pool(const mst_flow *flow, size_t index, mst_end end);

bool mst_flow_has_ready(mst_flow *flow);
void mst_flow_set_ready(mst_flow *flow, uint32_t layers);
uint32_t mst_flow_landed(const mst_flow *flow); /* the destination's leading layers */
uint32_t mst_part_landed(const mst_part *part); /* the same, of the layers in its slice */

/* Takes up to `most` ready bytes of one part, which the caller must move; NULL if none is ready. */
mst_part *mst_flow_take(mst_flow *flow, uint64_t most, uint64_t *size);

/* Copies a slice between the two ends' bases. Returns the bytes: 0 if none was ready. */
uint64_t mst_flow_copy(mst_flow *flow);

/* Gathers what is ready into a chunk, and returns the room used: 0 if nothing was. */
size_t mst_flow_pack(mst_flow *flow, char *chunk, size_t room, bool streams);
muster_status mst_flow_unpack(mst_flow *flow, mst_reader chunk, mst_error *error);

/* For MUSTER_VERIFY, once all has moved: digests a slice of one end. True when that end is done. */
bool mst_flow_digest(mst_flow *flow, mst_end end);

/* CORRUPT, naming the first block, if the two ends' digests differ. */
muster_status mst_flow_compare(const mst_flow *flow, mst_error *error);

static inline bool mst_part_corrupt(const mst_part *part, size_t item)
{
    return part->digests[MST_FROM][item] != part->digests[MST_TO][item];
}

#endif
