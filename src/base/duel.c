#include "base/duel.h"

#include <stdlib.h>

enum {
    WARM_UP = 5 /* steps that may still pay for the way before */
};

static int by_time(const void *one, const void *other)
{
    mst_time a = *(const mst_time *)one, b = *(const mst_time *)other;
    return (a > b) - (a < b);
}

/* The median, since some steps include a pause in the work. */
static mst_time usual(mst_time *trial)
{
    qsort(trial + WARM_UP, MST_DUEL_TRIAL - WARM_UP, sizeof *trial, by_time);
    return trial[(WARM_UP + MST_DUEL_TRIAL) / 2];
}

bool mst_duel_step(mst_duel *duel, mst_time now)
{
    unsigned step = duel->step;
    if (step > 0 && step <= 2 * MST_DUEL_TRIAL)
        duel->took[step - 1] = now - duel->last;
    if (step == 2 * MST_DUEL_TRIAL && usual(duel->took + MST_DUEL_TRIAL) < usual(duel->took))
        duel->best = !duel->best;
    duel->last = now;
    duel->step = (step + 1) % MST_DUEL_PERIOD;
    return step / MST_DUEL_TRIAL == 1 ? !duel->best : duel->best;
}
