#include "checkpoint/survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/plain_folder.h"
#include "util/json.h"

enum {
    FIRST_READ = 64 << 10, /* bytes of a manifest, for a start */
    TRIES = 4              /* to read a manifest that keeps being replaced */
};

static mst_file_call *read_manifest(mst_files *files, const char *folder, size_t bytes)
{
    return mst_file_call_range(
        mst_file_call_create(files, MST_FILE_READ, "%s/" MST_MANIFEST, folder), 0, bytes);
}

/* Only a manifest that we made ourselves, for a plain folder, may go without a save. */
static muster_status parse_head(const mst_buffer *start, const char *folder, mst_head *head,
                                mst_error *error)
{
    mst_reader text = mst_reader_of(start->data, start->size);
    muster_status status = mst_get_head(&text, head, error);
    if (status == MUSTER_OK && !*head->save)
        status = mst_fail(error, MUSTER_ERR_CORRUPT, "it names no save");
    return status ? mst_error_within(error, "%s/" MST_MANIFEST, folder) : MUSTER_OK;
}

muster_status mst_read_head(mst_files *files, const char *folder, mst_head *head, mst_error *error)
{
    mst_buffer start = {0};
    MST_TRY(mst_file_call_run(read_manifest(files, folder, MST_HEAD_BYTES_MAX), &start, error));
    muster_status status = parse_head(&start, folder, head, error);
    mst_buffer_free(&start);
    return status;
}

/* ---- All of them ----------------------------------------------------------------------------- */

typedef struct surveyor {
    mst_survey *survey;
    mst_files *files;
    mst_buffer folders; /* of const char * */
} surveyor;

static mst_file_call *make_read(size_t index, void *user)
{
    const surveyor *self = user;
    return read_manifest(self->files, MST_ITEMS(const char *, self->folders)[index],
                         MST_HEAD_BYTES_MAX);
}

/* A folder may have been renamed or copied, so its own name counts. */
static bool take_name(mst_head *head, const char *folder)
{
    char text[MST_NAME_ROOM];
    mst_name_of_folder(text, folder);
    if (*text)
        memcpy(head->name, text, sizeof text);
    mst_folder_of_name(text, head->name);
    return strcmp(text, folder) == 0;
}

/* A directory may have folders that are closed to us, such as lost+found. */
static muster_status take_head(size_t index, mst_file_call *call, void *user, mst_error *error)
{
    surveyor *self = user;
    const char *folder = MST_ITEMS(const char *, self->folders)[index];
    bool closed = error->status == MUSTER_ERR_DENIED && !mst_files_on_s3(self->files);
    if (closed && strcmp(folder, "lost+found") != 0)
        mst_log(MST_WARN, "a checkpoint may be passed over: %s", error->text);
    if (closed || error->status == MUSTER_ERR_NOT_FOUND)
        return MUSTER_OK;
    MST_TRY(error->status);
    mst_head head;
    muster_status status = parse_head(&call->own, folder, &head, error);
    if (status == MUSTER_OK && take_name(&head, folder))
        mst_put(&self->survey->heads, &head, sizeof head);
    if (status != MUSTER_ERR_CORRUPT)
        return status;
    mst_put_string(&self->survey->damaged, folder);
    mst_put_string(&self->survey->damaged, error->text);
    return MUSTER_OK;
}

/* Two jobs that save at once may take the same number. */
static int by_age(const void *left, const void *right)
{
    const mst_head *one = left, *other = right;
    if (one->sequence != other->sequence)
        return one->sequence < other->sequence ? -1 : 1;
    if (one->time_ms != other->time_ms)
        return one->time_ms < other->time_ms ? -1 : 1;
    return strcmp(one->name, other->name);
}

muster_status mst_survey_take(mst_survey *survey, mst_files *files, mst_error *error)
{
    mst_buffer listing = {0};
    MST_TRY(
        mst_file_call_run(mst_file_call_create(files, MST_FILE_LIST, "%s", ""), &listing, error));
    surveyor self = {survey, .files = files};
    char name[MST_NAME_ROOM];
    mst_file_entry entry;
    for (mst_reader rest = mst_reader_of(listing.data, listing.size);
         mst_get_file_entry(&rest, &entry);)
        if (entry.folder && mst_name_of_folder(name, entry.name))
            mst_put(&self.folders, &entry.name, sizeof entry.name);
    const mst_file_series heads = {MST_ITEM_COUNT(const char *, self.folders), MST_HEAD_BYTES_MAX,
                                   make_read, take_head, &self};
    muster_status status = mst_files_run_series(files, &heads, error);
    if (self.folders.failed || survey->heads.failed || survey->damaged.failed)
        status = mst_no_memory(error);
    mst_buffer_free(&self.folders);
    mst_buffer_free(&listing);
    if (survey->heads.size)
        qsort(survey->heads.data, MST_ITEM_COUNT(mst_head, survey->heads), sizeof(mst_head),
              by_age);
    return status;
}

void mst_survey_free(mst_survey *survey)
{
    mst_buffer_free(&survey->heads);
    mst_buffer_free(&survey->damaged);
}

void mst_put_survey_json(mst_buffer *json, const mst_survey *survey)
{
    mst_put_text(json, "{\"checkpoints\":[");
    for (size_t i = 0; i < MST_ITEM_COUNT(mst_head, survey->heads); i++) {
        mst_put_text(json, "%s{", i ? "," : "");
        mst_put_head_json(json, &MST_ITEMS(mst_head, survey->heads)[i]);
        mst_put_text(json, "}");
    }
    mst_put_text(json, "],\"damaged\":[");
    for (mst_reader rest = mst_reader_of(survey->damaged.data, survey->damaged.size); rest.size;) {
        char name[MST_NAME_ROOM];
        mst_name_of_folder(name, mst_get_string(&rest));
        mst_put_json_field(json, "{\"name\":", *name ? name : NULL);
        mst_put_json_field(json, ",\"error\":", mst_get_string(&rest));
        mst_put_text(json, "}%s", rest.size ? "," : "");
    }
    mst_put_text(json, "]}");
}

/* ---- The newest ------------------------------------------------------------------------------ */

static muster_status manifest_time(mst_files *files, const char *folder, int64_t *ns,
                                   mst_error *error)
{
    mst_buffer listing = {0};
    MST_TRY(mst_file_call_run(mst_file_call_create(files, MST_FILE_LIST, "%s", folder), &listing,
                              error));
    *ns = 0;
    mst_file_entry entry;
    for (mst_reader rest = mst_reader_of(listing.data, listing.size);
         mst_get_file_entry(&rest, &entry);)
        *ns = strcmp(entry.name, MST_MANIFEST) == 0 ? entry.changed_ns : *ns;
    mst_buffer_free(&listing);
    return MUSTER_OK;
}

/* A damaged manifest has lost its number. To pass it over might roll a job back without a word, so
 * that is done only if its file is older than the newest good one's. */
static muster_status check_damaged(mst_files *files, mst_reader damaged, const char *newest,
                                   mst_error *error)
{
    char folder[MST_NAME_ROOM];
    int64_t good_ns = 0, its_ns;
    if (damaged.size && newest) {
        mst_folder_of_name(folder, newest);
        MST_TRY(manifest_time(files, folder, &good_ns, error));
    }
    while (damaged.size) {
        MST_TRY(manifest_time(files, mst_get_string(&damaged), &its_ns, error));
        const char *why = mst_get_string(&damaged);
        if (its_ns >= good_ns)
            return mst_fail(error, MUSTER_ERR_CORRUPT,
                            "%s, and it may be the newest: remove it, or load another by name",
                            why);
    }
    return MUSTER_OK;
}

static muster_status find_newest(mst_files *files, char name[MST_NAME_ROOM], mst_error *error)
{
    mst_survey all = {0};
    muster_status status = mst_survey_take(&all, files, error);
    size_t count = MST_ITEM_COUNT(mst_head, all.heads);
    if (count)
        memcpy(name, MST_ITEMS(mst_head, all.heads)[count - 1].name, MST_NAME_ROOM);
    if (status == MUSTER_OK)
        status = check_damaged(files, mst_reader_of(all.damaged.data, all.damaged.size),
                               count ? name : NULL, error);
    mst_survey_free(&all);
    if (status == MUSTER_OK && !count)
        return mst_fail(error, MUSTER_ERR_NOT_FOUND, "there is no checkpoint");
    return status;
}

/* ---- One ------------------------------------------------------------------------------------- */

/* In one request, so that it is all of one save. `bytes` is a guess, and becomes its size. */
static muster_status try_reading(mst_buffer *record, mst_files *files, const char *folder,
                                 uint64_t *bytes, mst_error *error)
{
    mst_head head;
    mst_file_call *call = read_manifest(files, folder, *bytes);
    mst_file_call_start(call);
    muster_status status = mst_file_call_wait(call, error);
    if (status == MUSTER_OK)
        status = parse_head(&call->own, folder, &head, error);
    if (status == MUSTER_OK && (*bytes = call->request.base.size) > call->own.size)
        status = MUSTER_PENDING;
    if (status == MUSTER_OK)
        mst_put(record, call->own.data, call->own.size);
    mst_file_call_release(call);
    return status;
}

static muster_status put_text(mst_buffer *record, mst_files *files, const char *name,
                              mst_error *error)
{
    char folder[MST_NAME_ROOM];
    mst_folder_of_name(folder, name);
    uint64_t bytes = FIRST_READ;
    for (int tries = 0; tries < TRIES && bytes <= MST_MANIFEST_MAX; tries++) {
        muster_status status = try_reading(record, files, folder, &bytes, error);
        if (status == MUSTER_ERR_NOT_FOUND)
            return mst_put_plain_manifest(record, files, name, error);
        if (status != MUSTER_PENDING)
            return status;
    }
    return mst_fail(error, MUSTER_ERR_CORRUPT, "%s/" MST_MANIFEST ": it %s", folder,
                    bytes > MST_MANIFEST_MAX ? "is larger than 1 GiB" : "keeps growing");
}

static muster_status put_named(mst_buffer *record, mst_files *files, const char *name,
                               mst_error *error)
{
    mst_buffer_clear(record);
    mst_put_string(record, name);
    if (put_text(record, files, name, error))
        return mst_error_within(error, "checkpoint \"%s\"", name);
    return record->failed ? mst_no_memory(error) : MUSTER_OK;
}

/* The name may have been meant as a path. */
static muster_status put_as_typed(mst_buffer *record, mst_files *files, const char *name,
                                  mst_error *error)
{
    char bare[MST_NAME_ROOM];
    muster_status status = put_named(record, files, name, error);
    if (status == MUSTER_ERR_NOT_FOUND && mst_name_without_slashes(bare, name)) {
        name = bare;
        status = put_named(record, files, name, error);
    }
    if (status == MUSTER_ERR_NOT_FOUND && strchr(name, '/'))
        return mst_fail(error, status,
                        "%s; a name is not a path, so for a folder elsewhere, open its parent as "
                        "the store",
                        error->text);
    return status;
}

muster_status mst_put_found(mst_buffer *record, mst_files *files, const char *name,
                            mst_error *error)
{
    if (name)
        return put_as_typed(record, files, name, error);
    char newest[MST_NAME_ROOM];
    MST_TRY(find_newest(files, newest, error));
    return put_named(record, files, newest, error);
}

muster_status mst_get_found(mst_reader record, mst_manifest *manifest, mst_error *error)
{
    char name[MST_NAME_ROOM], folder[MST_NAME_ROOM];
    snprintf(name, sizeof name, "%s", mst_get_string(&record));
    mst_folder_of_name(folder, name);
    if (mst_manifest_read(manifest, record, error))
        return mst_error_within(error, "checkpoint \"%s\": %s/" MST_MANIFEST, name, folder);
    memcpy(manifest->head.name, name, sizeof name);
    return MUSTER_OK;
}
