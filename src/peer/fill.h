/* Which blocks of a writable offer have been written. Several senders may each bring some layers
 * and heads of a block, and several transfers some of its tokens. A run may end in mid-block, so a
 * block is filled once it has everything up to the last token that anyone began to write. */
#ifndef MST_FILL_H
#define MST_FILL_H

#include "peer/lots.h"

/* A zeroed fill is empty. */
typedef struct mst_fill {
    const mst_lots *lots;
    struct mst_fill_list *lists;
} mst_fill;

muster_status mst_fill_init(mst_fill *fill, const mst_lots *lots, mst_error *error);
void mst_fill_free(mst_fill *fill);

/* For a flow that is admitted by the lots, and planned. Beginning unmarks all that it writes, and
 * advancing marks the layers that have landed. Failing unmarks it again; if it is itemized, only
 * the blocks that failed. */
muster_status mst_fill_begin(mst_fill *fill, const mst_flow *flow, mst_error *error);
void mst_fill_advance(mst_fill *fill, mst_flow *flow);
void mst_fill_fail(mst_fill *fill, const mst_flow *flow);

bool mst_fill_has_block(const mst_fill *fill, size_t list, size_t item);
uint32_t mst_fill_layers(const mst_fill *fill); /* the leading ones that every block has */

#endif
