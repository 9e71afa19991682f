/* Two MPI jobs. "steady" runs on while "brief" loses a rank and is launched anew, twice.
 *
 *     replaced steady        replaced brief LAUNCH
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../mpi-examples/example.h"

enum {
    LAUNCHES = 3,
    BLOCKS = 4
};

static const uint64_t given[] = {1, 0}, returned[] = {2, 3};

static muster_blocks blocks_of(const uint64_t *ids)
{
    return (muster_blocks){.pool = "kv", .ids = ids, .count = 2};
}

static muster_status move(muster_group *group, bool onboards, const char *ticket)
{
    muster_move blocks = {blocks_of(given), blocks_of(onboards ? given : returned)};
    muster_options options = {.size = sizeof options, .ticket = ticket};
    muster_request *request;
    MUST((onboards ? muster_onboard : muster_offload)(group, "brief", &blocks, 1, &options,
                                                      &request));
    muster_status status = muster_wait(request, MUSTER_FOREVER);
    muster_request_free(request);
    return status;
}

static void be_steady(muster_group *group, const cache *kv)
{
    for (int launch = 1; launch <= LAUNCHES; launch++) {
        muster_request *request;
        cache_compute(kv, (const uint64_t[]){0, 1}, 2, 0, LAYERS); /* the other way round */
        MUST(muster_connect(group, "brief", NULL, NULL, &request));
        finish(request);
        MUST(move(group, true, "given"));
        require(cache_errors(kv, given, 2) == 0, "steady: wrong bytes");
        MUST(move(group, false, "returned"));
        muster_status status = launch < LAUNCHES ? move(group, true, "never") : MUSTER_OK;
        if (muster_group_rank(group) == 0)
            printf("launch %d: %s\n", launch, muster_status_name(status));
        fflush(stdout);
    }
}

static void be_brief(muster_group *group, const cache *kv, long launch)
{
    muster_blocks out = blocks_of(given), in = blocks_of(returned);
    muster_options writable = {.size = sizeof writable, .flags = MUSTER_WRITABLE};
    muster_request *request;
    cache_compute(kv, given, 2, 0, LAYERS);
    MUST(muster_publish(group, NULL));
    MUST(muster_offer(group, "given", &out, 1, NULL, &request));
    finish(request);
    MUST(muster_offer(group, "returned", &in, 1, &writable, &request));
    finish(request);
    require(cache_errors(kv, returned, 2) == 0, "brief: wrong bytes");
    MPI_Barrier(MPI_COMM_WORLD);
    if (launch < LAUNCHES && muster_group_rank(group) == launch % 2)
        raise(SIGKILL);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    muster *worker;
    muster_group *group;
    start_mpi(&argc, &argv, NULL);
    require(argc > 1, "it needs a role");
    MUST(muster_open(NULL, &worker));
    MUST(muster_group_from_mpi(worker, MPI_COMM_WORLD, argv[1], NULL, &group));
    cache kv = cache_create(worker, group, BLOCKS);
    if (argc == 2)
        be_steady(group, &kv);
    else
        be_brief(group, &kv, strtol(argv[2], NULL, 10));
    muster_close(worker);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
