#include "peer/bids.h"

#include <stdlib.h>

#include "peer/protocol.h"
#include "peer/pull.h"

typedef struct mst_bid {
    mst_bids *all;
    mst_port port;
} bid;

static void on_granted(mst_port *port, mst_message *message)
{
    mst_bids *bids = MST_OWNER(port, bid, port)->all;
    if (message->kind == MST_GRANTED && --bids->pending == 0)
        bids->news(bids, NULL);
}

static void on_lost(mst_port *port, const mst_error *why)
{
    bid *self = MST_OWNER(port, bid, port);
    mst_error error;
    mst_error_set(&error, mst_failure_from(why->status), "%s", why->text);
    mst_peer_blame(self->all->peer, (int)(self - self->all->bids), &error);
    self->all->news(self->all, &error);
}

muster_status mst_bids_place(mst_bids *bids, mst_peer *peer, const char *ticket, unsigned flags,
                             mst_error *error)
{
    static const mst_port_ops ops = {.message = on_granted, .lost = on_lost};
    int count = peer->entries[0].identity.size == 1 ? peer->size : 1;
    bids->peer = peer;
    bids->bids = calloc((size_t)count, sizeof *bids->bids);
    if (!bids->bids)
        return mst_no_memory(error);
    bids->count = bids->pending = count;
    for (int rank = 0; rank < count; rank++) {
        mst_conn *conn;
        MST_TRY(mst_peer_reach(peer, rank, &conn, error));
        mst_buffer *body = mst_link_draft(peer->site->link);
        mst_put_string(body, ticket);
        mst_put_u32(body, flags);
        bid *self = &bids->bids[rank];
        self->all = bids;
        mst_port_tie(&self->port, &ops, conn);
        mst_port_dial(&self->port, peer->entries[rank].service, &mst_group_gone, MST_BID, body);
    }
    return MUSTER_OK;
}

void mst_bids_close(mst_bids *bids, const mst_error *verdict)
{
    for (int i = 0; i < bids->count; i++)
        mst_port_close(&bids->bids[i].port, verdict);
    free(bids->bids);
    bids->bids = NULL;
    bids->count = 0;
}
