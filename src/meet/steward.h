/* The work of the one member that follows all the others' keys: it tells them when a generation is
 * due, and writes the next view. Any member may be the steward, and may be replaced at any moment:
 * each write is a compare-and-swap. Pure: no I/O. */
#ifndef MST_STEWARD_H
#define MST_STEWARD_H

#include "meet/roll.h"

/* Zero it, and set the first group of fields. */
typedef struct mst_steward {
    mst_roster_terms terms;
    mst_time settle;   /* how long to wait for more joiners; may be MST_NEVER */
    mst_time patience; /* how long to wait for a joiner to ask for a generation */
    size_t page_size;

    int64_t term;          /* the revision that made it steward */
    int64_t view_revision; /* what the rest refers to */
    int64_t newest;        /* the latest joiner's `since` */
    mst_time arrived_at, enough_since;
    mst_buffer draft; /* the next view, while its pages are being written */
    size_t pages_written;
    bool stays; /* the draft has a rank for the steward */
} mst_steward;

/* True if it has added conditions and steps to `txn`. Otherwise it wants to be called again when
 * something changes, and at `*wake`, which it only ever lowers. `since` is the steward's own. */
bool mst_steward_decide(mst_steward *steward, const mst_roll *roll, const mst_list *members,
                        int64_t since, mst_time now, mst_txn *txn, mst_time *wake);

void mst_steward_free(mst_steward *steward);

#endif
