/* The calls on keys. These scenes, and those of splits.c and mixed_puts.c, run on a directory, and
 * by minio.sh on S3. */
#include <sys/mman.h>

#include "config.h"
#include "store/tampering.h"
#include "support/gpu.h"

/* ---- The four calls -------------------------------------------------------------------------- */

static void what_is_put_is_found_got_and_removed(void)
{
    side *team = team_with_store();
    cache kv = CACHE(team, 1, MODEL);
    has_keys(team, 0, "xxx");
    succeeds(muster_put, team->group, "s", KEYS(1, 3, 4, 3), 1, NULL);

    muster_request *request;
    expect_ok(muster_has(team->group, "s", KEYS_ALONE(1, 4), 1, NULL, &request));
    expect_ok(muster_wait(request, MUSTER_FOREVER));
    expect_items(request, 0, "...x", MUSTER_ERR_NOT_FOUND);
    expect(muster_request_item_bytes(request, 0, 2) == 4 * 2 * 4 * kv.params.heads * 24);
    expect(!muster_request_item_bytes(request, 0, 3) && !muster_request_item_bytes(request, 1, 0));
    muster_request_free(request);

    ends_with(MUSTER_ERR_NOT_FOUND,
              "store \"s\": key ffffffffffffffff0000000000000000 of pool \"kv\" is not there",
              "x...", MUSTER_ERR_NOT_FOUND, muster_get, team, KEYS(0, 7, 8, 9, 10));
    expect(cache_got_only(&kv, MOVE(KV(3, 4, 3), KV(8, 9, 10)), 1));
    ends_with(MUSTER_OK, "", "..x", MUSTER_ERR_NOT_FOUND, muster_remove, team, KEYS_ALONE(2, 3));
    has_keys(team, 0, "x.xx");
    expect(side_count(team, "objects", "bytes_put") == side_count(team, "objects", "bytes_got"));
}

static void a_put_replaces(void)
{
    side *team = team_with_store();
    cache kv = CACHE(team, 1, MODEL);
    succeeds(muster_put, team->group, "s", KEYS(1, 3), 1, NULL);
    succeeds(muster_put, team->group, "s", KEYS(1, 4), 1, OPTIONS(.flags = MUSTER_VERIFY));
    succeeds(muster_get, team->group, "s", KEYS(1, 9), 1, OPTIONS(.flags = MUSTER_VERIFY));
    expect(cache_got_only(&kv, MOVE(KV(4), KV(9)), 1));
    expect(tally_of(team).objects == (uint64_t)job.size);
}

static void a_key_is_present_only_if_every_rank_s_part_is(void)
{
    side *team = team_with_store();
    CACHE(team, 1, MODEL);
    const muster_keyed *own = job.rank == 0 ? KEYS(1, 3, 4, 5) : KEYS(1, 3, 4);
    succeeds(muster_put, team->group, "s", own, 1, OPTIONS(.flags = MUSTER_PER_RANK));
    has_keys(team, 1, "..x");
    ends_with(MUSTER_ERR_NOT_FOUND, "is not there", "..x", MUSTER_ERR_NOT_FOUND, muster_get, team,
              KEYS(1, 7, 8, 9));
    ends_with(MUSTER_OK, "", "x", MUSTER_ERR_NOT_FOUND, muster_remove, team, KEYS_ALONE(3, 1));
    expect(tally_of(team).objects == 2 * (uint64_t)job.size);
}

static void kinds_of_blocks_are_kept_apart(void)
{
    const muster_pool_params kinds[] = {
        {MODEL},
        {.model = "a/model 7b", .dtype = "bf16", .total_layers = 4, .total_heads = 12},
        {.model = "a/model 7B", .dtype = "fp16", .total_layers = 4, .total_heads = 12},
        {.model = "a/model 7Bb", .dtype = "f16", .total_layers = 4, .total_heads = 12},
        {MODEL, .part = "scales"},
        {MODEL, .tokens = 2, .head_bytes = 48},
        {.model = "a/model 7B", .dtype = "bf16"},
    };
    side *team = team_with_store();
    for (size_t i = 0; i < MST_COUNT(kinds); i++) {
        cache kv = cache_make(team, 1 + i, true, kinds[i]);
        has_keys(team, 1, "x");
        succeeds(muster_put, team->group, "s", KEYS(1, 3), 1, NULL);
        succeeds(muster_get, team->group, "s", KEYS(1, 4), 1, NULL);
        expect(cache_got_only(&kv, MOVE(KV(3), KV(4)), kv.salt));
        expect_ok(muster_pool_destroy(kv.pool));
    }
}

/* FP8 data and its scales, under the same keys. */
static void each_list_has_a_prefix_of_its_own(void)
{
    side *team = team_with_store();
    cache kv = CACHE(team, 1, MODEL);
    cache scales = CACHE(team, 2, MODEL, .name = "scales", .part = "scales", .head_bytes = 4);
    muster_keyed lists[] = {*KEYS(1, 1, 2, 3), *keyed(1, (muster_blocks)BLOCKS("scales", 1))};
    succeeds(muster_put, team->group, "s", lists, 2, NULL);
    lists[0] = *KEYS(1, 5, 6, 7, 8);
    lists[1] = *keyed(1, (muster_blocks)BLOCKS("scales", 5, 6));
    muster_request *request;
    expect_ok(muster_get(team->group, "s", lists, 2, NULL, &request));
    expect_status(muster_wait(request, MUSTER_FOREVER), MUSTER_ERR_NOT_FOUND);
    expect_items(request, 0, "...x", MUSTER_ERR_NOT_FOUND);
    expect_items(request, 1, ".x", MUSTER_ERR_NOT_FOUND);
    muster_request_free(request);
    expect(cache_got_only(&kv, MOVE(KV(1, 2, 3), KV(5, 6, 7)), 1));
    expect(cache_got_only(&scales, MOVE(KV(1), KV(5)), 2));
}

static void every_tier_puts_and_gets(void)
{
    tier tiers = ON_GPU;
#ifdef WITH_CUDA
    gpu_start("13.0");
    tiers = TIERS;
#endif
    side *team = team_with_store(), *one = side_with("one", 0, 1, store_url(""));
    for (tier where = 0; where < tiers; where++) {
        tiered shard = TIERED(team, where, 1 + where, MODEL, .order = "LKBHT");
        tiered whole = TIERED(one, (where + 1) % tiers, 9, MODEL);
        succeeds(muster_put, team->group, "s", KEYS(1, 3, 4), 1, NULL);
        succeeds(muster_get, team->group, "s", KEYS(1, 8, 7), 1, OPTIONS(.flags = MUSTER_VERIFY));
        expect(cache_got_only(tiered_read(&shard), MOVE(KV(3, 4), KV(8, 7)), 1 + where));
        if (one->group) {
            succeeds(muster_get, one->group, "s", KEYS(1, 0, 1), 1, NULL);
            expect(cache_got_only(tiered_read(&whole), MOVE(KV(3, 4), KV(0, 1)), 1 + where));
        }
        job_sync();
        const tiered *both[] = {&shard, &whole};
        for (size_t i = 0; i < 2; i++) {
            expect_ok(muster_pool_destroy(both[i]->pool));
            expect_ok(muster_pool_destroy(
                where + i >= ON_DISK && where + i < tiers ? both[i]->image.pool : NULL));
        }
    }
    expect(!gpu.standin || !gpu.standin->pageable);
}

static void a_disk_block_never_written_is_not_put(void)
{
    side *team = team_with_store();
    TIERED(team, ON_DISK, 0, MODEL);
    CACHE(team, 1, MODEL, .name = "host");
    succeeds(muster_copy, team->group, MOVE(BLOCKS("host", 1), KV(1)), 1, NULL);
    ends_with(MUSTER_ERR_NOT_FOUND, "block 2 has not been written", ".x", MUSTER_ERR_NOT_FOUND,
              muster_put, team, KEYS(1, 1, 2));
    has_keys(team, 1, ".x");
}

/* More than the window, the staging, and a page of S3's listing. */
static void many_keys_pass_through_bounded_staging(void)
{
    enum {
        COUNT = 1010
    };
    job_set("STAGING=1M");
    side *team = side_with("team", 0, 1, store_url(""));
    cache kv = CACHE(team, 1, MODEL, .blocks = COUNT, .tokens = 1, .head_bytes = 16);
    if (!team->group)
        return;
    succeeds(muster_put, team->group, "s", keyed(0, cache_all(&kv)), 1, NULL);
    cache_fill(&kv, 2);
    succeeds(muster_get, team->group, "s", keyed(0, cache_all(&kv)), 1, NULL);
    kv.salt = 1;
    expect(cache_kept_all(&kv) && tally_of(team).objects == COUNT);
    expect(side_count(team, "staging_peak", NULL) <= 1 << 20);

    cache large =
        CACHE(team, 3, MODEL, .name = "large", .blocks = 2, .tokens = 1, .head_bytes = 20000);
    succeeds(muster_put, team->group, "s", keyed(0, (muster_blocks)BLOCKS("large", 0)), 1, NULL);
    succeeds(muster_get, team->group, "s", keyed(0, (muster_blocks)BLOCKS("large", 1)), 1, NULL);
    expect(cache_has_block(&large, 1, 3, 0));
}

/* ---- Damage ---------------------------------------------------------------------------------- */

static void tamper(const side *team)
{
    tampering *objects[8];
    for (uint64_t number = 1; number < 8; number++)
        objects[number] = take_object(team, number, "heads0-");
    objects[2]->request.room--;
    objects[3]->request.room += GROWTH;
    objects[4]->request.data[objects[4]->request.room - 1] ^= 1;
    objects[5]->request.data = objects[1]->request.data;
    objects[6]->request.data[8] = 3;
    for (size_t number = 2; number <= 6; number++)
        tampering_run(objects[number], MST_SAVE);
    tampering_run(objects[7], MST_DELETE);
}

static void one_rank_s_damaged_object_fails_the_key_on_all(void)
{
    static const struct {
        muster_status status;
        const char *words;
    } faults[] = {{MUSTER_ERR_CORRUPT, "bytes, and should have"},
                  {MUSTER_ERR_CORRUPT, "bytes, and should have"},
                  {MUSTER_ERR_CORRUPT, "its checksum does not match"},
                  {MUSTER_ERR_CORRUPT, "it is out of place"},
                  {MUSTER_ERR_UNSUPPORTED, "it has format version 3, and muster"},
                  {MUSTER_ERR_NOT_FOUND, "is not there"}};
    side *team = team_with_store();
    cache kv = CACHE(team, 1, MODEL);
    succeeds(muster_put, team->group, "s", KEYS(1, 1, 2, 3, 4, 5, 6, 7, 8), 1, NULL);
    if (job.rank == 0)
        tamper(team);
    job_sync();
    for (size_t i = 0; i < MST_COUNT(faults); i++)
        ends_with(faults[i].status, faults[i].words, "x", faults[i].status, muster_get, team,
                  KEYS(2 + i, 15));
    expect(job.rank != 0 || cache_kept_all(&kv));
    ends_with(MUSTER_OK, "", ".xx", MUSTER_ERR_CORRUPT, muster_has, team, KEYS_ALONE(1, 3));

    succeeds(muster_put, team->group, "s", KEYS(2, 2, 3, 4, 5, 6, 7), 1, NULL);
    succeeds(muster_get, team->group, "s", KEYS(1, 8, 9, 10, 11, 12, 13, 14), 1, NULL);
    expect(cache_has_block(&kv, 11, 1, 4));
}

/* ---- Bad calls ------------------------------------------------------------------------------- */

static void bad_calls_say_why_and_store_nothing(void)
{
    side *team = team_with_store();
    muster_group *group = team->group;
    CACHE(team, 1, MODEL);
    CACHE(team, 1, MODEL, .name = "twin");
    CACHE(team, 1, .name = "nameless");
    muster_keyed twins[] = {*KEYS(1, 1, 2), *keyed(2, (muster_blocks)BLOCKS("twin", 5))};
    fails(MUSTER_ERR_INVALID, "0002 is twice in the call", muster_put, group, "s", twins, 2, NULL);
    fails(MUSTER_ERR_INVALID, "block 2 is twice among", muster_get, group, "s", KEYS(1, 2, 2), 1,
          NULL);
    fails(MUSTER_ERR_INVALID, "block 16 is past", muster_put, group, "s", KEYS(1, 16), 1, NULL);
    fails(MUSTER_ERR_INVALID, "has no model", muster_put, group, "s",
          keyed(1, (muster_blocks)BLOCKS("nameless", 1)), 1, NULL);
    fails(MUSTER_ERR_INVALID, "the ids of 2 blocks are NULL", muster_put, group, "s",
          KEYS_ALONE(1, 2), 1, NULL);
    fails(MUSTER_ERR_INVALID, "the keys of 1 blocks are NULL", muster_has, group, "s",
          &(muster_keyed){NULL, KV(1)}, 1, NULL);
    fails(MUSTER_ERR_INVALID, "the lists are NULL", muster_has, group, "s", NULL, 1, NULL);
    fails(MUSTER_ERR_INVALID, "first_token must be 0", muster_put, group, "s",
          keyed(1, (muster_blocks){"kv", IDS(1), .first_token = 1}), 1, NULL);
    fails(MUSTER_ERR_INVALID, "range of layers makes no sense", muster_put, group, "s", KEYS(1, 1),
          1, OPTIONS(.layers = 1));
    fails(MUSTER_ERR_INVALID, "store name is missing", muster_put, group, NULL, KEYS(1, 1), 1,
          NULL);
    fails(MUSTER_ERR_NOT_FOUND, "no store \"t\": call muster_store_open", muster_put, group, "t",
          KEYS(1, 1), 1, NULL);
    expect_ok(muster_store_open(team->worker, "r", store_url("?readonly=yes")));
    fails(MUSTER_ERR_DENIED, "was opened readonly", muster_put, group, "r", KEYS(1, 1), 1, NULL);
    fails(MUSTER_ERR_DENIED, "was opened readonly", muster_remove, group, "r", KEYS(1, 1), 1, NULL);
    succeeds(muster_put, group, "s", NULL, 0, NULL);
    succeeds(muster_remove, group, "s", KEYS_ALONE(1, 0), 1, NULL);
    if (job.size > 1)
        fails(MUSTER_ERR_MISMATCH, "muster_put, store \"s\", 1 of \"kv\", keys and ids", muster_put,
              group, "s", KEYS(job.rank, 1), 1, NULL);
    expect(tally_of(team).objects == 0);
    expect_status(muster_store_list(team->worker, "s", count_object, NULL, OPTIONS(.user = team)),
                  MUSTER_ERR_INVALID);
    muster_pool_params baseless = {sizeof baseless, "p", .blocks = 1, .head_bytes = 1,
                                   .base_count = 1};
    expect_status(muster_pool_create(team->worker, &baseless, &(muster_pool *){NULL}),
                  MUSTER_ERR_INVALID);
    expect_status(muster_store_delete(team->worker, "s", "../../x", NULL), MUSTER_ERR_INVALID);
}

static void a_store_is_busy_while_a_call_waits(void)
{
    side *team = team_with_store();
    CACHE(team, 1, MODEL);
    expect_status(muster_store_open(team->worker, "s", store_url("")), MUSTER_ERR_ID_NOT_UNIQUE);
    muster_request *gate, *put;
    expect_ok(muster_offer(team->group, "gate", NULL, 0, NULL, &gate));
    expect_ok(muster_put(team->group, "s", KEYS(1, 1), 1, OPTIONS(.after = gate), &put));
    expect_status(muster_store_close(team->worker, "s"), MUSTER_ERR_BUSY);
    job_sync();
    muster_cancel(gate);
    expect_end(put, MUSTER_ERR_CANCELED, "");
    expect_ok(muster_store_close(team->worker, "s"));
    expect_status(muster_store_close(team->worker, "s"), MUSTER_ERR_NOT_FOUND);
}

static void protect(const cache *kv, int access)
{
    expect(mprotect(kv->pool->bases[0], kv->pool->info.shape.base_bytes, access) == 0);
}

/* A late touch of a dropped call's blocks is a crash. They stay out of reach while the same call is
 * made on a twin, which gives what is left of the first the time to run. */
static void calls_may_be_dropped_at_any_moment(void)
{
    side *team = team_with_store();
    cache kv = CACHE(team, 1, MODEL, .blocks = 32, .head_bytes = 256);
    cache twin = CACHE(team, 1, MODEL, .name = "twin", .blocks = 32, .head_bytes = 256);
    const muster_keyed *all = keyed(0, cache_all(&kv)), *twins = keyed(0, cache_all(&twin));
    for (int round = 0; round < 8; round++) {
        muster_request *request;
        expect_ok((round % 2 ? muster_get : muster_put)(team->group, "s", all, 1, NULL, &request));
        muster_wait(request, round / 2);
        muster_request_free(request);
        protect(&kv, PROT_NONE);
        succeeds((round % 2 ? muster_get : muster_put), team->group, "s", twins, 1, NULL);
        protect(&kv, PROT_READ | PROT_WRITE);
        expect(cache_kept_all(&kv));
    }
    succeeds(muster_put, team->group, "s", all, 1, NULL);
    expect_ok(muster_get(team->group, "s", all, 1, NULL, &(muster_request *){NULL}));
    side_close(team);
}

const scene scenes[] = {
    SCENE(what_is_put_is_found_got_and_removed, 1, 0),
    SCENE(a_put_replaces, 1, 0),
    SCENE(a_key_is_present_only_if_every_rank_s_part_is, 2, 0),
    SCENE(kinds_of_blocks_are_kept_apart, 1, 0),
    SCENE(each_list_has_a_prefix_of_its_own, 1, 0),
    SCENE(every_tier_puts_and_gets, 1, 0),
    SCENE(a_disk_block_never_written_is_not_put, 1, 0),
    SCENE(many_keys_pass_through_bounded_staging, 1, FIXED | NO_MPI),
    SCENE(one_rank_s_damaged_object_fails_the_key_on_all, 1, 0),
    SCENE(bad_calls_say_why_and_store_nothing, 1, 0),
    SCENE(a_store_is_busy_while_a_call_waits, 1, 0),
    SCENE(calls_may_be_dropped_at_any_moment, 1, NO_MPI),
    {0},
};
