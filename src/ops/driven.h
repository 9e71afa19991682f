/* Driven groups: muster_drive and muster_serve. Rank 0, the driver, sends each call's record down
 * the tree. The other ranks, its followers, submit the call as if they had made it. */
#ifndef MST_OPS_DRIVEN_H
#define MST_OPS_DRIVEN_H

#include "ops/op.h"

muster_status mst_driven_drive(muster_group *group, mst_error *error);

/* Drives the loop. OK once the driver has left, and PENDING at the deadline. */
muster_status mst_driven_serve(muster_group *group, mst_time deadline, mst_error *error);

/* INVALID for a call that a driver cannot make for all. */
muster_status mst_driven_check(const muster_group *group, const mst_call *call, const void *stream,
                               mst_error *error);

#endif
