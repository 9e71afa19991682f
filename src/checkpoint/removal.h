/* Removes checkpoints, and what saves have left. These calls block: see store/files.h.
 *
 * A save has its mark from before its first file until after its manifest, and renews it while it
 * writes. So one that has no fresh mark, and that the manifest does not name *after* that was seen,
 * will never be named. Only the files that a save makes are ever removed. */
#ifndef MST_CHECKPOINT_REMOVAL_H
#define MST_CHECKPOINT_REMOVAL_H

#include "store/files.h"

#define MST_RENEWAL_TIME (60 * MST_SECOND)

enum {
    MST_GRACE_MS = 600000 /* by default, a save that has been silent so long is dead */
};

typedef struct mst_pruning {
    int64_t grace_ms;
    uint64_t removed, spared; /* saves */
    uint64_t bytes;
} mst_pruning;

/* For the save's own ranks: removes its files whose names start with `prefix`. */
muster_status mst_discard_save(mst_files *files, const char *folder, const char *save,
                               const char *prefix, mst_error *error);

/* For a save that the folder's manifest has named before. It is spared if it is still running. */
muster_status mst_remove_replaced(mst_files *files, const char *folder, const char *save,
                                  mst_error *error);

/* Before a save writes its manifest. In a directory, another save of that name may be stalled in
 * the rename of its own, and have been given up. That rename now fails, and a save that is still
 * running makes it again. */
muster_status mst_overtake_saves(mst_files *files, const char *folder, const char *save,
                                 mst_error *error);

muster_status mst_remove_checkpoint(mst_files *files, const char *name, mst_error *error);
muster_status mst_prune(mst_files *files, mst_pruning *pruning, mst_error *error);

#endif
