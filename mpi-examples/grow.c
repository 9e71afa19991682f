/* An MPI job that grows. Its ranks train replicas of one model, until a process joins from outside.
 * They keep their ranks, the newcomer gets the weights from rank 0, and all train on together.
 *
 *     export MUSTER_ETCD_ENDPOINTS=http://HOST:2379
 *     mpirun -n 2 grow job &
 *     grow job outside 2       # the MPI job's size, on which all members must agree
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "training.h"

enum {
    STEPS_ALONE_MAX = 100000,
    STEPS_TOGETHER = 10,
    PATIENCE_MS = 60000
};

static state live;

/* Whether `mine` is the same on all ranks. */
static bool all_have(muster_group *group, uint64_t mine)
{
    int size = muster_group_size(group), same = 0;
    uint64_t *all = calloc((size_t)size, sizeof *all);
    muster_request *request;
    require(all, "out of memory");
    MUST(outcome(muster_allgather(group, &mine, all, sizeof mine, NULL, &request), &request));
    while (same < size && all[same] == mine)
        same++;
    free(all);
    return same == size;
}

static muster_group *next_group(muster *worker, muster_roster *roster, const muster_view **view)
{
    muster_group *group;
    MUST(muster_roster_next(roster, NULL, PATIENCE_MS, view));
    MUST(muster_group_from_view(worker, *view, "trainers", NULL, &group));
    printf("generation %" PRIu64 ": rank %d of %d\n", (*view)->generation, (*view)->rank,
           (*view)->count);
    return group;
}

/* Ranks hear of the joiner at different moments, so they agree on the step at which to stop. */
static void train_until_one_joins(muster_group *group, muster_roster *roster)
{
    double loss;
    for (bool agreed = false; !agreed;) {
        require(live.step < STEPS_ALONE_MAX, "nobody has joined");
        MUST(take_step(group, &live, 0, &loss));
        bool due = muster_roster_changed(roster);
        agreed = all_have(group, due) && due;
    }
}

static void train_together(muster_group *group, bool newcomer)
{
    double loss = 0;
    MUST(fetch(group, newcomer ? 0 : -1, "live", 0, "live", 0));
    for (int i = 0; i < STEPS_TOGETHER; i++)
        MUST(take_step(group, &live, 0, &loss));
    require(all_have(group, digest_of(&live)), "the replicas differ");
    if (newcomer)
        printf("joined at step %d; all %d replicas are the same\n", live.step - STEPS_TOGETHER,
               muster_group_size(group));
}

int main(int argc, char **argv)
{
    bool outside = argc == 4 && strcmp(argv[2], "outside") == 0;
    require(outside || argc == 2, "usage: mpirun -n N grow ID, and then: grow ID outside N");
    int size = outside ? (int)strtol(argv[3], NULL, 10) : 0;
    int rank = outside ? size : start_mpi(&argc, &argv, &size);
    setvbuf(stdout, NULL, _IOLBF, 0);

    muster *worker;
    muster_roster *roster;
    muster_roster_params params = {.size = sizeof params,
                                   .id = argv[1],
                                   .min = (uint32_t)size,
                                   .max = (uint32_t)size + 1,
                                   .preferred_rank = &rank};
    MUST(muster_open(NULL, &worker));
    add_pool(worker, "live", 1, &live);
    MUST(muster_roster_join(worker, &params, &roster));

    const muster_view *view;
    muster_group *group = next_group(worker, roster, &view);
    if (view->count == size) {
        train_until_one_joins(group, roster);
        muster_group_destroy(group);
        group = next_group(worker, roster, &view);
    }
    train_together(group, view->members[view->rank].previous_rank < 0 && view->rank != 0);
    MUST(muster_roster_finish(roster));

    muster_close(worker);
    if (!outside)
        MPI_Finalize();
    return 0;
}
