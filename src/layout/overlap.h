/* Finds moves that would write what another reads or writes. Pools and states may lie over the same
 * memory, so this goes by addresses. */
#ifndef MST_LAYOUT_OVERLAP_H
#define MST_LAYOUT_OVERLAP_H

#include "layout/plan.h"

typedef struct mst_address_range {
    uintptr_t start, end;
} mst_address_range;

typedef struct mst_address_set {
    mst_address_range *ranges; /* rising and apart */
    size_t count;
} mst_address_set;

bool mst_address_set_meets(const mst_address_set *set, mst_address_range range);
bool mst_address_sets_meet(const mst_address_set *one, const mst_address_set *other);

/* One plan of a call. The arrays go by mst_end; an end in another process has no bases. */
typedef struct mst_footprint {
    const mst_plan *plan;
    const mst_run *run[2];
    char *const *bases[2];
} mst_footprint;

/* INVALID, naming the pools and blocks, if a byte would be both read and written, or written
 * through two pools. Within one pool, writing twice is for mst_runs_distinct to find. It costs
 * next to nothing where the pools lie apart. */
muster_status mst_overlap_check(const mst_footprint *footprints, size_t count, mst_error *error);

bool mst_footprint_meets(const mst_footprint *footprint, mst_end end, const mst_address_set *set);

#endif
