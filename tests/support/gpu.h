/* The GPU of a scene: the stand-in, or with TEST_GPU=real in the environment, the machine's. */
#ifndef TESTS_GPU_H
#define TESTS_GPU_H

#include "mem/cuda/cuda.h"
#include "support/standin.h"

/* The flags of a scene that injects faults into the stand-in. */
#define FAULTS (STANDIN_ONLY | NO_MPI)

extern struct gpu {
    mst_cuda cuda;
    standin_state *standin; /* NULL on a real one */
} gpu;

/* Before the scene opens its sides. `version` is that of the stand-in: "13.0", "12.8" or "12.0". */
void gpu_start(const char *version);

/* The same, and then a side of all ranks. */
struct side *gpu_team(const char *version);

/* These work on the current device. */
void *gpu_allocate(size_t size);
mst_cuda_stream gpu_stream(void);

/* Returns once it is done. The device stays as it is. */
void gpu_copy(int device, void *to, const void *from, size_t size);

/* Puts on the stream what stands for a slow kernel: a copy that starts once `*go` is true. */
void gpu_copy_when(mst_cuda_stream stream, atomic_bool *go, void *to, const void *from,
                   size_t size);

/* Keeps what this process writes to stderr, until the second call returns it. */
void gpu_capture_log(void);
const char *gpu_captured_log(void);

/* Has the stand-in fail the next call of that name, after `passes`. */
void gpu_fail(const char *call, int passes, mst_cuda_result result);

#endif
