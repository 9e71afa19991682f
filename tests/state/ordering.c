/* A state and a pool of blocks over the same memory. */
#include "support/arrays.h"
#include "support/cache.h"

typedef struct overlay {
    side *there, *here;
    cache theirs, ours;
    test_state spare; /* of the same shape as "view", in memory of its own */
} overlay;

/* On one side, the state "view" lies over blocks 8 to 11 of "kv". It may get there by a rebinding.
 */
static overlay lay_state_over_pool(bool rebinds)
{
    overlay self = {side_open("there", 0, 1), .here = side_open("here", 0, 1)};
    self.theirs = cache_make(self.there, 2, false, (muster_pool_params){.name = "kv"});
    self.ours = PLAIN_CACHE(self.here, 1);
    char *first = muster_pool_at(self.theirs.pool, 8, 0, 0, 0, 0);
    uint64_t bytes = (uint64_t)((char *)muster_pool_at(self.theirs.pool, 12, 0, 0, 0, 0) - first);
    self.spare = STATE(self.there, "spare", 3, {"w", .dims = 1, .shape = {bytes}});
    muster_array view = {"w", "uint8", 1, 1, &bytes, .base = rebinds ? job_keep(bytes) : first};
    const muster_state_params params = {sizeof params, "view", &view, .count = 1};
    muster_pool *state;
    expect_ok(muster_state_create(self.there->worker, &params, &state));
    view.base = first;
    expect_ok(muster_state_rebind(state, &params));
    side_connect(self.here, self.there);
    return self;
}

static muster_request *half_copy(const side *owner, const muster_move *move)
{
    muster_request *copy;
    expect_ok(muster_copy(owner->group, move, 1, OPTIONS(.flags = MUSTER_LAYERED), &copy));
    expect_ok(muster_layers_ready(copy, 2, NULL));
    expect_ok(muster_layers_wait(copy, 2, NULL));
    return copy;
}

static void blocks_are_not_written_under_a_state_that_is_read(void)
{
    overlay two = lay_state_over_pool(false);
    const char *why = "an unfinished offer reads its memory, as state \"view\"";
    muster_request *offer = state_offer(two.there, "t", "view", NULL);
    fails(MUSTER_ERR_BUSY, why, muster_copy, two.there->group, MOVE(KV(0), KV(11)), 1, NULL);
    fails(MUSTER_ERR_BUSY, why, muster_offload, two.here->group, "there", MOVE(KV(0), KV(8)), 1,
          NULL);
    expect(cache_kept_all(&two.theirs));
    succeeds(muster_copy, two.there->group, MOVE(KV(8, 11), KV(7, 12)), 1, NULL);
    muster_request_free(offer);
    succeeds(muster_copy, two.there->group, MOVE(KV(0), KV(11)), 1, NULL);
}

static void blocks_are_not_read_under_a_state_that_is_written(void)
{
    for (int rebinds = 0; rebinds < 2; rebinds++) {
        overlay two = lay_state_over_pool(rebinds);
        const char *why = "written through another pool or a state";
        muster_request *offer =
            state_offer(two.there, "t", "view", OPTIONS(.flags = MUSTER_WRITABLE));
        fails(MUSTER_ERR_BUSY, why, muster_onboard, two.here->group, "there", MOVE(KV(9), KV(0)), 1,
              NULL);
        fails(MUSTER_ERR_BUSY, why, muster_copy, two.there->group, MOVE(KV(9), KV(0)), 1, NULL);
        succeeds(muster_onboard, two.here->group, "there", MOVE(KV(7, 12), KV(0, 1)), 1, NULL);
        muster_request_free(offer);
        succeeds(muster_onboard, two.here->group, "there", MOVE(KV(9), KV(0)), 1, NULL);
        expect(cache_has_block(&two.ours, 0, 2, 9));
    }
}

static void a_state_is_not_used_over_a_half_written_block(void)
{
    overlay two = lay_state_over_pool(false);
    muster_group *group = two.there->group;
    const char *why = "state \"view\": an unfinished operation writes its memory, as pool \"kv\"";
    muster_request *beside = half_copy(two.there, MOVE(KV(0), KV(12)));
    muster_request *under = half_copy(two.there, MOVE(KV(0), KV(9)));
    fails(MUSTER_ERR_BUSY, why, muster_copy, group, STATES("view", "spare"), 1, NULL);
    fails(MUSTER_ERR_BUSY, why, muster_copy, group, STATES("spare", "view"), 1, NULL);
    expect(state_holds(&two.spare, 3) && cache_kept_block(&two.theirs, 8));
    expect_ok(muster_layers_ready(under, 4, NULL));
    succeeds(muster_copy, group, STATES("view", "spare"), 1, OPTIONS(.after = under));
    muster_request_free(beside);
}

static void a_write_of_a_state_fails_the_reads_under_it(void)
{
    overlay two = lay_state_over_pool(false);
    muster_request *under = half_copy(two.there, MOVE(KV(9), KV(0)));
    muster_request *beside = half_copy(two.there, MOVE(KV(12), KV(1)));
    succeeds(muster_copy, two.there->group, STATES("spare", "view"), 1, NULL);
    expect_ok(muster_layers_ready(under, 4, NULL));
    expect_ok(muster_layers_ready(beside, 4, NULL));
    expect_end(under, MUSTER_ERR_BUSY, "written through another pool or a state");
    expect_good(beside);
}

static void a_pool_may_be_laid_over_a_state_in_use(void)
{
    side *team = side_open("team", 0, 1);
    test_state state = STATE(team, "s", 1, {"w", .dims = 1, .shape = {128}});
    state_offer(team, "t", "s", NULL);
    muster_pool *pool;
    const muster_pool_params params = {sizeof params,
                                       "kv",
                                       .blocks = 2,
                                       .head_bytes = 64,
                                       .bases = (void *[]){muster_state_at(state.pool, 0)},
                                       .base_count = 1};
    expect_ok(muster_pool_create(team->worker, &params, &pool));
    fails(MUSTER_ERR_BUSY, "as state \"s\"", muster_copy, team->group, MOVE(KV(0), KV(1)), 1, NULL);
    expect(state_holds(&state, 1));
}

const scene scenes[] = {
    SCENE(blocks_are_not_written_under_a_state_that_is_read, 1, FIXED | EACH_PATH),
    SCENE(blocks_are_not_read_under_a_state_that_is_written, 1, FIXED | EACH_PATH),
    SCENE(a_state_is_not_used_over_a_half_written_block, 1, FIXED),
    SCENE(a_write_of_a_state_fails_the_reads_under_it, 1, FIXED),
    SCENE(a_pool_may_be_laid_over_a_state_in_use, 1, FIXED),
    {0},
};
