/* Random transfers, for property tests of the planner and of the public calls. Nothing here uses
 * the library: addresses are worked out afresh from the parameters, one cell at a time.
 *
 * A seed gives the same case in every process. */
#ifndef TESTS_CASES_H
#define TESTS_CASES_H

#include <muster.h>

enum {
    CASE_RANKS_MAX = 8,
    CASE_BASES_MAX = 24,
    CASE_BLOCKS_MAX = 96
};

/* A number from `least` to `most`. The state may start as any seed. */
uint64_t case_between(uint64_t *state, uint64_t least, uint64_t most);

/* One rank's pool. Until case_pool_open, only the parameters are set, without `bases`. */
typedef struct case_pool {
    muster_pool_params params;
    char order[6];
    uint64_t strides[5]; /* as they come out, in the order B, L, K, T, H; 0 behind base pointers */
    size_t base_bytes;
    void *bases[CASE_BASES_MAX];

    char *memory; /* all bases, with a margin round each */
    size_t memory_bytes;
} case_pool;

/* A group's pools. They have one name, and one size and number of blocks. */
typedef struct case_side {
    int size;
    case_pool pools[CASE_RANKS_MAX];
    uint64_t ids[CASE_BLOCKS_MAX];
    size_t count;
    uint64_t first_token;
} case_side;

/* A move that must succeed, from pools named "from" to pools named "to". It must not be copied. */
typedef struct transfer_case {
    uint64_t seed;
    case_side from, to;
    uint64_t tokens;
    uint32_t first_layer, layers; /* as in muster_options */
} transfer_case;

/* A size of 0 is drawn too. */
void case_draw(transfer_case *drawn, uint64_t seed, int senders, int receivers);
muster_move case_move(const transfer_case *drawn);

/* Gives a pool memory, full of a background pattern, and sets its `bases`. */
void case_pool_open(case_pool *pool);
void case_pool_close(case_pool *pool);

/* Gives every cell of a sender's pool a value from its model-wide coordinates. */
void case_fill(const transfer_case *drawn, int sender);

/* NULL if a receiver's memory is as the move must leave it: each cell of the run with its value,
 * and every other byte as it was. Otherwise what is wrong, until the next call. */
const char *case_check(const transfer_case *drawn, int receiver);

/* How many bytes the move brings a receiver. */
uint64_t case_bytes(const transfer_case *drawn, int receiver);

#endif
