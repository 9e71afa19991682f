/* Forming groups, gathering in them, and losing their members. */
#include <stdlib.h>

#include "support/cache.h"

static void ranks_know_their_group(void)
{
    side *team = side_open("team", 1, job.size);
    expect(muster_group_rank(team->group) == team->rank);
    expect(muster_group_size(team->group) == job.size);
    expect(muster_connected(team->group, "team") && !muster_connected(team->group, "other"));
}

static void verdicts_take_the_best_channel(void)
{
    side *team = side_open("team", 0, job.size);
    succeeds(muster_copy, team->group, NULL, 0, NULL);
    expect((side_count(team, "rounds", "mpi") > 0) == job.mpi_verdicts);
    expect((side_count(team, "rounds", "ucx") > 0) == !job.mpi_verdicts);
}

static void one_rank_can_ask_for_ucx_verdicts(void)
{
    side *team = side_plan("team", 0, job.size);
    if (team->rank == job.size - 1) {
        side_close(team);
        expect_ok(muster_open((const char *[]){"VERDICTS=ucx", NULL}, &team->worker));
    }
    expect_ok(side_form(team, "team", NULL));
    succeeds(muster_copy, team->group, NULL, 0, NULL);
    expect(side_count(team, "rounds", "mpi") == 0 && side_count(team, "rounds", "ucx") > 0);
}

static void different_names_are_a_mismatch(void)
{
    side *team = side_plan("team", 0, job.size);
    expect_status(side_form(team, team->rank == 1 ? "taem" : "team", NULL), MUSTER_ERR_MISMATCH);
    expect_text(muster_error(), "rank 0 names the group \"team\", but rank 1 \"taem\"");
    expect(!team->group);
    expect_ok(side_form(team, "team", NULL));
    succeeds(muster_copy, team->group, NULL, 0, NULL);
}

static void one_bad_argument_fails_every_rank(void)
{
    side *team = side_plan("team", 0, job.size);
    expect_status(side_form(team, team->rank == 1 ? "" : "team", NULL), MUSTER_ERR_INVALID);
    expect_text(muster_error(), "rank 1: ");
    expect_text(muster_error(), "group name");
    expect_status(side_form(team, "team", OPTIONS(.flags = team->rank ? 0 : MUSTER_VERIFY)),
                  MUSTER_ERR_INVALID);
    expect_text(muster_error(), "rank 0: ");
}

static void gather_and_check(side *team, size_t bytes)
{
    unsigned char *mine = job_keep(bytes), *all = job_keep(bytes * (size_t)team->size);
    for (size_t i = 0; i < bytes; i++)
        mine[i] = (unsigned char)(i % 251 + (size_t)team->rank);
    succeeds(muster_allgather, team->group, mine, all, bytes, NULL);
    for (size_t i = 0; i < bytes * (size_t)team->size; i++)
        expect(all[i] == (unsigned char)(i % bytes % 251 + i / bytes));
}

static void allgather_brings_each_ranks_bytes(void)
{
    side *team = side_open("team", 0, job.size);
    gather_and_check(team, 0);
    gather_and_check(team, 3);
    gather_and_check(team, 1 << 20);
}

static void allgather_refuses_bad_sizes(void)
{
    side *team = side_open("team", 0, job.size);
    char *room = job_keep(8 << 20);
    fails(MUSTER_ERR_MISMATCH, "rank 1 made (muster_allgather, 9 bytes)", muster_allgather,
          team->group, room, room, team->rank == 1 ? 9 : 8, NULL);
    fails(MUSTER_ERR_LIMIT, "at most 1048576 bytes", muster_allgather, team->group, room, room,
          (1 << 20) + 1, NULL);
    fails(MUSTER_ERR_INVALID, "rank 1: the place for the gathered bytes is NULL", muster_allgather,
          team->group, room, team->rank == 1 ? NULL : room, 8, NULL);
    gather_and_check(team, 8);
}

/* Rank 21 is three edges from rank 0. */
static void a_deep_tree_agrees(void)
{
    side *team = side_open("team", 0, job.size);
    cache kv = CACHE(team, 1, .blocks = team->rank == 21 || team->rank == 6 ? 4 : 16);
    gather_and_check(team, 100);
    fails(MUSTER_ERR_INVALID,
          "rank 6: pool \"kv\": block 9 is past its 4 blocks; rank 21: pool \"kv\": block 9",
          muster_copy, team->group, MOVE(KV(0), KV(9)), 1, NULL);
    succeeds(muster_copy, team->group, MOVE(KV(0), KV(1)), 1, NULL);
    expect(cache_has_block(&kv, 1, kv.salt, 0));
    expect(side_count(team, "connections", "made") <= 5);

    muster_request *offer;
    expect_ok(muster_offer(team->group, "open", NULL, 0, NULL, &offer));
    job_sync();
    if (team->rank == 0)
        job_kill(21);
    expect_end(offer, MUSTER_ERR_MEMBER_LOST, "rank 21 of group \"team\" is gone");
}

static void a_destroyed_group_is_lost_to_the_others(void)
{
    side *team = side_open("team", 0, job.size);
    muster_request *offer;
    expect_ok(muster_offer(team->group, "open", NULL, 0, NULL, &offer));
    if (team->rank == 1) {
        muster_group_destroy(team->group);
        expect(muster_wait(offer, 0) == MUSTER_ERR_CANCELED);
        return;
    }
    expect_end(offer, MUSTER_ERR_MEMBER_LOST, "rank 1 of group \"team\" is gone");
    fails(MUSTER_ERR_MEMBER_LOST, "destroyed", muster_copy, team->group, NULL, 0, NULL);
}

static void a_rank_may_leave_as_soon_as_it_has_the_verdict(void)
{
    side *team = side_plan("team", 0, job.size);
    for (int turn = 0; turn < 8; turn++) {
        expect_ok(side_form(team, "team", NULL));
        if (turn % 2)
            gather_and_check(team, 5000);
        else
            succeeds(muster_copy, team->group, NULL, 0, NULL);
        muster_group_destroy(team->group);
    }
    expect_ok(side_form(team, "team", NULL));
    gather_and_check(team, 5000);
    side_close(team);
}

static void pools_outlive_a_lost_member(void)
{
    side *team = side_open("team", 0, job.size);
    cache kv = PLAIN_CACHE(team, 1);
    muster_request *copy;
    expect_ok(
        muster_copy(team->group, MOVE(KV(0), KV(1)), 1, OPTIONS(.flags = MUSTER_LAYERED), &copy));
    job_sync();
    if (team->rank == 1)
        job_kill(0);
    expect_end(copy, MUSTER_ERR_MEMBER_LOST, "rank 0 of group \"team\" is gone");

    muster_group *alone;
    expect_ok(muster_group_self(team->worker, "alone", &alone));
    succeeds(muster_copy, alone, MOVE(KV(2), KV(3)), 1, NULL);
    expect(cache_got_only(&kv, MOVE(KV(2), KV(3)), kv.salt));
}

static void groups_of_one_worker_do_not_mix(void)
{
    side *team = side_open("first", 0, job.size);
    muster_group *first = team->group;
    expect_ok(side_form(team, "second", NULL));
    muster_group *groups[] = {first, team->group};
    muster_request *requests[2];
    int values[2], all[2][8];
    for (int turn = 0; turn < 2; turn++) {
        int i = (turn + team->rank) % 2;
        values[i] = 10 * team->rank + i;
        expect_ok(muster_allgather(groups[i], &values[i], all[i], sizeof(int), NULL, &requests[i]));
    }
    for (int i = 0; i < 2; i++) {
        expect_good(requests[i]);
        for (int rank = 0; rank < team->size; rank++)
            expect(all[i][rank] == 10 * rank + i);
    }
}

const scene scenes[] = {
    SCENE(ranks_know_their_group, 1, 0),
    SCENE(verdicts_take_the_best_channel, 1, 0),
    SCENE(one_rank_can_ask_for_ucx_verdicts, 2, 0),
    SCENE(different_names_are_a_mismatch, 2, 0),
    SCENE(one_bad_argument_fails_every_rank, 2, 0),
    SCENE(allgather_brings_each_ranks_bytes, 1, 0),
    SCENE(allgather_refuses_bad_sizes, 2, 0),
    SCENE(a_deep_tree_agrees, 22, FIXED | NO_MPI),
    SCENE(a_destroyed_group_is_lost_to_the_others, 2, 0),
    SCENE(a_rank_may_leave_as_soon_as_it_has_the_verdict, 3, 0),
    SCENE(pools_outlive_a_lost_member, 3, NO_MPI),
    SCENE(groups_of_one_worker_do_not_mix, 2, 0),
    {0},
};
