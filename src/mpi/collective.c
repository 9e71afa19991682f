#include "mpi/collective.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/list.h"

#define SPIN (200 * MST_US)
#define NAP_MAX (2 * MST_MS)

/* How long past its own deadline a rank listens for rank 0, whose deadline is often the same. */
#define PATIENCE (250 * MST_MS)

/* What ranks that are all known to be here get for the next steps, even past the deadline. */
#define GRACE (5 * MST_SECOND)

/* How long rank 0 keeps MPI moving for bad news, which an absent rank may never take. */
#define FLUSH (50 * MST_MS)

enum {
    NEWS_ROOM = 248, /* small, so that it is sent whether or not its rank is listening yet */
    RANKS_NAMED = 12
};

muster_status mst_mpi_check(int code, const char *call, mst_error *error)
{
    if (code == MPI_SUCCESS)
        return MUSTER_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, text, &length);
    return mst_fail(error, MUSTER_ERR_TRANSPORT, "%s failed: %s", call, text);
}

/* ---- Pending collectives --------------------------------------------------------------------- */

/* Memory for a collective. One that stays pending cannot be canceled, so its memory is kept. */
typedef struct scratch {
    struct scratch *next;
    max_align_t data[];
} scratch;

static void *scratch_create(size_t size)
{
    scratch *block = calloc(1, sizeof *block + size);
    return block ? block->data : NULL;
}

static void scratch_release(void *data, bool pending)
{
    static scratch *_Atomic kept;
    scratch *block = MST_OWNER(data, scratch, data);
    if (!pending) {
        free(block);
        return;
    }
    block->next = kept;
    while (!atomic_compare_exchange_weak(&kept, &block->next, block))
        continue;
}

/* PENDING at the deadline. */
static muster_status poll_until(MPI_Request *request, mst_time deadline, mst_error *error)
{
    for (mst_time start = mst_now();;) {
        int done = 0;
        mst_time now = mst_now();
        MST_TRY(mst_mpi_check(MPI_Test(request, &done, MPI_STATUS_IGNORE), "MPI_Test", error));
        if (done)
            return MUSTER_OK;
        if (now >= deadline)
            return MUSTER_PENDING;
        struct timespec nap = mst_timespec(MST_MIN((now - start) / 16, NAP_MAX));
        if (now - start < SPIN)
            sched_yield();
        else
            nanosleep(&nap, NULL);
    }
}

/* Sees through a collective on the duplicate, for which `call` returned `code`. */
static muster_status complete(mst_comm *comm, int code, const char *call, MPI_Request *request,
                              mst_error *error)
{
    MST_TRY(mst_mpi_check(code, call, error));
    muster_status status = poll_until(request, comm->deadline, error);
    comm->stuck |= status != MUSTER_OK;
    if (status != MUSTER_PENDING)
        return status;
    return mst_fail(error, MUSTER_ERR_TIMEOUT,
                    "rank %d ran out of time in %s: one of the %d ranks has stalled or died",
                    comm->rank, call, comm->size);
}

/* ---- The roll call ---------------------------------------------------------------------------
 * A duplicate that some rank never asks for tells nothing, and spoils the parent's order of
 * collectives. So the ranks first answer to rank 0 by MPI_Igatherv and hear from it by
 * MPI_Iscatterv, in which each deals with rank 0 alone. They do so twice, since one that answered
 * may have given up since. Every rank posts all four, even if it waits for none. */

typedef enum answer {
    SILENT,
    HERE,
    GAVE_UP
} answer;

typedef struct news {
    bool complete;
    char text[NEWS_ROOM];
} news;

/* One scratch block. On rank 0 the arrays lie behind it. */
typedef struct roll {
    uint8_t mine;
    news heard;
    int *ones, *places, *news_sizes, *news_places;
    news *told;
    uint8_t *answers;
} roll;

static roll *roll_create(const mst_comm *comm)
{
    size_t count = comm->rank == 0 ? (size_t)comm->size : 0;
    roll *self = scratch_create(sizeof *self + count * (4 * sizeof(int) + sizeof(news) + 1));
    if (!self)
        return NULL;
    self->ones = (int *)(self + 1);
    self->places = self->ones + count;
    self->news_sizes = self->places + count;
    self->news_places = self->news_sizes + count;
    self->told = (news *)(self->news_places + count);
    self->answers = (uint8_t *)(self->told + count);
    for (int rank = 0; rank < (int)count; rank++) {
        self->ones[rank] = 1;
        self->places[rank] = rank;
        self->news_sizes[rank] = sizeof(news);
        self->news_places[rank] = rank * (int)sizeof(news);
    }
    return self;
}

static void put_ranks(mst_buffer *text, const char *label, const roll *self, int size, answer given)
{
    int count = 0;
    for (int rank = 1; rank < size; rank++)
        if (self->answers[rank] == given && count++ < RANKS_NAMED)
            mst_put_text(text, "%s rank-%d", count == 1 ? label : ",", rank);
    if (count > RANKS_NAMED)
        mst_put_text(text, " and %d more", count - RANKS_NAMED);
}

/* MPI does not promise what an unfinished gather's buffer holds, so that only words the error. */
static void judge_answers(const roll *self, int size, bool gathered, news *result, mst_error *error)
{
    result->complete = gathered && !memchr(self->answers, GAVE_UP, (size_t)size);
    if (result->complete)
        return;
    mst_buffer text = {0};
    mst_put_text(&text, "not all %d ranks met in time", size);
    put_ranks(&text, "; absent:", self, size, SILENT);
    put_ranks(&text, "; gave up:", self, size, GAVE_UP);
    size_t brief = MST_MIN(text.size, NEWS_ROOM - 1);
    put_ranks(&text, "; came:", self, size, HERE);
    if (!text.failed)
        memcpy(result->text, text.data, brief);
    mst_error_set(error, MUSTER_ERR_TIMEOUT, "%s", text.failed ? "out of time" : text.data);
    mst_buffer_free(&text);
}

static muster_status post_answer(roll *self, MPI_Comm parent, MPI_Request *request,
                                 mst_error *error)
{
    return mst_mpi_check(MPI_Igatherv(&self->mine, 1, MPI_BYTE, self->answers, self->ones,
                                      self->places, MPI_BYTE, 0, parent, request),
                         "MPI_Igatherv", error);
}

static muster_status post_news(roll *self, MPI_Comm parent, MPI_Request *request, mst_error *error)
{
    return mst_mpi_check(MPI_Iscatterv(self->told, self->news_sizes, self->news_places, MPI_BYTE,
                                       &self->heard, sizeof(news), MPI_BYTE, 0, parent, request),
                         "MPI_Iscatterv", error);
}

static muster_status call_roll(mst_comm *comm, roll *self, MPI_Comm parent, MPI_Request requests[2],
                               mst_error *error)
{
    news result = {0};
    MST_TRY(post_answer(self, parent, &requests[0], error));
    muster_status status = poll_until(&requests[0], comm->deadline, error);
    judge_answers(self, comm->size, status == MUSTER_OK, &result, error);
    for (int rank = 0; rank < comm->size; rank++)
        self->told[rank] = result;
    MST_TRY(post_news(self, parent, &requests[1], error));
    poll_until(&requests[1], mst_now() + (result.complete ? GRACE : FLUSH), error);
    return result.complete ? MUSTER_OK : error->status;
}

static muster_status answer_roll(mst_comm *comm, roll *self, MPI_Comm parent,
                                 MPI_Request requests[2], mst_error *error)
{
    mst_time until = MST_MIN(comm->deadline, MST_NEVER - PATIENCE) + PATIENCE;
    MST_TRY(post_answer(self, parent, &requests[0], error));
    MST_TRY(post_news(self, parent, &requests[1], error));
    muster_status status = poll_until(&requests[1], until, error);
    if (status == MUSTER_PENDING)
        return mst_fail(error, MUSTER_ERR_TIMEOUT,
                        "rank 0 has not come, or still waits for another of the %d ranks",
                        comm->size);
    MST_TRY(status);
    comm->called_off = !self->heard.complete;
    if (comm->called_off)
        return mst_fail(error, MUSTER_ERR_TIMEOUT, "%.*s", NEWS_ROOM, self->heard.text);
    return MUSTER_OK;
}

static muster_status take_roll(mst_comm *comm, MPI_Comm parent, answer mine, mst_error *error)
{
    roll *self = roll_create(comm);
    if (!self)
        return mst_no_memory(error);
    self->mine = (uint8_t)mine;
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    muster_status status = comm->rank == 0 ? call_roll(comm, self, parent, requests, error)
                                           : answer_roll(comm, self, parent, requests, error);
    int done = 0;
    MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
    scratch_release(self, !done);
    return status;
}

static muster_status meet_all(mst_comm *comm, MPI_Comm parent, mst_error *error)
{
    muster_status status = take_roll(comm, parent, HERE, error);
    if (status != MUSTER_OK) {
        mst_error ignored;
        mst_comm leaving = {.rank = comm->rank, .size = comm->size};
        take_roll(&leaving, parent, GAVE_UP, &ignored);
        return status;
    }
    mst_time least = mst_now() + GRACE;
    comm->deadline = MST_MAX(comm->deadline, least);
    return take_roll(comm, parent, HERE, error);
}

/* ---- Life ------------------------------------------------------------------------------------ */

muster_status mst_comm_check(MPI_Comm parent, mst_error *error)
{
    int started = 0, ended = 0, inter = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (!started)
        return mst_fail(error, MUSTER_ERR_INVALID, "MPI is not running: call MPI_Init first");
    if (ended)
        return mst_fail(error, MUSTER_ERR_INVALID, "MPI_Finalize has been called");
    if (parent == MPI_COMM_NULL)
        return mst_fail(error, MUSTER_ERR_INVALID, "the communicator is MPI_COMM_NULL");
    MST_TRY(mst_mpi_check(MPI_Comm_test_inter(parent, &inter), "MPI_Comm_test_inter", error));
    if (inter)
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "the communicator is an intercommunicator: use MPI_Intercomm_merge first");
    return MUSTER_OK;
}

static muster_status duplicate(mst_comm *comm, MPI_Comm parent, mst_error *error)
{
    MPI_Comm *copy = scratch_create(sizeof(MPI_Comm));
    if (!copy)
        return mst_no_memory(error);
    MPI_Request request;
    int code = MPI_Comm_idup(parent, copy, &request);
    muster_status status = complete(comm, code, "MPI_Comm_idup", &request, error);
    if (status == MUSTER_OK) {
        comm->comm = *copy;
        MPI_Comm_set_errhandler(comm->comm, MPI_ERRORS_RETURN);
    }
    scratch_release(copy, comm->stuck);
    return status;
}

muster_status mst_comm_open(mst_comm *comm, MPI_Comm parent, mst_time deadline, mst_error *error)
{
    *comm = (mst_comm){.comm = MPI_COMM_NULL, .deadline = deadline};
    MST_TRY(mst_comm_check(parent, error));
    MPI_Comm_rank(parent, &comm->rank);
    MPI_Comm_size(parent, &comm->size);
    MST_TRY(meet_all(comm, parent, error));
    return duplicate(comm, parent, error);
}

MPI_Comm mst_comm_take(mst_comm *comm)
{
    MPI_Comm taken = comm->stuck ? MPI_COMM_NULL : comm->comm;
    comm->comm = MPI_COMM_NULL;
    return taken;
}

void mst_comm_close(mst_comm *comm)
{
    MPI_Comm taken = mst_comm_take(comm);
    if (taken != MPI_COMM_NULL)
        MPI_Comm_free(&taken);
}

/* ---- Collectives ----------------------------------------------------------------------------- */

static muster_status check_total(uint64_t bytes, mst_error *error)
{
    if (bytes <= INT_MAX)
        return MUSTER_OK;
    return mst_fail(error, MUSTER_ERR_LIMIT, "the ranks bring more than 2 GiB in all");
}

/* `bytes` is the same on every rank. */
static muster_status allgather(mst_comm *comm, const void *mine, void *all, size_t bytes,
                               mst_error *error)
{
    size_t total = bytes * (size_t)comm->size;
    MST_TRY(check_total(MST_MAX(bytes, total), error));
    if (!bytes)
        return MUSTER_OK;
    char *staged = scratch_create(total + bytes);
    if (!staged)
        return mst_no_memory(error);
    memcpy(staged + total, mine, bytes);
    MPI_Request request;
    int code = MPI_Iallgather(staged + total, (int)bytes, MPI_BYTE, staged, (int)bytes, MPI_BYTE,
                              comm->comm, &request);
    muster_status status = complete(comm, code, "MPI_Iallgather", &request, error);
    if (status == MUSTER_OK)
        memcpy(all, staged, total);
    scratch_release(staged, comm->stuck);
    return status;
}

void mst_parts_free(mst_parts *parts)
{
    free(parts->of);
    if (parts->memory)
        scratch_release(parts->memory, false);
    *parts = (mst_parts){0};
}

/* One scratch block holds the counts, the places, this rank's part, and then all the parts. */
static muster_status gather_sized(mst_comm *comm, const void *mine, const uint64_t *sizes,
                                  bool to_all, mst_parts *parts, mst_error *error)
{
    size_t ranks = (size_t)comm->size, size = sizes[comm->rank], total = 0;
    for (size_t rank = 0; rank < ranks; rank++)
        total += sizes[rank] + 1;
    MST_TRY(check_total(total, error));
    bool receives = to_all || comm->rank == 0;
    int *counts = scratch_create(2 * ranks * sizeof(int) + size + (receives ? total : 0));
    if (!counts)
        return mst_no_memory(error);
    int *places = counts + ranks;
    char *staged = (char *)(places + ranks), *all = staged + size;
    if (size)
        memcpy(staged, mine, size);
    for (size_t rank = 0, at = 0; receives && rank < ranks; at += sizes[rank++] + 1) {
        counts[rank] = (int)sizes[rank];
        places[rank] = (int)at;
        parts->of[rank] = mst_reader_of(all + at, sizes[rank]);
    }

    MPI_Request request;
    int code = to_all ? MPI_Iallgatherv(staged, (int)size, MPI_BYTE, all, counts, places, MPI_BYTE,
                                        comm->comm, &request)
                      : MPI_Igatherv(staged, (int)size, MPI_BYTE, all, counts, places, MPI_BYTE, 0,
                                     comm->comm, &request);
    muster_status status = complete(comm, code, "a gather", &request, error);
    if (status == MUSTER_OK)
        parts->memory = (char *)counts;
    else
        scratch_release(counts, comm->stuck);
    return status;
}

static muster_status gather(mst_comm *comm, const void *mine, uint64_t size, bool to_all,
                            mst_parts *parts, mst_error *error)
{
    *parts = (mst_parts){.of = calloc((size_t)comm->size, sizeof *parts->of)};
    uint64_t *sizes = calloc((size_t)comm->size, sizeof *sizes);
    muster_status status = parts->of && sizes ? allgather(comm, &size, sizes, sizeof size, error)
                                              : mst_no_memory(error);
    if (status == MUSTER_OK)
        status = gather_sized(comm, mine, sizes, to_all, parts, error);
    free(sizes);
    return status;
}

muster_status mst_comm_allgatherv(mst_comm *comm, const void *mine, size_t size, mst_parts *parts,
                                  mst_error *error)
{
    return gather(comm, mine, size, true, parts, error);
}

muster_status mst_comm_gatherv(mst_comm *comm, const void *mine, size_t size, mst_parts *parts,
                               mst_error *error)
{
    return gather(comm, mine, size, false, parts, error);
}

static muster_status broadcast(mst_comm *comm, int root, void *data, size_t size, mst_error *error)
{
    char *staged = scratch_create(size);
    if (!staged)
        return mst_no_memory(error);
    if (comm->rank == root)
        memcpy(staged, data, size);
    MPI_Request request;
    int code = MPI_Ibcast(staged, (int)size, MPI_BYTE, root, comm->comm, &request);
    muster_status status = complete(comm, code, "MPI_Ibcast", &request, error);
    if (status == MUSTER_OK)
        memcpy(data, staged, size);
    scratch_release(staged, comm->stuck);
    return status;
}

muster_status mst_comm_broadcast(mst_comm *comm, mst_buffer *buffer, mst_error *error)
{
    uint64_t size = buffer->size;
    MST_TRY(broadcast(comm, 0, &size, sizeof size, error));
    MST_TRY(check_total(size, error));
    if (comm->rank != 0) {
        mst_buffer_clear(buffer);
        if (!mst_buffer_extend(buffer, size))
            return mst_no_memory(error);
    }
    return size ? broadcast(comm, 0, buffer->data, size, error) : MUSTER_OK;
}

static muster_status lowest(mst_comm *comm, int *value, mst_error *error)
{
    int *staged = scratch_create(2 * sizeof(int));
    if (!staged)
        return mst_no_memory(error);
    staged[0] = *value;
    MPI_Request request;
    int code = MPI_Iallreduce(staged, staged + 1, 1, MPI_INT, MPI_MIN, comm->comm, &request);
    muster_status status = complete(comm, code, "MPI_Iallreduce", &request, error);
    if (status == MUSTER_OK)
        *value = staged[1];
    scratch_release(staged, comm->stuck);
    return status;
}

muster_status mst_comm_agree(mst_comm *comm, muster_status mine, mst_error *error)
{
    mst_error failure = {0};
    if (mine != MUSTER_OK)
        mst_error_set(&failure, mine, "%s", error->text);
    int rank = mine == MUSTER_OK ? comm->size : comm->rank;
    MST_TRY(lowest(comm, &rank, error));
    if (rank == comm->size)
        return MUSTER_OK;
    MST_TRY(broadcast(comm, rank, &failure, sizeof failure, error));
    return mst_fail(error, mst_failure_from(failure.status), "rank %d: %s", rank, failure.text);
}
