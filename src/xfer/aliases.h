/* A pool is *aliased* if another pool or a state lies over its memory. Its versions then do not
 * tell of all writes, so its cells are compared by their addresses, which only its owner can do.
 * If memory runs out for that, they are taken to meet. */
#ifndef MST_XFER_ALIASES_H
#define MST_XFER_ALIASES_H

#include "xfer/flow.h"

bool mst_flow_is_aliased(const mst_flow *flow, mst_end end); /* any of its pools at that end is */

/* A part of `flow` whose `end` shares a byte with what `writer` writes through another pool, or
 * with a state's `memory`; or NULL. */
const mst_part *mst_flow_part_overwritten(const mst_flow *writer, const mst_flow *flow,
                                          mst_end end);
const mst_part *mst_flow_part_meeting(const mst_flow *flow, mst_end end,
                                      const mst_address_set *memory);

#endif
