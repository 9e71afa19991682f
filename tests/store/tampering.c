#include "api/worker.h" /* before the scenes' own names */

#include "store/tampering.h"

static bool find_object(const muster_object *object, void *user)
{
    tampering *self = user;
    if (!strstr(object->name, self->key) || !strstr(object->name, self->shard))
        return true;
    snprintf(self->request.name, sizeof self->request.name, "%s", object->name);
    self->request.room = object->bytes;
    return false;
}

static void on_ended(mst_store_request *request)
{
    mst_loop_notify(MST_OWNER(request, tampering, request)->owner->worker->loop);
}

static bool has_ended(void *request)
{
    return !((mst_store_request *)request)->store;
}

void tampering_run(tampering *self, mst_verb verb)
{
    muster *worker = self->owner->worker;
    self->request.verb = verb;
    mst_loop_enter(worker->loop);
    mst_store_request_start(&self->request,
                            MST_OWNER(worker->context.stores.next, mst_store, node));
    mst_loop_wait(worker->loop, has_ended, &self->request, MST_NEVER);
    mst_loop_leave(worker->loop);
    expect_ok(self->request.status);
}

tampering *take_object(const side *owner, uint64_t number, const char *shard)
{
    tampering *self = job_keep(sizeof *self);
    *self = (tampering){owner, shard, .request.ended = on_ended};
    snprintf(self->key, sizeof self->key, "%016" PRIx64 "%016" PRIx64, key_of(number).high, number);
    expect_ok(muster_store_list(owner->worker, "s", find_object, self, NULL));
    expect(self->request.room > 0);
    self->request.data = job_keep(self->request.room + GROWTH);
    tampering_run(self, MST_PEEK);
    return self;
}
