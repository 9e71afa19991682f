/* One generation of a roster, as a group that is built on it sees it.
 *
 * All calls are made inside the loop, and no callback runs before its call returns. */
#ifndef MST_GENERATION_H
#define MST_GENERATION_H

#include "base/buffer.h"
#include "meet/meet.h"

typedef struct mst_generation mst_generation;

/* What a view from muster_roster_next stands for, with a reference that keeps it, and the view,
 * valid even after its roster is left. NULL if it is not the latest view of a roster of `meet`. */
mst_generation *mst_generation_of(mst_meet *meet, const muster_view *view);
void mst_generation_release(mst_generation *generation); /* takes NULL */

/* Told once, with MEMBER_LOST and the reason, when a member is lost, leaves or calls
 * muster_roster_next, this one included. `rank` is that member's. Once the roster is finished, what
 * the other members do is no longer told. Remove `node` from its list to stop listening. */
typedef struct mst_generation_listener {
    void (*ended)(struct mst_generation_listener *listener, int rank, const mst_error *why);
    mst_list node;
} mst_generation_listener;

/* MEMBER_LOST, and no callback, if it has ended already. */
muster_status mst_generation_listen(mst_generation *generation, mst_generation_listener *listener,
                                    mst_error *error);

/* The transport has proved `rank` dead, so the next generation need not wait for its lease. It may
 * be said after the generation has ended, and does nothing to a member that has asked for the next.
 * Any other live member gets EXPIRED: so never say it of one that may just have closed its group.
 */
void mst_generation_report_dead(mst_generation *generation, int rank);

typedef struct mst_gather mst_gather;

/* One of `parts` (by rank) and `error` is NULL, and the other lasts for the call. The gather is
 * gone. */
typedef void mst_gathered_fn(void *user, const mst_reader *parts, const mst_error *error);

/* Gathers up to MST_PAYLOAD_MAX bytes from each member, through etcd. A member's first gather in a
 * generation meets the others' first, and so on. MEMBER_LOST if the generation ends first. */
muster_status mst_gather_start(mst_generation *generation, const void *mine, size_t size,
                               mst_gathered_fn *gathered, void *user, mst_gather **gather,
                               mst_error *error);

/* For an error's text: whether that member's part has come. */
bool mst_gather_has(const mst_gather *gather, int rank);

/* Before its callback, which then never runs. Takes NULL. */
void mst_gather_cancel(mst_gather *gather);

#endif
