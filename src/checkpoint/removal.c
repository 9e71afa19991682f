#include "checkpoint/removal.h"

#include <stdio.h>
#include <string.h>

#include "checkpoint/survey.h"
#include "store/conditional.h"
#include "store/upload.h"

typedef struct sweep {
    mst_files *files;
    const char *folder, *save;
    mst_pruning *pruning;
    bool
        once_named; /* so files that are new do not spare it, as they do one that is being copied */

    char path[MST_NAME_ROOM + MST_SAVE_ROOM];
    mst_buffer listing, victims; /* the second of mst_file_entry */
} sweep;

static muster_status list(mst_files *files, const char *path, mst_buffer *listing, mst_error *error)
{
    return mst_file_call_run(mst_file_call_create(files, MST_FILE_LIST, "%s", path), listing,
                             error);
}

static muster_status remove_if_empty(mst_files *files, const char *path, mst_error *error)
{
    return mst_files_on_s3(files)
               ? MUSTER_OK
               : mst_file_call_run(mst_file_call_create(files, MST_FILE_RMDIR, "%s", path), NULL,
                                   error);
}

/* ---- One save -------------------------------------------------------------------------------- */

static bool is_ours(const mst_file_entry *entry)
{
    return !entry->folder &&
           (!strcmp(entry->name, MST_RUNNING_MARK) || !strcmp(entry->name, MST_MANIFEST_TEMP) ||
            (!strncmp(entry->name, "rank", 4) && mst_has_suffix(entry->name, MST_TENSORS_SUFFIX)));
}

static muster_status find_victims(sweep *self, const char *prefix, mst_error *error)
{
    *stpcpy(self->path, self->folder) = '/';
    memcpy(self->path + strlen(self->folder) + 1, self->save, MST_SAVE_ROOM);
    MST_TRY(list(self->files, self->path, &self->listing, error));
    mst_file_entry entry;
    for (mst_reader rest = mst_reader_of(self->listing.data, self->listing.size);
         mst_get_file_entry(&rest, &entry);)
        if (is_ours(&entry) && strncmp(entry.name, prefix, strlen(prefix)) == 0)
            mst_put(&self->victims, &entry, sizeof entry);
    return self->victims.failed ? mst_no_memory(error) : MUSTER_OK;
}

static mst_file_call *make_removal(size_t index, void *user)
{
    const sweep *self = user;
    return mst_file_call_create(self->files, MST_FILE_REMOVE, "%s/%s", self->path,
                                MST_ITEMS(mst_file_entry, self->victims)[index].name);
}

/* A user who may not list uploads leaves them to the bucket's own rules. */
static muster_status remove_victims(sweep *self, mst_error *error)
{
    const mst_file_series removals = {MST_ITEM_COUNT(mst_file_entry, self->victims),
                                      .make = make_removal, .user = self};
    for (size_t i = 0; i < removals.count; i++) {
        const mst_file_entry *victim = &MST_ITEMS(mst_file_entry, self->victims)[i];
        self->pruning->bytes += victim->bytes;
        if (victim->bytes || !mst_has_suffix(victim->name, MST_TENSORS_SUFFIX) ||
            !mst_files_abort_uploads(self->files, self->path, victim->name, error))
            continue;
        if (error->status != MUSTER_ERR_DENIED)
            return error->status;
        mst_log(MST_WARN, "the parts of an upload may be left: %s", error->text);
    }
    MST_TRY(mst_files_run_series(self->files, &removals, error));
    self->pruning->removed += removals.count != 0;
    MST_TRY(remove_if_empty(self->files, self->path, error));
    return remove_if_empty(self->files, self->folder, error);
}

static muster_status end_sweep(sweep *self, muster_status status)
{
    mst_buffer_free(&self->listing);
    mst_buffer_free(&self->victims);
    return status;
}

muster_status mst_discard_save(mst_files *files, const char *folder, const char *save,
                               const char *prefix, mst_error *error)
{
    sweep self = {files, folder, save, .pruning = &(mst_pruning){0}};
    muster_status status = find_victims(&self, prefix, error);
    return end_sweep(&self, status ? status : remove_victims(&self, error));
}

static bool shows_life(const sweep *self)
{
    int64_t now_ms = mst_time_on(CLOCK_REALTIME) / MST_MS;
    for (size_t i = 0; i < MST_ITEM_COUNT(mst_file_entry, self->victims); i++) {
        const mst_file_entry *file = &MST_ITEMS(mst_file_entry, self->victims)[i];
        if ((!self->once_named || strcmp(file->name, MST_RUNNING_MARK) == 0) &&
            MST_MAX(now_ms - file->changed_ns / MST_MS, 0) < self->pruning->grace_ms)
            return true;
    }
    return false;
}

/* A damaged manifest may name any save. The listing makes an NFS client drop what it has cached of
 * the folder. */
static muster_status may_be_named(const sweep *self, bool *named, mst_error *error)
{
    mst_head head;
    MST_TRY(list(self->files, self->folder, NULL, error));
    muster_status status = mst_read_head(self->files, self->folder, &head, error);
    *named =
        status == MUSTER_OK ? strcmp(head.save, self->save) == 0 : status != MUSTER_ERR_NOT_FOUND;
    return status == MUSTER_ERR_NOT_FOUND || status == MUSTER_ERR_CORRUPT ? MUSTER_OK : status;
}

/* The mark goes first. A save that wakes up after that fails, and writes no manifest. But a folder
 * that was empty may be a new save's, which has made its mark since. */
static muster_status remove_if_dead(sweep *self, mst_error *error)
{
    MST_TRY(find_victims(self, "", error));
    if (shows_life(self)) {
        self->pruning->spared++;
        return MUSTER_OK;
    }
    bool named;
    if (self->victims.size)
        MST_TRY(mst_file_call_run(
            mst_file_call_create(self->files, MST_FILE_REMOVE, "%s/" MST_RUNNING_MARK, self->path),
            NULL, error));
    MST_TRY(may_be_named(self, &named, error));
    return named ? MUSTER_OK : remove_victims(self, error);
}

muster_status mst_remove_replaced(mst_files *files, const char *folder, const char *save,
                                  mst_error *error)
{
    sweep self = {files, folder, save, &(mst_pruning){.grace_ms = MST_GRACE_MS},
                  .once_named = true};
    return end_sweep(&self, remove_if_dead(&self, error));
}

/* ---- Folders --------------------------------------------------------------------------------- */

/* `except` is a save to leave alone, or "". */
static muster_status each_save(sweep how, const char *except,
                               muster_status (*visit)(sweep *self, mst_error *error),
                               mst_error *error)
{
    mst_buffer listing = {0};
    muster_status status = list(how.files, how.folder, &listing, error);
    mst_file_entry entry;
    for (mst_reader rest = mst_reader_of(listing.data, listing.size);
         status == MUSTER_OK && mst_get_file_entry(&rest, &entry);) {
        sweep self = how;
        self.save = entry.name;
        if (entry.folder && mst_is_save_name(entry.name) && strcmp(entry.name, except) != 0)
            status = end_sweep(&self, visit(&self, error));
    }
    mst_buffer_free(&listing);
    return status;
}

/* Another user's save may be closed to us. */
static muster_status remove_temp(sweep *self, mst_error *error)
{
    muster_status status = mst_file_call_run(mst_file_call_create(self->files, MST_FILE_REMOVE,
                                                                  "%s/%s/" MST_MANIFEST_TEMP,
                                                                  self->folder, self->save),
                                             NULL, error);
    return status == MUSTER_ERR_DENIED ? MUSTER_OK : status;
}

muster_status mst_overtake_saves(mst_files *files, const char *folder, const char *save,
                                 mst_error *error)
{
    return mst_files_on_s3(files)
               ? MUSTER_OK
               : each_save((sweep){files, .folder = folder}, save, remove_temp, error);
}

static mst_file_call *make_retraction(const char *path, void *files)
{
    return mst_file_call_create(files, MST_FILE_RETRACT, "%s", path);
}

/* A save that replaces the manifest meanwhile counts as having come after the removal. */
muster_status mst_remove_checkpoint(mst_files *files, const char *name, mst_error *error)
{
    char folder[MST_NAME_ROOM];
    mst_head head;
    mst_folder_of_name(folder, name);
    muster_status status = mst_read_head(files, folder, &head, error);
    if (status == MUSTER_ERR_NOT_FOUND)
        return mst_fail(error, status, "there is no checkpoint \"%s\"", name);
    if (status != MUSTER_OK && status != MUSTER_ERR_CORRUPT)
        return status;
    char path[MST_NAME_ROOM + sizeof MST_MANIFEST];
    snprintf(path, sizeof path, "%s/" MST_MANIFEST, folder);
    status = mst_files_change(files, path, make_retraction, files, error);
    if (status != MUSTER_OK && status != MUSTER_ERR_BUSY)
        return status;
    mst_pruning pruning = {.grace_ms = MST_GRACE_MS};
    return each_save((sweep){files, folder, .pruning = &pruning, .once_named = true}, "",
                     remove_if_dead, error);
}

static muster_status prune_folder(mst_files *files, const char *folder, mst_pruning *pruning,
                                  mst_error *error)
{
    mst_head head = {0};
    muster_status status = mst_read_head(files, folder, &head, error);
    if (status == MUSTER_ERR_CORRUPT || (status == MUSTER_ERR_DENIED && !mst_files_on_s3(files)))
        return MUSTER_OK;
    if (status != MUSTER_OK && status != MUSTER_ERR_NOT_FOUND)
        return status;
    return each_save((sweep){files, folder, .pruning = pruning}, head.save, remove_if_dead, error);
}

muster_status mst_prune(mst_files *files, mst_pruning *pruning, mst_error *error)
{
    mst_buffer listing = {0};
    muster_status status = list(files, "", &listing, error);
    char name[MST_NAME_ROOM];
    mst_file_entry entry;
    for (mst_reader rest = mst_reader_of(listing.data, listing.size);
         status == MUSTER_OK && mst_get_file_entry(&rest, &entry);)
        if (entry.folder && mst_name_of_folder(name, entry.name))
            status = prune_folder(files, entry.name, pruning, error);
    mst_buffer_free(&listing);
    return status;
}
