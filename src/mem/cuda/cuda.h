/* The CUDA runtime, loaded at run time. Any thread may call. */
#ifndef MST_MEM_CUDA_CUDA_H
#define MST_MEM_CUDA_CUDA_H

#include <stdbool.h>

#include "mem/cuda/cuda_api.h"
#include "util/error.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are types */
#define MST_CUDA_FIELD(ours, theirs, result, parameters) result(*ours) parameters;

typedef struct mst_cuda {
    MST_CUDA_CALLS(MST_CUDA_FIELD)
    MST_CUDA_DRIVER_CALLS(MST_CUDA_FIELD)
    MST_CUDA_12_BATCHES(MST_CUDA_FIELD) /* NULL unless the runtime has them */
    MST_CUDA_13_BATCHES(MST_CUDA_FIELD)
    int version, devices;
    bool host_aliases; /* the GPUs know pinned memory by other addresses than the host does */
} mst_cuda;

/* From `path`, if that is not NULL. Otherwise the one that the process has loaded, or the newest
 * that works with the driver. UNSUPPORTED if there is none, or no GPU. It is never unloaded. */
muster_status mst_cuda_load(mst_cuda *cuda, const char *path, mst_error *error);

/* Whether the process has loaded CUDA's driver, or `path`. Without that, no GPU works for it. */
bool mst_cuda_is_loaded(const char *path);

/* OK; or RESOURCE or DEVICE, as "CUDA cannot `step`: why". The runtime then forgets the failure,
 * which the application would otherwise take for one of its own. */
muster_status mst_cuda_check(const mst_cuda *cuda, mst_cuda_result result, const char *step,
                             mst_error *error);

/* For a thread of the library's own, so that it does not spoil a graph that another captures. */
void mst_cuda_relax(const mst_cuda *cuda);

#endif
