#include "mpi/rendezvous.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mpi/poll.h"
#include "net/version.h"
#include "util/buffer.h"
#include "util/list.h"

/* How long past its own deadline a rank listens for rank 0, whose deadline is often the same. */
#define ROOT_WAIT (250 * MST_MS)

/* How long a rank that has given up waits for the outcome, which may have crossed its GAVE_UP. */
#define OUTCOME_WAIT (500 * MST_MS)

/* How long a rank that finds a repeatable call called off waits for rank 0 to make it again. */
#define RETRY (750 * MST_MS)

/* How long a send is progressed: ALL_HERE, and the other kinds, which a rank may never receive. */
#define DELIVERY (5 * MST_SECOND)
#define FLUSH (50 * MST_MS)

enum {
    TEXT_ROOM = 224, /* small, so that a message is sent whether or not its rank is listening */
    RANKS_NAMED = 12
};

typedef enum message_kind {
    SILENT,
    INVITATION, /* from rank 0 */
    ALL_HERE,
    CALLED_OFF,
    HERE, /* to rank 0 */
    GAVE_UP
} message_kind;

/* Every wire version keeps these fields. A later release may append others: MPI gives the length,
 * and `receive` drops them. */
typedef struct message {
    uint32_t oldest, newest; /* the sender's wire versions */
    uint32_t kind, status;   /* `status` and `text` are why it was CALLED_OFF */
    uint64_t number, purpose;
    char text[TEXT_ROOM];
} message;

/* What a rank keeps with a communicator, from call to call. */
typedef struct history {
    MPI_Comm duplicate;
    uint64_t calls;       /* on rank 0 */
    mst_buffer invited;   /* rank 0's last message on each call that this rank has yet to settle */
    mst_buffer abandoned; /* the purposes of calls that this rank left before rank 0 came */
} history;

typedef struct rendezvous {
    history *history;
    MPI_Comm comm;
    int size;
    mst_purpose purpose;
    mst_time start, deadline;
} rendezvous;

/* ---- The communicator's attribute ------------------------------------------------------------ */

static int history_key, tag;

static int forget(MPI_Comm comm, int key, void *value, void *user)
{
    (void)comm, (void)key, (void)user;
    history *self = value;
    int ended = 0;
    MPI_Finalized(&ended);
    if (self->duplicate != MPI_COMM_NULL && !ended)
        MPI_Comm_free(&self->duplicate);
    mst_buffer_free(&self->invited);
    mst_buffer_free(&self->abandoned);
    free(self);
    return MPI_SUCCESS;
}

static void set_up(void)
{
    int *highest, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, (void *)&highest, &found);
    tag = *highest - 1;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &history_key, NULL);
}

static history *history_of(MPI_Comm parent)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    history *self;
    int found;
    MPI_Comm_get_attr(parent, history_key, (void *)&self, &found);
    if (!found && (self = calloc(1, sizeof *self))) {
        self->duplicate = MPI_COMM_NULL;
        MPI_Comm_set_attr(parent, history_key, self);
    }
    return self;
}

MPI_Comm *mst_rendezvous_duplicate(MPI_Comm parent)
{
    return &history_of(parent)->duplicate;
}

/* ---- Messages -------------------------------------------------------------------------------- */

/* To the ranks [first, end). */
static muster_status send_to(const rendezvous *self, const message *content, int first, int end,
                             mst_error *error)
{
    message *copy = mst_scratch_create(sizeof *copy + (size_t)(end - first) * sizeof(MPI_Request));
    if (!copy)
        return mst_no_memory(error);
    *copy = *content;
    copy->oldest = MST_WIRE_OLDEST;
    copy->newest = MST_WIRE_NEWEST;
    MPI_Request *requests = (MPI_Request *)(void *)(copy + 1);
    muster_status status = MUSTER_OK;
    int posted = 0;
    for (; first + posted < end && status == MUSTER_OK; posted += status == MUSTER_OK)
        status = mst_mpi_check(MPI_Isend(copy, sizeof *copy, MPI_BYTE, first + posted, tag,
                                         self->comm, &requests[posted]),
                               "MPI_Isend", error);
    mst_time until = mst_now() + (content->kind == ALL_HERE ? DELIVERY : FLUSH);
    bool pending = false;
    for (int i = 0; i < posted; i++) {
        mst_error ignored;
        if (mst_mpi_wait(&requests[i], until, &ignored) == MUSTER_PENDING) {
            MPI_Request_free(&requests[i]);
            pending = true;
        }
    }
    mst_scratch_release(copy, pending);
    return status;
}

/* PENDING if there is none. */
static muster_status receive(const rendezvous *self, int *rank, message *content, mst_error *error)
{
    MPI_Status about;
    MPI_Message handle;
    int found = 0;
    MST_TRY(mst_mpi_check(MPI_Improbe(*rank, tag, self->comm, &found, &handle, &about),
                          "MPI_Improbe", error));
    if (!found)
        return MUSTER_PENDING;
    *rank = about.MPI_SOURCE;
    int size = 0;
    MPI_Get_count(&about, MPI_BYTE, &size);
    *content = (message){0};
    void *whole = (size_t)size > sizeof *content ? malloc((size_t)size) : content;
    if (!whole)
        return mst_no_memory(error);
    int code = MPI_Mrecv(whole, size, MPI_BYTE, &handle, MPI_STATUS_IGNORE);
    if (whole != content) {
        memcpy(content, whole, sizeof *content);
        free(whole);
    }
    return mst_mpi_check(code, "MPI_Mrecv", error);
}

/* ---- Rank 0 ---------------------------------------------------------------------------------- */

static void put_ranks(mst_buffer *text, const char *label, const uint8_t *answers, int size,
                      message_kind given)
{
    int count = 0;
    for (int rank = 1; rank < size; rank++)
        if (answers[rank] == given && count++ < RANKS_NAMED)
            mst_put_text(text, "%s rank-%d", count == 1 ? label : ",", rank);
    if (count > RANKS_NAMED)
        mst_put_text(text, " and %d more", count - RANKS_NAMED);
}

static void explain(const uint8_t *answers, int size, message *outcome, mst_error *error)
{
    mst_buffer text = {0};
    mst_put_text(&text, "not all %d ranks met in time", size);
    put_ranks(&text, "; absent:", answers, size, SILENT);
    put_ranks(&text, "; gave up:", answers, size, GAVE_UP);
    snprintf(outcome->text, sizeof outcome->text, "%s", text.failed ? "out of time" : text.data);
    put_ranks(&text, "; came:", answers, size, HERE);
    mst_error_set(error, MUSTER_ERR_TIMEOUT, "%s", text.failed ? "out of time" : text.data);
    mst_buffer_free(&text);
}

/* PENDING if a rank gave up, or the deadline passed. `mismatch` is set for the first rank that
 * shares no wire version with this one. */
static muster_status collect(const rendezvous *self, uint8_t *answers, mst_error *mismatch,
                             mst_error *error)
{
    for (int here = 1;;) {
        int rank = MPI_ANY_SOURCE;
        message answer;
        muster_status status = receive(self, &rank, &answer, error);
        if (status == MUSTER_OK && answer.number == self->history->calls) {
            if (!mismatch->status && mst_wire_versions_meet(answer.oldest, answer.newest, mismatch))
                mst_error_within(mismatch, "rank 0 cannot work with rank %d", rank);
            answers[rank] = answer.kind == HERE ? HERE : GAVE_UP;
            if (answer.kind != HERE)
                return MUSTER_PENDING;
            here++;
        } else if (status == MUSTER_PENDING) {
            if (here == self->size || mst_now() >= self->deadline)
                return here == self->size ? MUSTER_OK : MUSTER_PENDING;
            mst_mpi_pause(self->start);
        } else if (status != MUSTER_OK) {
            return status;
        }
    }
}

static muster_status invite(const rendezvous *self, uint8_t *answers, mst_error *error)
{
    message content = {
        .kind = INVITATION, .number = ++self->history->calls, .purpose = self->purpose.hash};
    MST_TRY(send_to(self, &content, 1, self->size, error));
    mst_error mismatch = {0};
    muster_status status = collect(self, answers, &mismatch, error);
    if (mismatch.status) {
        status = mst_fail(error, MUSTER_ERR_MISMATCH, "%s", mismatch.text);
        snprintf(content.text, sizeof content.text, "%.*s", TEXT_ROOM - 1, mismatch.text);
    } else if (status == MUSTER_PENDING) {
        explain(answers, self->size, &content, error);
    }
    content.kind = status == MUSTER_OK ? ALL_HERE : CALLED_OFF;
    content.status = mismatch.status ? MUSTER_ERR_MISMATCH : MUSTER_ERR_TIMEOUT;
    MST_TRY(send_to(self, &content, 1, self->size, error));
    return status == MUSTER_OK ? MUSTER_OK : error->status;
}

/* ---- The other ranks ------------------------------------------------------------------------- */

static message *invitations(const history *self, size_t *count)
{
    *count = self->invited.size / sizeof(message);
    return (message *)(void *)self->invited.data;
}

static void drop_first(mst_buffer *queue, size_t size)
{
    queue->size -= size;
    memmove(queue->data, queue->data + size, queue->size);
}

/* Rank 0 ends each call before its next, so an outcome is of the last invitation. */
static muster_status receive_all(const rendezvous *self, mst_error *error)
{
    message content;
    muster_status status;
    for (int rank = 0; (status = receive(self, &rank, &content, error)) == MUSTER_OK;) {
        size_t count;
        message *known = invitations(self->history, &count);
        if (content.kind == INVITATION)
            mst_put(&self->history->invited, &content, sizeof content);
        else if (count && known[count - 1].number == content.number)
            known[count - 1] = content;
    }
    if (self->history->invited.failed)
        return mst_no_memory(error);
    return status == MUSTER_PENDING ? MUSTER_OK : status;
}

static muster_status answer(const rendezvous *self, message_kind kind, mst_error *error)
{
    size_t count;
    message content = {.kind = kind, .number = invitations(self->history, &count)->number};
    return send_to(self, &content, 0, 1, error);
}

/* Whether the oldest invitation is to a call that this rank has made and left already. */
static bool was_abandoned(const rendezvous *self, const message *oldest)
{
    for (mst_buffer *left = &self->history->abandoned; left->size;) {
        uint64_t purpose;
        memcpy(&purpose, left->data, sizeof purpose);
        drop_first(left, sizeof purpose);
        if (purpose == oldest->purpose)
            return oldest->kind == CALLED_OFF || purpose != self->purpose.hash ||
                   !self->purpose.repeatable;
    }
    return false;
}

/* Whether the oldest invitation is to a call that this rank skipped, or that rank 0 has made again
 * since. */
static bool is_outdated(const rendezvous *self, const message *oldest, size_t count)
{
    if (oldest->kind != CALLED_OFF)
        return false;
    return oldest->purpose != self->purpose.hash ||
           (self->purpose.repeatable && count > 1 && oldest[1].purpose == oldest->purpose);
}

/* OK once the oldest invitation is the one to this call. */
static muster_status find_invitation(const rendezvous *self, mst_error *error)
{
    MST_TRY(receive_all(self, error));
    size_t count;
    for (message *oldest; (oldest = invitations(self->history, &count)) && count;) {
        bool abandoned = was_abandoned(self, oldest);
        if (!abandoned && !is_outdated(self, oldest, count)) {
            bool may_come_again = oldest->kind == CALLED_OFF && self->purpose.repeatable;
            mst_time until = MST_MIN(self->start + RETRY, self->deadline);
            return may_come_again && mst_now() < until ? MUSTER_PENDING : MUSTER_OK;
        }
        if (oldest->kind == INVITATION)
            MST_TRY(answer(self, GAVE_UP, error));
        drop_first(&self->history->invited, sizeof *oldest);
    }
    return MUSTER_PENDING;
}

static muster_status find_outcome(const rendezvous *self, mst_error *error)
{
    MST_TRY(receive_all(self, error));
    size_t count;
    return invitations(self->history, &count)->kind == INVITATION ? MUSTER_PENDING : MUSTER_OK;
}

static muster_status await(const rendezvous *self,
                           muster_status (*find)(const rendezvous *, mst_error *), mst_time until,
                           mst_error *error)
{
    muster_status status;
    while ((status = find(self, error)) == MUSTER_PENDING && mst_now() < until)
        mst_mpi_pause(self->start);
    return status;
}

static muster_status answer_and_wait(const rendezvous *self, mst_time until, mst_error *error)
{
    if (find_outcome(self, error) == MUSTER_OK)
        return MUSTER_OK;
    MST_TRY(answer(self, HERE, error));
    muster_status status = await(self, find_outcome, until, error);
    if (status != MUSTER_PENDING)
        return status;
    MST_TRY(answer(self, GAVE_UP, error));
    return await(self, find_outcome, mst_now() + OUTCOME_WAIT, error);
}

static muster_status attend(const rendezvous *self, bool *called_off, mst_error *error)
{
    mst_time until = MST_MIN(self->deadline, MST_NEVER - ROOT_WAIT) + ROOT_WAIT;
    muster_status status = await(self, find_invitation, until, error);
    if (status == MUSTER_PENDING) {
        mst_put_u64(&self->history->abandoned, self->purpose.hash);
        return mst_fail(error, MUSTER_ERR_TIMEOUT, "rank 0 of the %d ranks has not come%s",
                        self->size,
                        self->history->duplicate == MPI_COMM_NULL
                            ? ", or a receive with MPI_ANY_TAG has taken its message"
                            : "");
    }
    MST_TRY(status);
    status = answer_and_wait(self, until, error);
    size_t count;
    message outcome = *invitations(self->history, &count);
    drop_first(&self->history->invited, sizeof outcome);
    if (status == MUSTER_PENDING)
        return mst_fail(error, MUSTER_ERR_TIMEOUT, "rank 0 has stalled or died");
    MST_TRY(status);
    if (outcome.kind == ALL_HERE)
        return MUSTER_OK;
    status = mst_failure_from(outcome.status);
    *called_off = status == MUSTER_ERR_TIMEOUT && mst_now() < until;
    return mst_fail(error, status, "%.*s", TEXT_ROOM, outcome.text);
}

muster_status mst_rendezvous(MPI_Comm parent, mst_purpose purpose, mst_time deadline,
                             bool *called_off, mst_error *error)
{
    rendezvous self = {history_of(parent), parent, 0, purpose, mst_now(), deadline};
    if (!self.history)
        return mst_no_memory(error);
    if (self.history->duplicate != MPI_COMM_NULL)
        self.comm = self.history->duplicate;
    int rank;
    MPI_Comm_rank(parent, &rank);
    MPI_Comm_size(parent, &self.size);
    if (rank != 0)
        return attend(&self, called_off, error);
    uint8_t *answers = calloc((size_t)self.size, sizeof *answers);
    muster_status status = answers ? invite(&self, answers, error) : mst_no_memory(error);
    free(answers);
    return status;
}
