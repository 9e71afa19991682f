#include "copy/host.h"

#include "base/hash.h"
#include "base/list.h"

void mst_host_run(mst_copy_job job, bool streams)
{
    (streams ? mst_kernel_streaming() : mst_kernel_cached())->copy(job);
}

void mst_host_copy(mst_cursor *cursor, char *const *from, char *const *to, uint64_t size)
{
    mst_host_run((mst_copy_job){cursor, size, .bases = {from, to}}, true);
}

void mst_host_gather(mst_cursor *cursor, char *const *from, void *packed, uint64_t size,
                     bool streams)
{
    char *to = packed;
    mst_host_run((mst_copy_job){cursor, size, {from, &to}, .packed[MST_TO] = true}, streams);
}

void mst_host_scatter(mst_cursor *cursor, const void *packed, char *const *to, uint64_t size)
{
    char *from = (char *)packed;
    mst_host_run((mst_copy_job){cursor, size, {&from, to}, .packed[MST_FROM] = true}, true);
}

static bool next_piece(const mst_copy_job *job, mst_piece *piece)
{
    uint64_t to_step = MST_DIGEST_STEP - job->cursor->offset % MST_DIGEST_STEP;
    return mst_cursor_next(job->cursor, MST_MIN(job->size - job->done, to_step), piece);
}

/* A sum, so that the plans of one block may come in any order. Each run's hash is mixed with its
 * place in the stream, so that runs cannot trade places unnoticed. */
void mst_host_digest(mst_copy_job job, mst_end end, uint64_t *digests)
{
    uint64_t at = job.cursor->offset;
    for (mst_piece piece; next_piece(&job, &piece); job.done += piece.bytes * piece.count) {
        const char *start = mst_job_start(&job, &piece, end);
        uint64_t stride = job.packed[end] ? piece.bytes : piece.stride[end];
        for (uint64_t run = 0; run < piece.count; run++, at += piece.bytes) {
            uint64_t marked[] = {mst_hash(start + run * stride, piece.bytes, 0), at};
            digests[piece.item] += mst_hash(marked, sizeof marked, 0);
        }
    }
}
