#include "meet/meet.h"

#include <stdlib.h>

#include "meet/part.h"

muster_status mst_meet_create(mst_requests *requests, const mst_settings *settings,
                              mst_meet **result, mst_error *error)
{
    mst_meet *meet = calloc(1, sizeof *meet);
    if (!meet)
        return mst_no_memory(error);
    *meet = (mst_meet){.requests = requests, .settings = settings, .loop = requests->loop};
    mst_list_init(&meet->parts);
    mst_list_init(&meet->stages);
    mst_list_init(&meet->rosters);
    *result = meet;
    return MUSTER_OK;
}

muster_status mst_meet_connect(mst_meet *meet, mst_error *error)
{
    if (!meet->etcd)
        MST_TRY(mst_etcd_create(meet->loop, meet->settings, &meet->etcd, error));
    meet->prefix = mst_etcd_setup_of(meet->etcd)->prefix;
    if (!meet->lease)
        meet->lease = mst_lease_create(meet->etcd);
    return meet->lease ? MUSTER_OK : mst_no_memory(error);
}

void mst_meet_destroy(mst_meet *meet)
{
    if (!meet)
        return;
    mst_loop_enter(meet->loop);
    for (mst_list *node; (node = mst_list_take(&meet->parts));) {
        mst_part *part = MST_OWNER(node, mst_part, node);
        part->destroy(part);
    }
    if (meet->lease)
        mst_lease_revoke(meet->lease, mst_now() + MST_LAST_WORD);
    mst_lease_destroy(meet->lease);
    mst_etcd_destroy(meet->etcd);
    mst_loop_leave(meet->loop);
    free(meet);
}

muster_status mst_meet_silence(const mst_meet *meet, mst_error *error)
{
    const char *trouble = mst_etcd_trouble(meet->etcd);
    return mst_fail(error, MUSTER_ERR_ETCD, "etcd is unavailable: %s",
                    trouble ? trouble : "it has not answered in time");
}

typedef struct commit {
    mst_etcd_call call;
    mst_loop *loop;
    mst_error error;
} commit;

static void on_commit(mst_etcd_call *call, const cJSON *reply, const mst_error *error)
{
    (void)reply;
    commit *self = MST_OWNER(call, commit, call);
    if (error)
        self->error = *error;
    mst_loop_notify(self->loop);
}

static bool is_over(void *call)
{
    return !mst_etcd_busy(call);
}

muster_status mst_meet_commit(mst_meet *meet, mst_txn *txn, mst_time deadline, mst_error *error)
{
    commit self = {.call.answered = on_commit, .loop = meet->loop};
    mst_txn_send(txn, meet->etcd, &self.call);
    if (!mst_loop_wait(meet->loop, is_over, &self.call, deadline))
        mst_meet_silence(meet, &self.error);
    mst_etcd_cancel(&self.call);
    if (self.error.status != MUSTER_OK)
        *error = self.error;
    return self.error.status;
}
