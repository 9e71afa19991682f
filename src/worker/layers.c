/* The public calls for streaming a transfer layer by layer. */
#include "base/params.h"
#include "worker/worker.h"

muster_status muster_layers_ready(muster_request *request, uint32_t layers,
                                  const muster_options *options)
{
    mst_error *error = mst_thread_error();
    int64_t unused;
    MST_REQUIRE(request);
    MST_TRY(mst_timeout_from(options, 0, &unused, error));
    mst_loop_enter(request->home->loop);
    muster_status status;
    if (!request->ops)
        status = mst_request_result(request, error);
    else if (request->ops->layers_ready)
        status = request->ops->layers_ready(request->owner, layers, error);
    else
        status = mst_fail(error, MUSTER_ERR_INVALID, "a barrier has no layers");
    mst_loop_leave(request->home->loop);
    return status;
}

typedef struct landing {
    muster_request *request;
    uint32_t layers;
    muster_status status;
    mst_error *error;
} landing;

static bool has_landed(void *argument)
{
    landing *self = argument;
    muster_request *request = self->request;
    if (!request->ops)
        self->status = mst_request_result(request, self->error);
    else if (request->ops->layers_landed)
        self->status = request->ops->layers_landed(request->owner, self->layers, self->error);
    else
        self->status = mst_fail(self->error, MUSTER_ERR_INVALID, "a barrier has no layers");
    return self->status != MUSTER_PENDING;
}

muster_status muster_layers_wait(muster_request *request, uint32_t layers,
                                 const muster_options *options)
{
    landing self = {.request = request, .layers = layers, .error = mst_thread_error()};
    int64_t timeout_ms;
    MST_REQUIRE(request);
    MST_TRY(mst_timeout_from(options, MUSTER_FOREVER, &timeout_ms, self.error));
    mst_loop_enter(request->home->loop);
    mst_loop_wait(request->home->loop, has_landed, &self, mst_deadline(timeout_ms));
    mst_loop_leave(request->home->loop);
    return self.status;
}
