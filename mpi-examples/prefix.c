/* A prefix cache. For each prompt it looks up the blocks' keys, loads as many leading blocks as are
 * stored, computes the rest, and stores those. Run it again on another number of ranks, and it
 * finds them all.
 *
 *     mpirun -n 2 prefix /tmp/kv-store        or: s3://bucket/prefix
 */
#include <stdio.h>

#include "example.h"

enum {
    BLOCKS = 8, /* of each prompt */
    SHARED = 5  /* those that hold the system prompt */
};

/* Each key covers all the tokens up to its block's end, since so does the block's content. A real
 * engine needs a hash that users cannot make collide, such as SHA-256. */
static void make_keys(const uint32_t *tokens, muster_key keys[BLOCKS])
{
    muster_key key = {0};
    for (size_t i = 0; i < BLOCKS * BLOCK_TOKENS; i++) {
        key.low = (key.low ^ key.high >> 32 ^ tokens[i]) * 0x9e3779b97f4a7c15U;
        key.high = (key.high ^ key.low >> 29) * 0xbf58476d1ce4e5b9U + 1;
        keys[i / BLOCK_TOKENS] = key;
    }
}

/* A miss or a damaged block is only more to compute. Every rank gets the same count. */
static size_t usable_prefix(muster_request *request)
{
    muster_status status = muster_wait(request, MUSTER_FOREVER);
    require(status != MUSTER_ERR_IN_DOUBT && status != MUSTER_ERR_MEMBER_LOST, muster_error());
    size_t blocks = muster_request_prefix(request, 0);
    muster_request_free(request);
    return blocks;
}

/* Returns how many blocks it had from the store. */
static size_t serve(muster_group *group, const cache *kv, const uint32_t *tokens,
                    const uint64_t *ids)
{
    muster_key keys[BLOCKS];
    make_keys(tokens, keys);
    muster_keyed prompt = {keys, {"kv", ids, .count = BLOCKS}};
    muster_request *request;
    MUST(muster_has(group, "prefixes", &prompt, 1, NULL, &request));
    prompt.blocks.count = usable_prefix(request);

    /* A block may have been evicted since, so it is the load that counts. */
    MUST(muster_get(group, "prefixes", &prompt, 1, NULL, &request));
    size_t loaded = usable_prefix(request);

    cache_compute_from(kv, ids, loaded, BLOCKS);
    muster_keyed rest = {keys + loaded, {"kv", ids + loaded, .count = BLOCKS - loaded}};
    MUST(muster_put(group, "prefixes", &rest, 1, NULL, &request));
    finish(request);
    return loaded;
}

int main(int argc, char **argv)
{
    int rank = start_mpi(&argc, &argv, NULL);
    require(argc == 2, "name a store: mpirun -n 2 prefix /tmp/kv-store");
    muster *worker;
    muster_group *group;
    MUST(muster_open(NULL, &worker));
    MUST(muster_store_open(worker, "prefixes", argv[1]));
    MUST(muster_group_from_mpi(worker, MPI_COMM_WORLD, "engine", NULL, &group));
    const uint32_t questions[] = {1, 2, 1};
    const size_t prompts = sizeof questions / sizeof *questions;
    cache kv = cache_create(worker, group, prompts * BLOCKS);

    for (size_t prompt = 0; prompt < prompts; prompt++) {
        uint32_t tokens[BLOCKS * BLOCK_TOKENS];
        uint64_t ids[BLOCKS];
        for (uint32_t i = 0; i < BLOCKS * BLOCK_TOKENS; i++) {
            tokens[i] = i < SHARED * BLOCK_TOKENS ? i : i * 1000 + questions[prompt];
            ids[i / BLOCK_TOKENS] = prompt * BLOCKS + i / BLOCK_TOKENS;
        }
        size_t loaded = serve(group, &kv, tokens, ids);
        require(cache_errors(&kv, ids, BLOCKS) == 0, "wrong bytes were loaded");
        if (rank == 0)
            printf("prompt %zu: %zu blocks loaded, %zu computed\n", prompt + 1, loaded,
                   BLOCKS - loaded);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        puts("every byte is right");

    muster_close(worker);
    MPI_Finalize();
    return 0;
}
