#include "layout/overlap.h"

#include "layout/shapes.h"
#include "support/cases.h"

enum {
    MOVES = 3,
    MEMORY = 4096
};

static char memory[MEMORY];
static mst_error error;

typedef struct pool {
    const char *name;
    mst_shape shape;
    char *bases[2];
} pool;

/* The moves of one call. */
static struct {
    size_t count;
    mst_run runs[MOVES][2];
    uint64_t ids[MOVES][2];
    mst_plan plans[MOVES];
    mst_footprint footprints[MOVES];
} call;

/* Four blocks of two layers, each behind a pointer, in 128 bytes a layer. */
static pool pool_at(const char *name, const char *order, size_t first, size_t second)
{
    pool made = {name, .bases = {memory + first, memory + second}};
    made.shape = SHAPE(.blocks = 4, .layers = 2, .kv = 2, .tokens = 4, .head_bytes = 4,
                       .order = order, .bases = (void **)made.bases, .base_count = 2);
    return made;
}

/* One block, from a token on. */
static void add_move(const pool *from, uint64_t source, uint64_t from_token, const pool *to,
                     uint64_t target, uint64_t to_token)
{
    size_t i = call.count++;
    call.ids[i][MST_FROM] = source;
    call.ids[i][MST_TO] = target;
    mst_run *runs = call.runs[i];
    runs[MST_FROM] = (mst_run){from->name, &from->shape, &call.ids[i][MST_FROM], 1, from_token};
    runs[MST_TO] = (mst_run){to->name, &to->shape, &call.ids[i][MST_TO], 1, to_token};
    assert_ok(mst_plan_build(&call.plans[i], &runs[MST_FROM], &runs[MST_TO],
                             &(mst_slice){.layers = 2, .heads = 1}, 0, &error));
    call.footprints[i] =
        (mst_footprint){&call.plans[i], {&runs[MST_FROM], &runs[MST_TO]}, {from->bases, to->bases}};
}

static muster_status end_call(void)
{
    muster_status status = mst_overlap_check(call.footprints, call.count, &error);
    while (call.count)
        mst_plan_free(&call.plans[--call.count]);
    return status;
}

START_TEST(within_a_pool_a_block_may_not_be_both_read_and_written)
{
    pool kv = pool_at("kv", "LKBTH", 0, 128);
    add_move(&kv, 0, 0, &kv, 1, 0);
    add_move(&kv, 0, 0, &kv, 2, 0);
    assert_ok(end_call());
    add_move(&kv, 0, 0, &kv, 3, 0);
    add_move(&kv, 3, 0, &kv, 2, 0);
    assert_fails(end_call(), MUSTER_ERR_INVALID, "block 3 is both read and written");
}

START_TEST(different_tokens_of_one_block_do_not_overlap)
{
    pool kv = pool_at("kv", "LKBTH", 0, 128);
    add_move(&kv, 1, 0, &kv, 1, 2);
    assert_ok(end_call());
    add_move(&kv, 1, 0, &kv, 1, 1);
    assert_fails(end_call(), MUSTER_ERR_INVALID, "pool \"kv\"");
}

START_TEST(pools_over_the_same_memory_go_by_addresses)
{
    pool kv = pool_at("kv", "LBKTH", 0, 256), view = pool_at("view", "LBKTH", 64, 320);
    add_move(&kv, 1, 0, &view, 1, 0);
    assert_ok(end_call());
    add_move(&kv, 3, 0, &view, 1, 0);
    assert_fails(end_call(), MUSTER_ERR_INVALID,
                 "block 1 of pool \"view\" is written, and shares memory with block 3 of pool "
                 "\"kv\", which is read");
}

START_TEST(an_end_in_another_process_is_left_out)
{
    pool kv = pool_at("kv", "LBKTH", 0, 128), twin = pool_at("twin", "LBKTH", 0, 128);
    for (uint64_t block = 0; block < 2; block++) {
        add_move(&kv, 1, 0, &kv, 1, 0);
        add_move(&kv, 1, 0, &twin, block, 0);
        call.footprints[0].bases[MST_FROM] = call.footprints[1].bases[MST_FROM] = NULL;
        if (block == 1)
            assert_fails(end_call(), MUSTER_ERR_INVALID, "which is written too");
        else
            assert_ok(end_call());
    }
}

/* Marks each byte with a bit for each pool that writes it, and one for being read. */
static void mark(uint8_t *marks, const pool *pools, const pool *its, mst_end end, uint64_t block,
                 uint64_t first, uint64_t tokens)
{
    for (uint64_t cell = 0; cell < 2 * 2 * tokens; cell++) {
        uint64_t index[MST_AXES] = {block, cell % 2, cell / 2 % 2, first + cell / 4}, base, offset;
        mst_shape_locate(&its->shape, index, &base, &offset);
        for (size_t i = 0; i < its->shape.head_bytes; i++)
            marks[its->bases[base] - memory + offset + i] |= end == MST_TO ? 2 << (its - pools) : 1;
    }
}

static void draw_move(uint64_t *random, const pool *pools, uint8_t *marks)
{
    const pool *ends[2];
    uint64_t blocks[2], firsts[2];
    for (int end = 0; end < 2; end++) {
        ends[end] = &pools[case_between(random, 0, 2)];
        blocks[end] = case_between(random, 0, 3);
        firsts[end] = case_between(random, 0, 1) * case_between(random, 0, 3);
    }
    add_move(ends[0], blocks[0], firsts[0], ends[1], blocks[1], firsts[1]);
    for (int end = 0; end < 2; end++)
        mark(marks, pools, ends[end], end, blocks[end], firsts[end],
             4 - MST_MAX(firsts[0], firsts[1]));
}

START_TEST(the_verdict_is_that_of_marking_every_byte)
{
    static const char *const names[] = {"a", "b", "c"}, *const orders[] = {"LBKTH", "LKBTH",
                                                                           "LBTKH"};
    int refused = 0, cases = 20000;
    for (int seed = 0; seed < cases; seed++) {
        uint64_t random = seed, unit = (uint64_t[]){1, 16, 128, 512}[seed % 4];
        pool pools[3];
        for (int i = 0; i < 3; i++) {
            size_t first = unit * case_between(&random, 0, 3);
            size_t second = seed % 3 ? first + 2048 : unit * case_between(&random, 0, 7);
            pools[i] = pool_at(names[i], orders[case_between(&random, 0, 2)], first, second);
        }
        uint8_t marks[MEMORY] = {0};
        for (uint64_t moves = case_between(&random, 1, MOVES); moves; moves--)
            draw_move(&random, pools, marks);
        bool clash = false;
        for (size_t i = 0; i < MEMORY; i++)
            clash |= (marks[i] & (marks[i] - 1)) != 0;
        assert_quietly(end_call() == (clash ? MUSTER_ERR_INVALID : MUSTER_OK), "seed %d", seed);
        refused += clash;
    }
    ck_assert(refused > cases / 10 && refused < cases - cases / 10);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, within_a_pool_a_block_may_not_be_both_read_and_written);
    tcase_add_test(tests, different_tokens_of_one_block_do_not_overlap);
    tcase_add_test(tests, pools_over_the_same_memory_go_by_addresses);
    tcase_add_test(tests, an_end_in_another_process_is_left_out);
    tcase_add_test(tests, the_verdict_is_that_of_marking_every_byte);
}
