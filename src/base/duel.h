/* Finds the faster of two ways to do a repeated step, by trying both now and then. Pure. */
#ifndef MST_DUEL_H
#define MST_DUEL_H

#include <stdbool.h>

#include "base/clock.h"

enum {
    MST_DUEL_TRIAL = 16,  /* steps for each way */
    MST_DUEL_PERIOD = 512 /* steps from one duel to the next */
};

/* Zero it. */
typedef struct mst_duel {
    bool best;
    unsigned step;
    mst_time last, took[2 * MST_DUEL_TRIAL];
} mst_duel;

/* Call it as each step starts; it returns the way to take. A step lasts until the next call. */
bool mst_duel_step(mst_duel *duel, mst_time now);

#endif
