/* A checkpoint's own folder that was opened as a store. It blocks: see store/files.h. */
#ifndef MST_CHECKPOINT_WRONG_STORE_H
#define MST_CHECKPOINT_WRONG_STORE_H

#include "store/files.h"

/* INVALID, with what to open instead, if the store has a manifest at its root and no checkpoint. */
muster_status mst_check_not_a_checkpoint(mst_files *files, mst_error *error);

/* Returns a call's `status`, unless that is NOT_FOUND and the check above tells why. */
muster_status mst_explain_not_found(mst_files *files, muster_status status, mst_error *error);

#endif
