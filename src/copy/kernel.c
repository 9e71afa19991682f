/* One core copies only as fast as it keeps cache misses in flight, and the hardware prefetches
 * within a page alone. So several lanes, each at its own place in the stream, take short turns,
 * and each ends its turn by prefetching what it needs for the next. */
#include "copy/kernel.h"

#include <stdatomic.h>
#include <string.h>

#include "base/list.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* Compiled into each kernel, with that kernel's instructions. */
#define INLINE static inline __attribute__((always_inline))

enum {
    LINE = 64,
    LANES = 8,
    CACHED_LANES = 4, /* pages at one offset share a cache set, and here both ends go through it */
    TURN = 4 * LINE,
    PIECE_MAX = 8 << 10 /* so that the lanes share a long run */
};

/* Copies one line or one turn, to an aligned place. Streaming ones load all before they store any,
 * since a load waits for an earlier store whose address has the same low bits. */
typedef void line_copy(char *to, const char *from, size_t size);

/* A piece of the plan, by its addresses. */
typedef struct lane {
    char *to;
    const char *from;
    size_t left;               /* of the current run */
    size_t bytes, runs;        /* of each run, and how many there are, with the current one */
    size_t to_skip, from_skip; /* from the end of a run to the start of the next */
    bool streams;              /* not if the runs are short, and start or end within a line */
} lane;

INLINE size_t skip_of(const mst_copy_job *job, const mst_piece *piece, mst_end end)
{
    return !job->packed[end] && piece->count > 1 ? piece->stride[end] - piece->bytes : 0;
}

INLINE bool take_piece(mst_copy_job *job, lane *next)
{
    mst_piece piece;
    if (!mst_cursor_next(job->cursor, MST_MIN(job->size - job->done, PIECE_MAX), &piece))
        return false;
    *next = (lane){.to = mst_job_start(job, &piece, MST_TO),
                   .from = mst_job_start(job, &piece, MST_FROM),
                   .left = piece.bytes,
                   .bytes = piece.bytes,
                   .runs = piece.count,
                   .to_skip = skip_of(job, &piece, MST_TO),
                   .from_skip = skip_of(job, &piece, MST_FROM)};
    next->streams =
        piece.bytes >= TURN || ((uintptr_t)next->to | next->bytes | next->to_skip) % LINE == 0;
    job->done += piece.bytes * piece.count;
    return true;
}

/* Runs of `width` to twice that many bytes, each as two moves that may overlap. */
INLINE void copy_narrow(const lane *piece, size_t width)
{
    size_t last = piece->bytes - width, runs = piece->runs;
    size_t to_stride = piece->bytes + piece->to_skip, from_stride = piece->bytes + piece->from_skip;
    char *to = piece->to;
    const char *from = piece->from;
    for (size_t i = 0; i < runs; i++) {
        memcpy(to + i * to_stride, from + i * from_stride, width);
        if (last)
            memcpy(to + i * to_stride + last, from + i * from_stride + last, width);
    }
}

/* Runs shorter than a line, such as scales, are bound by instructions and not by memory. */
static void copy_short_runs(const lane *piece)
{
    if (piece->bytes >= 32)
        copy_narrow(piece, 32);
    else if (piece->bytes >= 16)
        copy_narrow(piece, 16);
    else if (piece->bytes >= 8)
        copy_narrow(piece, 8);
    else if (piece->bytes >= 4)
        copy_narrow(piece, 4);
    else if (piece->bytes >= 2)
        copy_narrow(piece, 2);
    else
        copy_narrow(piece, 1);
}

INLINE bool refill(mst_copy_job *job, lane *self)
{
    while (take_piece(job, self)) {
        if (self->bytes >= LINE)
            return true;
        copy_short_runs(self);
    }
    return false;
}

INLINE bool is_whole_turn(const lane *self)
{
    return self->left >= TURN && (uintptr_t)self->to % LINE == 0;
}

/* A turn ends where a line of the destination does. */
INLINE size_t turn_size(const lane *self)
{
    size_t size = TURN - (uintptr_t)self->to % LINE;
    return MST_MIN(self->left, size);
}

INLINE void prefetch_turn(const lane *self, bool gathering)
{
    if (is_whole_turn(self)) {
#pragma GCC unroll 8
        for (size_t at = 0; at < TURN; at += LINE)
            __builtin_prefetch(self->from + at);
        __builtin_prefetch(self->from + TURN - 1);
        return;
    }
    size_t size = turn_size(self);
    for (size_t at = 0; at < size; at += LINE)
        __builtin_prefetch(self->from + at);
    __builtin_prefetch(self->from + size - 1);
    if (gathering)
        return;
    /* What is not streamed must be read before it can be written. */
    if (!self->streams)
        for (size_t at = 0; at < size; at += LINE)
            __builtin_prefetch(self->to + at, 1);
    else if ((uintptr_t)self->to % LINE)
        __builtin_prefetch(self->to, 1);
    if ((uintptr_t)(self->to + size) % LINE)
        __builtin_prefetch(self->to + size - 1, 1);
}

/* Whole lines go by `copy`, and the bytes round them as usual. */
INLINE void copy_lines(char *to, const char *from, size_t size, line_copy *copy)
{
    size_t at = MST_MIN(-(uintptr_t)to % LINE, size);
    if (at)
        memcpy(to, from, at);
    for (; at + LINE <= size; at += LINE)
        copy(to + at, from + at, LINE);
    if (at < size)
        memcpy(to + at, from + at, size - at);
}

/* False once the lane's piece is done. */
INLINE bool take_turn(lane *self, line_copy *copy)
{
    size_t size = turn_size(self);
    if (is_whole_turn(self))
        copy(self->to, self->from, TURN);
    else if (self->streams)
        copy_lines(self->to, self->from, size, copy);
    else
        memcpy(self->to, self->from, size);
    self->to += size;
    self->from += size;
    self->left -= size;
    if (self->left)
        return true;
    self->to += self->to_skip;
    self->from += self->from_skip;
    self->left = self->bytes;
    return --self->runs;
}

INLINE void run_lanes(mst_copy_job *job, line_copy *copy, size_t width)
{
    bool gathering = job->packed[MST_TO];
    lane lanes[LANES];
    size_t busy = 0;
    for (; busy < width && refill(job, &lanes[busy]); busy++)
        prefetch_turn(&lanes[busy], gathering);
    while (busy)
        for (lane *self = lanes; self < lanes + busy; self++) {
            if (take_turn(self, copy) || refill(job, self))
                prefetch_turn(self, gathering);
            else
                *self = lanes[--busy];
        }
}

/* ---- The kernels ---- */

static bool always(void)
{
    return true;
}

static inline void store_lines(char *to, const char *from, size_t size)
{
#pragma GCC unroll 8
    for (size_t at = 0; at < size; at += LINE)
        memcpy(to + at, from + at, LINE);
}

static void copy_portable(mst_copy_job job)
{
    run_lanes(&job, store_lines, CACHED_LANES);
}

#ifdef __x86_64__

#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f")))

static bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2");
}

AVX2 static inline void stream_lines_avx2(char *to, const char *from, size_t size)
{
    __m256i held[TURN / sizeof(__m256i)];
#pragma GCC unroll 8
    for (size_t at = 0; at < size; at += sizeof *held)
        held[at / sizeof *held] = _mm256_loadu_si256((const void *)(from + at));
#pragma GCC unroll 8
    for (size_t at = 0; at < size; at += sizeof *held) {
        _mm256_stream_si256((void *)(to + at), held[at / sizeof *held]);
        /* Or the compiler parts the two halves of a line, which costs a third of the speed. */
        atomic_signal_fence(memory_order_seq_cst);
    }
}

AVX2 static void copy_avx2(mst_copy_job job)
{
    run_lanes(&job, stream_lines_avx2, LANES);
    _mm_sfence();
}

static bool has_avx512(void)
{
    return __builtin_cpu_supports("avx512f");
}

AVX512 static inline void stream_lines_avx512(char *to, const char *from, size_t size)
{
    __m512i held[TURN / sizeof(__m512i)];
#pragma GCC unroll 8
    for (size_t at = 0; at < size; at += sizeof *held)
        held[at / sizeof *held] = _mm512_loadu_si512(from + at);
#pragma GCC unroll 8
    for (size_t at = 0; at < size; at += sizeof *held)
        _mm512_stream_si512((void *)(to + at), held[at / sizeof *held]);
}

AVX512 static void copy_avx512(mst_copy_job job)
{
    run_lanes(&job, stream_lines_avx512, LANES);
    _mm_sfence();
}

#endif

const mst_kernel mst_kernels[] = {
#ifdef __x86_64__
    {"avx512", has_avx512, copy_avx512},
    {"avx2", has_avx2, copy_avx2},
#endif
    {"portable", always, copy_portable},
};

const size_t mst_kernel_count = MST_COUNT(mst_kernels);

const mst_kernel *mst_kernel_streaming(void)
{
    const mst_kernel *kernel = mst_kernels;
    while (!kernel->usable())
        kernel++;
    return kernel;
}

const mst_kernel *mst_kernel_cached(void)
{
    return &mst_kernels[mst_kernel_count - 1];
}
