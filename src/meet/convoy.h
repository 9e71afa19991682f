/* Registers a process's workers at a barrier, many in one transaction: etcd's gateway spends more
 * on a request than on a key. Those that come while one is under way go in the next. */
#ifndef MST_CONVOY_H
#define MST_CONVOY_H

#include "meet/side.h"

/* A worker's bid for a seat in a round. Remove `node` from its list to hear no more of it. */
typedef struct mst_rider {
    const mst_barrier_side *side;
    int64_t round, lease;
    /* `call` is the convoy's. If the transaction failed, it may be for another rider's sake. */
    void (*answered)(struct mst_rider *rider, const mst_etcd_call *call, const cJSON *reply,
                     const mst_error *error);
    mst_list node;
} mst_rider;

typedef struct mst_convoy {
    mst_list waiting, sent;
    mst_task depart;
    mst_etcd_call call;
    mst_meet *meet;
} mst_convoy;

void mst_convoy_init(mst_convoy *convoy, mst_meet *meet);
void mst_convoy_stop(mst_convoy *convoy); /* once it has no riders */
void mst_convoy_board(mst_convoy *convoy, mst_rider *rider);

/* The parts of such a transaction: the conditions that the round is open; that the rider's id is
 * free, or with `reuse` is of an earlier round; and the step that writes its key. */
void mst_rider_require_round(const mst_rider *rider, mst_txn *txn);
void mst_rider_require_id(const mst_rider *rider, mst_txn *txn);
void mst_rider_put(const mst_rider *rider, mst_txn *txn);

#define MST_WORKER_KEY(side) MST_KEY("%s" MST_WORKERS "%s", (side)->base, (side)->params.worker_id)

#endif
