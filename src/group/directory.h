/* A group's peers by name. An operation gets the peer that its name stood for at its turn, which is
 * the same on every rank: so it queues behind any connect or disconnect of that name before it. */
#ifndef MST_DIRECTORY_H
#define MST_DIRECTORY_H

#include "group/op.h"

typedef struct mst_directory {
    mst_map by_name;
    mst_list all;
} mst_directory;

/* A connect or disconnect that is undecided. Zeroed, it is none. */
typedef struct mst_change {
    struct mst_binding *binding;
    mst_list node;
    mst_list queue; /* of operations */
} mst_change;

void mst_directory_init(mst_directory *directory);
void mst_directory_free(mst_directory *directory); /* after all changes have ended */

mst_peer *mst_directory_find(const mst_directory *directory, const char *name); /* or NULL */

/* Sets `op->peer`, to NULL if there is none: now, or before the gate that this sets opens. */
void mst_directory_resolve(mst_directory *directory, mst_op *op);

muster_status mst_change_begin(mst_change *change, mst_directory *directory, const char *name,
                               mst_error *error);

/* The name now stands for `peer`, or for nothing. */
void mst_change_commit(mst_change *change, mst_peer *peer);

/* The name stays as it was, and the transfers that were queued fail. Does nothing to one that has
 * ended. */
void mst_change_abort(mst_change *change, muster_status status, const char *text);

#endif
