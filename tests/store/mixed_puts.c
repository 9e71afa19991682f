/* A key is a hit only if all its parts are from one put. */
#include "store/tampering.h"
#include "util/hash.h"

#define TWO_PUTS "has parts from different puts"

static void misses(const side *owner, uint64_t number)
{
    has_keys(owner, number, "x");
    ends_with(MUSTER_ERR_NOT_FOUND, TWO_PUTS, "x", MUSTER_ERR_NOT_FOUND, muster_get, owner,
              KEYS(number, 15));
}

/* With what block `block` of a pool with `salt` held. */
static void hits(const side *owner, const cache *kv, uint64_t number, uint64_t salt, uint64_t block)
{
    has_keys(owner, number, ".");
    succeeds(muster_get, owner->group, "s", KEYS(number, 15), 1, NULL);
    expect(cache_has_block(kv, 15, salt, block));
}

/* Puts lists, but leaves one object as it was, like a put that fails half way or loses a race. */
static void put_except(const side *owner, const muster_keyed *lists, size_t count, uint64_t number,
                       const char *shard)
{
    tampering *old = job.rank == 0 ? take_object(owner, number, shard) : NULL;
    succeeds(muster_put, owner->group, "s", lists, count, NULL);
    if (old)
        tampering_run(old, MST_SAVE);
    job_sync();
}

static void parts_of_two_puts_are_no_hit_under_any_split(void)
{
    side *team = team_with_store(), *one = side_with("one", 0, 1, store_url(""));
    cache kv = CACHE(team, 1, MODEL), whole = CACHE(one, 2, MODEL);
    succeeds(muster_put, team->group, "s", KEYS(1, 3, 4, 5), 1, NULL);
    put_except(team, KEYS(2, 6), 1, 2, "heads0-");
    has_keys(team, 1, ".x.");
    ends_with(MUSTER_ERR_NOT_FOUND, TWO_PUTS, ".x.", MUSTER_ERR_NOT_FOUND, muster_get, team,
              KEYS(1, 12, 13, 14));
    if (one->group)
        misses(one, 2);
    job_sync();

    succeeds(muster_put, team->group, "s", KEYS(2, 7), 1, NULL);
    put_except(team, KEYS(2, 7), 1, 2, "heads0-");
    hits(team, &kv, 2, 1, 7);
    if (one->group)
        hits(one, &whole, 2, 1, 7);
}

static void parts_of_two_puts_are_no_hit_without_a_place(void)
{
    side *team = team_with_store();
    CACHE(team, 1, .model = "m", .layers = job.rank ? 3 : 4);
    succeeds(muster_put, team->group, "s", KEYS(1, 3), 1, NULL);
    put_except(team, KEYS(1, 4), 1, 1, "rank1");
    misses(team, 1);
    put_except(team, KEYS(1, 3), 1, 1, "rank1");
    has_keys(team, 1, ".");
}

static void a_get_that_is_cut_short_reports_no_mixed_key_good(void)
{
    side *team = team_with_store();
    cache kv = CACHE(team, 1, MODEL, .blocks = 2000, .tokens = 1);
    succeeds(muster_put, team->group, "s", KEYS(0, 3), 1, NULL);
    put_except(team, KEYS(0, 4), 1, 0, "heads0-");
    muster_request *get;
    expect_ok(muster_get(team->group, "s", keyed(0, cache_all(&kv)), 1, NULL, &get));
    eventually(side_count(team, "objects", "bytes_got") > 0);
    job_sync();
    muster_cancel(get);
    expect(muster_wait(get, MUSTER_FOREVER) != MUSTER_OK && muster_request_prefix(get, 0) == 0);
    muster_request_free(get);
}

static void data_and_scales_of_two_puts_are_no_hit(void)
{
    side *team = team_with_store();
    CACHE(team, 1, MODEL);
    CACHE(team, 2, MODEL, .name = "scales", .part = "scales", .head_bytes = 4);
    muster_keyed lists[] = {*KEYS(1, 1), *keyed(1, (muster_blocks)BLOCKS("scales", 1))};
    succeeds(muster_put, team->group, "s", lists, 2, NULL);
    lists[0] = *KEYS(1, 2);
    lists[1] = *keyed(1, (muster_blocks)BLOCKS("scales", 2));
    put_except(team, lists, 2, 1, "heads0-");
    fails(MUSTER_ERR_NOT_FOUND, TWO_PUTS, muster_get, team->group, "s", lists, 2, NULL);
    for (size_t i = 0; i < 2; i++)
        succeeds(muster_put, team->group, "s", &lists[i], 1, NULL);
    succeeds(muster_get, team->group, "s", lists, 2, NULL);
}

/* The whole model's old object stays beside one rank's new one. */
static void objects_of_two_splits_serve_together_only_if_they_agree(void)
{
    side *team = team_with_store(), *one = side_with("one", 0, 1, store_url(""));
    cache kv = CACHE(team, 1, MODEL), whole = CACHE(one, 1, MODEL);
    if (one->group)
        succeeds(muster_put, one->group, "s", KEYS(1, 3, 3), 1, NULL);
    for (uint64_t number = 1; number <= 2; number++) {
        put_except(team, KEYS(number, 2 + number), 1, number, "heads0-11");
        if (one->group)
            tampering_run(take_object(one, number, "heads0-5"), MST_DELETE);
    }
    job_sync();
    hits(team, &kv, 1, 1, 3);
    misses(team, 2);
    if (one->group)
        hits(one, &whole, 2, 1, 3);
    succeeds(muster_put, team->group, "s", KEYS(2, 5), 1, NULL);
    if (one->group)
        hits(one, &whole, 2, 1, 5);
}

static void one_rank_may_put_its_part_again_but_not_change_it(void)
{
    side *team = team_with_store();
    cache kv = CACHE(team, 1, MODEL);
    succeeds(muster_put, team->group, "s", KEYS(1, 3, 4), 1, NULL);
    succeeds(muster_put, team->group, "s", KEYS(1, 3, 5), job.rank == 0,
             OPTIONS(.flags = MUSTER_PER_RANK));
    hits(team, &kv, 1, 1, 3);
    misses(team, 2);
}

/* As docs/format.md has it, for this model's names. */
static void turn_into_version_1(const side *owner, uint64_t number, const char *shard)
{
    tampering *object = take_object(owner, number, shard);
    char *data = object->request.data;
    size_t size = object->request.room -= HEADER - 128;
    memmove(data + 88, data + 144, 128 - 88);
    memmove(data + 128, data + HEADER, size - 128);
    memcpy(data + 8, (uint32_t[]){1, 128}, 8);
    memcpy(data + 16, &(uint64_t){mst_hash(data + 24, size - 24, 0)}, 8);
    tampering_run(object, MST_SAVE);
}

static void parts_of_version_1_load_but_not_beside_a_newer_put_s(void)
{
    side *team = team_with_store();
    cache kv = CACHE(team, 1, MODEL);
    succeeds(muster_put, team->group, "s", KEYS(1, 3), 1, NULL);
    turn_into_version_1(team, 1, job.rank ? "heads6-" : "heads0-");
    job_sync();
    hits(team, &kv, 1, 1, 3);
    put_except(team, KEYS(1, 4), 1, 1, "heads0-");
    misses(team, 1);
    succeeds(muster_put, team->group, "s", KEYS(1, 4), 1, NULL);
    hits(team, &kv, 1, 1, 4);
}

/* Two jobs, of two ranks and of `size`, put the same keys at once. Returns the keys that hit. */
static size_t race(int size, uint64_t other_salt)
{
    enum {
        COUNT = 64
    };
    side *jobs[] = {side_with("first", 0, 2, store_url("")),
                    side_with("second", 2, size, store_url(""))};
    side *mine = jobs[job.rank >= 2];
    size_t good = 0;
    cache kv = CACHE(mine, job.rank < 2 ? 1 : other_salt, MODEL, .blocks = COUNT);
    succeeds(muster_put, mine->group, "s", KEYS(COUNT, 0), 1, NULL);
    job_sync();
    succeeds(muster_put, mine->group, "s", keyed(0, cache_all(&kv)), 1, NULL);
    job_sync();
    muster_request *has, *get;
    expect_ok(muster_has(mine->group, "s", KEYS_ALONE(0, COUNT), 1, NULL, &has));
    expect_ok(muster_get(mine->group, "s", keyed(0, cache_all(&kv)), 1, NULL, &get));
    expect_ok(muster_wait(has, MUSTER_FOREVER));
    muster_wait(get, MUSTER_FOREVER);
    for (size_t i = 0; i < COUNT; i++) {
        muster_status item = muster_request_item(get, 0, i);
        bool first = cache_has_block(&kv, i, 1, i), all[4];
        succeeds(muster_allgather, mine->group, &first, all, sizeof first, NULL);
        expect(item == muster_request_item(has, 0, i));
        expect(item != MUSTER_OK || !memchr(all, !first, (size_t)mine->size));
        good += item == MUSTER_OK;
    }
    muster_request_free(has);
    muster_request_free(get);
    return good;
}

static void racing_puts_of_different_contents_never_mix(void)
{
    race(job.size - 2, 2);
}

static void racing_puts_of_equal_contents_hit(void)
{
    expect(race(job.size - 2, 1) == 64);
}

const scene scenes[] = {
    SCENE(parts_of_two_puts_are_no_hit_under_any_split, 2, 0),
    SCENE(parts_of_two_puts_are_no_hit_without_a_place, 2, FIXED | NO_MPI),
    SCENE(a_get_that_is_cut_short_reports_no_mixed_key_good, 2, FIXED | NO_MPI),
    SCENE(data_and_scales_of_two_puts_are_no_hit, 1, FIXED | NO_MPI),
    SCENE(objects_of_two_splits_serve_together_only_if_they_agree, 2, FIXED | NO_MPI),
    SCENE(one_rank_may_put_its_part_again_but_not_change_it, 2, FIXED | NO_MPI),
    SCENE(parts_of_version_1_load_but_not_beside_a_newer_put_s, 2, FIXED | NO_MPI),
    SCENE(racing_puts_of_different_contents_never_mix, 4, FIXED | NO_MPI),
    SCENE(racing_puts_of_equal_contents_hit, 3, FIXED | NO_MPI),
    SCENE(racing_puts_of_equal_contents_hit, 4, FIXED | NO_MPI),
    {0},
};
