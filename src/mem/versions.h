/* When muster last wrote each block of a pool, and whether it is writing it now: a sequence lock.
 * A reader notes the pool's clock before its first byte, and looks at its blocks after its last.
 * The table lies behind the data of a pool that can be mapped, so peers on the host do the same
 * without waking the owner.
 *
 * A block has one word for each of its layers, and one for each of its tokens. A write marks those
 * that it spans, so it conflicts only with reads that share both a layer and a token with it.
 *
 * Only the pool's worker changes the table, inside its loop. */
#ifndef MST_MEM_VERSIONS_H
#define MST_MEM_VERSIONS_H

#include "layout/run.h"

typedef struct mst_versions mst_versions;

/* The cells that one end of a move touches: `tokens` of the run, in some layers. */
typedef struct mst_cells {
    const mst_run *run;
    uint64_t tokens;
    uint32_t first_layer, end_layer;
} mst_cells;

size_t mst_versions_size(const mst_shape *shape);   /* zeroed, it tells of no write */
size_t mst_versions_offset(const mst_shape *shape); /* of the table, in a pool's segment */

/* A write may release its leading layers early. It then ends with only the layers that are left. */
void mst_versions_begin_write(mst_versions *versions, const mst_cells *cells);
void mst_versions_release(mst_versions *versions, const mst_cells *cells);
void mst_versions_end_write(mst_versions *versions, const mst_cells *cells);

uint64_t mst_versions_clock(const mst_versions *versions);
bool mst_versions_has_writers(const mst_versions *versions);

/* The index in the run of the first block whose cells are being written, or were after the clock
 * showed `since`; or the run's count. The answer covers every read made before the call. */
size_t mst_versions_find_written(const mst_versions *versions, const mst_cells *cells,
                                 uint64_t since);

/* A block is *undecided* while a call writes it in several flows, or on several ranks, and has no
 * verdict yet: one of them may have ended before another begins. Marks are counted. */
void mst_versions_mark_undecided(mst_versions *versions, const mst_run *run, bool undecided);
bool mst_versions_any_undecided(const mst_versions *versions, const mst_run *run);

/* Another pool or a state lies over the same memory, so this table does not tell of all writes. */
void mst_versions_mark_aliased(mst_versions *versions);
bool mst_versions_aliased(const mst_versions *versions);

#endif
