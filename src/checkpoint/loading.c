#include "checkpoint/loading.h"

#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/survey.h"
#include "checkpoint/wrong_store.h"

static mst_loading *self_of(mst_store_job *job)
{
    return MST_OWNER(job, mst_loading, job);
}

mst_loading *mst_loading_create(mst_store *store, const char *name, size_t count)
{
    mst_loading *self = calloc(1, sizeof *self + count * sizeof *self->states);
    if (!self)
        return NULL;
    mst_files_open(&self->job.files, store, MUSTER_FOREVER);
    snprintf(self->name, sizeof self->name, "%s", name ? name : "");
    self->count = count;
    return self;
}

void mst_loading_destroy(mst_loading *loading)
{
    mst_files_close(&loading->job.files);
    if (loading->fetch.window)
        mst_hold_release(&loading->fetch.window->hold);
    for (size_t i = 0; i < loading->count; i++) {
        mst_buffer_free(&loading->states[i].pools);
        mst_buffer_free(&loading->states[i].values);
    }
    mst_buffer_free(&loading->found);
    mst_buffer_free(&loading->shares);
    mst_load_plan_free(&loading->plan);
    mst_manifest_free(&loading->manifest);
    free(loading);
}

muster_status mst_loading_find(mst_store_job *job, mst_error *error)
{
    mst_loading *self = self_of(job);
    muster_status status =
        mst_put_found(&self->found, &job->files, *self->name ? self->name : NULL, error);
    return mst_explain_not_found(&job->files, status, error);
}

muster_status mst_loading_plan(mst_store_job *job, mst_error *error)
{
    mst_loading *self = self_of(job);
    mst_gathering all;
    const mst_load_query query = {&self->manifest, &all,         self->rank,
                                  self->flags,     self->states, self->count};
    mst_buffer_free(&self->found);
    bool failed = mst_gathering_open(&all, &self->shares, self->ranks, error) ||
                  mst_get_found(all.opening, &self->manifest, error) ||
                  mst_plan_load(&self->plan, &query, error);
    mst_gathering_free(&all);
    mst_buffer_free(&self->shares);
    return failed ? error->status : MUSTER_OK;
}

void mst_loading_set_window(mst_loading *loading, muster_pool *window)
{
    window->hold.count++;
    loading->fetch =
        (mst_fetch){&loading->job.files, &loading->manifest, loading->plan.reads, .window = window};
}

muster_status mst_loading_fetch(mst_store_job *job, mst_error *error)
{
    mst_loading *self = self_of(job);
    return mst_fetch_round(&self->fetch, self->round++, error);
}
