/* A program that calls MPI_Finalize while a round is in flight, and closes its worker afterwards.
 */
#include <muster_mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void need(muster_status got, muster_status want, const char *step)
{
    if (got == want)
        return;
    fprintf(stderr, "%s: %s: %s\n", step, muster_status_name(got), muster_error());
    exit(EXIT_FAILURE);
}

int main(void)
{
    muster *worker;
    muster_group *group, *late;
    muster_request *request;
    int provided, rank;
    need(muster_open(NULL, &worker), MUSTER_OK, "open");
    need(muster_group_from_mpi(worker, MPI_COMM_WORLD, "g", NULL, &group), MUSTER_ERR_INVALID,
         "before MPI_Init");
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    need(muster_group_from_mpi(worker, MPI_COMM_WORLD, "g", NULL, &group), MUSTER_OK, "form");
    if (rank == 0) {
        need(muster_copy(group, NULL, 0, NULL, &request), MUSTER_OK, "copy");
        need(muster_wait(request, 20), MUSTER_PENDING, "alone");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();

    need(muster_group_from_mpi(worker, MPI_COMM_WORLD, "g", NULL, &late), MUSTER_ERR_INVALID,
         "after MPI_Finalize");
    muster_status ending = rank == 0 ? muster_wait(request, 30000) : MUSTER_ERR_TRANSPORT;
    if (ending != MUSTER_ERR_MEMBER_LOST) /* as it is if the other rank has closed already */
        need(ending, MUSTER_ERR_TRANSPORT, "the request");
    muster_close(worker);
    if (rank == 0)
        puts("ok - MPI_Finalize fails an open request, and harms nothing");
    return EXIT_SUCCESS;
}
