/* Two groups of the job's size that know each other, with one pool "kv" each. Every process has a
 * rank of both, and deals with another process where there is one. */
#ifndef TESTS_PAIR_H
#define TESTS_PAIR_H

#include "support/cache.h"

typedef struct pair {
    side *here, *there;
    cache ours, theirs;
    uint64_t our_salt, their_salt; /* as this process's rank of the other side gets them */
} pair;

static inline pair pair_of(muster_pool_params shape)
{
    pair made = {.there = side_open("there", 0, job.size), .here = side_open("here", 1, job.size)};
    made.ours = cache_make(made.here, 1, true, shape);
    shape.order = "LKBHT";
    made.theirs = cache_make(made.there, 2, true, shape);
    made.our_salt = shape.total_layers ? 1 : SALT_OF(1, made.there->rank);
    made.their_salt = shape.total_layers ? 2 : SALT_OF(2, made.here->rank);
    side_connect(made.here, made.there);
    return made;
}

#define PAIR(...) pair_of((muster_pool_params){__VA_ARGS__})
#define PLAIN_PAIR PAIR(.name = "kv")

#endif
