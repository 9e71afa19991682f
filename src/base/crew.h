/* Threads for work that would block the loop: disks, file systems and GPUs. They never enter it. */
#ifndef MST_CREW_H
#define MST_CREW_H

#include "base/loop.h"

typedef struct mst_crew mst_crew;

/* Zero it, and set `done`, which is posted when the crew has finished it. */
typedef struct mst_chore {
    mst_task done;
    unsigned weight; /* its share of what a thread takes at once; 0 counts as 1 */
    mst_list node;   /* a thread's to use, while it has the chore */
    bool taken;
} mst_chore;

typedef struct mst_crew_params {
    const char *name;
    size_t threads;
    void (*serve)(mst_crew *crew,
                  void *context); /* takes and finishes chores, until it gets none */
    void *context;
} mst_crew_params;

/* From inside the loop or outside. */
muster_status mst_crew_create(mst_loop *loop, const mst_crew_params *params, mst_crew **crew,
                              mst_error *error);

/* From outside, in bounded time. False if a thread is stuck in a chore: then the crew, its context
 * and whatever its chores touch must be left as they are. */
bool mst_crew_destroy(mst_crew *crew);

/* ---- Inside the loop ------------------------------------------------------------------------- */

void mst_crew_give(mst_crew *crew, mst_chore *chore);

/* Takes a chore back, unless a thread has it or has had it. `done` is then not posted. */
bool mst_crew_recall(mst_crew *crew, mst_chore *chore);

/* ---- On the crew's threads ------------------------------------------------------------------- */

/* Appends chores to a list, until they weigh `most`. If there are none, waits up to `patience`,
 * which may be MST_NEVER. False once the crew is to end. */
bool mst_crew_take(mst_crew *crew, mst_list *chores, unsigned most, mst_time patience);

void mst_crew_finish(mst_crew *crew, mst_chore *chore);
void mst_crew_finish_all(mst_crew *crew, mst_list *chores);

#endif
