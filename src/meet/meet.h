/* A worker's place in etcd: what its barriers, rosters and published cards share. */
#ifndef MST_MEET_H
#define MST_MEET_H

#include "base/request.h"
#include "base/settings.h"

typedef struct mst_meet mst_meet;

/* From outside the loop. It does no I/O: etcd is set up on first use. Both arguments outlive it. */
muster_status mst_meet_create(mst_requests *requests, const mst_settings *settings, mst_meet **meet,
                              mst_error *error);

/* From outside the loop, while that still runs. Frees all barriers, rosters, publications and
 * waiters that are left, without callbacks, and revokes the lease in bounded time. */
void mst_meet_destroy(mst_meet *meet);

#endif
