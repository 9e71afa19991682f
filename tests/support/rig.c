#include "support/rig.h"

mst_loop *rig_loop;
mst_settings rig_settings;

void rig_start(const char *const *settings)
{
    mst_error error;
    ck_assert_msg(mst_settings_read(&rig_settings, settings, &error) == MUSTER_OK &&
                      mst_loop_create(NULL, &rig_loop, &error) == MUSTER_OK,
                  "%s", error.text);
    mst_loop_enter(rig_loop);
}

void rig_stop(void)
{
    mst_loop_leave(rig_loop);
    mst_loop_destroy(rig_loop);
    mst_settings_free(&rig_settings);
}

static bool never(void *subject)
{
    (void)subject;
    return false;
}

void rig_turn(void)
{
    mst_loop_wait(rig_loop, never, NULL, mst_deadline(1));
    /* A waiting caller spins for a while first, which would keep a core busy. */
    nanosleep(&(struct timespec){.tv_nsec = MST_MS}, NULL);
}
