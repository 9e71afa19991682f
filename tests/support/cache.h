/* Pools whose bytes tell where they came from. Each cell's value follows from a salt, its token's
 * number in the pool, and its model-wide layer and head. */
#ifndef TESTS_CACHE_H
#define TESTS_CACHE_H

#include "support/job.h"

typedef struct cache {
    muster_pool_params params;
    muster_pool *pool; /* NULL on a rank that is not of the side */
    uint64_t salt;
} cache;

/* What is left zero: "kv", 16 blocks of 4 layers, K and V, 4 tokens and 2 heads of 24 bytes. With
 * totals and no counts, the side's ranks split the heads, or share them if they are too few.
 * `own`: in the caller's memory, on the paths that can reach that. */
cache cache_make(const side *owner, uint64_t salt, bool own, muster_pool_params params);
cache cache_make_in(const side *owner, uint64_t salt, bool own,
                    muster_pool_params params); /* on any */
#define CACHE(owner, salt, ...) cache_make(owner, salt, true, (muster_pool_params){__VA_ARGS__})
#define PLAIN_CACHE(owner, salt) CACHE(owner, salt, .name = "kv")

void cache_fill(cache *self, uint64_t salt);
void cache_fill_layer(const cache *self, uint32_t layer, uint64_t salt);

/* The salt of a pool without a place, which differs from rank to rank. */
#define SALT_OF(salt, rank) ((salt) + 1000 * (uint64_t)(rank))

/* Whether `count` tokens from `token`, counted through the pool, hold what a pool with `salt` has
 * from `origin`. `layer` is this rank's own, or EVERY_LAYER. */
#define EVERY_LAYER UINT32_MAX
bool cache_has_tokens(const cache *self, uint32_t layer, uint64_t token, uint64_t count,
                      uint64_t salt, uint64_t origin);
bool cache_has_block(const cache *self, uint64_t block, uint64_t salt, uint64_t origin);
bool cache_kept_block(const cache *self, uint64_t block); /* as it was filled */
bool cache_kept_all(const cache *self);

/* Whether a move's blocks came from a pool with `salt`, and all others were kept. */
bool cache_got_only(const cache *self, const muster_move *move, uint64_t salt);

#define IDS(...)                                                                                   \
    .ids = (const uint64_t[]){__VA_ARGS__},                                                        \
    .count = sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t)
#define BLOCKS(name, ...)                                                                          \
    {                                                                                              \
        .pool = name, IDS(__VA_ARGS__)                                                             \
    }
#define KV(...) BLOCKS("kv", __VA_ARGS__)
#define MOVE(...) (&(muster_move){__VA_ARGS__})

/* All of a pool's blocks, in order. */
muster_blocks cache_all(const cache *self);

/* A pool of one page a block, in which `twin` is the same memory as `spoiled`. A move that writes
 * them in that order leaves `spoiled` with wrong bytes. If the two are one, the pool is sound. */
cache cache_make_faulty(const side *owner, const char *name, uint64_t spoiled, uint64_t twin);
cache cache_make_paged(const side *owner, const char *name, uint64_t salt); /* of that shape */

#endif
