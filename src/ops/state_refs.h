/* This rank's states in a call: kept BUSY, locked against other operations, and described to the
 * other ranks.
 *
 * Describing takes two stages. In the first, the ranks share their values, and the hash of the
 * group's description that each has from an earlier call. Only if one has none, or another, does
 * the second follow, in which all share their records. */
#ifndef MST_OPS_STATE_REFS_H
#define MST_OPS_STATE_REFS_H

#include "ops/op.h"

/* Zeroed, it holds nothing. */
typedef struct mst_state_refs {
    mst_op *op;
    mst_state_ref *lists; /* one for each of the call's; NULL if none is a state here */
    bool stale;           /* the second stage is needed */
} mst_state_refs;

/* At the operation's turn. Release it whatever the result. */
muster_status mst_state_refs_take(mst_state_refs *refs, mst_op *op, mst_error *error);
muster_status mst_state_refs_take_all(mst_state_refs *refs, mst_op *op,
                                      mst_error *error); /* each list must name one */
void mst_state_refs_release(mst_state_refs *refs);

/* At its start. BUSY if another operation writes memory that this one uses, or the reverse. */
muster_status mst_state_refs_lock(mst_state_refs *refs, mst_error *error);
void mst_state_refs_unlock(mst_state_refs *refs); /* once it is done with their memory */

/* Whether the memory of a list's state may also be that of a state which the call reads. */
bool mst_state_refs_read_over(const mst_state_refs *refs, size_t list);

/* The first stage's share goes behind that of ops/members.h, in `share`. Every rank notes its
 * verdict, and then an acting rank takes what was shared. */
void mst_state_refs_meet(mst_state_refs *refs, mst_buffer *share);
void mst_state_refs_note(mst_state_refs *refs, const muster_group *group, const mst_verdict *met);
muster_status mst_state_refs_take_values(mst_state_refs *refs, const mst_verdict *met,
                                         mst_error *error);

/* The second stage. */
muster_status mst_state_refs_describe(mst_state_refs *refs, mst_error *error);
muster_status mst_state_refs_take_records(mst_state_refs *refs, const mst_verdict *described,
                                          mst_error *error);

/* For an operation that begins with these two stages: makes whichever of the last three calls are
 * due, at the start of each stage after its first. */
muster_status mst_state_refs_follow(mst_state_refs *refs, const mst_verdict *before,
                                    mst_error *error);

/* A stage's share is a row of entries, each about one of the call's lists. An entry that is begun
 * ends with mst_end_blob. One that is not found is a failed reader. */
size_t mst_begin_share_entry(mst_buffer *share, size_t list);
mst_reader mst_find_share_entry(mst_reader share, size_t list);

/* The description whose ranks' records are the last blobs of their entries, after `skip` others.
 * NULL, and OK, if some rank has shared none. */
muster_status mst_description_of_shares(const muster_group *group, const mst_verdict *verdict,
                                        size_t list, unsigned skip, mst_description **description,
                                        mst_error *error);

#endif
