/* A user's program, valid as C and as C++. It copies a block, and prints the library's version. */
#include <muster.h>

#ifdef WITH_MPI
#include <muster_mpi.h>
#endif

#include <stdio.h>
#include <string.h>

static bool copy_a_block(muster *worker, muster_group *group)
{
    static muster_pool_params params;
    static muster_move move;
    static const uint64_t ids[] = {0, 1};
    params.size = sizeof params;
    params.name = move.from.pool = move.to.pool = "words";
    params.blocks = 2;
    params.head_bytes = sizeof "muster";
    move.from.ids = &ids[0];
    move.to.ids = &ids[1];
    move.from.count = move.to.count = 1;

    muster_pool *pool;
    muster_request *request;
    if (muster_pool_create(worker, &params, &pool) != MUSTER_OK)
        return false;
    memcpy(muster_pool_at(pool, 0, 0, 0, 0, 0), "muster", sizeof "muster");
    return muster_copy(group, &move, 1, NULL, &request) == MUSTER_OK &&
           muster_wait(request, MUSTER_FOREVER) == MUSTER_OK &&
           memcmp(muster_pool_at(pool, 1, 0, 0, 0, 0), "muster", sizeof "muster") == 0;
}

static muster_status make_group(muster *worker, muster_group **group)
{
#ifdef WITH_MPI
    return muster_group_from_mpi(worker, MPI_COMM_WORLD, "user", NULL, group);
#else
    return muster_group_self(worker, "user", group);
#endif
}

int main(void)
{
#ifdef WITH_MPI
    MPI_Init(NULL, NULL);
#endif
    muster *worker = NULL;
    muster_group *group;
    bool good = muster_open(NULL, &worker) == MUSTER_OK &&
                make_group(worker, &group) == MUSTER_OK && copy_a_block(worker, group);
    puts(good ? muster_version() : muster_error());
    muster_close(worker);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return !good;
}
