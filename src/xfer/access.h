/* Orders a flow with the others that use the same cells of a worker's pools.
 *
 * Writes of the same cells take turns. A read is optimistic: it holds up no writer, and fails with
 * BUSY if muster wrote its cells while it was under way. Both also check the pools' guards, before
 * their first byte and after their last.
 *
 * An end of the flow that is neither ours nor mapped is left to the worker that owns it. */
#ifndef MST_XFER_ACCESS_H
#define MST_XFER_ACCESS_H

#include "xfer/state_lock.h"
#include "xfer/write_lock.h"

/* A zeroed access has ended. */
typedef struct mst_access {
    mst_tiers *tiers;
    mst_flow *flow;
    mst_task *wake; /* posted as a slice when a call that was PENDING is worth making again */

    /* Optional: a later write stops this one through it, in place of waiting for its end. */
    void (*preempt)(struct mst_access *access, const mst_error *why);

    bool reading, writing;
    mst_write_lock lock;
    mst_list node;             /* in the tiers' list, while it reads or writes */
    mst_list waiters, waiting; /* those that wait for its write to end; and its own wait */
    mst_timer retry;
    const mst_part *torn; /* a part that was written under the read, if one is known to be */
    size_t torn_block;    /* in its run; SIZE_MAX if the write came through an alias */
} mst_access;

void mst_access_init(mst_access *access, mst_tiers *tiers, mst_flow *flow, mst_task *wake);

/* Each does nothing once it has succeeded. A write is PENDING while another has its cells. A read
 * is PENDING while its blocks are undecided, if the flow wants a snapshot. */
muster_status mst_access_begin_write(mst_access *access, mst_error *error);
muster_status mst_access_begin_read(mst_access *access, mst_error *error);

/* Both of them, for a flow within this worker. It waits for earlier writes of its source too. */
muster_status mst_access_begin(mst_access *access, mst_error *error);

/* Whether all that was read and written so far is good. It may be asked again after the end. */
muster_status mst_access_check(mst_access *access, mst_error *error);

/* In place of mst_flow_set_ready: a layer may be written until it is ready. */
void mst_access_set_ready(mst_access *access, uint32_t layers);

/* The layers that have landed may be read from now on, while the later ones are written. */
void mst_access_release_landed(mst_access *access);

/* Once nothing writes for it any more. Its pools are not idle until then. */
void mst_access_end(mst_access *access);

/* A state's lock is refused while blocks under it are being written. One that writes fails the
 * reads of them that are under way. To let it go, remove its node. */
muster_status mst_access_check_state(const mst_tiers *tiers, const mst_state_lock *lock,
                                     mst_error *error);
void mst_access_lock_state(mst_tiers *tiers, mst_state_lock *lock);

#endif
