/* What the examples share: starting MPI, stopping on a failure, and a KV cache whose every byte can
 * be checked. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <muster_mpi.h>

/* Ends the job, with muster's own words, unless the call is OK. */
#define MUST(call) must(call, #call)
void must(muster_status status, const char *call);

/* Ends the job; or does so unless `condition` holds. */
_Noreturn void stop(const char *complaint);
#define require(condition, complaint) ((condition) ? (void)0 : stop(complaint))

/* Waits for a request, which must succeed, and frees it. */
void finish(muster_request *request);

/* Starts MPI with MPI_THREAD_MULTIPLE, and returns this process's rank. `size` may be NULL. */
int start_mpi(int *argc, char ***argv, int *size);

/* Splits the job into two groups, "prefill" and "decode", and returns this rank's. */
muster_group *join_side(muster *worker, bool prefills);

/* Llama-3-8B's KV cache. */
enum {
    LAYERS = 32,
    HEADS = 8,
    HEAD_BYTES = 128 * 2, /* 128 values of bf16 */
    BLOCK_TOKENS = 16,
    BLOCK_BYTES = LAYERS * 2 * BLOCK_TOKENS * HEADS * HEAD_BYTES /* over all ranks */
};

typedef struct cache {
    muster_pool *pool;
    uint32_t first_head, heads;
} cache;

/* A pool "kv" in vLLM's layout, with this rank's share of a tensor-parallel group's heads. */
cache cache_create(muster *worker, const muster_group *group, uint64_t blocks);

/* Gives each byte of some layers of a prompt's blocks, or of its later blocks, a value that follows
 * from where it lies in the prompt and in the whole model; or counts the cells that have another.
 */
void cache_compute(const cache *kv, const uint64_t *ids, size_t count, uint32_t first_layer,
                   uint32_t layers);
void cache_compute_from(const cache *kv, const uint64_t *ids, size_t first, size_t count);
size_t cache_errors(const cache *kv, const uint64_t *ids, size_t count);

/* The ids below `count` in an order that looks random, and is the same for the same seed. */
void shuffle(uint64_t *ids, size_t count, uint64_t seed);

/* Prints by which paths this worker has taken bytes in, such as "mapped". */
void print_paths(muster *worker);

#endif
