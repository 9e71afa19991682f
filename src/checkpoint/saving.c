#include "checkpoint/saving.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/chunks.h"
#include "checkpoint/lines.h"
#include "checkpoint/removal.h"
#include "checkpoint/survey.h"
#include "store/conditional.h"
#include "store/upload.h"

enum {
    MANIFEST_TRIES = 64 /* each that fails has lost to another save of the same name */
};

static mst_saving *self_of(mst_store_job *job)
{
    return MST_OWNER(job, mst_saving, job);
}

mst_saving *mst_saving_create(mst_store *store, const char *name, size_t count)
{
    mst_saving *self = calloc(1, sizeof *self + count * sizeof *self->copies);
    if (!self)
        return NULL;
    mst_files_open(&self->job.files, store, MUSTER_FOREVER);
    snprintf(self->name, sizeof self->name, "%s", name);
    mst_folder_of_name(self->folder, name);
    self->count = count;
    return self;
}

static void free_memory(mst_saving *self)
{
    for (size_t i = 0; i < self->count; i++)
        mst_state_copy_free(&self->copies[i]);
    mst_planned_files_free(&self->files);
    mst_buffer_free(&self->share);
    mst_buffer_free(&self->shares);
}

void mst_saving_destroy(mst_saving *saving)
{
    mst_files_close(&saving->job.files);
    free_memory(saving);
    mst_buffer_free(&saving->data);
    free(saving);
}

/* ---- The mark -------------------------------------------------------------------------------- */

static mst_file_call *on_mark(mst_saving *self, mst_file_action action)
{
    return mst_file_call_create(&self->job.files, action, "%s/%s/" MST_RUNNING_MARK, self->folder,
                                self->save);
}

static muster_status check_mark(mst_saving *self, mst_error *error)
{
    muster_status status =
        mst_file_call_run(mst_file_call_range(on_mark(self, MST_FILE_READ), 0, 1), NULL, error);
    if (status != MUSTER_ERR_NOT_FOUND)
        return status;
    return mst_fail(error, MUSTER_ERR_EXPIRED,
                    "%s/%s is gone: it was pruned, or the ranks do not all see the same store",
                    self->folder, self->save);
}

static muster_status renew_mark(void *user, mst_error *error)
{
    mst_saving *self = user;
    if (mst_now() - self->renewed_at < MST_RENEWAL_TIME)
        return MUSTER_OK;
    self->renewed_at = mst_now();
    MST_TRY(check_mark(self, error));
    return mst_file_call_run(on_mark(self, MST_FILE_MARK), NULL, error);
}

/* ---- Writing --------------------------------------------------------------------------------- */

muster_status mst_saving_sum(mst_store_job *job, mst_error *error)
{
    mst_saving *self = self_of(job);
    if (self->rank == 0)
        mst_new_save_name(self->save);
    size_t opening = mst_begin_blob(&self->share);
    mst_put_string(&self->share, self->save);
    mst_end_blob(&self->share, opening);
    for (size_t i = 0; i < self->count; i++)
        MST_TRY(mst_state_copy_sum(&self->copies[i], &job->files.canceled, &self->share, error));
    return self->rank ? MUSTER_OK : mst_file_call_run(on_mark(self, MST_FILE_MARK), NULL, error);
}

static muster_status plan(mst_saving *self, mst_gathering *all, mst_error *error)
{
    MST_TRY(mst_gathering_open(all, &self->shares, self->ranks, error));
    const char *save = mst_get_string(&all->opening);
    if (!mst_is_save_name(save))
        return mst_fail(error, MUSTER_ERR_TRANSPORT, "rank 0 has not named the save");
    memcpy(self->save, save, MST_SAVE_ROOM);
    MST_TRY(mst_plan_save(all, self->rank, self->copies, self->count, &self->files, error));
    mst_buffer_clear(&self->share);
    for (const mst_state_copy *copy = self->copies; copy != self->copies + self->count; copy++)
        mst_put_blob(&self->share, copy->lines.data, copy->lines.size);
    return self->share.failed ? mst_no_memory(error) : MUSTER_OK;
}

static muster_status write_file(mst_saving *self, const mst_planned_file *file, mst_error *error)
{
    char path[MST_NAME_ROOM + MST_SAVE_ROOM + sizeof file->name];
    snprintf(path, sizeof path, "%s/%s/%s", self->folder, self->save, file->name);
    const mst_upload upload = {path,
                               mst_reader_of(file->header.data, file->header.size),
                               MST_ITEMS(struct iovec, file->runs),
                               MST_ITEM_COUNT(struct iovec, file->runs),
                               file->hold,
                               renew_mark,
                               self};
    return mst_files_upload(&self->job.files, &upload, error);
}

muster_status mst_saving_write(mst_store_job *job, mst_error *error)
{
    mst_saving *self = self_of(job);
    mst_gathering all;
    muster_status status = plan(self, &all, error);
    mst_gathering_free(&all);
    MST_TRY(status);
    self->renewed_at = mst_now();
    if (self->rank && self->files.size)
        MST_TRY(check_mark(self, error));
    for (size_t i = 0; i < MST_ITEM_COUNT(mst_planned_file, self->files); i++)
        MST_TRY(write_file(self, &MST_ITEMS(mst_planned_file, self->files)[i], error));
    return MUSTER_OK;
}

/* ---- Committing ------------------------------------------------------------------------------ */

typedef struct commit {
    mst_saving *saving;
    mst_buffer body;
    mst_manifest manifest;
    char replaced[MST_SAVE_ROOM]; /* or "" */
} commit;

static muster_status gather_body(commit *self, mst_error *error)
{
    const mst_saving *saving = self->saving;
    mst_reader all = mst_reader_of(saving->shares.data, saving->shares.size),
               *rests = calloc((size_t)saving->ranks, sizeof *rests);
    if (!rests)
        return mst_no_memory(error);
    for (int rank = 0; rank < saving->ranks; rank++)
        rests[rank] = mst_get_blob(&all);
    if (saving->data.size)
        mst_put_data_line(&self->body, &saving->data);
    for (size_t i = 0; i < saving->count; i++)
        for (int rank = 0; rank < saving->ranks; rank++) {
            mst_reader lines = mst_get_blob(&rests[rank]);
            mst_put(&self->body, lines.data, lines.size);
            all.failed |= rests[rank].failed;
        }
    free(rests);
    if (self->body.failed || saving->shares.failed)
        return mst_no_memory(error);
    return all.failed ? mst_fail(error, MUSTER_ERR_TRANSPORT, "a rank has not listed its files")
                      : MUSTER_OK;
}

static muster_status take_number(commit *self, mst_error *error)
{
    mst_head *head = &self->manifest.head;
    mst_survey all = {0};
    muster_status status = mst_survey_take(&all, &self->saving->job.files, error);
    head->sequence = 1;
    head->time_ms = (uint64_t)(mst_time_on(CLOCK_REALTIME) / MST_MS);
    for (size_t i = 0; i < MST_ITEM_COUNT(mst_head, all.heads); i++) {
        const mst_head *other = &MST_ITEMS(mst_head, all.heads)[i];
        head->sequence = MST_MIN(other->sequence + 1, (UINT64_C(1) << 53) - 1);
        if (strcmp(other->name, head->name) == 0)
            memcpy(self->replaced, other->save, MST_SAVE_ROOM);
    }
    mst_survey_free(&all);
    return status;
}

static int by_name(const void *one, const void *other)
{
    return strcmp(one, other);
}

/* Every rank says that it has written its files, but perhaps not where we look. */
static muster_status check_files(commit *self, mst_error *error)
{
    mst_saving *saving = self->saving;
    mst_stored_file *files = MST_ITEMS(mst_stored_file, self->manifest.files);
    size_t count = MST_ITEM_COUNT(mst_stored_file, self->manifest.files), found = 0;
    if (!count)
        return MUSTER_OK;
    mst_buffer listing = {0};
    MST_TRY(mst_file_call_run(mst_file_call_create(&saving->job.files, MST_FILE_LIST, "%s/%s",
                                                   saving->folder, saving->save),
                              &listing, error));
    qsort(files, count, sizeof *files, by_name);
    mst_file_entry entry;
    for (mst_reader rest = mst_reader_of(listing.data, listing.size);
         mst_get_file_entry(&rest, &entry);) {
        const mst_stored_file *file = bsearch(entry.name, files, count, sizeof *files, by_name);
        found += file && file->bytes == entry.bytes;
    }
    mst_buffer_free(&listing);
    if (found < count)
        return mst_fail(error, MUSTER_ERR_IO, "%zu of the %zu files in %s/%s are missing or short",
                        count - found, count, saving->folder, saving->save);
    return MUSTER_OK;
}

/* S3 may yet carry out a request that has failed here. A directory does not. */
static bool has_surely_failed(mst_saving *saving)
{
    mst_head head;
    mst_error error;
    if (mst_files_on_s3(&saving->job.files))
        return false;
    return mst_read_head(&saving->job.files, saving->folder, &head, &error)
               ? error.status == MUSTER_ERR_NOT_FOUND
               : strcmp(head.save, saving->save) != 0;
}

static mst_file_call *make_replacement(const char *path, void *user)
{
    const commit *self = user;
    mst_saving *saving = self->saving;
    char temp[MST_NAME_ROOM + MST_SAVE_ROOM + sizeof MST_MANIFEST_TEMP];
    snprintf(temp, sizeof temp, "%s/%s/" MST_MANIFEST_TEMP, saving->folder, saving->save);
    mst_file_call *call = mst_file_call_create(&saving->job.files, MST_FILE_REPLACE, "%s", path);
    if (call)
        mst_put_manifest(&call->own, self->manifest.head,
                         mst_reader_of(self->body.data, self->body.size));
    saving->may_be_named = true;
    return mst_file_call_with(call, temp);
}

/* BUSY if another writer has come between. */
static muster_status write_manifest(commit *self, mst_error *error)
{
    mst_saving *saving = self->saving;
    MST_TRY(check_mark(saving, error));
    MST_TRY(check_files(self, error));
    char path[MST_NAME_ROOM + sizeof MST_MANIFEST];
    snprintf(path, sizeof path, "%s/" MST_MANIFEST, saving->folder);
    muster_status status =
        mst_files_change(&saving->job.files, path, make_replacement, self, error);
    if (status != MUSTER_OK && status != MUSTER_ERR_CANCELED && has_surely_failed(saving))
        saving->may_be_named = false;
    return status;
}

/* The manifest is read as a load would, so that none is written which cannot be. */
static muster_status publish(commit *self, mst_error *error)
{
    MST_TRY(gather_body(self, error));
    if (self->body.size > MST_MANIFEST_MAX - MST_HEAD_BYTES_MAX)
        return mst_fail(error, MUSTER_ERR_LIMIT,
                        "the boxes and values need a manifest of more than 1 GiB");
    if (mst_manifest_read_body(&self->manifest, mst_reader_of(self->body.data, self->body.size),
                               error)) {
        error->status = error->status == MUSTER_ERR_CORRUPT ? MUSTER_ERR_LIMIT : error->status;
        return mst_error_within(error, "the format cannot describe these states");
    }
    MST_TRY(take_number(self, error));
    mst_saving *saving = self->saving;
    MST_TRY(mst_overtake_saves(&saving->job.files, saving->folder, saving->save, error));
    muster_status status = MUSTER_ERR_BUSY;
    for (int tries = 0; status == MUSTER_ERR_BUSY && tries < MANIFEST_TRIES; tries++)
        status = write_manifest(self, error);
    return status ? status : check_mark(saving, error);
}

muster_status mst_saving_commit(mst_store_job *job, mst_error *error)
{
    mst_saving *saving = self_of(job);
    commit self = {saving,
                   .manifest.head = {MST_CHECKPOINT_VERSION, .ranks = (uint64_t)saving->ranks,
                                     .chunk_bytes = MST_CHUNK_BYTES}};
    memcpy(self.manifest.head.name, saving->name, MST_NAME_ROOM);
    memcpy(self.manifest.head.save, saving->save, MST_SAVE_ROOM);
    muster_status status = publish(&self, error);
    mst_buffer_free(&self.body);
    mst_manifest_free(&self.manifest);
    MST_TRY(status);
    job->files.timeout_ms = job->files.store->tiers->settings->timeout_ms;
    saving->committed = true;
    if (mst_file_call_run(on_mark(saving, MST_FILE_REMOVE), NULL, error) ||
        (*self.replaced && mst_remove_replaced(&job->files, saving->folder, self.replaced, error)))
        mst_log(MST_WARN, "checkpoint \"%s\" is saved, but has left files to prune: %s",
                saving->name, error->text);
    return MUSTER_OK;
}

muster_status mst_saving_end(mst_store_job *job, mst_error *error)
{
    mst_saving *self = self_of(job);
    char prefix[32] = "";
    free_memory(self);
    if (self->rank)
        snprintf(prefix, sizeof prefix, MST_RANK_PREFIX, self->rank);
    job->files.timeout_ms = job->files.store->tiers->settings->timeout_ms;
    if (*self->save && !self->may_be_named &&
        mst_discard_save(&job->files, self->folder, self->save, prefix, error))
        mst_log(MST_INFO, "a failed save of \"%s\" has left files to prune: %s", self->name,
                error->text);
    return MUSTER_OK;
}
