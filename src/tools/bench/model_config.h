/* The shape of a model's KV cache, and of each rank's share of it. Both calls end the job on bad
 * input, with the cause. */
#ifndef BENCH_MODEL_CONFIG_H
#define BENCH_MODEL_CONFIG_H

#include "bench.h"

typedef struct bench_split {
    uint32_t tp, pp;
} bench_split;

/* "4", "4x2", "tp4pp2" or "TP=4, PP=2". NULL is one rank. */
bench_split bench_split_parse(const char *text);

/* Sets the totals, `kv` and `head_bytes` from a Hugging Face config.json; from Llama-3-8B's if
 * `path` is NULL. Collective: rank 0 reads it. */
muster_pool_params bench_model_read(const char *path);

/* Adds the place of one rank, whose tensor-parallel neighbours are adjacent. */
muster_pool_params bench_model_share(muster_pool_params model, bench_split split, uint32_t rank);

#endif
