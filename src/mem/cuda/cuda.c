#include "mem/cuda/cuda.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "config.h"
#include "util/list.h"

#ifndef WITH_CUDA
#define WITH_CUDA 0
#endif

typedef struct symbol {
    const char *name;
    size_t offset;
} symbol;

#define SYMBOL(ours, theirs, result, parameters) {#theirs, offsetof(mst_cuda, ours)},
static const symbol calls[] = {MST_CUDA_CALLS(SYMBOL){0}};
static const symbol driver_calls[] = {MST_CUDA_DRIVER_CALLS(SYMBOL){0}};
static const symbol batches_12[] = {MST_CUDA_12_BATCHES(SYMBOL){0}};
static const symbol batches_13[] = {MST_CUDA_13_BATCHES(SYMBOL){0}};

/* Returns the name of one that is missing, or NULL. */
static const char *bind_all(mst_cuda *cuda, void *library, const symbol *symbols)
{
    for (; symbols->name; symbols++) {
        void *address = dlsym(library, symbols->name);
        if (!address)
            return symbols->name;
        memcpy((char *)cuda + symbols->offset, &address, sizeof address);
    }
    return NULL;
}

/* A runtime that has found a GPU is linked to the driver, or has loaded it. */
static muster_status bind_driver(mst_cuda *cuda, void *runtime, mst_error *error)
{
    if (!bind_all(cuda, runtime, driver_calls))
        return MUSTER_OK;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    const char *missing = driver ? bind_all(cuda, driver, driver_calls) : dlerror();
    if (missing)
        return mst_fail(error, MUSTER_ERR_UNSUPPORTED, "cannot use CUDA's driver: %s", missing);
    return MUSTER_OK;
}

static muster_status find_host_aliases(mst_cuda *cuda, mst_error *error)
{
    for (int device = 0; device < cuda->devices; device++) {
        int same;
        MST_TRY(mst_cuda_check(cuda, cuda->get_trait(&same, MST_CUDA_USES_HOST_POINTERS, device),
                               "describe a GPU", error));
        cuda->host_aliases |= !same;
    }
    return MUSTER_OK;
}

static muster_status adopt(mst_cuda *cuda, void *library, const char *name, mst_error *error)
{
    *cuda = (mst_cuda){0};
    const char *missing = bind_all(cuda, library, calls);
    if (missing)
        return mst_fail(error, MUSTER_ERR_UNSUPPORTED, "%s is no CUDA runtime: it lacks %s", name,
                        missing);
    mst_cuda_result result = cuda->count_devices(&cuda->devices);
    if (result == MST_CUDA_OK)
        result = cuda->get_version(&cuda->version);
    if (result != MST_CUDA_OK || !cuda->devices) {
        cuda->take_error();
        return mst_fail(error, MUSTER_ERR_UNSUPPORTED, "%s finds no GPU: %s", name,
                        result ? cuda->describe(result) : "none is visible");
    }
    int major = cuda->version / 1000;
    if (major != 12 && major != 13)
        return mst_fail(error, MUSTER_ERR_UNSUPPORTED, "%s is of CUDA %d, and not of 12 or 13",
                        name, major);
    bind_all(cuda, library, major == 12 ? batches_12 : batches_13);
    MST_TRY(bind_driver(cuda, library, error));
    return find_host_aliases(cuda, error);
}

static muster_status search(mst_cuda *cuda, mst_error *error)
{
    static const char *const names[] = {"libcudart.so.13", "libcudart.so.12",
                                        "/usr/local/cuda/lib64/libcudart.so"};
    mst_error_set(error, MUSTER_ERR_UNSUPPORTED,
                  "there is no libcudart.so.13 or libcudart.so.12: add its folder to "
                  "LD_LIBRARY_PATH, or set MUSTER_CUDA_LIBRARY");
    for (size_t i = 0; i < 2 * MST_COUNT(names); i++) {
        const char *name = names[i % MST_COUNT(names)];
        void *library = dlopen(name, RTLD_NOW | (i < MST_COUNT(names) ? RTLD_NOLOAD : 0));
        if (library && adopt(cuda, library, name, error) == MUSTER_OK)
            return MUSTER_OK;
    }
    return error->status;
}

muster_status mst_cuda_load(mst_cuda *cuda, const char *path, mst_error *error)
{
    if (!WITH_CUDA)
        return mst_fail(error, MUSTER_ERR_UNSUPPORTED, "this muster was built --without-cuda");
    if (!path)
        return search(cuda, error);
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        return mst_fail(error, MUSTER_ERR_UNSUPPORTED, "cannot load MUSTER_CUDA_LIBRARY: %s",
                        dlerror());
    return adopt(cuda, library, path, error);
}

static int is_cuda(struct dl_phdr_info *library, size_t size, void *path)
{
    (void)size;
    return strstr(library->dlpi_name, "/libcuda.so") ||
           (path && strcmp(library->dlpi_name, path) == 0);
}

bool mst_cuda_is_loaded(const char *path)
{
    return dl_iterate_phdr(is_cuda, (void *)path);
}

muster_status mst_cuda_check(const mst_cuda *cuda, mst_cuda_result result, const char *step,
                             mst_error *error)
{
    if (result == MST_CUDA_OK)
        return MUSTER_OK;
    cuda->take_error();
    if (result == MST_CUDA_NO_MEMORY)
        return mst_fail(error, MUSTER_ERR_RESOURCE, "CUDA cannot %s: out of memory", step);
    return mst_fail(error, MUSTER_ERR_DEVICE, "CUDA cannot %s: %s", step, cuda->describe(result));
}

void mst_cuda_relax(const mst_cuda *cuda)
{
    mst_cuda_capture_mode mode = MST_CUDA_RELAXED;
    cuda->swap_capture_mode(&mode);
}
