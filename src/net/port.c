/* Conversations. The accepting port's id is the complement of the dialing one's, so the dialer can
 * go on, or hang up, before it has had an answer. */
#include "net/internal.h"
#include "util/hash.h"

static uint64_t other_end(uint64_t id)
{
    return ~id;
}

static void open_port(mst_port *port, const mst_port_ops *ops, mst_link *link, mst_conn *conn,
                      uint64_t id)
{
    *port = (mst_port){.ops = ops, .link = link, .conn = conn, .id = id};
    mst_map_add(&link->ports, &port->by_id, id);
    if (conn)
        mst_list_append(&conn->ports, &port->of_conn);
}

static void shut(mst_port *port)
{
    mst_map_remove(&port->link->ports, &port->by_id);
    mst_list_remove(&port->of_conn);
    mst_list_remove(&port->waiting);
    port->link = NULL;
    port->conn = NULL;
}

void mst_port_listen(mst_port *port, const mst_port_ops *ops, mst_link *link)
{
    open_port(port, ops, link, NULL, mst_random());
}

/* Only its own connection reaches it, so its id need not be secret. */
void mst_port_tie(mst_port *port, const mst_port_ops *ops, mst_conn *conn)
{
    open_port(port, ops, conn->link, conn, ++conn->link->last_port);
}

void mst_port_dial(mst_port *port, uint64_t listener, const mst_error *absent, unsigned kind,
                   const mst_buffer *body)
{
    port->dialed = true;
    port->absent = absent;
    mst_wire_send(port->conn, listener, port->id, kind, body);
}

void mst_port_accept(mst_port *port, const mst_port_ops *ops, const mst_message *message)
{
    open_port(port, ops, message->conn->link, message->conn, other_end(message->caller));
    port->dialed = true;
}

static void hang_up(mst_conn *conn, uint64_t port, muster_status status, const char *text)
{
    mst_buffer body = {0};
    mst_put_u32(&body, status);
    mst_put_string(&body, text);
    mst_wire_send(conn, port, 0, MST_HANG_UP, &body);
    mst_buffer_free(&body);
}

void mst_refuse(const mst_message *message, const mst_error *error)
{
    hang_up(message->conn, message->caller, error->status, error->text);
}

muster_status mst_unexpected(const mst_message *message, mst_error *error)
{
    message->conn->link->stats->messages_refused++;
    return mst_fail(error, MUSTER_ERR_TRANSPORT, "a message of kind %u is malformed or out of turn",
                    message->kind);
}

void mst_port_send(mst_port *port, unsigned kind, const mst_buffer *body)
{
    if (port->conn)
        mst_wire_send(port->conn, other_end(port->id), 0, kind, body);
}

void mst_port_close(mst_port *port, const mst_error *error)
{
    if (!port->link)
        return;
    bool failed = error && error->status != MUSTER_OK;
    if (port->dialed)
        hang_up(port->conn, other_end(port->id), failed ? error->status : MUSTER_OK,
                failed ? error->text : "");
    shut(port);
}

void mst_port_lose(mst_port *port, const mst_error *error)
{
    shut(port);
    port->ops->lost(port, error);
}

static void hung_up(mst_port *port, mst_reader body)
{
    uint32_t status = mst_get_u32(&body);
    if (status == MUSTER_PENDING && port->absent) {
        mst_port_lose(port, port->absent);
        return;
    }
    mst_error error;
    bool ok = status == MUSTER_OK && !body.failed;
    mst_error_set(&error, ok ? MUSTER_OK : mst_failure_from(status), "%s", mst_get_string(&body));
    mst_port_lose(port, &error);
}

/* A dial reaches only a listener, and all else only a port of the same connection. */
static mst_port *find_port(mst_conn *conn, uint64_t id, bool dial)
{
    mst_map_node *node = mst_map_find(&conn->link->ports, id);
    mst_port *port = node ? MST_OWNER(node, mst_port, by_id) : NULL;
    return port && port->conn == (dial ? NULL : conn) ? port : NULL;
}

void mst_port_deliver(mst_conn *conn, uint64_t id, uint64_t caller, unsigned kind, mst_reader body)
{
    bool dial = caller && kind != MST_HANG_UP;
    mst_port *port = find_port(conn, id, dial);
    if (port && kind == MST_HANG_UP) {
        hung_up(port, body);
    } else if (port) {
        mst_message message = {.conn = conn, .kind = kind, .body = body, .caller = caller};
        port->ops->message(port, &message);
    } else if (dial) {
        conn->link->stats->messages_refused++;
        hang_up(conn, caller, MUSTER_PENDING, "");
    }
}

void mst_ports_wake(mst_list *writers)
{
    for (mst_list *node; (node = mst_list_take(writers));) {
        mst_port *port = MST_OWNER(node, mst_port, waiting);
        port->ops->writable(port);
    }
}

void *mst_chunk_reserve(mst_port *port, mst_path carrier)
{
    mst_conn *conn = port->conn;
    if (conn->failed || mst_listed(&port->waiting))
        return NULL;
    if (carrier == MST_RING)
        return mst_ring_reserve(conn->ring_out, port);
    if (carrier == MST_RDMA_RING)
        return mst_rdma_ring_reserve(conn->rdma_ring_out, port);
    void *chunk = mst_wire_reserve(conn);
    if (!chunk)
        mst_list_append(&conn->writers, &port->waiting);
    return chunk;
}

void mst_chunk_send(mst_port *port, mst_path carrier, unsigned kind, size_t size)
{
    if (carrier == MST_RING)
        mst_ring_send(port->conn->ring_out, other_end(port->id), kind, size);
    else if (carrier == MST_RDMA_RING)
        mst_rdma_ring_send(port->conn->rdma_ring_out, other_end(port->id), kind, size);
    else
        mst_wire_send_reserved(port->conn, other_end(port->id), kind, size);
}
