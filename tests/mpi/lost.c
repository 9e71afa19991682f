/* A rank dies, in a job that mpirun is told to keep going. */
#include <muster_mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void need(muster_status got, muster_status want, const char *step)
{
    if (got == want)
        return;
    printf("not so: %s: %s: %s\n", step, muster_status_name(got), muster_error());
    exit(EXIT_FAILURE);
}

static muster_status run_empty_copy(muster_group *group)
{
    muster_request *request;
    need(muster_copy(group, NULL, 0, NULL, &request), MUSTER_OK, "copy");
    muster_status status = muster_wait(request, 30000);
    muster_request_free(request);
    return status;
}

int main(void)
{
    muster *worker;
    muster_group *group;
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    need(muster_open(NULL, &worker), MUSTER_OK, "open");
    need(muster_group_from_mpi(worker, MPI_COMM_WORLD, "g", NULL, &group), MUSTER_OK, "form");
    int rank = muster_group_rank(group);
    need(run_empty_copy(group), MUSTER_OK, "before");
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 2 && usleep(100000) == 0)
        raise(SIGKILL);
    need(run_empty_copy(group), MUSTER_ERR_MEMBER_LOST, "under way");
    need(run_empty_copy(group), MUSTER_ERR_MEMBER_LOST, "afterwards");
    printf("survivor %d: %s\n", rank, muster_error());
    muster_close(worker);
    fflush(stdout);
    _exit(EXIT_SUCCESS); /* MPI_Finalize may wait for the dead */
}
