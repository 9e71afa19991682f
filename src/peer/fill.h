/* Which cells of a writable offer have been written: a bit for each block, layer and head. Several
 * senders may each bring some of a block. Tokens are not told apart, as a run may end in mid-block.
 */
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

/* The flows are admitted by the lots, and planned. */
void mst_fill_advance(mst_fill *fill, mst_flow *flow); /* marks the layers that have landed */

/* Unmarks all that the flow writes, which is to start or has failed; for CORRUPT, only the blocks
 * that are. */
void mst_fill_clear(mst_fill *fill, const mst_flow *flow, muster_status why);

bool mst_fill_has_block(const mst_fill *fill, size_t list, size_t item);
uint32_t mst_fill_layers(const mst_fill *fill); /* the leading ones that every block has */

#endif
