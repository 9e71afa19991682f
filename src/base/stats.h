/* A worker's counters, for muster_stats. */
#ifndef MST_STATS_H
#define MST_STATS_H

#include "base/settings.h"

typedef struct mst_stats {
    uint64_t bytes_copied;         /* within this process */
    uint64_t bytes_in[MST_PATHS];  /* written here, from another's pools */
    uint64_t bytes_out[MST_PATHS]; /* of our pools, sent or confirmed by us: never by `mapped` */
    uint64_t bytes_put, bytes_got; /* of objects */
    uint64_t disk_reads, disk_writes, gpu_launches;
    uint64_t staging_peak; /* bytes */
    uint64_t rounds_mpi, rounds_ucx;
    uint64_t messages_in, messages_out;
    uint64_t messages_refused; /* malformed, of another version, or dialing no port */
    uint64_t connections_made, connections_lost;
} mst_stats;

#endif
