/* Finds the checkpoints in a store. These calls block: see store/files.h. */
#ifndef MST_CHECKPOINT_SURVEY_H
#define MST_CHECKPOINT_SURVEY_H

#include "checkpoint/manifest.h"
#include "store/files.h"

/* NOT_FOUND if the folder has no manifest. A failure names the file. */
muster_status mst_read_head(mst_files *files, const char *folder, mst_head *head, mst_error *error);

/* Zeroed, it can be freed. */
typedef struct mst_survey {
    mst_buffer heads;   /* of mst_head, oldest first, under their folders' present names */
    mst_buffer damaged; /* strings, in pairs: a folder, and what is wrong with its manifest */
} mst_survey;

muster_status mst_survey_take(mst_survey *survey, mst_files *files, mst_error *error);
void mst_survey_free(mst_survey *survey);
void mst_put_survey_json(mst_buffer *json, const mst_survey *survey);

/* A checkpoint's name and its manifest's text, as a record that one rank can hand to the others.
 * `record` must be empty. A NULL name is the newest. A name that is not found is tried without its
 * trailing slashes. */
muster_status mst_put_found(mst_buffer *record, mst_files *files, const char *name,
                            mst_error *error);

/* Reads such a record; the head gets the name that it was found under. No I/O. Free the manifest
 * whatever the result. */
muster_status mst_get_found(mst_reader record, mst_manifest *manifest, mst_error *error);

#endif
