/* A group from a generation of a roster. */
#include "group/group.h"
#include "meet/gather.h"
#include "worker/founding.h"

typedef struct viewing {
    mst_founding founding;
    mst_gather gather;
} viewing;

/* An address goes only to those who dial it, or a thousand members would each read a thousand. */
static muster_status exchange(mst_founding *founding, const mst_buffer *mine, mst_reader *parts,
                              mst_error *error)
{
    mst_gather *gather = &MST_OWNER(founding, viewing, founding)->gather;
    gather->mine = mst_reader_of(mine->data, mine->size);
    if (founding->size == 1) {
        mst_buffer_clear(&gather->heads);
        mst_put(&gather->heads, mine->data, mine->size);
        parts[0] = mst_reader_of(gather->heads.data, gather->heads.size);
        return gather->heads.failed ? mst_no_memory(error) : MUSTER_OK;
    }
    gather->tail = founding->for_children;
    gather->tail_wanted = gather->tail ? founding->group->tree.edges[MST_PARENT].rank : -1;
    gather->deadline = founding->deadline;
    mst_loop_enter(founding->worker->loop);
    muster_status status = mst_gather_run(gather, parts, error);
    mst_loop_leave(founding->worker->loop);
    if (status == MUSTER_ERR_TIMEOUT && founding->refusal.status == MUSTER_ERR_TIMEOUT)
        *error = founding->refusal; /* that is where the time went */
    return status;
}

muster_status muster_group_from_view(muster *worker, const muster_view *view, const char *name,
                                     const muster_options *options, muster_group **group)
{
    MST_REQUIRE(group);
    *group = NULL;
    MST_REQUIRE_OWN(worker);
    MST_REQUIRE(view);
    viewing self = {.founding = {worker, name, .exchange = exchange}};
    mst_loop_enter(worker->loop);
    self.founding.generation = mst_generation_of(worker->meet, view);
    self.gather.generation = mst_generation_of(worker->meet, view);
    mst_loop_leave(worker->loop);
    if (!self.gather.generation)
        return mst_fail(mst_thread_error(), MUSTER_ERR_INVALID,
                        "the view is not the latest that muster_roster_next has given this worker: "
                        "pass that pointer, not a copy");
    self.founding.rank = view->rank;
    self.founding.size = view->count;
    mst_founding_take_options(&self.founding, options);
    muster_status status = mst_found(&self.founding, group, mst_thread_error());

    mst_gather_free(&self.gather);
    mst_loop_enter(worker->loop);
    mst_generation_release(self.gather.generation);
    mst_loop_leave(worker->loop);
    return status;
}
