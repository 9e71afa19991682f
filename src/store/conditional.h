/* Replaces or retracts a file, so that the request cannot undo a later one.
 *
 * S3 may carry out a request long after it has failed here, or after its second try has succeeded.
 * So there it is made on the condition that the file is still as it was just before. */
#ifndef MST_STORE_CONDITIONAL_H
#define MST_STORE_CONDITIONAL_H

#include "store/files.h"

/* Runs the call that `make` returns for `path`. BUSY if the file has changed meanwhile, maybe by an
 * earlier try of this same call. It blocks: see store/files.h. */
muster_status mst_files_change(mst_files *files, const char *path,
                               mst_file_call *(*make)(const char *path, void *user), void *user,
                               mst_error *error);

#endif
