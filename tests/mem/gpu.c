/* GPU pools. Scenes without STANDIN_ONLY or FAULTS also run on a real GPU: see kit/run. */
#include "support/gpu.h"

#include <stdlib.h>

#include "mem/pool.h"
#include "support/tier.h"

/* ---- Pools ----------------------------------------------------------------------------------- */

static void a_new_pool_is_zeroed_and_all_goes_with_the_worker(void)
{
    side *team = gpu_team("13.0");
    int before = gpu.standin ? gpu.standin->live : 0;
    tiered kv = TIERED(team, ON_GPU, 0, .name = "kv");
    const char *bytes = muster_pool_at(tiered_read(&kv)->pool, 0, 0, 0, 0, 0);
    expect(!bytes[0] && memcmp(bytes, bytes + 1, tiered_bytes(&kv) - 1) == 0);
    succeeds(muster_copy, team->group, MOVE(KV(1), KV(2)), 1, OPTIONS(.flags = MUSTER_STREAM));
    job_sync();
    side_close(team);
    expect(!gpu.standin || gpu.standin->live == before);
}

static void held_memory_outlasts_the_worker(void)
{
    side *team = gpu_team("13.0");
    int before = gpu.standin ? gpu.standin->live : 0;
    muster_pool *pool = TIERED(team, ON_GPU, 0, .name = "kv").pool;
    muster_hold *hold = muster_pool_hold(pool);
    void *cell = muster_pool_at(pool, 0, 0, 0, 0, 0);
    char byte = 1;
    side_close(team);
    gpu_copy(0, &byte, cell, 1);
    expect(byte == 0 && (!gpu.standin || gpu.standin->live == before + 1));
    muster_hold_release(hold);
    expect(!gpu.standin || gpu.standin->live == before);
}

/* As vLLM has it: a tensor for each layer. */
static void the_caller_s_own_tensors_serve(void)
{
    side *team = gpu_team("13.0");
    cache from = CACHE(team, 1, .name = "from"),
          image = CACHE(team, 2, .name = "image", .order = "LKBTH");
    size_t layer_bytes = image.pool->info.shape.stride[MST_LAYER];
    void *layers[4];
    for (uint32_t layer = 0; layer < 4; layer++) {
        layers[layer] = gpu_allocate(layer_bytes);
        gpu_copy(0, layers[layer], muster_pool_at(image.pool, 0, layer, 0, 0, 0), layer_bytes);
    }
    muster_pool_params params = image.params;
    params.name = "kv";
    params.bases = layers;
    params.base_count = 4;
    params.tier = MUSTER_DEVICE;
    muster_pool *pool;
    expect_ok(muster_pool_create(team->worker, &params, &pool));
    expect(muster_pool_at(pool, 0, 2, 0, 0, 0) == layers[2]);
    muster_move move = {BLOCKS("from", 1, 2, 9), KV(15, 0, 7)};
    succeeds(muster_copy, team->group, &move, 1, NULL);
    expect_ok(muster_pool_destroy(pool));
    for (uint32_t layer = 0; layer < 4; layer++) {
        gpu_copy(0, muster_pool_at(image.pool, 0, layer, 0, 0, 0), layers[layer], layer_bytes);
        expect(gpu.cuda.release(layers[layer]) == MST_CUDA_OK);
    }
    expect(cache_got_only(&image, &move, from.salt));
}

static void refused(const side *owner, muster_pool_params params, muster_status status,
                    const char *words)
{
    muster_pool *pool;
    params.size = sizeof params;
    params.name = "bad";
    params.head_bytes = 4096;
    params.base_count = params.bases ? 1 : 0;
    expect_status(muster_pool_create(owner->worker, &params, &pool), status);
    expect_text(muster_error(), words);
}

static void memory_of_the_wrong_kind_is_refused(void)
{
    side *team = gpu_team("13.0");
    void *on_gpu = gpu_allocate(4096), *on_host = job_keep(4096);
    refused(team, (muster_pool_params){.tier = MUSTER_DEVICE, .blocks = 1, .bases = &on_host},
            MUSTER_ERR_INVALID, "not on a GPU");
    refused(team, (muster_pool_params){.blocks = 1, .bases = &on_gpu}, MUSTER_ERR_INVALID,
            "set its tier to MUSTER_DEVICE");
    refused(team, (muster_pool_params){.tier = MUSTER_DEVICE, .blocks = 1 << 30, .bases = &on_gpu},
            MUSTER_ERR_INVALID, "ends before the");
    refused(team, (muster_pool_params){.blocks = 1, .device = 1}, MUSTER_ERR_INVALID,
            "only a MUSTER_DEVICE pool has a device");
    refused(team,
            (muster_pool_params){.tier = MUSTER_DEVICE, .blocks = 1, .bases = &on_gpu, .device = 7},
            MUSTER_ERR_INVALID, "device is 7, but its memory is on GPU 0");
    refused(team, (muster_pool_params){.tier = MUSTER_DEVICE, .blocks = 1, .device = 99},
            MUSTER_ERR_INVALID, "device is 99, but this process sees");
    refused(team, (muster_pool_params){.tier = MUSTER_DEVICE, .blocks = UINT64_C(1) << 36},
            MUSTER_ERR_RESOURCE, "out of memory");
    expect(gpu.cuda.take_error() == MST_CUDA_OK && gpu.cuda.release(on_gpu) == MST_CUDA_OK);
}

static void without_a_runtime_only_gpu_pools_are_refused(void)
{
    job_set("CUDA_LIBRARY=/no/such/libcudart.so");
    side *team = side_open("team", 0, job.size);
    refused(team, (muster_pool_params){.tier = MUSTER_DEVICE, .blocks = 1}, MUSTER_ERR_UNSUPPORTED,
            "cannot load MUSTER_CUDA_LIBRARY: /no/such");
    fails(MUSTER_ERR_UNSUPPORTED, "MUSTER_CUDA_LIBRARY", muster_copy, team->group, NULL, 0,
          OPTIONS(.flags = MUSTER_STREAM));
    muster_pool *shape;
    expect_ok(muster_pool_create(
        team->worker,
        &(muster_pool_params){sizeof(muster_pool_params), "shape", MUSTER_DEVICE, .head_bytes = 1},
        &shape));

    job_set("CUDA_LIBRARY=libc.so.6");
    refused(side_open("other", 0, job.size),
            (muster_pool_params){.tier = MUSTER_DEVICE, .blocks = 1}, MUSTER_ERR_UNSUPPORTED,
            "is no CUDA runtime");
}

/* A thread that never chose a device must not come to have a context on the first. */
static void any_gpu_serves_and_the_current_one_stays(void)
{
    side *team = gpu_team("13.0");
    int last = gpu.cuda.devices - 1, current;
    tiered far = TIERED(team, ON_GPU, 1, .name = "far", .device = last);
    cache kv = PLAIN_CACHE(team, 2);
    succeeds(muster_copy, team->group, MOVE(BLOCKS("far", 1), KV(2)), 1, NULL);
    expect(cache_has_block(&kv, 2, far.image.salt, 1));
    expect(!gpu.standin || gpu.standin->contexts == 1 << last);

    tiered near = TIERED(team, ON_GPU, 3, .name = "near");
    expect(gpu.cuda.set_device(last) == MST_CUDA_OK);
    mst_cuda_stream stream = gpu_stream();
    expect(gpu.cuda.set_device(0) == MST_CUDA_OK);
    muster_move move = {BLOCKS("far", 4, 2), BLOCKS("near", 0, 9)};
    succeeds(muster_copy, team->group, &move, 1,
             OPTIONS(.flags = MUSTER_STREAM, .cuda_stream = stream));
    expect(cache_got_only(tiered_read(&near), &move, far.image.salt));
    expect(gpu.cuda.get_device(&current) == MST_CUDA_OK && current == 0);
    expect(gpu.cuda.take_error() == MST_CUDA_OK && gpu.cuda.destroy_stream(stream) == MST_CUDA_OK);
}

/* Of three pieces, it pins all as one, each by itself, or only the outer two. */
static void host_memory_may_be_pinned_in_pieces(void)
{
    enum {
        PIECE = 64 << 10
    };
    side *team = gpu_team("13.0");
    muster_pool_params shape = {.blocks = 3,
                                .layers = 1,
                                .kv = 1,
                                .tokens = 1,
                                .heads = 1,
                                .head_bytes = PIECE,
                                .order = "BLKTH"};
    tiered kv = tiered_make(team, ON_GPU, 1, shape);
    char *memory = aligned_alloc(PIECE, 3 * PIECE);
    for (size_t step = 0; step <= 2; step++) {
        for (size_t at = 0; at < 3; at += step ? step : 3)
            expect(!gpu.cuda.pin(memory + at * PIECE, step ? PIECE : 3 * PIECE, MST_CUDA_PORTABLE));
        shape.name = "host";
        shape.bases = (void **)&memory;
        shape.base_count = 1;
        cache host = cache_make_in(team, 2, false, shape);
        muster_move move = {KV(0, 1, 2), BLOCKS("host", 0, 1, 2)};
        succeeds(muster_copy, team->group, &move, 1, NULL);
        expect(cache_got_only(&host, &move, kv.image.salt));
        expect((side_count(team, "staging_peak", NULL) > 0) == (step > 0));
        expect_ok(muster_pool_destroy(host.pool));
        for (size_t at = 0; at < 3; at += step ? step : 3)
            expect(!gpu.cuda.unpin(memory + at * PIECE));
    }
    free(memory);
}

/* ---- Faults ---------------------------------------------------------------------------------- */

static void a_copy_that_fails_on_one_rank_fails_on_all(void)
{
    static const char *const calls[] = {"cudaEventCreateWithFlags", "cuLaunchKernel",
                                        "cudaEventRecord"};
    side *team = gpu_team("13.0");
    tiered kv = TIERED(team, ON_GPU, 1, .order = "LKBTH");
    muster_move move = {KV(1, 5), KV(8, 2)};
    for (size_t i = 0; i < MST_COUNT(calls); i++) {
        if (job.rank == 0)
            gpu_fail(calls[i], 0, 1);
        fails(MUSTER_ERR_DEVICE, "rank 0: a copy on GPU 0 failed", muster_copy, team->group,
              MOVE(KV(1, 5, 3), KV(8, 2, 9)), 1, NULL);
    }
    succeeds(muster_copy, team->group, &move, 1, NULL);
    expect(cache_has_block(tiered_read(&kv), 2, kv.image.salt, 5));

    gpu.standin->capturing = true;
    fails(MUSTER_ERR_INVALID, "is being captured", muster_copy, team->group, &move, 1,
          OPTIONS(.flags = MUSTER_STREAM));
    gpu.standin->capturing = false;
    gpu.standin->broken = true;
    fails(MUSTER_ERR_DEVICE, "its CUDA stream failed: an illegal", muster_copy, team->group, &move,
          1, OPTIONS(.flags = MUSTER_STREAM));
}

static void a_peer_s_broken_gpu_sends_nothing(void)
{
    gpu_start("13.0");
    side *there = side_open("there", 0, 1), *here = side_open("here", 1, 1);
    TIERED(there, ON_GPU, 1, .name = "kv");
    cache ours = PLAIN_CACHE(here, 2);
    side_connect(here, there);
    gpu.standin->broken = true;
    job_sync();
    if (!here->group)
        return;
    fails(MUSTER_ERR_DEVICE, "peer \"there\" rank 0: a copy on GPU 0 failed: an illegal",
          muster_onboard, here->group, "there", MOVE(KV(1), KV(2)), 1, NULL);
    expect(cache_kept_all(&ours));
}

static void staging_serves_where_a_pool_cannot_be_pinned(void)
{
    job_set("LOG=error");
    side *team = gpu_team("13.0");
    tiered kv = TIERED(team, ON_GPU, 1, .name = "kv");
    gpu_fail("cudaHostRegister", 0, MST_CUDA_NO_MEMORY);
    cache host = CACHE(team, 2, .name = "host");
    succeeds(muster_copy, team->group, MOVE(KV(1), BLOCKS("host", 2)), 1, NULL);
    expect(cache_has_block(&host, 2, kv.image.salt, 1));
    expect(side_count(team, "staging_peak", NULL) > 0 && !gpu.standin->pageable);
}

static void a_canceled_request_finishes_only_once_its_copies_have(void)
{
    side *team = gpu_team("13.0");
    tiered kv = TIERED(team, ON_GPU, 1, .name = "kv");
    cache host = CACHE(team, 2, .name = "host");
    gpu.standin->held = true;
    int before = gpu.standin->launches;
    muster_request *request;
    expect_ok(muster_copy(team->group, MOVE(KV(1, 3), BLOCKS("host", 2, 8)), 1,
                          OPTIONS(.timeout_ms = 5000), &request));
    eventually(gpu.standin->launches > before);
    job_sync();
    muster_cancel(request);
    expect_status(muster_wait(request, 30), MUSTER_PENDING);
    expect_status(muster_pool_destroy(kv.pool), MUSTER_ERR_BUSY);
    job_sync();
    gpu.standin->held = false;
    expect_end(request, MUSTER_ERR_CANCELED, "");
    cache_fill(&host, 9);
    expect_ok(muster_pool_destroy(kv.pool));
    expect(cache_kept_all(&host));
}

static void *release_soon(void *unused)
{
    job_nap(30);
    gpu.standin->held = false;
    return unused;
}

/* The stand-in aborts if the memory is freed under the copy that serves the peer. */
static void destroying_a_pool_waits_for_what_a_peer_reads(void)
{
    gpu_start("13.0");
    side *there = side_open("there", 0, 1), *here = side_open("here", 1, 1);
    tiered theirs = TIERED(there, ON_GPU, 1, .name = "kv");
    PLAIN_CACHE(here, 2);
    side_connect(here, there);
    gpu.standin->held = true;
    int before = gpu.standin->launches;
    job_sync();
    if (here->group) {
        fails(MUSTER_ERR_EXPIRED, "was destroyed", muster_onboard, here->group, "there",
              MOVE(KV(1), KV(2)), 1, NULL);
        return;
    }
    eventually(gpu.standin->launches > before);
    pthread_t thread;
    expect(pthread_create(&thread, NULL, release_soon, NULL) == 0);
    expect_ok(muster_pool_destroy(theirs.pool));
    expect(!gpu.standin->held);
    pthread_join(thread, NULL);
}

/* The offload ends only once the GPU has, and then gives up its blocks in both pools. */
static void destroying_a_pool_waits_for_an_offload_that_writes_another_too(void)
{
    gpu_start("13.0");
    side *there = side_open("there", 0, 1), *here = side_open("here", 1, 1);
    TIERED(there, ON_GPU, 1, .name = "kv");
    cache host = CACHE(there, 1, .name = "host");
    PLAIN_CACHE(here, 2);
    side_connect(here, there);
    gpu.standin->held = true;
    int before = gpu.standin->launches;
    job_sync();
    if (here->group) {
        muster_move moves[] = {{KV(1), BLOCKS("host", 2)}, {KV(1), KV(2)}};
        fails(MUSTER_ERR_EXPIRED, "was destroyed", muster_offload, here->group, "there", moves, 2,
              NULL);
    } else {
        eventually(gpu.standin->launches > before);
        pthread_t thread;
        expect(pthread_create(&thread, NULL, release_soon, NULL) == 0);
        expect_ok(muster_pool_destroy(host.pool));
        expect(!gpu.standin->held);
        pthread_join(thread, NULL);
    }
    job_sync();
}

static void it_sleeps_with_a_pool_on_each_tier(void)
{
    side *team = gpu_team("13.0");
    TIERED(team, ON_GPU, 1, .name = "kv");
    TIERED(team, ON_DISK, 2, .name = "disk");
    expect_ok(muster_store_open(team->worker, "store", job_folder()));
    succeeds(muster_copy, team->group, MOVE(KV(1), BLOCKS("disk", 2)), 1,
             OPTIONS(.flags = MUSTER_STREAM));
    eventually(job_is_idle());
}

const scene scenes[] = {
    SCENE(a_new_pool_is_zeroed_and_all_goes_with_the_worker, 1, 0),
    SCENE(held_memory_outlasts_the_worker, 1, NO_MPI),
    SCENE(the_caller_s_own_tensors_serve, 1, 0),
    SCENE(memory_of_the_wrong_kind_is_refused, 1, 0),
    SCENE(without_a_runtime_only_gpu_pools_are_refused, 1, 0),
    SCENE(any_gpu_serves_and_the_current_one_stays, 1, NO_MPI),
    SCENE(host_memory_may_be_pinned_in_pieces, 1, NO_MPI),
    SCENE(a_copy_that_fails_on_one_rank_fails_on_all, 1, FAULTS),
    SCENE(a_peer_s_broken_gpu_sends_nothing, 2, FIXED | EACH_CARRIER | FAULTS),
    SCENE(staging_serves_where_a_pool_cannot_be_pinned, 1, FAULTS),
    SCENE(a_canceled_request_finishes_only_once_its_copies_have, 1, FAULTS),
    SCENE(destroying_a_pool_waits_for_what_a_peer_reads, 2, FIXED | FAULTS),
    SCENE(destroying_a_pool_waits_for_an_offload_that_writes_another_too, 2, FIXED | FAULTS),
    SCENE(it_sleeps_with_a_pool_on_each_tier, 1, FAULTS),
    {0},
};
