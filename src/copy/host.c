#include "copy/host.h"

#include "base/hash.h"
#include "copy/kernel.h"

void mst_host_copy(mst_cursor *cursor, char *const *from, char *const *to, uint64_t size)
{
    mst_kernel_streaming()->copy((mst_copy_job){cursor, size, .bases = {from, to}});
}

void mst_host_gather(mst_cursor *cursor, char *const *from, void *packed, uint64_t size,
                     bool streams)
{
    char *to = packed;
    const mst_kernel *kernel = streams ? mst_kernel_streaming() : mst_kernel_cached();
    kernel->copy((mst_copy_job){cursor, size, {from, &to}, .packed[MST_TO] = true});
}

void mst_host_scatter(mst_cursor *cursor, const void *packed, char *const *to, uint64_t size)
{
    char *from = (char *)packed;
    mst_kernel_streaming()->copy(
        (mst_copy_job){cursor, size, {&from, to}, .packed[MST_FROM] = true});
}

static const char *address(char *const *bases, const mst_piece *piece, mst_end end, uint64_t run)
{
    return bases[piece->base[end]] + piece->offset[end] + run * piece->stride[end];
}

/* A sum, so that the plans of one block may come in any order. Each run's hash is mixed with its
 * place in the stream, so that runs cannot trade places unnoticed. */
void mst_host_digest(mst_cursor *cursor, mst_end end, char *const *bases, uint64_t size,
                     uint64_t *digests)
{
    uint64_t at = cursor->offset, stop = at + size;
    for (mst_piece piece; mst_cursor_next(cursor, stop - at, &piece);)
        for (uint64_t run = 0; run < piece.count; run++, at += piece.bytes) {
            uint64_t marked[] = {mst_hash(address(bases, &piece, end, run), piece.bytes, 0), at};
            digests[piece.item] += mst_hash(marked, sizeof marked, 0);
        }
}
