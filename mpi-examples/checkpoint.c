/* Training in which each rank keeps a checkpoint in its neighbour's memory. It trains twice. The
 * second time one rank loses its state, all go back to the checkpoint, and the result is the same.
 *
 *     mpirun -n 4 checkpoint
 */
#include <stdio.h>
#include <string.h>

#include "training.h"

enum {
    STEPS = 40,
    SAVE_EVERY = 10,
    FAULT_STEP = 27,
    NO_FAULT = -1
};

typedef struct trainer {
    state live;
    muster_group *group;
    muster_options neighbour;
    muster_request *saving;
    /* The neighbour has two slots, so a save that fails leaves the one before it whole. */
    uint64_t good_slot;
} trainer;

/* A save counts only once its verdict is OK, and then it does on every rank. */
static void finish_saving(trainer *self)
{
    if (!self->saving)
        return;
    finish(self->saving);
    self->saving = NULL;
    self->good_slot = !self->good_slot;
}

/* Training waits only for a local copy, which then travels in the background. */
static void save(trainer *self)
{
    finish_saving(self);
    uint64_t only = 0, free_slot = !self->good_slot;
    muster_move freeze = {.from = {"live", &only, .count = 1}, .to = {"frozen", &only, .count = 1}};
    muster_move send = {.from = freeze.to, .to = {"kept", &free_slot, .count = 1}};
    muster_request *freezing;
    MUST(muster_copy(self->group, &freeze, 1, NULL, &freezing));
    finish(freezing);
    MUST(muster_offload(self->group, "trainers", &send, 1, &self->neighbour, &self->saving));
}

static void restore(trainer *self)
{
    finish_saving(self);
    MUST(fetch(self->group, self->neighbour.peer_rank, "kept", self->good_slot, "live", 0));
}

static double train(trainer *self, int fault_step)
{
    int rank = muster_group_rank(self->group);
    double loss = 0;
    memset(&self->live, 0, sizeof self->live);
    while (self->live.step < STEPS) {
        if (self->live.step % SAVE_EVERY == 0)
            save(self);
        MUST(take_step(self->group, &self->live, rank, &loss));
        if (self->live.step == fault_step) {
            if (rank == 0)
                memset(&self->live, 0xff, sizeof self->live);
            restore(self);
            if (rank == 0)
                printf("rank 0 lost its state at step %d; back to step %d\n", fault_step,
                       self->live.step);
            fault_step = NO_FAULT;
        }
    }
    finish_saving(self);
    return loss;
}

int main(int argc, char **argv)
{
    int size, rank = start_mpi(&argc, &argv, &size);
    require(size >= 2, "run this on 2 ranks or more: mpirun -n 4 checkpoint");
    static trainer self;
    self.neighbour = (muster_options){
        .size = sizeof self.neighbour, .flags = MUSTER_PEER_RANK, .peer_rank = (rank + 1) % size};
    muster *worker;
    MUST(muster_open(NULL, &worker));
    add_pool(worker, "live", 1, &self.live);
    add_pool(worker, "frozen", 1, NULL);
    add_pool(worker, "kept", 2, NULL);
    MUST(muster_group_from_mpi(worker, MPI_COMM_WORLD, "trainers", NULL, &self.group));

    static state unharmed;
    double expected = train(&self, NO_FAULT);
    unharmed = self.live;
    double loss = train(&self, FAULT_STEP);
    for (int i = 0; i < WEIGHTS; i++)
        require(self.live.weights[i] == unharmed.weights[i], "the weights differ");
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("loss %.6f with the fault and %.6f without; every weight is the same\n", loss,
               expected);

    muster_close(worker);
    MPI_Finalize();
    return 0;
}
