/* What the files of this module share. */
#ifndef MST_NET_INTERNAL_H
#define MST_NET_INTERNAL_H

#include <stdalign.h>
#include <ucp/api/ucp.h>

#include "net/lanes.h"
#include "net/link.h"
#include "net/version.h"

enum {
    MST_AM_ID = 0
};

/* The link's own kinds of message, above those of ports. */
enum {
    MST_HANG_UP = 256, /* to a port: status and text; PENDING if the listener was not there */
    MST_HELLO,         /* the first on a connection, each way: the sender's address */
    MST_GOODBYE,       /* with a text: the sender has run out of descriptors */
    MST_RING_CREATED,  /* the key of a ring for the receiver to write into */
    MST_RING_DOORBELL, /* a ring has moved, whose other side was asleep */
    MST_UNMAP,         /* the seal of a segment that its owner has closed */
    MST_KEYS_ADD,      /* a region's id, bases and keys, for the receiver to keep */
    MST_KEYS_DROP,     /* the id of one that it is to keep no longer */
    MST_SLOT_FILLED,   /* where a chunk lies in the sender's RDMA ring, and whom it is for */
    MST_SLOT_FREED,    /* the oldest of those has been read */
    MST_ATTACH,        /* a hash and a record: see net/attachment.h */
    MST_DETACH,        /* a hash */
};

typedef struct mst_header {
    uint16_t version, kind;
    uint32_t number;  /* counts the sender's messages on the connection */
    uint64_t sender;  /* its worker's id */
    uint64_t epoch;   /* random, for each connection that it makes */
    uint64_t port;    /* for the link's own kinds, the receiver's secret */
    uint64_t caller;  /* not 0 in a dial */
    uint64_t answers; /* the receiver's epoch, once that has been heard; else 0 */
    uint64_t unused[2];
} mst_header;

/* A message that is being sent, or is kept to be delivered. */
typedef struct mst_packet {
    mst_list node;
    mst_conn *conn;
    bool chunk;
    size_t size;                   /* of the body */
    alignas(64) mst_header header; /* of a cache line, as the body then is */
    char body[];
} mst_packet;

typedef struct mst_address {
    uint32_t oldest, newest; /* the versions of the wire that it speaks */
    uint64_t id, secret, domain;
    uint32_t send_segment, receive_segment; /* UCX's sizes for TCP */
    uint32_t paths;
    mst_reader ucx;
} mst_address;

struct mst_link {
    mst_loop *loop;
    mst_stats *stats;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *ucx_address;
    mst_address address;
    mst_get_rules gets;
    uint64_t regions_made;
    uint64_t last_port; /* counts from a random start, far from other links' ids and from 0 */
    mst_poller poller;
    mst_watch watch;
    bool started, polling, shut;
    uint64_t quiet; /* polls since the last event */
    mst_time next_poll;

    mst_map ports, conns_by_id;
    mst_list conns;  /* the failed ones too, until UCX has let go of them */
    mst_list inbox;  /* messages that could not be handled as they came */
    mst_list strays; /* messages of no known connection */
    mst_list spare_chunks;
    mst_list rdma_rings; /* those that have slots; the one used longest ago first */
    size_t stray_count, spare_count;
    mst_buffer draft;
};

typedef struct mst_ring mst_ring;

/* One way's attachments on a connection. */
typedef struct mst_attachments {
    mst_map by_hash;
    mst_list by_use; /* oldest first */
    size_t bytes;
} mst_attachments;

struct mst_conn {
    mst_link *link;
    mst_list node;
    mst_map_node by_id;
    ucp_ep_h endpoint;
    mst_reach reach;
    uint16_t version; /* of the wire: the newest that both sides speak */
    uint64_t secret;
    uint64_t epoch, their_epoch;
    uint32_t sent, received;
    mst_list early; /* messages that passed an earlier one */
    mst_list ports;

    bool opening, hello_sent; /* see mst_wire_open */
    mst_list unsent;

    bool failed;
    mst_error failure;
    mst_task clean_up;
    size_t holds; /* UCX requests that point at it, and holds of its RDMA rings */

    size_t chunks_out;
    mst_packet *reserved;
    mst_list writers; /* ports that wait to reserve a packed chunk */
    mst_ring *ring_in, *ring_out;
    mst_list mappings;
    mst_map mappings_by_seal;

    mst_list shares; /* our regions whose keys it has; the one used longest ago first */
    mst_list windows;
    mst_map shares_by_id, windows_by_id;
    size_t shared_bases, reads_in_flight, bytes_in_flight;
    mst_rdma_ring *rdma_ring_in, *rdma_ring_out;
    mst_attachments attached_in, attached_out;
};

/* conn.c */
mst_conn *mst_conn_find(mst_link *link, uint64_t id);
void mst_conn_on_hello(mst_link *link, const mst_header *header, mst_reader body);
void mst_conn_on_goodbye(mst_conn *conn, mst_reader goodbye);
void mst_conn_release(mst_conn *conn); /* one of its holds */

/* wire.c */
void mst_wire_send(mst_conn *conn, uint64_t port, uint64_t caller, unsigned kind,
                   const mst_buffer *body);
void mst_wire_send_control(mst_conn *conn, unsigned kind,
                           const mst_buffer *body); /* the link's own kinds */
void mst_wire_open(mst_conn *conn, const mst_buffer *hello);
void mst_wire_opened(mst_conn *conn);      /* the other side has an endpoint now */
void mst_wire_say_goodbye(mst_conn *conn); /* also on one that has failed */
void *mst_wire_reserve(mst_conn *conn);
void mst_wire_send_reserved(mst_conn *conn, uint64_t port, unsigned kind, size_t size);
ucs_status_t mst_wire_receive(void *link, const void *am_header, size_t am_header_size, void *data,
                              size_t size, const ucp_am_recv_param_t *about);
bool mst_wire_read_inbox(mst_link *link);
void mst_packets_free(mst_list *packets);

/* port.c */
void mst_port_deliver(mst_conn *conn, uint64_t port, uint64_t caller, unsigned kind,
                      mst_reader body);
void mst_port_lose(mst_port *port, const mst_error *error);
void mst_ports_wake(mst_list *writers);

/* ring.c */
void mst_ring_on_created(mst_conn *conn, mst_reader body);
void mst_ring_on_doorbell(mst_conn *conn);
void *mst_ring_reserve(mst_ring *ring, mst_port *port);
void mst_ring_send(mst_ring *ring, uint64_t port, unsigned kind, size_t size);
void mst_ring_destroy(mst_ring *ring);

/* rdma_ring.c */
void mst_rdma_ring_on_filled(mst_conn *conn, mst_reader body);
void mst_rdma_ring_on_freed(mst_conn *conn);
void *mst_rdma_ring_reserve(mst_rdma_ring *ring, mst_port *port);
void mst_rdma_ring_send(mst_rdma_ring *ring, uint64_t port, unsigned kind, size_t size);
void mst_rdma_ring_destroy(mst_rdma_ring *ring); /* once UCX has let go of its connection */

/* region.c */
void mst_shares_drop(mst_conn *conn);

/* window.c */
void mst_windows_on_add(mst_conn *conn, mst_reader body);
void mst_windows_on_drop(mst_conn *conn, mst_reader body);
void mst_windows_drop(mst_conn *conn);
/* attachment.c */
void mst_attachment_on_message(mst_conn *conn, unsigned kind, mst_reader body);
void mst_attachments_free(mst_attachments *all);

/* mapping.c */
void mst_mappings_drop(mst_conn *conn, uint64_t seal); /* 0: all */

#endif
