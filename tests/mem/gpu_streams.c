/* MUSTER_STREAM: operations wait for the application's kernels. */
#include "support/gpu.h"

#include "mem/pool.h"
#include "support/tier.h"

enum {
    FINAL = 7 /* the salt of what a kernel computes */
};

/* ---- Order ----------------------------------------------------------------------------------- */

typedef struct compute {
    side *team;
    tiered kv, results; /* what a kernel leaves in `kv` */
    mst_cuda_stream stream;
    muster_options options;
    atomic_bool go[4];
} compute;

static compute *start_compute(void)
{
    compute *self = job_keep(sizeof *self);
    self->team = gpu_team("13.0");
    muster_pool_params shape = {
        .model = "m", .order = "LKBTH", .total_layers = 4, .total_heads = 12};
    self->kv = tiered_make(self->team, ON_GPU, 1, shape);
    shape.name = "results";
    self->results = tiered_make(self->team, ON_GPU, FINAL, shape);
    self->stream = gpu_stream();
    self->options = *OPTIONS(.flags = MUSTER_STREAM, .cuda_stream = self->stream);
    return self;
}

static void queue_layer(compute *self, uint32_t layer, const tiered *to, const tiered *from)
{
    gpu_copy_when(self->stream, &self->go[layer], muster_pool_at(to->pool, 0, layer, 0, 0, 0),
                  muster_pool_at(from->pool, 0, layer, 0, 0, 0), tiered_bytes(to) / 4);
}

static void finish_compute(compute *self)
{
    for (size_t layer = 0; layer < 4; layer++)
        self->go[layer] = true;
    expect(!gpu.cuda.drain_stream(self->stream) && !gpu.cuda.destroy_stream(self->stream));
}

static void an_offload_and_a_put_wait_for_the_kernel_that_fills_the_block(void)
{
    compute *self = start_compute();
    side *there = side_open("there", 1, job.size);
    cache theirs = CACHE(there, 2, .model = "m", .total_layers = 4, .total_heads = 12);
    side_connect(self->team, there);
    expect_ok(muster_store_open(self->team->worker, "store", job_folder()));
    expect_ok(muster_store_open(there->worker, "store", job_folder()));
    for (uint32_t layer = 0; layer < 4; layer++)
        queue_layer(self, layer, &self->kv, &self->results);
    muster_request *offload, *put;
    muster_key key = {1, 2};
    expect_ok(muster_offload(self->team->group, "there", MOVE(KV(1), KV(2)), 1, &self->options,
                             &offload));
    expect_ok(muster_put(self->team->group, "store", &(muster_keyed){&key, KV(3)}, 1,
                         &self->options, &put));
    expect_status(muster_wait(offload, 20), MUSTER_PENDING);
    expect_status(muster_wait(put, 0), MUSTER_PENDING);
    finish_compute(self);
    expect_good(offload);
    expect_good(put);
    succeeds(muster_get, there->group, "store", &(muster_keyed){&key, KV(4)}, 1, NULL);
    expect(cache_got_only(&theirs, MOVE(KV(1, 3), KV(2, 4)), FINAL));
}

static void a_load_waits_for_the_kernel_that_reads_its_target(void)
{
    compute *self = start_compute();
    CACHE(self->team, 2, .name = "host", .model = "m", .total_layers = 4, .total_heads = 12);
    for (uint32_t layer = 0; layer < 4; layer++)
        queue_layer(self, layer, &self->results, &self->kv);
    muster_request *load;
    muster_move move = {BLOCKS("host", 1), KV(2)};
    expect_ok(muster_copy(self->team->group, &move, 1, &self->options, &load));
    expect_status(muster_wait(load, 20), MUSTER_PENDING);
    finish_compute(self);
    expect_good(load);
    expect(cache_has_block(tiered_read(&self->results), 2, 1, 2));
    expect(cache_got_only(tiered_read(&self->kv), &move, 2));
}

/* All the marks are made at once, long before their layers are computed. */
static void layers_follow_their_stream(void)
{
    compute *self = start_compute();
    cache host =
        CACHE(self->team, 2, .name = "host", .model = "m", .total_layers = 4, .total_heads = 12);
    muster_request *copy;
    muster_move move = {KV(1), BLOCKS("host", 2)};
    expect_ok(muster_copy(self->team->group, &move, 1, OPTIONS(.flags = MUSTER_LAYERED), &copy));
    for (uint32_t layer = 0; layer < 3; layer++) {
        queue_layer(self, layer, &self->kv, &self->results);
        expect_ok(muster_layers_ready(copy, layer + 1, &self->options));
    }
    expect_ok(muster_layers_ready(copy, 4, NULL));
    for (uint32_t layer = 0; layer < 3; layer++) {
        expect_status(muster_layers_wait(copy, layer + 1, OPTIONS(.timeout_ms = 5)),
                      MUSTER_PENDING);
        self->go[layer] = true;
        expect_ok(muster_layers_wait(copy, layer + 1, &self->options));
        expect(cache_has_tokens(&host, layer, 2 * 4, 4, FINAL, 1 * 4));
    }
    expect_good(copy);
    expect(cache_has_tokens(&host, 3, 2 * 4, 4, 1, 1 * 4));
    finish_compute(self);
}

static void a_stream_that_never_gets_there_times_out(void)
{
    compute *self = start_compute();
    queue_layer(self, 0, &self->kv, &self->results);
    self->options.timeout_ms = 30;
    fails(MUSTER_ERR_TIMEOUT, "waiting for the work on its CUDA stream", muster_copy,
          self->team->group, MOVE(KV(1), KV(2)), 1, &self->options);
    succeeds(muster_copy, self->team->group, MOVE(KV(1), KV(2)), 1, NULL);
    fails(MUSTER_ERR_INVALID, "cuda_stream needs MUSTER_STREAM", muster_copy, self->team->group,
          NULL, 0, OPTIONS(.cuda_stream = self->stream));
    finish_compute(self);
}

/* ---- Default streams: one handle for a stream on each GPU ------------------------------------ */

static mst_cuda_stream default_stream(uintptr_t handle)
{
    return (mst_cuda_stream)handle; /* NOLINT(performance-no-int-to-ptr) */
}

typedef struct late_write {
    side *team;
    tiered kv, results, copy;
    mst_cuda_stream stream;
    atomic_bool go;
    muster_request *request;
} late_write;

/* A kernel on the last GPU will fill `kv`. The copy's target is on the first. */
static late_write *start_late_write(side *team, tier where, mst_cuda_stream stream)
{
    static int count;
    late_write *self = job_keep(sizeof *self);
    int last = gpu.cuda.devices - 1;
    *self = (late_write){.team = team, .stream = stream};
    self->kv = TIERED(team, where, 1, .name = job_text("kv %d", ++count), .device = last);
    self->results =
        TIERED(team, ON_GPU, FINAL, .name = job_text("results %d", count), .device = last);
    self->copy = TIERED(team, ON_GPU, 2, .name = job_text("copy %d", count));
    return self;
}

static void queue_late_write(late_write *self)
{
    expect(gpu.cuda.set_device(self->results.device) == MST_CUDA_OK);
    gpu_copy_when(self->stream, &self->go, self->kv.pool->bases[0], self->results.pool->bases[0],
                  tiered_bytes(&self->kv));
    expect(gpu.cuda.set_device(0) == MST_CUDA_OK);
}

static void submit_copy(late_write *self, uint32_t flags)
{
    expect_ok(muster_copy(
        self->team->group, MOVE(BLOCKS(self->kv.name, 1), BLOCKS(self->copy.name, 2)), 1,
        OPTIONS(.flags = flags | MUSTER_STREAM, .cuda_stream = self->stream), &self->request));
}

static void expect_the_late_bytes(late_write *self)
{
    int current;
    expect(gpu.cuda.get_device(&current) == MST_CUDA_OK && current == 0);
    expect_status(muster_wait(self->request, 20), MUSTER_PENDING);
    self->go = true;
    expect_good(self->request);
    expect(cache_has_block(tiered_read(&self->copy), 2, self->results.image.salt, 1));
}

static void a_default_stream_is_that_of_the_gpu_that_writes_the_pool(void)
{
    side *team = gpu_team("13.0");
    for (uintptr_t handle = 0; handle <= MST_CUDA_PER_THREAD_STREAM; handle++) {
        for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
            late_write *self =
                start_late_write(team, on_gpu ? ON_GPU : ON_HOST, default_stream(handle));
            queue_late_write(self);
            submit_copy(self, 0);
            expect_the_late_bytes(self);
        }
    }
}

/* Only the second rank has a late kernel. It serves between the steps of its own work. */
static void each_rank_of_a_driven_group_waits_for_its_default_stream(void)
{
    side *team = gpu_team("13.0");
    late_write *self = start_late_write(team, ON_GPU, NULL);
    if (team->rank == 1) {
        queue_late_write(self);
        expect_status(muster_serve(team->group, 0), MUSTER_PENDING);
    }
    job_sync();
    if (team->rank == 0) {
        expect_ok(muster_drive(team->group));
        submit_copy(self, 0);
        expect_status(muster_wait(self->request, 50), MUSTER_PENDING);
    }
    job_sync();
    self->go = true;
    if (team->rank == 0)
        expect_good(self->request);
    job_sync();
    if (team->rank == 1)
        expect(cache_has_block(tiered_read(&self->copy), 2, self->results.image.salt, 1));
}

/* As a worker's pinned tensors may be written by a GPU on which it has no pool. */
static void a_driven_rank_without_gpu_pools_waits_too(void)
{
    side *team = gpu_team("13.0");
    PLAIN_CACHE(team, 1);
    atomic_bool go = false;
    muster_request *request;
    char *results = gpu_allocate(1);
    gpu_copy_when(NULL, &go, results, "", 1);
    expect_ok(muster_drive(team->group));
    expect_ok(
        muster_copy(team->group, MOVE(KV(1), KV(2)), 1, OPTIONS(.flags = MUSTER_STREAM), &request));
    expect_status(muster_wait(request, 20), MUSTER_PENDING);
    go = true;
    expect_good(request);
    expect(!gpu.cuda.release(results));
}

static void *mark_all_layers(void *argument)
{
    expect_ok(muster_layers_ready(((late_write *)argument)->request, UINT32_MAX, NULL));
    return NULL;
}

static void layers_follow_a_default_stream_from_any_thread(void)
{
    side *team = gpu_team("13.0");
    for (uintptr_t handle = 0; handle <= MST_CUDA_PER_THREAD_STREAM; handle++) {
        for (int elsewhere = 0; elsewhere < 2; elsewhere++) {
            late_write *self = start_late_write(team, ON_GPU, default_stream(handle));
            pthread_t thread;
            submit_copy(self, MUSTER_LAYERED);
            queue_late_write(self);
            if (elsewhere)
                expect(!pthread_create(&thread, NULL, mark_all_layers, self) &&
                       !pthread_join(thread, NULL));
            else
                mark_all_layers(self);
            expect_the_late_bytes(self);
        }
    }
}

static void a_stream_may_be_of_a_gpu_that_has_no_pool(void)
{
    side *team = gpu_team("13.0");
    cache kv = PLAIN_CACHE(team, 1), copy = CACHE(team, 2, .name = "copy");
    atomic_bool go = false;
    muster_request *request;
    expect(gpu.cuda.set_device(gpu.cuda.devices - 1) == MST_CUDA_OK);
    mst_cuda_stream stream = gpu_stream();
    char *results = gpu_allocate(1);
    gpu_copy_when(stream, &go, results, "", 1);
    expect(gpu.cuda.set_device(0) == MST_CUDA_OK);
    expect_ok(muster_copy(team->group, MOVE(KV(1), BLOCKS("copy", 2)), 1,
                          OPTIONS(.flags = MUSTER_STREAM, .cuda_stream = stream), &request));
    expect_status(muster_wait(request, 20), MUSTER_PENDING);
    go = true;
    expect_good(request);
    expect(cache_has_block(&copy, 2, kv.salt, 1));
    expect(!gpu.cuda.destroy_stream(stream) && !gpu.cuda.release(results));
}

static void a_default_stream_makes_no_context_and_waits_for_no_bystander(void)
{
    side *team = gpu_team("13.0");
    TIERED(team, ON_GPU, 1, .name = "kv", .device = 1);
    CACHE(team, 2, .name = "host");
    const muster_options *options = OPTIONS(.flags = MUSTER_STREAM);
    succeeds(muster_copy, team->group, MOVE(KV(1), BLOCKS("host", 2)), 1, options);
    expect(gpu.standin->contexts == 1 << 1);

    atomic_bool go = false;
    char *results = gpu_allocate(1);
    gpu_copy_when(NULL, &go, results, "", 1);
    expect(gpu.cuda.set_device(1) == MST_CUDA_OK);
    succeeds(muster_copy, team->group, MOVE(KV(1), KV(2)), 1, options);
    go = true;
    expect(!gpu.cuda.set_device(0) && !gpu.cuda.drain_stream(NULL) && !gpu.cuda.release(results));
}

const scene scenes[] = {
    SCENE(an_offload_and_a_put_wait_for_the_kernel_that_fills_the_block, 1, EACH_CARRIER),
    SCENE(a_load_waits_for_the_kernel_that_reads_its_target, 1, 0),
    SCENE(layers_follow_their_stream, 1, 0),
    SCENE(a_stream_that_never_gets_there_times_out, 1, 0),
    SCENE(a_default_stream_is_that_of_the_gpu_that_writes_the_pool, 1, NO_MPI),
    SCENE(each_rank_of_a_driven_group_waits_for_its_default_stream, 2, FIXED | NO_MPI),
    SCENE(a_driven_rank_without_gpu_pools_waits_too, 1, FIXED | FAULTS),
    SCENE(layers_follow_a_default_stream_from_any_thread, 1, NO_MPI),
    SCENE(a_stream_may_be_of_a_gpu_that_has_no_pool, 1, FAULTS),
    SCENE(a_default_stream_makes_no_context_and_waits_for_no_bystander, 1, FAULTS),
    {0},
};
