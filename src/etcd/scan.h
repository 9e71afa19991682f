/* Reads a range of keys in pages, all as of one revision. */
#ifndef MST_ETCD_SCAN_H
#define MST_ETCD_SCAN_H

#include "etcd/keys.h"

enum {
    MST_SCAN_PAGE = 256 /* for keys whose values are mostly small */
};

/* Zero it, and set `done`, which may stop or free it. */
typedef struct mst_scan {
    void (*done)(struct mst_scan *scan, const mst_error *error); /* NULL if all went well */
    mst_list entries;                                            /* by key */
    int64_t revision;

    mst_etcd *etcd;
    mst_range range;
    unsigned page;
    mst_etcd_call call;
} mst_scan;

/* Drops what it held. The range's strings must last. `page` is the most keys in one reply. */
void mst_scan_start(mst_scan *scan, mst_etcd *etcd, mst_range range, unsigned page);
void mst_scan_stop(mst_scan *scan); /* and frees the entries that are still listed */

#endif
