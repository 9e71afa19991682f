#include "store/conditional.h"

#include <stdlib.h>
#include <string.h>

/* "" if the file is absent, and NULL if the server gives none. Free it whatever the result. */
static muster_status read_etag(mst_files *files, const char *path, char **etag, mst_error *error)
{
    mst_file_call *call =
        mst_file_call_range(mst_file_call_create(files, MST_FILE_READ, "%s", path), 0, 1);
    mst_file_call_start(call);
    muster_status status = mst_file_call_wait(call, error);
    if (status == MUSTER_OK) {
        *etag = call->request.receipt;
        call->request.receipt = NULL;
    }
    mst_file_call_release(call);
    if (status != MUSTER_ERR_NOT_FOUND)
        return status;
    return (*etag = strdup("")) ? MUSTER_OK : mst_no_memory(error);
}

static muster_status run_if(mst_file_call *call, const char *etag, mst_error *error)
{
    if (call && etag && !(call->request.expected = strdup(etag))) {
        mst_file_call_release(call);
        return mst_no_memory(error);
    }
    return mst_file_call_run(call, NULL, error);
}

/* A server that refuses a condition which holds has no conditions. */
muster_status mst_files_change(mst_files *files, const char *path,
                               mst_file_call *(*make)(const char *path, void *user), void *user,
                               mst_error *error)
{
    char *before = NULL, *after = NULL;
    muster_status status =
        mst_files_on_s3(files) ? read_etag(files, path, &before, error) : MUSTER_OK;
    if (status == MUSTER_OK)
        status = run_if(make(path, user), before, error);
    if (status == MUSTER_ERR_BUSY && before &&
        (status = read_etag(files, path, &after, error)) == MUSTER_OK)
        status = after && strcmp(before, after) == 0
                     ? run_if(make(path, user), NULL, error)
                     : mst_fail(error, MUSTER_ERR_BUSY, "another writer has changed %s", path);
    free(before);
    free(after);
    return status;
}
