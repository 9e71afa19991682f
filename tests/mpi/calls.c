/* The calls of muster_mpi.h. These scenes need mpirun, and an etcd in the environment. */
#include <muster_mpi.h>
#include <unistd.h>

#include "support/cache.h"

typedef struct text {
    char is[48];
} text;

static text numbered(const char *start, int number, const char *end)
{
    text made;
    snprintf(made.is, sizeof made.is, "%.24s%d%s", start, number, end);
    return made;
}

static muster *any_worker(void)
{
    return side_plan("all", 0, job.size)->worker;
}

#define BARRIER(...) (&(muster_barrier_params){.size = sizeof(muster_barrier_params), __VA_ARGS__})

/* An id that no earlier job has used. */
static const char *fresh_id(void)
{
    static int used;
    if (job.rank == 0)
        job_say("id", numbered(numbered("b", getpid(), "-").is, ++used, "").is);
    return job_hear("id");
}

static bool is_a_number(const char *data, void *user)
{
    (void)user;
    return *data >= '0' && *data <= '9';
}

/* ---- The barrier ----------------------------------------------------------------------------- */

static void expect_ranks_as_members(const muster_request *request, size_t outsiders)
{
    const muster_member *members;
    size_t count = muster_request_members(request, &members);
    if (job.rank != 0) {
        expect(count == 1 && strcmp(members->data, "[ 0 ]") == 0);
        return;
    }
    expect(count == (size_t)job.size - 1 + outsiders);
    for (int rank = 1; rank < job.size; rank++, members++) {
        expect(members->rank == rank && strcmp(members->id, numbered("rank-", rank, "").is) == 0);
        expect(strcmp(members->data, numbered("[ ", rank, " ]").is) == 0);
    }
    expect(!outsiders || (members->rank == -1 && strcmp(members->id, "outsider") == 0));
}

static void a_barrier_of_ranks_needs_no_etcd(void)
{
    muster *worker;
    muster_request *request;
    text data = numbered("[ ", job.rank, " ]");
    expect_ok(muster_open((const char *const[]){"ETCD_ENDPOINTS=", NULL}, &worker));
    for (int round = 0; round < 2; round++) {
        expect_ok(muster_barrier_mpi(worker, MPI_COMM_WORLD, BARRIER(.id = "b", .data = data.is),
                                     &request));
        expect_ranks_as_members(request, 0);
        muster_request_free(request);
    }
    expect_status(
        muster_barrier_mpi(worker, MPI_COMM_WORLD, BARRIER(.id = "b", .workers = 1), NULL),
        MUSTER_ERR_NO_ETCD);
    expect_status(
        muster_barrier_mpi(worker, MPI_COMM_WORLD, BARRIER(.id = "b", .worker_id = "w"), NULL),
        MUSTER_ERR_INVALID);
    muster_close(worker);
}

static void a_barrier_takes_workers_from_outside(void)
{
    muster *worker = any_worker(), *outsider = side_plan("outsider", job.size - 1, 1)->worker;
    muster_request *request, *joined = NULL;
    const char *id = fresh_id();
    text data = numbered("[ ", job.rank, " ]");
    if (outsider)
        expect_ok(
            muster_barrier_join(outsider, BARRIER(.id = id, .worker_id = "outsider"), &joined));
    expect_ok(muster_barrier_mpi(worker, MPI_COMM_WORLD,
                                 BARRIER(.id = id, .data = data.is, .workers = 1), &request));
    expect_ranks_as_members(request, 1);
    if (outsider)
        expect_good(joined);
}

static void an_absent_outsider_aborts_every_rank(void)
{
    muster_status status =
        muster_barrier_mpi(any_worker(), MPI_COMM_WORLD,
                           BARRIER(.id = fresh_id(), .workers = 1, .timeout_ms = 500), NULL);
    expect_status(status, job.rank == 0 ? MUSTER_ERR_TIMEOUT : MUSTER_ERR_ABORTED);
}

static void a_late_rank_is_named_and_told(void)
{
    muster *worker = any_worker();
    bool late = job.rank == job.size - 1;
    if (late)
        job_hear("gave up");
    muster_status status = muster_barrier_mpi(
        worker, MPI_COMM_WORLD, BARRIER(.id = "b", .timeout_ms = job.rank ? 30000 : 400), NULL);
    expect_status(status, job.rank == 0 ? MUSTER_ERR_TIMEOUT : MUSTER_ERR_ABORTED);
    if (job.rank == 0) {
        expect_text(muster_error(), numbered("", job.size - 1, "").is);
        job_say("gave up", "");
    }
    job_sync();
    expect_ok(muster_barrier_mpi(worker, MPI_COMM_WORLD, BARRIER(.id = "b"), NULL));
}

static void a_refused_payload_ends_the_barrier(void)
{
    muster *worker = any_worker();
    bool odd_one = job.rank == 1;
    muster_status status = muster_barrier_mpi(
        worker, MPI_COMM_WORLD,
        BARRIER(.id = "b", .data = odd_one ? "true" : "1", .accept = is_a_number), NULL);
    expect_status(status, job.rank == 0 ? MUSTER_ERR_TIMEOUT : MUSTER_ERR_ABORTED);
    expect_text(muster_error(), "their payload was refused: rank-1");

    status = muster_barrier_mpi(worker, MPI_COMM_WORLD,
                                BARRIER(.id = "b", .accept = odd_one ? is_a_number : NULL), NULL);
    if (odd_one)
        expect_status(status, MUSTER_ERR_PAYLOAD);
    else
        expect_text(muster_error(), "refused the leader's payload: rank-1");
}

static void one_ranks_bad_barrier_fails_all(void)
{
    muster *worker = any_worker();
    bool odd_one = job.rank == 1;
    expect_status(muster_barrier_mpi(worker, MPI_COMM_WORLD,
                                     BARRIER(.id = "b", .data = odd_one ? "{" : NULL), NULL),
                  MUSTER_ERR_PAYLOAD);
    expect_text(muster_error(), "rank 1: ");
    expect_status(
        muster_barrier_mpi(worker, MPI_COMM_WORLD, BARRIER(.id = odd_one ? "c" : "b"), NULL),
        MUSTER_ERR_MISMATCH);
    expect_status(muster_barrier_mpi(worker, MPI_COMM_NULL, BARRIER(.id = "b"), NULL),
                  MUSTER_ERR_INVALID);
}

/* ---- Groups ---------------------------------------------------------------------------------- */

static void a_group_does_not_wait_for_ever_for_a_rank(void)
{
    muster *worker = any_worker();
    muster_group *group;
    if (job.rank == 1)
        job_hear("gave up");
    expect_status(muster_group_from_mpi(worker, MPI_COMM_WORLD, "g",
                                        OPTIONS(.timeout_ms = job.rank ? 30000 : 300), &group),
                  MUSTER_ERR_TIMEOUT);
    expect(!group);
    if (job.rank == 0)
        job_say("gave up", "");
    job_sync();
    expect_ok(muster_group_from_mpi(worker, MPI_COMM_WORLD, "g", NULL, &group));
}

static muster_status make_call(muster *worker, MPI_Comm comm, int which, int64_t ms)
{
    muster_group *group;
    if (which == 0)
        return muster_barrier_mpi(worker, comm,
                                  BARRIER(.id = ms ? "skipped" : "b", .timeout_ms = ms), NULL);
    if (which == 1)
        return muster_group_from_mpi(worker, comm, "g", OPTIONS(.timeout_ms = ms), &group);
    return muster_connect_mpi(NULL, comm, OPTIONS(.timeout_ms = ms));
}

static void expect_own_collectives_work(MPI_Comm comm)
{
    int sum = 1, done = 0;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm, &request);
    eventually(MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done);
    expect(sum == job.size);
}

/* Each kind of call, left out by the first rank or the last, on a communicator that is new. */
static void a_call_that_a_rank_leaves_out_harms_no_later_one(void)
{
    muster *worker = any_worker();
    for (int turn = 0; turn < 6; turn++) {
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        if (job.rank != turn % 2 * (job.size - 1))
            expect(make_call(worker, comm, turn / 2, 20) != MUSTER_OK);
        expect_own_collectives_work(comm);
        expect_ok(make_call(worker, comm, turn / 2, 0));
        expect_own_collectives_work(comm);
        MPI_Comm_free(&comm);
    }
}

static void later_calls_send_nothing_on_the_communicator(void)
{
    muster *worker = any_worker();
    expect_ok(make_call(worker, MPI_COMM_WORLD, 0, 0));
    MPI_Request any;
    int received = 0;
    char room[512];
    MPI_Irecv(room, sizeof room, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &any);
    expect_ok(make_call(worker, MPI_COMM_WORLD, 1, 0));
    MPI_Test(&any, &received, MPI_STATUS_IGNORE);
    expect(!received);
    MPI_Cancel(&any);
    MPI_Wait(&any, MPI_STATUS_IGNORE);
}

/* The other ranks are in their call while rank 0 still collects their results. */
static void rank_0_may_receive_from_anyone_before_the_first_call(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    int result = job.rank;
    if (job.rank)
        MPI_Send(&result, 1, MPI_INT, 0, 7, comm);
    for (int i = 1; job.rank == 0 && i < job.size; i++) {
        MPI_Status about;
        MPI_Recv(&result, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &about);
        expect(about.MPI_TAG == 7 && result == about.MPI_SOURCE);
    }
    int found = 0;
    job_nap(50);
    if (job.rank == 0)
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE);
    expect(!found);
    expect_ok(make_call(any_worker(), comm, 1, 0));
    MPI_Comm_free(&comm);
}

static void a_receive_that_takes_the_first_message_fails_the_call(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Request any[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    char room[2][512];
    for (int i = 0; job.rank == 1 && i < 2; i++)
        MPI_Irecv(room[i], sizeof *room, MPI_BYTE, 0, MPI_ANY_TAG, comm, &any[i]);
    expect_status(make_call(any_worker(), comm, 1, 20), MUSTER_ERR_TIMEOUT);
    if (job.rank == 1)
        expect_text(muster_error(), "a receive with MPI_ANY_TAG has taken");
    for (int i = 0; i < 2; i++)
        MPI_Wait(&any[i], MPI_STATUS_IGNORE);
    job_sync();
    MPI_Comm_free(&comm);
}

/* Its first call must not pair with the others' second, though the two have one id. */
static void a_late_leader_finds_its_barrier_given_up(void)
{
    muster *worker = any_worker();
    if (job.rank != 0)
        expect_status(
            muster_barrier_mpi(worker, MPI_COMM_WORLD, BARRIER(.id = "b", .timeout_ms = 20), NULL),
            MUSTER_ERR_TIMEOUT);
    job_sync();
    if (job.rank == 0) {
        expect_status(muster_barrier_mpi(worker, MPI_COMM_WORLD, BARRIER(.id = "b"), NULL),
                      MUSTER_ERR_TIMEOUT);
        expect_text(muster_error(), "gave up: rank-");
    }
    expect_ok(muster_barrier_mpi(worker, MPI_COMM_WORLD, BARRIER(.id = "b"), NULL));
}

/* The last rank has no group, once there are more than two. */
static void every_group_is_connected_to_every_other(void)
{
    side *one = side_open("one", 0, 1), *other = side_open("other", 1, job.size > 3 ? 2 : 1);
    side *own = one->group ? one : other, *peer = one->group ? other : one;
    cache kv = CACHE(own, own == one ? 1 : 2, .total_layers = 4, .total_heads = 2);
    expect_ok(muster_connect_mpi(own->group, MPI_COMM_WORLD, NULL));
    if (!own->group)
        return;
    expect(muster_connected(own->group, peer->name));
    succeeds(muster_onboard, own->group, peer->name, MOVE(KV(3), KV(5)), 1, NULL);
    expect(cache_got_only(&kv, MOVE(KV(3), KV(5)), own == one ? 2 : 1));
}

static void groups_of_one_name_are_not_connected(void)
{
    muster_group *group;
    expect_ok(muster_group_self(any_worker(), job.rank < 2 ? "twin" : numbered("", job.rank, "").is,
                                &group));
    expect_status(muster_connect_mpi(group, MPI_COMM_WORLD, NULL), MUSTER_ERR_ID_NOT_UNIQUE);
    expect_text(muster_error(), "\"twin\"");
}

/* ---- A later release ------------------------------------------------------------------------- */

static bool lengthen_sends;
static int sends_lengthened;
static uint32_t later_version; /* the only one that those messages then name; or 0 */

/* Only the library's rendezvous calls it, with bytes. */
int MPI_Isend(const void *data, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    const int longer = count + 100;
    if (!lengthen_sends)
        return PMPI_Isend(data, count, type, rank, tag, comm, request);
    char *copy = job_keep((size_t)longer);
    memcpy(memset(copy, 'x', (size_t)longer), data, (size_t)count);
    if (later_version)
        memcpy(copy, (uint32_t[]){later_version, later_version}, 2 * sizeof later_version);
    sends_lengthened++;
    return PMPI_Isend(copy, longer, type, rank, tag, comm, request);
}

static void the_messages_of_a_rendezvous_may_grow(void)
{
    muster *worker = any_worker();
    lengthen_sends = true;
    expect_ok(muster_barrier_mpi(worker, MPI_COMM_WORLD, BARRIER(.id = "b"), NULL));
    lengthen_sends = false;
    expect(sends_lengthened > 0);
}

static void a_rank_of_another_wire_version_fails_every_call(void)
{
    muster *worker = any_worker();
    muster_group *group;
    lengthen_sends = true;
    later_version = job.rank == 1 ? 7 : 0;
    expect_status(muster_group_from_mpi(worker, MPI_COMM_WORLD, "g", NULL, &group),
                  MUSTER_ERR_MISMATCH);
    expect_text(muster_error(), "with rank 1: it speaks wire versions 7 to 7");
    expect_text(muster_error(), "speaks 2 to 2");
    expect_status(muster_barrier_mpi(worker, MPI_COMM_WORLD, BARRIER(.id = "b"), NULL),
                  MUSTER_ERR_MISMATCH);
    expect_status(muster_connect_mpi(NULL, MPI_COMM_WORLD, NULL), MUSTER_ERR_MISMATCH);
    lengthen_sends = false;
    later_version = 0;
    expect_ok(muster_group_from_mpi(worker, MPI_COMM_WORLD, "g", NULL, &group));
}

const scene scenes[] = {
    SCENE(a_rank_of_another_wire_version_fails_every_call, 2, 0),
    SCENE(the_messages_of_a_rendezvous_may_grow, 2, 0),
    SCENE(a_barrier_of_ranks_needs_no_etcd, 1, 0),
    SCENE(a_barrier_takes_workers_from_outside, 1, 0),
    SCENE(an_absent_outsider_aborts_every_rank, 1, 0),
    SCENE(a_late_rank_is_named_and_told, 2, 0),
    SCENE(a_refused_payload_ends_the_barrier, 2, 0),
    SCENE(one_ranks_bad_barrier_fails_all, 2, 0),
    SCENE(a_group_does_not_wait_for_ever_for_a_rank, 2, 0),
    SCENE(a_call_that_a_rank_leaves_out_harms_no_later_one, 2, 0),
    SCENE(later_calls_send_nothing_on_the_communicator, 2, 0),
    SCENE(rank_0_may_receive_from_anyone_before_the_first_call, 2, 0),
    SCENE(a_receive_that_takes_the_first_message_fails_the_call, 2, 0),
    SCENE(a_late_leader_finds_its_barrier_given_up, 2, 0),
    SCENE(every_group_is_connected_to_every_other, 2, 0),
    SCENE(groups_of_one_name_are_not_connected, 2, 0),
    {0},
};
