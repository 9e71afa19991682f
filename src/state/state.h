/* A state on one rank: its boxes and its values. Its handle is the pool of the memory that the
 * library allocated for it, which may be none. */
#ifndef MST_STATE_STATE_H
#define MST_STATE_STATE_H

#include "state/binding.h"
#include "state/description.h"
#include "xfer/state_lock.h"

/* What a caller's parameters come to. A zeroed one can be freed. */
typedef struct mst_state_contents {
    mst_binding binding;
    uint64_t given;    /* a hash of the arrays and guards that the binding was made from */
    mst_buffer values; /* a list: see state/values.h */
} mst_state_contents;

typedef struct mst_state {
    mst_binding binding;
    _Atomic uint64_t given;
    uint64_t library_hash;
    mst_buffer values;
    mst_buffer value_array; /* of muster_value, for the caller */

    /* As the group with that incarnation last gathered it; NULL once the binding has changed. */
    mst_description *description;
    uint64_t described_in;

    struct mst_aside *aside; /* see state/aside.h; whoever destroys the state destroys it first */
    struct mst_aside *copy;  /* the same, for saves; it may be held beyond the state */
} mst_state;

/* A state in an operation. */
typedef struct mst_state_ref {
    const char *name;
    mst_state *state;             /* NULL if it is a peer's, or if the list names no state */
    mst_description *description; /* held; of all ranks */
    mst_buffer values;            /* a group's lists */
    mst_state_lock lock;
} mst_state_ref;

/* These three are for use outside the loop. */
muster_status mst_state_create(const muster_state_params *params, mst_tiers *tiers,
                               muster_pool **handle, mst_error *error);
void mst_state_free(mst_state *state); /* all but the handle, and the struct itself */

/* The first half of a rebinding. If the arrays are as they were, the binding stays empty. Free the
 * contents whatever the result. */
muster_status mst_state_read_params(muster_pool *handle, const muster_state_params *params,
                                    mst_state_contents *contents, mst_error *error);
void mst_state_contents_free(mst_state_contents *contents);

/* The second half, once no one uses the old binding. `contents` gets what the state had. */
void mst_state_swap(mst_state *state, mst_state_contents *contents);

/* Takes the list over. */
void mst_state_set_values(mst_state *state, mst_buffer *list);
void mst_state_set_description(mst_state *state, mst_description *description, uint64_t group);

#endif
