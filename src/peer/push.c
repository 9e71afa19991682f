#include "peer/push.h"

#include "peer/protocol.h"
#include "peer/pull.h"

static void on_digests(mst_port *port, mst_message *message)
{
    mst_push *push = MST_OWNER(port, mst_push, port);
    mst_error error;
    push->digested = message->kind == MST_DIGESTS && push->flow->verify &&
                     mst_get_digests(&message->body, push->flow, MST_FROM, &error) == MUSTER_OK &&
                     mst_get_digests(&message->body, push->flow, MST_TO, &error) == MUSTER_OK;
}

static void on_lost(mst_port *port, const mst_error *result)
{
    static const mst_error unexplained = {MUSTER_ERR_TRANSPORT,
                                          "it found corrupt blocks, but did not say which"};
    mst_push *push = MST_OWNER(port, mst_push, port);
    push->done(push,
               result->status == MUSTER_ERR_CORRUPT && !push->digested ? &unexplained : result);
}

void mst_push_start(mst_push *push, mst_conn *conn, uint64_t service, const mst_loan *loan,
                    const char *ticket)
{
    static const mst_port_ops ops = {.message = on_digests, .lost = on_lost};
    mst_buffer *body = mst_link_draft(loan->site->link);
    mst_put_string(body, ticket);
    mst_put_terms(body, &loan->terms);
    mst_put_flow(body, push->flow);
    mst_port_tie(&push->port, &ops, conn);
    mst_port_dial(&push->port, service, &mst_group_gone, MST_PUSH, body);
}

void mst_push_stop(mst_push *push, const mst_error *why)
{
    mst_port_close(&push->port, why);
}
