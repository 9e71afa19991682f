/* One caller makes each call, and every rank runs it. */
#include "support/cache.h"

/* Returns true on the driver, and on the others once it has destroyed the group. */
static bool drives(side *team)
{
    if (team->rank == 0)
        expect_ok(muster_drive(team->group));
    else if (team->rank > 0)
        expect_ok(muster_serve(team->group, MUSTER_FOREVER));
    return team->rank == 0;
}

static void a_driver_with_pools_takes_part(void)
{
    side *team = side_open("team", 0, job.size);
    cache kv = PLAIN_CACHE(team, 1);
    succeeds(muster_copy, team->group, MOVE(KV(7), KV(8)), 1, NULL);
    if (drives(team)) {
        succeeds(muster_copy, team->group, MOVE(KV(0, 1), KV(3, 2)), 1, NULL);
        muster_group_destroy(team->group);
    }
    expect(cache_got_only(&kv, MOVE(KV(0, 1, 7), KV(3, 2, 8)), kv.salt));
}

static void direct_a_hand_over(muster_group *group)
{
    char *card;
    expect_ok(muster_group_card(group, NULL, &card));
    job_say("card", card);
    muster_free(card);
    muster_request *connect, *offer;
    expect_ok(muster_connect(group, "prefill", job_hear("prefill"), NULL, &connect));
    succeeds(muster_onboard, group, "prefill", MOVE({"kv", .count = 2}, KV(5, 1)), 1,
             OPTIONS(.ticket = "prompt"));
    expect_good(connect);
    succeeds(muster_offload, group, "prefill", MOVE(KV(9), KV(10)), 1, NULL);
    expect_ok(muster_offer(group, "reply", &(muster_blocks)KV(12), 1, NULL, &offer));
    expect_good(offer);
    expect_ok(muster_disconnect(group, "prefill"));
    fails(MUSTER_ERR_NOT_FOUND, "no peer", muster_onboard, group, "prefill", NULL, 0, NULL);
    muster_group_destroy(group);
}

static void a_scheduler_without_pools_only_directs(void)
{
    side *prefill = side_open("prefill", 0, 1), *decode = side_open("decode", 1, job.size - 1);
    side ranks = *decode; /* those behind the scheduler */
    ranks.rank = decode->rank > 0 ? decode->rank - 1 : -1;
    ranks.size--;
    cache theirs = CACHE(prefill, 1, .total_layers = 4, .total_heads = 4);
    cache ours = CACHE(&ranks, 2, .total_layers = 4, .total_heads = 4);
    job_say("prefill", side_card(prefill));
    if (drives(decode))
        direct_a_hand_over(decode->group);
    if (ours.pool)
        expect(cache_got_only(&ours, MOVE(KV(2, 3), KV(5, 1)), 1));
    if (!theirs.pool)
        return;

    char *info, size[32];
    succeeds(muster_connect, prefill->group, "decode", job_hear("card"), NULL);
    expect_ok(muster_peer_info(prefill->group, "decode", &info));
    snprintf(size, sizeof size, "\"size\":%d,", ranks.size);
    expect_text(info, size);
    muster_free(info);
    succeeds(muster_offer, prefill->group, "prompt", &(muster_blocks)KV(2, 3), 1, NULL);
    succeeds(muster_onboard, prefill->group, "decode", MOVE(KV(12), KV(0)), 1,
             OPTIONS(.ticket = "reply"));
    expect(cache_got_only(&theirs, MOVE(KV(9, 12), KV(10, 0)), 2));
}

/* Such an onboard has a second round, which the scheduler must know of too. */
static void a_scheduler_directs_an_onboard_from_several_ranks(void)
{
    side *prefill = side_open("prefill", 1, 2), *decode = side_open("decode", 0, 3);
    side ranks = *decode;
    ranks.rank--;
    ranks.size--;
    CACHE(prefill, 1, .total_layers = 4, .total_heads = 4);
    cache ours = CACHE(&ranks, 2, .total_layers = 4, .total_heads = 4);
    side_connect(decode, prefill);
    if (drives(decode)) {
        succeeds(muster_onboard, decode->group, "prefill", MOVE(KV(2), KV(5)), 1,
                 OPTIONS(.flags = MUSTER_VERIFY));
        muster_group_destroy(decode->group);
    }
    expect(!ours.pool || cache_got_only(&ours, MOVE(KV(2), KV(5)), 1));
    job_sync();
}

static void the_driver_hears_of_failures_and_items(void)
{
    side *team = side_open("team", 0, job.size);
    if (team->rank > 0) {
        cache_make_paged(team, "source", 1);
        cache_make_faulty(team, "kv", team->rank == 2 ? 1 : 2, 2);
    }
    if (!drives(team))
        return;
    fails(MUSTER_ERR_NOT_FOUND, "ranks 1-", muster_copy, team->group, MOVE(BLOCKS("x", 0), KV(1)),
          1, NULL);
    muster_request *copy;
    expect_ok(muster_copy(team->group, MOVE(BLOCKS("source", 0, 1, 2), KV(0, 1, 2)), 1,
                          OPTIONS(.flags = MUSTER_VERIFY), &copy));
    expect_status(muster_wait(copy, MUSTER_FOREVER), MUSTER_ERR_CORRUPT);
    expect(muster_request_prefix(copy, 0) == 1);
    expect_status(muster_request_rank(copy, 2), MUSTER_ERR_CORRUPT);
    muster_group_destroy(team->group);
}

static void after_cancel_and_extend_reach_every_rank(void)
{
    side *team = side_open("team", 0, job.size);
    cache kv = PLAIN_CACHE(team, 1);
    if (drives(team)) {
        muster_group *group = team->group;
        muster_request *offer, *behind, *first;
        expect_ok(muster_offer(group, "t", NULL, 0, OPTIONS(.timeout_ms = 500), &offer));
        expect_ok(muster_extend(offer, MUSTER_FOREVER));
        expect_ok(muster_copy(group, MOVE(KV(0), KV(9)), 1, OPTIONS(.after = offer), &behind));
        expect_status(muster_wait(offer, 600), MUSTER_PENDING);
        muster_cancel(offer);
        expect_end(behind, MUSTER_ERR_CANCELED, "it was to follow");
        expect_end(offer, MUSTER_ERR_CANCELED, "rank 0: canceled");

        expect_ok(muster_copy(group, MOVE(KV(0), KV(1)), 1, NULL, &first));
        succeeds(muster_copy, group, MOVE(KV(1), KV(2)), 1, OPTIONS(.after = first));
        muster_group_destroy(group);
    }
    expect(cache_got_only(&kv, MOVE(KV(0, 0), KV(1, 2)), kv.salt));
}

static void what_needs_each_ranks_say_is_refused(void)
{
    side *team = side_open("team", 0, job.size);
    int value = 0, all[8];
    muster_request *request;
    if (team->rank == 0) {
        expect_status(muster_serve(team->group, 0), MUSTER_ERR_INVALID);
    } else {
        expect_status(muster_drive(team->group), MUSTER_ERR_INVALID);
        expect_status(muster_serve(team->group, 5), MUSTER_PENDING);
        expect_status(muster_copy(team->group, NULL, 0, NULL, &request), MUSTER_ERR_INVALID);
    }
    job_sync();
    if (!drives(team))
        return;
    const char *why = "needs each rank's own say";
    fails(MUSTER_ERR_INVALID, why, muster_allgather, team->group, &value, all, sizeof value, NULL);
    fails(MUSTER_ERR_INVALID, why, muster_copy, team->group, NULL, 0,
          OPTIONS(.flags = MUSTER_PER_RANK));
    fails(MUSTER_ERR_INVALID, why, muster_copy, team->group, NULL, 0,
          OPTIONS(.flags = MUSTER_LAYERED));
    fails(MUSTER_ERR_INVALID, why, muster_copy, team->group, NULL, 0,
          OPTIONS(.flags = MUSTER_STREAM, .cuda_stream = &value));
    succeeds(muster_copy, team->group, NULL, 0, OPTIONS(.flags = MUSTER_STREAM));
    muster_group_destroy(team->group);
}

static void calls_wait_for_a_rank_that_is_not_serving_yet(void)
{
    side *team = side_open("team", 0, job.size);
    if (team->rank != 0)
        job_hear("submitted");
    if (!drives(team))
        return;
    muster_request *requests[100];
    for (int i = 0; i < 100; i++)
        expect_ok(muster_copy(team->group, NULL, 0, NULL, &requests[i]));
    expect_status(muster_wait(requests[0], 20), MUSTER_PENDING);
    job_say("submitted", "");
    for (int i = 0; i < 100; i++)
        expect_good(requests[i]);
    muster_group_destroy(team->group);
}

/* The driver's has a stage more, in which it alone waits for `after`. */
static void a_call_of_a_ranks_own_differs_from_the_drivers(void)
{
    side *team = side_open("team", 0, job.size);
    PLAIN_CACHE(team, 1);
    if (team->rank == 0)
        expect_ok(muster_drive(team->group));
    muster_request *first;
    expect_ok(muster_copy(team->group, NULL, 0, NULL, &first));
    fails(MUSTER_ERR_MISMATCH, "as the driver), but rank 1 made", muster_copy, team->group,
          MOVE(KV(0), KV(1)), 1, OPTIONS(.after = first));
}

static void servants_learn_of_the_drivers_death(void)
{
    side *team = side_open("team", 0, job.size);
    job_sync();
    if (team->rank == 0)
        job_kill(0);
    expect_status(muster_serve(team->group, MUSTER_FOREVER), MUSTER_ERR_MEMBER_LOST);
    expect_text(muster_error(), "rank 0 of group \"team\" is gone");
}

const scene scenes[] = {
    SCENE(a_driver_with_pools_takes_part, 1, 0),
    SCENE(a_scheduler_without_pools_only_directs, 4, EACH_PATH),
    SCENE(a_scheduler_directs_an_onboard_from_several_ranks, 3, EACH_CARRIER | FIXED),
    SCENE(the_driver_hears_of_failures_and_items, 3, 0),
    SCENE(after_cancel_and_extend_reach_every_rank, 3, FIXED),
    SCENE(what_needs_each_ranks_say_is_refused, 2, 0),
    SCENE(calls_wait_for_a_rank_that_is_not_serving_yet, 2, 0),
    SCENE(a_call_of_a_ranks_own_differs_from_the_drivers, 2, 0),
    SCENE(servants_learn_of_the_drivers_death, 7, NO_MPI),
    {0},
};
