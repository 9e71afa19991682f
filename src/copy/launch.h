/* Puts a part of a plan's stream on a CUDA stream, in as few launches as the runtime allows. */
#ifndef MST_LAUNCH_H
#define MST_LAUNCH_H

#include "copy/cuda.h"
#include "copy/kernel.h"

/* For one thread. Zero it, and set `cuda`. */
typedef struct mst_launcher {
    const mst_cuda *cuda;
    bool unbatched; /* the driver has refused a batch */
    mst_buffer runs, batch;
} mst_launcher;

/* Copies from the end `source` to the other, and adds to `launches`. After a failure, some may be
 * on the stream. */
mst_cuda_result mst_launch(mst_launcher *launcher, mst_copy_job job, mst_end source,
                           mst_cuda_stream stream, unsigned *launches);
void mst_launcher_free(mst_launcher *launcher);

#endif
