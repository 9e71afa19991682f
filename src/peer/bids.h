/* A transfer's bids for a ticket: one at the first rank of each group in the peer's card. One rank
 * of the transfer's group places them for all, and closes them with the verdict. */
#ifndef MST_BIDS_H
#define MST_BIDS_H

#include "peer/peer.h"

/* Zero it, and set `news`. */
typedef struct mst_bids {
    /* With NULL once all are granted; with the error for each that is refused, or ends early. */
    void (*news)(struct mst_bids *bids, const mst_error *error);
    mst_peer *peer;
    struct mst_bid *bids;
    int count, pending;
} mst_bids;

/* `flags` are those of MST_BID. The peer must outlast the bids. */
muster_status mst_bids_place(mst_bids *bids, mst_peer *peer, const char *ticket, unsigned flags,
                             mst_error *error);
void mst_bids_close(mst_bids *bids, const mst_error *verdict);

#endif
