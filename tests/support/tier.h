/* A pool on any tier, with an image of it in host memory by which it is filled and checked. */
#ifndef TESTS_TIER_H
#define TESTS_TIER_H

#include "mem/pool.h"
#include "support/cache.h"

typedef enum tier {
    ON_HOST, /* the library's memory, which is pinned once there is a pool on a GPU */
    ON_OWN_MEMORY,
    ON_DISK,
    ON_GPU,
    TIERS
} tier;

typedef struct tiered {
    const side *owner;
    tier tier;
    const char *name, *path;
    muster_pool *pool; /* NULL on a rank that is not of the side */
    int device;
    cache image; /* on the host, the pool itself */
} tiered;

/* As cache_make. With a salt of 0, a disk pool is left unwritten. */
tiered tiered_make(const side *owner, tier where, uint64_t salt, muster_pool_params params);
#define TIERED(owner, where, salt, ...)                                                            \
    tiered_make(owner, where, salt, (muster_pool_params){__VA_ARGS__})

void tiered_write(const tiered *self); /* from its image */

/* Brings the image up to date. Every block must be readable. */
const cache *tiered_read(const tiered *self);

/* The same where a write has failed or was canceled. Returns a dot for each block that was read,
 * and an x for each that counts as unwritten, whose image means nothing. No other may fail. */
const char *tiered_read_written(const tiered *self);

/* Makes one block of a disk pool fail its checksum. */
void tiered_damage(const tiered *self, uint64_t block);

uint64_t tiered_bytes(const tiered *self); /* at each of its bases */

#endif
