#include "meet/convoy.h"

#include <string.h>

enum {
    PAYLOADS_MAX = 64 << 10 /* in one transaction, unless it has one rider */
};

static mst_rider *rider_at(mst_list *node)
{
    return MST_OWNER(node, mst_rider, node);
}

void mst_rider_require_round(const mst_rider *rider, mst_txn *txn)
{
    const mst_barrier_side *side = rider->side;
    mst_range outcomes =
        mst_between(MST_SIDE_KEY(side, MST_ABORT), MST_SIDE_KEY(side, MST_COMPLETE));
    mst_txn_if_revision(txn, MST_SIDE_KEY(side, MST_DATA), rider->round);
    mst_txn_if_not_after(txn, outcomes, rider->round);
}

void mst_rider_require_id(const mst_rider *rider, mst_txn *txn)
{
    mst_txn_if_not_after(txn, mst_only(MST_WORKER_KEY(rider->side)),
                         rider->side->params.reuse ? rider->round : 0);
}

void mst_rider_put(const mst_rider *rider, mst_txn *txn)
{
    mst_txn_put_text(txn, MST_WORKER_KEY(rider->side), rider->side->params.data, rider->lease);
}

/* etcd refuses a transaction that writes one key twice. */
static bool fits(mst_convoy *convoy, const mst_rider *rider)
{
    size_t count = 0, bytes = strlen(rider->side->params.data);
    MST_LIST_EACH (node, &convoy->sent) {
        const mst_rider *other = rider_at(node);
        bytes += strlen(other->side->params.data);
        if (++count == MST_TXN_KEYS_COMPARED || bytes > PAYLOADS_MAX ||
            other->round != rider->round ||
            strcmp(other->side->params.worker_id, rider->side->params.worker_id) == 0)
            return false;
    }
    return true;
}

static void depart(mst_task *task)
{
    mst_convoy *convoy = MST_OWNER(task, mst_convoy, depart);
    if (mst_etcd_busy(&convoy->call) || mst_list_empty(&convoy->waiting))
        return;
    while (!mst_list_empty(&convoy->waiting) && fits(convoy, rider_at(convoy->waiting.next)))
        mst_list_append(&convoy->sent, mst_list_take(&convoy->waiting));
    mst_txn txn = {0};
    mst_rider_require_round(rider_at(convoy->sent.next), &txn);
    MST_LIST_EACH (node, &convoy->sent)
        mst_rider_require_id(rider_at(node), &txn);
    MST_LIST_EACH (node, &convoy->sent)
        mst_rider_put(rider_at(node), &txn);
    mst_txn_send(&txn, convoy->meet->etcd, &convoy->call);
}

static void on_answer(mst_etcd_call *call, const cJSON *reply, const mst_error *error)
{
    mst_convoy *convoy = MST_OWNER(call, mst_convoy, call);
    for (mst_list *node; (node = mst_list_take(&convoy->sent));)
        rider_at(node)->answered(rider_at(node), call, reply, error);
    mst_task_post(convoy->meet->loop, &convoy->depart);
}

void mst_convoy_init(mst_convoy *convoy, mst_meet *meet)
{
    *convoy = (mst_convoy){.depart.run = depart, .call.answered = on_answer, .meet = meet};
    mst_list_init(&convoy->waiting);
    mst_list_init(&convoy->sent);
}

void mst_convoy_stop(mst_convoy *convoy)
{
    mst_task_cancel(&convoy->depart);
    mst_etcd_cancel(&convoy->call);
}

void mst_convoy_board(mst_convoy *convoy, mst_rider *rider)
{
    mst_list_append(&convoy->waiting, &rider->node);
    mst_task_post(convoy->meet->loop, &convoy->depart);
}
