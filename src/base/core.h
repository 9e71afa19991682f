/* The progress thread and its core, which it may have to share with the application. */
#ifndef MST_CORE_H
#define MST_CORE_H

#include "base/clock.h"

/* Zero it. */
typedef struct mst_core {
    mst_time stalled_at, others_used; /* at the last long turn */
    unsigned stalls;
} mst_core;

/* Asks the scheduler for what suits the calling thread: short naps, and short slices. */
void mst_core_settle(void);

/* Warns, once in a process, if another of its threads keeps this one from its only core. */
void mst_core_note_turn(mst_core *core, mst_time start, mst_time end);

#endif
