/* A step brings a stretch of one part's stream within reach of the CPU, at the ends that it uses,
 * and afterwards takes what was written to where it belongs:
 *
 *     tier     to be read, it is            once written, it is
 *     host     there already                there already
 *     device   gathered into a berth        scattered from a berth
 *     disk     loaded into a frame          flushed from its frame
 *
 * Where a GPU can reach both ends, it makes the whole copy, and the CPU has nothing to do. A
 * disk does the same, for a whole block that lies in long runs of host memory. */
#ifndef MST_STEP_H
#define MST_STEP_H

#include "copy/flow.h"

typedef enum mst_use {
    MST_UNUSED,
    MST_READ,
    MST_WRITTEN
} mst_use;

/* What the steps of one conveyor share. */
typedef struct mst_step_terms {
    mst_tiers *tiers;
    const void *account; /* for staging */
    mst_task *wake;      /* posted as a slice when a step can advance */
    bool staged;         /* an end without a pool lies in staging */
} mst_step_terms;

typedef enum mst_step_phase {
    MST_CLAIMING,
    MST_FILLING,
    MST_PASSING, /* the CPU may read and write, until it is `done` */
    MST_EMPTYING,
    MST_OVER
} mst_step_phase;

typedef struct mst_dock {
    struct mst_step *step;
    const struct mst_dock_ops *ops;
    mst_use use;
    bool claimed;
    char *base; /* of its frame or berth */
    mst_grip grip;
} mst_dock;

typedef struct mst_step {
    mst_list node;
    const mst_step_terms *terms;
    mst_part *part;
    mst_cursor start, cursor;
    uint64_t size, done;
    size_t item; /* where the plan goes by parcels */
    mst_step_phase phase;
    bool skipped; /* nothing is to be written: its source cannot be read, or a disk has done it */
    bool asked;   /* for its owner */

    mst_dock docks[2]; /* by mst_end */
    mst_berth berth;
    struct iovec *runs; /* for a grip */
    mst_gpu_copy copy;
    bool direct, launched, on_gpu;
} mst_step;

/* The most that the next step of a part may take, from `cursor` on. */
uint64_t mst_step_limit(const mst_step_terms *terms, const mst_part *part, const mst_cursor *cursor,
                        const mst_use uses[2]);

/* Takes the next `size` bytes from `cursor`, which it moves on. NULL if memory ran out. */
mst_step *mst_step_create(const mst_step_terms *terms, mst_part *part, mst_cursor *cursor,
                          uint64_t size, const mst_use uses[2]);

/* Goes through as many phases as it can. A failure is that of the whole flow. */
muster_status mst_step_advance(mst_step *step, mst_error *error);

/* While it is passing: the next `size` bytes, at the ends that it uses. They count as done. */
mst_copy_job mst_step_pass(mst_step *step, uint64_t size);
void mst_step_skip(mst_step *step, uint64_t size);

/* The failure of a disk block of its; OK if it has none. */
muster_status mst_step_fault(const mst_step *step, mst_error *error);

/* Frees it, and takes it from its list. False, with a wake to follow, while a GPU or a disk is at
 * work for it. */
bool mst_step_destroy(mst_step *step);

#endif
