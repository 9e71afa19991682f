#include "xfer/state_lock.h"

muster_status mst_state_lock_refuse(const mst_state_lock *lock, const char *kind, const char *name,
                                    mst_error *error)
{
    return mst_fail(error, MUSTER_ERR_BUSY,
                    "%s \"%s\": an unfinished %s %s its memory, as state \"%s\": wait for that, or "
                    "pass it as `after`",
                    kind, name, lock->call, lock->writes ? "writes" : "reads", lock->state);
}

/* A state without boxes still has values. */
muster_status mst_state_lock_check(const mst_state_lock *wanted, const mst_list *held,
                                   mst_error *error)
{
    MST_LIST_EACH (node, held) {
        const mst_state_lock *other = MST_OWNER(node, mst_state_lock, node);
        if ((wanted->writes || other->writes) &&
            (wanted->memory == other->memory ||
             mst_address_sets_meet(wanted->memory, other->memory)))
            return mst_state_lock_refuse(other, "state", wanted->state, error);
    }
    return MUSTER_OK;
}
