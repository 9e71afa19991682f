#include "checkpoint/wrong_store.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>

#include "checkpoint/survey.h"

#define MISTAKE "this folder is a checkpoint, not a store of them"

static bool is_checkpoint(mst_files *files)
{
    mst_error ignored;
    mst_buffer start = {0};
    mst_survey inside = {0};
    mst_file_call *call = mst_file_call_create(files, MST_FILE_READ, "%s", MST_MANIFEST);
    bool is = mst_file_call_run(mst_file_call_range(call, 0, 1), &start, &ignored) == MUSTER_OK &&
              mst_survey_take(&inside, files, &ignored) == MUSTER_OK && !inside.heads.size &&
              !inside.damaged.size;
    mst_survey_free(&inside);
    mst_buffer_free(&start);
    return is;
}

/* A path such as "." does not tell the name. */
static muster_status advise(const mst_files *files, mst_error *error)
{
    char path[PATH_MAX], name[MST_NAME_ROOM];
    snprintf(path, sizeof path, "%s", files->store->url.path);
    if (!mst_name_of_folder(name, basename(path)) || !*name)
        return mst_fail(error, MUSTER_ERR_INVALID,
                        MISTAKE ": give its parent as the store, and its own name as the name");
    return mst_fail(error, MUSTER_ERR_INVALID,
                    MISTAKE ": give %s as the store, and \"%s\" as the name",
                    mst_files_on_s3(files) ? "its parent" : dirname(path), name);
}

muster_status mst_check_not_a_checkpoint(mst_files *files, mst_error *error)
{
    return is_checkpoint(files) ? advise(files, error) : MUSTER_OK;
}

muster_status mst_explain_not_found(mst_files *files, muster_status status, mst_error *error)
{
    if (status == MUSTER_ERR_NOT_FOUND)
        MST_TRY(mst_check_not_a_checkpoint(files, error));
    return status;
}
