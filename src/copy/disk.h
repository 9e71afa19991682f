/* A disk pool's blocks. A block is read or written whole, through a frame in staging that all who
 * have a grip on it share. So several senders may each bring some of its heads, for one write.
 * One who has a block to itself, and all of it in long runs of host memory, bypasses the frame.
 *
 * Checksums, and what has been written, are kept in memory: nothing that happens to the file can
 * pass for data. */
#ifndef MST_DISK_H
#define MST_DISK_H

#include "base/map.h"
#include "copy/cover.h"
#include "copy/staging.h"
#include "copy/volume.h"

typedef struct mst_disk {
    mst_staging *staging;
    const mst_shape *shape;
    mst_volume volume;
    struct mst_disk_block *blocks;
    mst_map frames;
    bool refuses_bypass; /* the kernel has: some memory cannot take direct I/O */
} mst_disk;

/* Outside the loop. The shape must outlive it. Destroy it once it is idle. */
muster_status mst_disk_create(mst_staging *staging, const mst_shape *shape, const char *path,
                              mst_disk_io most, mst_disk **disk, mst_error *error);
void mst_disk_destroy(mst_disk *disk);

static inline bool mst_disk_idle(const mst_disk *disk)
{
    return !disk || !disk->frames.count;
}

typedef enum mst_grip_state {
    MST_GRIP_CLOSED,
    MST_GRIP_CLAIMING, /* staging */
    MST_GRIP_WAITING,  /* for the disk */
    MST_GRIP_BYPASSING,
    MST_GRIP_OPEN, /* `data` may be used */
    MST_GRIP_FLUSHING
} mst_grip_state;

/* Zero it, and set the first fields. */
typedef struct mst_grip {
    void (*news)(struct mst_grip *grip); /* of its state; never within a call on this grip */
    uint64_t block;
    mst_box box;
    bool writes;
    /* NULL, or where the whole block is or is to go. The grip may then close with all done. */
    const struct iovec *runs;
    size_t run_count;

    mst_grip_state state;
    char *data;            /* the block */
    muster_status failure; /* why it has closed by itself; OK after a flush */
    int cause;

    struct mst_frame *frame;
    mst_list node;
} mst_grip;

/* A writer's cells count as unwritten from when it opens until it commits. */
void mst_grip_take(mst_grip *grip, mst_disk *disk, mst_claim_terms terms);

/* For an open writer. It closes once the block is on disk. */
void mst_grip_commit(mst_grip *grip);

/* Closes it. False, with news to follow, if that has to wait for I/O on its bytes. */
bool mst_grip_release(mst_grip *grip);

/* After a failure: "block 7 was never written". */
muster_status mst_grip_explain(const mst_grip *grip, mst_error *error);

#endif
