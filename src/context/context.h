/* The state that all parts of a worker share: its pools, its stores, its link and its counters. */
#ifndef MST_CONTEXT_CONTEXT_H
#define MST_CONTEXT_CONTEXT_H

#include "net/link.h"
#include "net/valid_table.h"
#include "runtime/trace.h"
#include "util/cache.h"
#include "xfer/flow.h"

typedef struct mst_context {
    mst_loop *loop;
    const mst_settings *settings;
    mst_stats stats;
    mst_trace *trace; /* NULL without MUSTER_TRACE */
    mst_tiers tiers;
    mst_link *link; /* NULL until mst_context_link */

    mst_list stores;
    mst_list pools;
    mst_map pools_by_name;
    uint64_t pool_changes;

    mst_cache cache;       /* states' descriptions, routes and plans */
    mst_list replicas;     /* see context/replicas.h */
    mst_list load_windows; /* see context/windows.h */
    mst_list saves;        /* that are unfinished: see ops/save.c */

    mst_valid_table valid_table;
    mst_list reads, inbounds; /* that peers make of its pools; and their offloads into them */
} mst_context;

void mst_context_init(mst_context *context, mst_loop *loop, const mst_settings *settings);

/* Once its groups are gone. Drives the loop until its work for peers has drained. */
void mst_context_drain(mst_context *context);
void mst_context_close(mst_context *context); /* after that, once its states are retired */
void mst_context_free(mst_context *context); /* last, outside the loop; with its stores and pools */

/* The staging account for our end of the flows with a peer. Each way has its own, or two peers
 * could each fill theirs with room for what the other has no room to send. */
static inline const void *mst_account_of(const mst_conn *conn, mst_end ours)
{
    return (const char *)conn + ours;
}

/* Sets UCX up, if that has not been done. */
muster_status mst_context_link(mst_context *context, mst_error *error);

/* Registers our pools at one end of a flow with UCX, a slice at a time: PENDING until all are. They
 * then stay registered. `done` counts parts, and starts at 0. */
muster_status mst_context_register(mst_context *context, const mst_flow *flow, mst_end end,
                                   size_t *done, mst_error *error);

muster_status mst_context_add_pool(mst_context *context, muster_pool *pool, mst_error *error);
void mst_context_note_aliases(const mst_context *context,
                              muster_pool *pool); /* after a rebinding */

/* For a pool with no users, once peers' transfers with it have been ended. Drives the loop until
 * they have drained; then destroy it. */
void mst_context_remove_pool(mst_context *context, muster_pool *pool);

void mst_context_unshare_pool(mst_context *context, muster_pool *pool); /* from NICs and peers */

muster_status mst_context_find_pool(const mst_context *context, const char *name,
                                    muster_pool **pool, mst_error *error);

/* Puts our own pool at one end of a part that a peer described. EXPIRED if it is gone; a hidden one
 * is, unless `even_hidden`. */
muster_status mst_context_bind(const mst_context *context, mst_part *part, mst_end end,
                               bool even_hidden, mst_error *error);

#endif
