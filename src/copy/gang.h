/* Threads that share a large copy, for machines whose memory outruns one core. They work only while
 * the loop's driver is in mst_gang_copy, so nothing is ever left to drain. */
#ifndef MST_GANG_H
#define MST_GANG_H

#include "base/loop.h"
#include "copy/kernel.h"

typedef struct mst_gang mst_gang;

/* `threads` counts the driver. For one, there is no gang: it is NULL. */
muster_status mst_gang_create(mst_loop *loop, unsigned threads, mst_gang **gang, mst_error *error);
void mst_gang_destroy(mst_gang *gang);

/* These take NULL. A job's ends are not packed, and its size is at most a slice's. */
uint64_t mst_gang_slice(const mst_gang *gang);
void mst_gang_copy(mst_gang *gang, mst_copy_job job, bool streams);

#endif
