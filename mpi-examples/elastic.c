/* Training that outlives its processes. Each rank keeps its checkpoint on the next two ranks as
 * well, so any two may die at once. A spare takes a dead one's rank and state, all go back to the
 * checkpoint, and the result is that of a run with no fault. Start each process by itself:
 *
 *     export MUSTER_ETCD_ENDPOINTS=http://HOST:2379
 *     elastic job 3 & elastic job 3 die-in-training & elastic job 3 die-in-recovery &
 *     elastic job 3 & elastic job 3                   # then two spares
 */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "training.h"

enum {
    STEPS = 40,
    SAVE_EVERY = 10,
    FAULT_STEP = 27,
    COPIES = 3,
    NONE = -1,
    PATIENCE_MS = 600000
};

typedef struct trainer {
    state live;
    const char *fault;
    const muster_view *view;
    muster_group *group;
    long saved; /* counts checkpoints: the last that this member is known to hold, or NONE */
} trainer;

/* Checkpoints take turns in two halves of "kept", so one that fails leaves the last one whole. In
 * each half, slot N has the state of the rank that is N before this one. */
static uint64_t slot_of(long checkpoint, int distance)
{
    return (uint64_t)(checkpoint % 2 * COPIES + distance);
}

static int rank_at(const muster_view *view, int distance)
{
    return (view->rank + COPIES * view->count + distance) % view->count;
}

static long saved_by(const muster_view *view, int rank)
{
    return strtol(view->members[rank].data, NULL, 10);
}

static void die_if(const trainer *self, const char *fault)
{
    if (strcmp(self->fault, fault) == 0)
        raise(SIGKILL);
}

static muster_status save(trainer *self, long checkpoint)
{
    muster_status status = MUSTER_OK;
    for (int distance = 0; distance < COPIES && status == MUSTER_OK; distance++)
        status = fetch(self->group, rank_at(self->view, -distance), "live", 0, "kept",
                       slot_of(checkpoint, distance));
    if (status == MUSTER_OK)
        self->saved = checkpoint;
    return status;
}

static muster_status restore(trainer *self, long checkpoint)
{
    int distance = 0;
    while (distance < COPIES && saved_by(self->view, rank_at(self->view, distance)) == NONE)
        distance++;
    if (distance == COPIES)
        return MUSTER_ERR_NOT_FOUND;
    die_if(self, "die-in-recovery");
    int holder = rank_at(self->view, distance);
    muster_status status =
        fetch(self->group, holder, "kept", slot_of(checkpoint, distance), "live", 0);
    if (status == MUSTER_OK && distance)
        printf("rank %d has its state of step %d from rank %d\n", self->view->rank, self->live.step,
               holder);
    return status;
}

/* If one member saw a checkpoint's OK, it has landed on all that were there. */
static muster_status resume(trainer *self)
{
    long latest = NONE;
    for (int rank = 0; rank < self->view->count; rank++)
        latest = saved_by(self->view, rank) > latest ? saved_by(self->view, rank) : latest;
    if (self->saved != NONE)
        self->saved = latest;
    memset(&self->live, 0, sizeof self->live);
    muster_status status = latest == NONE ? MUSTER_OK : restore(self, latest);
    return status == MUSTER_OK ? save(self, latest + 1) : status;
}

static muster_status train(trainer *self)
{
    double loss = 0;
    muster_status status = resume(self);
    while (status == MUSTER_OK && self->live.step < STEPS) {
        status = take_step(self->group, &self->live, self->view->rank, &loss);
        if (self->live.step == FAULT_STEP)
            die_if(self, "die-in-training");
        if (status == MUSTER_OK && self->live.step % SAVE_EVERY == 0 && self->live.step < STEPS)
            status = save(self, self->saved + 1);
    }
    if (status == MUSTER_OK)
        printf("result: rank %d, loss %.9f, weights %016" PRIx64 "\n", self->view->rank, loss,
               digest_of(&self->live));
    return status;
}

static void serve_generation(trainer *self, muster *worker, muster_roster *roster)
{
    printf("generation %" PRIu64 ": rank %d\n", self->view->generation, self->view->rank);
    muster_status status =
        muster_group_from_view(worker, self->view, "trainers", NULL, &self->group);
    if (status == MUSTER_OK)
        status = train(self);
    if (status == MUSTER_OK)
        MUST(muster_roster_finish(roster));
    else if (status == MUSTER_ERR_NOT_FOUND)
        muster_roster_abort(roster, "a rank has died with both its neighbours");
    else
        printf("%s: %s\n", muster_status_name(status), muster_error());
    muster_group_destroy(self->group); /* the pools stay */
}

int main(int argc, char **argv)
{
    static trainer self = {.saved = NONE};
    long size = argc == 3 || argc == 4 ? strtol(argv[2], NULL, 10) : 0;
    require(size > 0, "usage: elastic ID SIZE [die-in-training|die-in-recovery]");
    self.fault = argc == 4 ? argv[3] : "";
    setvbuf(stdout, NULL, _IOLBF, 0);

    muster *worker;
    muster_roster *roster;
    muster_roster_params params = {
        .size = sizeof params, .id = argv[1], .min = (uint32_t)size, .max = (uint32_t)size};
    MUST(muster_open(NULL, &worker));
    add_pool(worker, "live", 1, &self.live);
    add_pool(worker, "kept", 2 * (uint64_t)COPIES, NULL);
    MUST(muster_roster_join(worker, &params, &roster));

    for (;;) {
        char saved[24];
        snprintf(saved, sizeof saved, "%ld", self.saved);
        muster_status status = muster_roster_next(roster, saved, PATIENCE_MS, &self.view);
        if (status == MUSTER_ERR_ALREADY_COMPLETED)
            break;
        require(status == MUSTER_OK && self.view, muster_error());
        serve_generation(&self, worker, roster);
    }
    muster_roster_leave(roster);
    muster_close(worker);
    return 0;
}
