/* The worker: what one muster_open makes, and what the public calls share. */
#ifndef MST_WORKER_H
#define MST_WORKER_H

#include "base/request.h"
#include "base/settings.h"
#include "meet/meet.h"
#include "peer/site.h"

struct muster {
    mst_settings settings; /* fixed once it is open, so any thread may read them */
    mst_loop *loop;
    mst_requests requests;
    mst_meet *meet;
    mst_site site;
    mst_list groups;
};

/* INVALID, in this thread's error, for an argument that must not be NULL. */
#define MST_REQUIRE(argument)                                                                      \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return mst_fail(mst_thread_error(), MUSTER_ERR_INVALID, "%s: %s is NULL", __func__,    \
                            #argument);                                                            \
    } while (0)

#endif
