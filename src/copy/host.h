/* Runs a plan in host memory. Each call moves a cursor on through `size` bytes of the stream,
 * which must be left in it; its stores are visible to other threads when it returns. `from` and
 * `to` are the pools' base pointers. Any thread may call. */
#ifndef MST_HOST_H
#define MST_HOST_H

#include "layout/plan.h"

void mst_host_copy(mst_cursor *cursor, char *const *from, char *const *to, uint64_t size);
/* What is packed stays in the cache, unless `streams`. */
void mst_host_gather(mst_cursor *cursor, char *const *from, void *packed, uint64_t size,
                     bool streams);
void mst_host_scatter(mst_cursor *cursor, const void *packed, char *const *to, uint64_t size);

/* Adds the bytes at one end of a MST_PLAN_BY_BLOCK plan to `digests`, one for each destination
 * block. The two ends get equal digests from equal bytes if both go in steps of the same sizes. */
void mst_host_digest(mst_cursor *cursor, mst_end end, char *const *bases, uint64_t size,
                     uint64_t *digests);

#endif
