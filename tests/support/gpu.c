#include "support/gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/job.h"

struct gpu gpu;

static mst_cuda_result (*launch_host_function)(mst_cuda_stream, void (*)(void *), void *);

void gpu_start(const char *version)
{
    static char setting[PATH_MAX];
    const char *mode = getenv("TEST_GPU"), *path = getenv("MUSTER_CUDA_LIBRARY");
    if (!mode || strcmp(mode, "real") != 0) {
        const char *builddir = getenv("builddir");
        snprintf(setting, sizeof setting, "CUDA_LIBRARY=%s/tests/.libs/standin-%s.so",
                 builddir ? builddir : ".", version);
        job_set(setting);
        path = strchr(setting, '=') + 1;
        if (job.on_gpu) /* for the workers that a scene opens by itself */
            setenv("MUSTER_CUDA_LIBRARY", path, true);
    }
    mst_error error;
    if (mst_cuda_load(&gpu.cuda, path, &error))
        job_fail(__FILE__, __LINE__, "%s", error.text);
    Dl_info about;
    void *address;
    memcpy(&address, &gpu.cuda.copy, sizeof address);
    expect(dladdr(address, &about));
    void *library = dlopen(about.dli_fname, RTLD_NOW);
    address = dlsym(library, "cudaLaunchHostFunc");
    memcpy(&launch_host_function, &address, sizeof address);
    gpu.standin = dlsym(library, "standin");
}

side *gpu_team(const char *version)
{
    gpu_start(version);
    return side_open("team", 0, job.size);
}

void *gpu_allocate(size_t size)
{
    void *memory;
    expect(gpu.cuda.allocate(&memory, size) == MST_CUDA_OK);
    return memory;
}

mst_cuda_stream gpu_stream(void)
{
    mst_cuda_stream stream;
    expect(gpu.cuda.create_stream(&stream, MST_CUDA_NON_BLOCKING) == MST_CUDA_OK);
    return stream;
}

typedef struct copy {
    int device;
    void *to;
    const void *from;
    size_t size;
} copy;

/* Its counts are not the library's. */
static void *run_copy(void *argument)
{
    const copy *self = argument;
    expect(gpu.cuda.set_device(self->device) == MST_CUDA_OK);
    mst_cuda_stream stream = gpu_stream();
    int pageable = gpu.standin ? gpu.standin->pageable : 0;
    expect(!gpu.cuda.copy(self->to, self->from, self->size, MST_CUDA_ANY_DIRECTION, stream));
    if (gpu.standin)
        gpu.standin->pageable = pageable;
    expect(!gpu.cuda.drain_stream(stream) && !gpu.cuda.destroy_stream(stream));
    return NULL;
}

void gpu_copy(int device, void *to, const void *from, size_t size)
{
    pthread_t thread;
    copy errand = {device, to, from, size};
    expect(pthread_create(&thread, NULL, run_copy, &errand) == 0);
    pthread_join(thread, NULL);
}

static void await(void *go)
{
    eventually(*(atomic_bool *)go);
}

void gpu_copy_when(mst_cuda_stream stream, atomic_bool *go, void *to, const void *from, size_t size)
{
    expect(launch_host_function(stream, await, go) == MST_CUDA_OK);
    expect(gpu.cuda.copy(to, from, size, MST_CUDA_ANY_DIRECTION, stream) == MST_CUDA_OK);
}

static int real_stderr;

void gpu_capture_log(void)
{
    int log = memfd_create("log", 0);
    real_stderr = dup(STDERR_FILENO);
    expect(dup2(log, STDERR_FILENO) == STDERR_FILENO && close(log) == 0);
}

const char *gpu_captured_log(void)
{
    char text[1024] = "";
    ssize_t size = pread(STDERR_FILENO, text, sizeof text - 1, 0);
    expect(dup2(real_stderr, STDERR_FILENO) == STDERR_FILENO && !close(real_stderr) && size >= 0);
    return job_text("%s", text);
}

void gpu_fail(const char *call, int passes, mst_cuda_result result)
{
    gpu.standin->passes = passes;
    gpu.standin->result = result;
    gpu.standin->failing = call;
}
