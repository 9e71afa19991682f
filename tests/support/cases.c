#include "support/cases.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK,
    LAYER,
    KV,
    TOKEN,
    HEAD,
    AXES
};

enum {
    MARGIN = 64,
    BACKGROUND = 0xa5
};

static const char letters[] = "BLKTH";

/* ---- Drawing ---- */

static uint64_t scramble(uint64_t value)
{
    for (int round = 0; round < 2; round++)
        value = (value ^ value >> 32) * 0xd6e8feb86659fd93U;
    return value ^ value >> 32;
}

uint64_t case_between(uint64_t *state, uint64_t least, uint64_t most)
{
    *state += 0x9e3779b97f4a7c15U;
    return least + scramble(*state) % (most - least + 1);
}

static bool one_in(uint64_t *state, uint64_t times)
{
    return case_between(state, 1, times) == 1;
}

static int axis_of(char letter)
{
    return (int)(strchr(letters, letter) - letters);
}

static uint64_t extent_of(const case_pool *pool, int axis)
{
    const muster_pool_params *p = &pool->params;
    return (uint64_t[]){p->blocks, p->layers, p->kv, p->tokens, p->heads}[axis];
}

/* Where part `index` of `parts` begins. Parts that would be empty share a layer or head instead. */
static uint32_t share(uint32_t total, int index, int parts, uint32_t *count)
{
    uint32_t first = total * index / parts, end = total * (index + 1) / parts;
    *count = end > first ? end - first : 1;
    return first;
}

/* Stages of uneven length, each with its own tensor-parallel size and perhaps replicas. */
static void draw_stages(uint64_t *state, case_pool *pools, int size)
{
    uint32_t layer = 0, total = pools->params.total_layers;
    for (int rank = 0, ranks; rank < size; rank += ranks) {
        bool last = total - layer == 1 || one_in(state, 2);
        ranks = last ? size - rank : (int)case_between(state, 1, size - rank);
        uint32_t end = rank + ranks == size ? total : case_between(state, layer + 1, total - 1);
        int parts = one_in(state, 3) ? (int)case_between(state, 1, ranks) : ranks;
        for (int i = 0; i < ranks; i++) {
            muster_pool_params *p = &pools[rank + i].params;
            p->first_layer = layer;
            p->layers = end - layer;
            p->first_head = share(p->total_heads, i % parts, parts, &p->heads);
        }
        layer = end;
    }
}

static void widen(uint64_t *state, uint32_t *first, uint32_t *count, uint32_t total)
{
    uint32_t end = case_between(state, *first + *count, total);
    *first = case_between(state, 0, *first);
    *count = end - *first;
}

/* Between them the ranks hold the whole model; some hold more than their share. */
static void draw_places(uint64_t *state, case_side *side)
{
    draw_stages(state, side->pools, side->size);
    bool overlapping = one_in(state, 3);
    for (int rank = 0; overlapping && rank < side->size; rank++) {
        muster_pool_params *p = &side->pools[rank].params;
        widen(state, &p->first_layer, &p->layers, p->total_layers);
        widen(state, &p->first_head, &p->heads, p->total_heads);
    }
}

static void draw_order(uint64_t *state, char order[AXES + 1])
{
    static const char *const usual[] = {"BLKTH", "LKBTH", "LBKHT", "KLBTH"};
    memcpy(order, usual[case_between(state, 0, 3)], AXES + 1);
    for (int i = one_in(state, 2) ? AXES - 1 : 0; i > 0; i--) {
        uint64_t other = case_between(state, 0, i);
        char letter = order[i];
        order[i] = order[other];
        order[other] = letter;
    }
}

static void draw_layout(uint64_t *state, case_pool *pool)
{
    muster_pool_params *p = &pool->params;
    uint64_t *overrides[] = {&p->block_stride, &p->layer_stride, &p->kv_stride, &p->token_stride,
                             &p->head_stride};
    draw_order(state, pool->order);
    p->order = pool->order;
    int based = (int)case_between(state, 0, strspn(pool->order, "LK"));
    p->base_count = 1;
    for (int i = 0; i < based; i++)
        p->base_count *= extent_of(pool, axis_of(pool->order[i]));

    bool padded = one_in(state, 3);
    uint64_t bytes = p->head_bytes;
    for (int i = AXES - 1; i >= based; i--) {
        int axis = axis_of(pool->order[i]);
        if (padded && one_in(state, 3)) {
            bytes += one_in(state, 2) ? 64 : case_between(state, 0, 9);
            *overrides[axis] = bytes;
        }
        pool->strides[axis] = bytes;
        bytes *= extent_of(pool, axis);
    }
    pool->base_bytes = bytes;
}

/* Distinct blocks, often in rising stretches. */
static void draw_ids(uint64_t *state, case_side *side, uint64_t blocks)
{
    bool taken[CASE_BLOCKS_MAX] = {false};
    uint64_t jumps = (uint64_t[]){1, 4, 100}[case_between(state, 0, 2)], id = 0;
    for (size_t i = 0; i < side->count; i++) {
        if (one_in(state, jumps))
            id = case_between(state, 0, blocks - 1);
        while (taken[id])
            id = (id + 1) % blocks;
        taken[id] = true;
        side->ids[i] = id;
    }
}

/* `model` has what both sides share, and `tokens` is the least that the run holds. */
static void draw_side(uint64_t *state, case_side *side, muster_pool_params model, uint64_t tokens)
{
    side->first_token = one_in(state, 3) ? case_between(state, 0, model.tokens - 1) : 0;
    side->count = (side->first_token + tokens + model.tokens - 1) / model.tokens;
    model.blocks = side->count + case_between(state, 0, 3);
    draw_ids(state, side, model.blocks);
    for (int rank = 0; rank < side->size; rank++)
        side->pools[rank].params = model;
    if (model.total_layers)
        draw_places(state, side);
    for (int rank = 0; rank < side->size; rank++)
        draw_layout(state, &side->pools[rank]);
}

static uint64_t capacity(const case_side *side)
{
    return side->count * side->pools[0].params.tokens - side->first_token;
}

static muster_pool_params draw_model(uint64_t *state, bool placed)
{
    static const uint64_t cells[] = {1, 2, 3, 4, 8, 16, 20, 64, 64, 128, 200, 256};
    muster_pool_params model = {.size = sizeof model, .model = "random", .dtype = "bytes"};
    model.layers = case_between(state, 1, 6);
    model.kv = one_in(state, 8) ? 3 : case_between(state, 1, 2);
    model.heads = one_in(state, 8) ? 12 : case_between(state, 1, 6);
    model.head_bytes = cells[case_between(state, 0, sizeof cells / sizeof *cells - 1)];
    model.total_layers = placed ? model.layers : 0;
    model.total_heads = placed ? model.heads : 0;
    return model;
}

void case_draw(transfer_case *drawn, uint64_t seed, int senders, int receivers)
{
    static const uint32_t block_sizes[] = {1, 1, 2, 3, 4, 4, 8, 16};
    uint64_t state = scramble(seed);
    memset(drawn, 0, sizeof *drawn);
    drawn->seed = seed;
    drawn->from.size = senders ? senders : (int)case_between(&state, 1, CASE_RANKS_MAX);
    drawn->to.size = receivers ? receivers : (int)case_between(&state, 1, CASE_RANKS_MAX);
    bool placed = drawn->from.size != drawn->to.size || one_in(&state, 2);
    muster_pool_params model = draw_model(&state, placed);
    uint64_t tokens = case_between(&state, 1, 24);

    model.name = "from";
    model.tokens = block_sizes[case_between(&state, 0, 7)];
    draw_side(&state, &drawn->from, model, tokens);
    model.name = "to";
    if (one_in(&state, 2))
        model.tokens = block_sizes[case_between(&state, 0, 7)];
    draw_side(&state, &drawn->to, model, tokens);

    uint64_t from = capacity(&drawn->from), to = capacity(&drawn->to);
    drawn->tokens = from < to ? from : to;
    if (one_in(&state, 4)) {
        drawn->first_layer = case_between(&state, 0, model.layers - 1);
        drawn->layers = case_between(&state, 0, model.layers - drawn->first_layer);
    }
}

static muster_blocks blocks_of(const case_side *side)
{
    return (muster_blocks){.pool = side->pools[0].params.name,
                           .ids = side->ids,
                           .count = side->count,
                           .first_token = side->first_token};
}

muster_move case_move(const transfer_case *drawn)
{
    return (muster_move){blocks_of(&drawn->from), blocks_of(&drawn->to)};
}

/* ---- Memory ---- */

static char *background(size_t bytes)
{
    char *memory = aligned_alloc(MARGIN, bytes);
    if (!memory)
        abort();
    return memset(memory, BACKGROUND, bytes);
}

/* The bases lie in falling order, so that nothing works by running on from one to the next. */
void case_pool_open(case_pool *pool)
{
    size_t count = pool->params.base_count, room = (pool->base_bytes / MARGIN + 2) * MARGIN;
    pool->memory_bytes = MARGIN + count * room;
    pool->memory = background(pool->memory_bytes);
    for (size_t i = 0; i < count; i++)
        pool->bases[i] = pool->memory + MARGIN + (count - 1 - i) * room;
    pool->params.bases = pool->bases;
}

void case_pool_close(case_pool *pool)
{
    free(pool->memory);
    pool->memory = NULL;
}

/* From the start of the pool's memory. */
static size_t cell_offset(const case_pool *pool, const uint64_t index[AXES])
{
    size_t base = 0, offset = 0;
    for (int i = 0; i < AXES; i++) {
        int axis = axis_of(pool->order[i]);
        if (!pool->strides[axis])
            base = base * extent_of(pool, axis) + index[axis];
        offset += index[axis] * pool->strides[axis];
    }
    return (size_t)((char *)pool->bases[base] - pool->memory) + offset;
}

/* Writes the cells of one token of one layer. `source` names the token, by its slot in the source.
 * Without a place, ranks hold different values. */
static void write_token(const transfer_case *drawn, const case_pool *pool, int rank, char *memory,
                        uint64_t index[AXES], uint64_t source)
{
    const muster_pool_params *p = &pool->params;
    uint64_t owner = p->total_layers ? 0 : (uint64_t)rank;
    for (index[KV] = 0; index[KV] < p->kv; index[KV]++)
        for (index[HEAD] = 0; index[HEAD] < p->heads; index[HEAD]++) {
            uint64_t name = source << 32 | owner << 24 | (p->first_layer + index[LAYER]) << 16 |
                            index[KV] << 8 | (p->first_head + index[HEAD]);
            uint64_t value = scramble(name ^ scramble(drawn->seed));
            char *cell = memory + cell_offset(pool, index);
            for (size_t at = 0; at < p->head_bytes; at += sizeof value, value = scramble(value)) {
                size_t left = p->head_bytes - at;
                memcpy(cell + at, &value, left < sizeof value ? left : sizeof value);
            }
        }
}

void case_fill(const transfer_case *drawn, int sender)
{
    const case_pool *pool = &drawn->from.pools[sender];
    const muster_pool_params *p = &pool->params;
    for (uint64_t slot = 0; slot < p->blocks * p->tokens; slot++)
        for (uint64_t layer = 0; layer < p->layers; layer++) {
            uint64_t index[AXES] = {slot / p->tokens, layer, 0, slot % p->tokens};
            write_token(drawn, pool, sender, pool->memory, index, slot);
        }
}

/* Where a token of the run lies, as block x tokens + token. */
static uint64_t slot_of(const case_side *side, uint64_t token)
{
    uint64_t tokens = side->pools[0].params.tokens, at = side->first_token + token;
    return side->ids[at / tokens] * tokens + at % tokens;
}

static bool layer_moves(const transfer_case *drawn, const case_pool *pool, uint64_t layer)
{
    uint64_t in_model = pool->params.first_layer + layer;
    return in_model >= drawn->first_layer &&
           (!drawn->layers || in_model < drawn->first_layer + drawn->layers);
}

static const char *first_difference(const transfer_case *drawn, int receiver, const char *expected)
{
    static char text[200];
    const case_pool *pool = &drawn->to.pools[receiver];
    if (memcmp(pool->memory, expected, pool->memory_bytes) == 0)
        return NULL;
    size_t at = 0;
    while (pool->memory[at] == expected[at])
        at++;
    snprintf(text, sizeof text,
             "seed %" PRIu64 ", receiver %d (%s): byte %zu is 0x%02hhx, not 0x%02hhx", drawn->seed,
             receiver, pool->order, at, pool->memory[at], expected[at]);
    return text;
}

const char *case_check(const transfer_case *drawn, int receiver)
{
    const case_pool *pool = &drawn->to.pools[receiver];
    const muster_pool_params *p = &pool->params;
    char *expected = background(pool->memory_bytes);
    for (uint64_t token = 0; token < drawn->tokens; token++)
        for (uint64_t layer = 0; layer < p->layers; layer++) {
            uint64_t slot = slot_of(&drawn->to, token);
            uint64_t index[AXES] = {slot / p->tokens, layer, 0, slot % p->tokens};
            if (layer_moves(drawn, pool, layer))
                write_token(drawn, pool, receiver, expected, index, slot_of(&drawn->from, token));
        }
    const char *wrong = first_difference(drawn, receiver, expected);
    free(expected);
    return wrong;
}

uint64_t case_bytes(const transfer_case *drawn, int receiver)
{
    const case_pool *pool = &drawn->to.pools[receiver];
    uint64_t layers = 0;
    for (uint64_t layer = 0; layer < pool->params.layers; layer++)
        layers += layer_moves(drawn, pool, layer);
    return layers * drawn->tokens * pool->params.kv * pool->params.heads * pool->params.head_bytes;
}
