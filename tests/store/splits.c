/* Keys that are put under one split of a model, and used under another. */
#include <sys/mman.h>

#include "store/tampering.h"

/* One process plays the ranks of a split, each by itself. */
static cache shard_of(const side *alone, uint64_t salt, const uint32_t *stages, uint32_t tp,
                      uint32_t rank, const char *order)
{
    return CACHE(alone, salt, .model = "m", .total_layers = 6, .total_heads = 8, .order = order,
                 .first_layer = stages[rank / tp],
                 .layers = stages[rank / tp + 1] - stages[rank / tp], .heads = 8 / tp,
                 .first_head = rank % tp * (8 / tp));
}

static void any_split_loads_what_any_other_put(void)
{
    static const struct {
        uint32_t tp, pp, stages[4];
        const char *order;
    } splits[] = {{4, 1, {0, 6}, "LKBTH"},
                  {2, 1, {0, 6}, "BHLKT"},
                  {8, 1, {0, 6}, "KLBTH"},
                  {1, 2, {0, 1, 6}, "BLKHT"},
                  {2, 3, {0, 2, 5, 6}, "LBKTH"}};
    side *alone = side_with("alone", 0, 1, store_url(""));
    for (size_t put = 0; alone->group && put < MST_COUNT(splits); put++) {
        for (uint32_t rank = 0; rank < splits[put].tp * splits[put].pp; rank++) {
            cache kv = shard_of(alone, 10 + put, splits[put].stages, splits[put].tp, rank,
                                splits[put].order);
            succeeds(muster_put, alone->group, "s", KEYS(put, 3), 1, NULL);
            expect_ok(muster_pool_destroy(kv.pool));
        }
    }
    for (size_t get = 0; alone->group && get < MST_COUNT(splits); get++) {
        for (uint32_t rank = 0; rank < splits[get].tp * splits[get].pp; rank++) {
            cache kv =
                shard_of(alone, 1, splits[get].stages, splits[get].tp, rank, splits[get].order);
            ends_with(MUSTER_ERR_NOT_FOUND, "", ".....x", MUSTER_ERR_NOT_FOUND, muster_get, alone,
                      KEYS(0, 0, 1, 2, 3, 4, 5));
            for (uint64_t put = 0; put < MST_COUNT(splits); put++)
                expect(cache_has_block(&kv, put, 10 + put, 3));
            expect_ok(muster_pool_destroy(kv.pool));
        }
    }
}

static void blocks_put_at_tp_4_load_at_tp_2_and_8(void)
{
    side *sides[] = {side_with("four", 0, 4, store_url("")), side_with("two", 3, 2, store_url("")),
                     side_with("eight", 0, 8, store_url(""))};
    const char *orders[] = {"LKBTH", "BHLKT", "LBKHT"};
    for (int i = 0; i < 3; i++) {
        cache kv = CACHE(sides[i], 1 + i, .model = "m", .total_layers = 4, .total_heads = 8,
                         .order = orders[i]);
        if (sides[i]->group && i == 0)
            succeeds(muster_put, sides[i]->group, "s", KEYS(1, 3, 4), 1, NULL);
        job_sync();
        if (sides[i]->group) {
            has_keys(sides[i], 1, "..x");
            succeeds(muster_get, sides[i]->group, "s", KEYS(1, 9, 0), 1, NULL);
            expect(cache_got_only(&kv, MOVE(KV(3, 4), KV(9, 0)), 1));
        }
    }
}

/* As the MLA cache is. */
static void replicas_are_stored_once(void)
{
    side *sides[] = {side_with("four", 0, 4, store_url("")), side_with("two", 3, 2, store_url("")),
                     side_with("eight", 0, 8, store_url(""))};
    uint64_t object = HEADER + 4 * 4 * 24;
    for (int i = 0; i < 3; i++) {
        cache kv =
            CACHE(sides[i], 1 + i, .model = "m", .total_layers = 4, .total_heads = 1, .kv = 1);
        if (sides[i]->group && i == 0) {
            succeeds(muster_put, sides[i]->group, "s", KEYS(1, 0, 1, 2, 3, 4, 5, 6, 7), 1, NULL);
            expect(side_count(sides[i], "objects", "bytes_put") == 2 * object);
            expect(tally_of(sides[i]).bytes == 8 * object);
        }
        job_sync();
        if (sides[i]->group) {
            succeeds(muster_get, sides[i]->group, "s", KEYS(5, 12, 13, 14, 15), 1, NULL);
            expect(cache_got_only(&kv, MOVE(KV(4, 5, 6, 7), KV(12, 13, 14, 15)), 1));
        }
    }
    ends_with(MUSTER_OK, "", "..x", MUSTER_ERR_NOT_FOUND, muster_remove, sides[2],
              KEYS_ALONE(7, 3));
}

static void a_scheduler_looks_up_and_removes_with_a_shape_alone(void)
{
    side *team = team_with_store(), *scheduler = side_with("scheduler", 0, 1, store_url(""));
    cache kv = CACHE(team, 1, MODEL);
    succeeds(muster_put, team->group, "s", KEYS(1, 3, 4, 5), 1, NULL);
    muster_pool_params shape = kv.params;
    shape.blocks = shape.first_head = 0;
    shape.heads = 12;
    muster_pool *pool;
    if (scheduler->group) {
        expect_ok(muster_pool_create(scheduler->worker, &shape, &pool));
        has_keys(scheduler, 1, "...x");
        muster_keyed wild = *KEYS_ALONE(1, 1);
        wild.blocks.ids = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        muster_request *request;
        expect_ok(muster_remove(scheduler->group, "s", &wild, 1, NULL, &request));
        expect_ok(muster_wait(request, MUSTER_FOREVER));
        expect(muster_request_item_bytes(request, 0, 0) == 4 * 2 * 4 * 12 * 24);
        muster_request_free(request);
        tampering_run(take_object(scheduler, 3, "heads0-"), MST_DELETE);
        has_keys(scheduler, 1, "x.x");
        fails(MUSTER_ERR_INVALID, "past its 0 blocks", muster_get, scheduler->group, "s",
              KEYS(2, 0), 1, NULL);
    }
    job_sync();
    has_keys(team, 1, "x.x");
}

static void a_put_under_another_split_replaces_too(void)
{
    side *team = team_with_store(), *one = side_with("one", 0, 1, store_url(""));
    cache shard = CACHE(team, 1, MODEL), whole = CACHE(one, 2, MODEL);
    succeeds(muster_put, team->group, "s", KEYS(1, 3, 4), 1, NULL);
    if (one->group)
        succeeds(muster_put, one->group, "s", KEYS(1, 5), 1, NULL);
    job_sync();
    succeeds(muster_get, team->group, "s", KEYS(1, 8, 9), 1, NULL);
    expect(cache_has_block(&shard, 8, 2, 5) && cache_has_block(&shard, 9, 1, 4));

    succeeds(muster_put, team->group, "s", KEYS(1, 6), 1, NULL);
    if (one->group) {
        succeeds(muster_get, one->group, "s", KEYS(1, 0), 1, NULL);
        expect(cache_has_block(&whole, 0, 1, 6) && tally_of(one).objects == 2 * (uint64_t)job.size);
    }
}

/* Rank 0 holds all heads, and the others some of them again. */
static void a_put_does_not_sweep_its_own_ranks_away(void)
{
    side *team = team_with_store();
    CACHE(team, 1, MODEL, .heads = job.rank ? 3 : 12);
    for (int round = 0; round < 2; round++)
        succeeds(muster_put, team->group, "s", KEYS(1, 3), 1, NULL);
    expect(tally_of(team).objects == 2);
}

static void without_a_place_each_rank_has_its_own(void)
{
    side *team = team_with_store(), *one = side_with("one", 0, 1, store_url(""));
    cache kv = CACHE(team, 1, .model = "m");
    CACHE(one, 2, .model = "m");
    succeeds(muster_put, team->group, "s", KEYS(1, 3), 1, NULL);
    succeeds(muster_get, team->group, "s", KEYS(1, 4), 1, NULL);
    expect(cache_got_only(&kv, MOVE(KV(3), KV(4)), kv.salt));
    if (one->group)
        has_keys(one, 1, "x");
}

static void a_driver_without_pools_directs_the_calls(void)
{
    side *team = side_open("team", 0, job.size);
    if (team->rank == 0) {
        expect_ok(muster_drive(team->group));
        succeeds(muster_put, team->group, "s", KEYS(1, 3, 4), 1, NULL);
        has_keys(team, 1, "..x");
        ends_with(MUSTER_ERR_NOT_FOUND, "is not there", "..x", MUSTER_ERR_NOT_FOUND, muster_get,
                  team, KEYS(1, 7, 8, 9));
        ends_with(MUSTER_OK, "", "x.", MUSTER_ERR_NOT_FOUND, muster_remove, team, KEYS_ALONE(0, 2));
        has_keys(team, 1, "x.");
        side_close(team);
        return;
    }
    side workers = {.rank = team->rank - 1, .size = team->size - 1, .worker = team->worker};
    cache kv = CACHE(&workers, 1, MODEL);
    expect_ok(muster_store_open(team->worker, "s", store_url("")));
    expect_ok(muster_serve(team->group, MUSTER_FOREVER));
    expect(cache_got_only(&kv, MOVE(KV(3, 4), KV(7, 8)), 1));
}

const scene scenes[] = {
    SCENE(any_split_loads_what_any_other_put, 1, FIXED | NO_MPI),
    SCENE(blocks_put_at_tp_4_load_at_tp_2_and_8, 8, FIXED | NO_MPI),
    SCENE(replicas_are_stored_once, 8, FIXED | NO_MPI),
    SCENE(a_scheduler_looks_up_and_removes_with_a_shape_alone, 1, 0),
    SCENE(a_put_under_another_split_replaces_too, 2, 0),
    SCENE(a_put_does_not_sweep_its_own_ranks_away, 2, 0),
    SCENE(without_a_place_each_rank_has_its_own, 2, 0),
    SCENE(a_driver_without_pools_directs_the_calls, 3, 0),
    {0},
};
