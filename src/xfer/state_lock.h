/* An operation's hold on all the memory of a state. While one writes it, no other may use it; while
 * one reads it, no other may write it. That goes by addresses, so it also holds for other states
 * over that memory, and xfer/access.h keeps pools of blocks to it. No one waits: they get BUSY. */
#ifndef MST_XFER_STATE_LOCK_H
#define MST_XFER_STATE_LOCK_H

#include "layout/overlap.h"
#include "util/list.h"

/* It is held while its node is in the tiers' list. */
typedef struct mst_state_lock {
    mst_list node;
    const mst_address_set *memory;
    bool writes;
    const char *state, *call; /* their names */
} mst_state_lock;

/* BUSY, as the `kind` of thing with that `name` is told when the lock is in its way. */
muster_status mst_state_lock_refuse(const mst_state_lock *lock, const char *kind, const char *name,
                                    mst_error *error);

/* Whether `wanted` goes with all the locks that are `held`. */
muster_status mst_state_lock_check(const mst_state_lock *wanted, const mst_list *held,
                                   mst_error *error);

#endif
