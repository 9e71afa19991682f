/* What the training examples share: a made-up model, of which each rank holds a shard. */
#ifndef TRAINING_H
#define TRAINING_H

#include "example.h"

enum {
    WEIGHTS = 1 << 18
};

/* All that a checkpoint holds. */
typedef struct state {
    int step;
    float weights[WEIGHTS];
} state;

/* A pool whose blocks are whole states: in `memory`, or in the library's if that is NULL. */
void add_pool(muster *worker, const char *name, uint64_t slots, void *memory);

/* One step, at a rate that depends on every rank's loss. `loss` gets the worst of those. */
muster_status take_step(muster_group *group, state *live, int shard, double *loss);

uint64_t digest_of(const state *live);

/* Waits for the request that a call has made, and frees it. `call` is that call's result. */
muster_status outcome(muster_status call, muster_request **request);

/* Onboards a state from one rank of the group "trainers"; with a `holder` of -1, nothing. */
muster_status fetch(muster_group *group, int holder, const char *from, uint64_t from_slot,
                    const char *to, uint64_t to_slot);

#endif
