/* There are two tests, and the cheap one goes first. Where pools lie apart, or lie over each other
 * block for block, different block ids mean different bytes. Only if that leaves a doubt are the
 * moves' address ranges compared, one contiguous range after another. */
#include "layout/overlap.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "util/hash.h"
#include "util/list.h"
#include "util/map.h"

/* Addresses, and whose they are: an index of a region, or of a footprint. */
typedef struct owned_range {
    uintptr_t start, end;
    size_t owner;
} owned_range;

static int compare_ranges(const void *left, const void *right)
{
    const owned_range *one = left, *other = right;
    return (one->start > other->start) - (one->start < other->start);
}

static void sort_ranges(owned_range *ranges, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (ranges[i].start < ranges[i - 1].start) {
            qsort(ranges, count, sizeof *ranges, compare_ranges);
            return;
        }
}

static bool touches(const mst_footprint *footprint, mst_end end)
{
    return footprint->bases[end] && footprint->plan->bytes;
}

static bool same_pool(const mst_run *one, const mst_run *other)
{
    return one->pool == other->pool || strcmp(one->pool, other->pool) == 0;
}

/* ---- By pools and block ids ---- */

/* Memory in which a block id means the same bytes, or at least none of another id's. */
typedef struct region {
    mst_map_node node;
    const mst_run *run; /* the first one found in it */
    char *const *bases;
    uint64_t base_bytes;
    bool used[2]; /* by mst_end */
    bool shared;  /* by several pools */
} region;

typedef struct regions {
    region *all; /* with room for every end of every footprint */
    size_t count;
    mst_map by_memory;
} regions;

static bool blocks_outermost(const mst_shape *shape)
{
    for (int axis = MST_LAYER; axis < MST_AXES; axis++)
        if (shape->extent[axis] > 1 && shape->stride[axis] > shape->stride[MST_BLOCK])
            return false;
    return shape->extent[MST_BLOCK] > 1;
}

static bool in_region(const region *known, const mst_run *run, char *const *bases)
{
    const mst_shape *one = known->run->shape, *other = run->shape;
    if (known->bases == bases && one == other)
        return true;
    return one->base_count == other->base_count && blocks_outermost(one) &&
           blocks_outermost(other) && one->stride[MST_BLOCK] == other->stride[MST_BLOCK] &&
           memcmp(known->bases, bases, one->base_count * sizeof *bases) == 0;
}

static region *region_of(regions *known, const mst_footprint *footprint, mst_end end)
{
    const mst_run *run = footprint->run[end];
    char *const *bases = footprint->bases[end];
    uint64_t key = blocks_outermost(run->shape) ? (uintptr_t)bases[0] : (uintptr_t)bases;
    for (mst_map_node *node = mst_map_find(&known->by_memory, key); node;
         node = mst_map_find_next(node))
        if (in_region(MST_OWNER(node, region, node), run, bases))
            return MST_OWNER(node, region, node);
    region *fresh = &known->all[known->count++];
    *fresh = (region){.run = run, .bases = bases};
    mst_map_add(&known->by_memory, &fresh->node, key);
    return fresh;
}

static void find_regions(regions *known, const mst_footprint *footprints, size_t count)
{
    for (const mst_footprint *footprint = footprints; footprint < footprints + count; footprint++)
        for (mst_end end = MST_FROM; end <= MST_TO; end++) {
            if (!touches(footprint, end))
                continue;
            const mst_run *run = footprint->run[end];
            region *found = region_of(known, footprint, end);
            found->base_bytes = MST_MAX(found->base_bytes, run->shape->base_bytes);
            found->used[end] = true;
            found->shared |= !same_pool(found->run, run);
        }
}

/* Whether the call could conflict with itself within a region. */
static bool is_contested(const region *known)
{
    return known->used[MST_TO] && (known->used[MST_FROM] || known->shared);
}

/* A range for each base of each region; or one for a whole region, where `roughly` is enough. */
static size_t list_memory(const regions *known, bool roughly, owned_range *ranges)
{
    size_t count = 0;
    for (size_t i = 0; i < known->count; i++) {
        const region *next = &known->all[i];
        for (size_t base = 0; base < next->run->shape->base_count; base++) {
            uintptr_t start = (uintptr_t)next->bases[base], end = start + next->base_bytes;
            if (base && roughly && !is_contested(next))
                ranges[count - 1] = (owned_range){MST_MIN(start, ranges[count - 1].start),
                                                  MST_MAX(end, ranges[count - 1].end), i};
            else
                ranges[count++] = (owned_range){start, end, i};
        }
    }
    return count;
}

static bool ranges_apart(owned_range *ranges, size_t count)
{
    sort_ranges(ranges, count);
    for (size_t i = 1; i < count; i++)
        if (ranges[i].start < ranges[i - 1].end)
            return false;
    return true;
}

/* False if memory runs out, as blocks_apart is. The exact test then reports that. */
static bool regions_apart(const regions *known)
{
    size_t bases = 0;
    for (size_t i = 0; i < known->count; i++)
        bases += known->all[i].run->shape->base_count;
    if (bases < 2 || (known->count == 1 && !is_contested(known->all)))
        return true;
    owned_range *ranges = reallocarray(NULL, bases, sizeof *ranges);
    bool apart = ranges && (ranges_apart(ranges, list_memory(known, true, ranges)) ||
                            ranges_apart(ranges, list_memory(known, false, ranges)));
    free(ranges);
    return apart;
}

typedef struct written_block {
    mst_map_node node;
    const mst_run *run;
} written_block;

typedef struct written_blocks {
    mst_map by_id;
    written_block *all;
} written_blocks;

/* Notes the blocks of a run that is written. False if a block is also read, or written through
 * another pool. `salt` keeps regions' ids apart; a collision only leads to the exact test. */
static bool visit_blocks(written_blocks *written, const mst_run *run, mst_end end, uint64_t salt)
{
    for (size_t i = 0; i < run->count; i++) {
        mst_map_node *node = mst_map_find(&written->by_id, run->ids[i] + salt);
        if (node && (end == MST_FROM || !same_pool(MST_OWNER(node, written_block, node)->run, run)))
            return false;
        if (!node && end == MST_TO) {
            written_block *block = &written->all[written->by_id.count];
            block->run = run;
            mst_map_add(&written->by_id, &block->node, run->ids[i] + salt);
        }
    }
    return true;
}

static const region *contested_region(regions *known, const mst_footprint *footprint, mst_end end)
{
    const region *its = touches(footprint, end) ? region_of(known, footprint, end) : NULL;
    return its && is_contested(its) ? its : NULL;
}

static bool blocks_apart(regions *known, const mst_footprint *footprints, size_t count)
{
    size_t blocks = 0;
    for (const mst_footprint *next = footprints; next < footprints + count; next++)
        blocks += contested_region(known, next, MST_TO) ? next->run[MST_TO]->count : 0;
    if (!blocks)
        return true;
    written_blocks written = {.all = reallocarray(NULL, blocks, sizeof *written.all)};
    mst_map_reserve(&written.by_id, blocks);
    bool apart = written.all != NULL;
    for (int end = MST_TO; end >= MST_FROM; end--)
        for (const mst_footprint *next = footprints; apart && next < footprints + count; next++) {
            const region *its = contested_region(known, next, end);
            if (its)
                apart = visit_blocks(&written, next->run[end], end, mst_hash(&its, sizeof its, 0));
        }
    mst_map_free(&written.by_id);
    free(written.all);
    return apart;
}

static bool apart_by_ids(const mst_footprint *footprints, size_t count)
{
    regions known = {.all = reallocarray(NULL, 2 * count, sizeof *known.all)};
    if (!known.all)
        return false;
    find_regions(&known, footprints, count);
    bool apart = regions_apart(&known) && blocks_apart(&known, footprints, count);
    mst_map_free(&known.by_memory);
    free(known.all);
    return apart;
}

/* ---- By address ranges ---- */

/* Goes over the contiguous ranges at one end of a plan. */
typedef struct walk {
    char *const *bases;
    mst_end end;
    mst_cursor cursor;
    mst_piece piece; /* what is left of it */
    owned_range range;
} walk;

static void walk_start(walk *ranges, const mst_footprint *footprint, mst_end end)
{
    *ranges = (walk){.bases = footprint->bases[end], .end = end};
    mst_cursor_start(&ranges->cursor, footprint->plan);
}

static bool walk_next(walk *ranges)
{
    mst_piece *piece = &ranges->piece;
    if (piece->count > 1) {
        piece->count--;
        piece->offset[ranges->end] += piece->stride[ranges->end];
    } else if (!ranges->bases || !mst_cursor_next(&ranges->cursor, UINT64_MAX, piece)) {
        return false;
    }
    ranges->range.start =
        (uintptr_t)ranges->bases[piece->base[ranges->end]] + piece->offset[ranges->end];
    ranges->range.end = ranges->range.start + piece->bytes;
    return true;
}

static uint64_t block_at(const mst_footprint *footprint, mst_end end, uintptr_t address)
{
    walk ranges;
    walk_start(&ranges, footprint, end);
    while (walk_next(&ranges) && (address < ranges.range.start || address >= ranges.range.end))
        continue;
    uint64_t offset = ranges.piece.offset[end] + (address - ranges.range.start);
    uint64_t cell[MST_AXES];
    mst_shape_cell_at(footprint->run[end]->shape, ranges.piece.base[end], offset, cell);
    return cell[MST_BLOCK];
}

/* `writer` writes the byte at `address`, which `other` touches at its `end`. */
static muster_status conflict(const mst_footprint *writer, const mst_footprint *other, mst_end end,
                              uintptr_t address, mst_error *error)
{
    const char *written_pool = writer->run[MST_TO]->pool, *other_pool = other->run[end]->pool;
    uint64_t written = block_at(writer, MST_TO, address), touched = block_at(other, end, address);
    if (written == touched && strcmp(written_pool, other_pool) == 0)
        return mst_fail(error, MUSTER_ERR_INVALID,
                        "pool \"%s\": the moves overlap: block %" PRIu64
                        " is both read and written",
                        written_pool, written);
    return mst_fail(error, MUSTER_ERR_INVALID,
                    "the moves overlap: block %" PRIu64 " of pool \"%s\" is written, and shares "
                    "memory with block %" PRIu64 " of pool \"%s\", which is %s",
                    written, written_pool, touched, other_pool,
                    end == MST_FROM ? "read" : "written too");
}

/* Plans write in order of address, so most ranges just lengthen the one before. */
static void list_writes(const mst_footprint *footprint, size_t owner, mst_buffer *writes)
{
    walk ranges;
    owned_range *last = NULL;
    for (walk_start(&ranges, footprint, MST_TO); !writes->failed && walk_next(&ranges);) {
        if (last && last->end == ranges.range.start)
            last->end = ranges.range.end;
        else if ((last = mst_buffer_extend(writes, sizeof *last)))
            *last = (owned_range){ranges.range.start, ranges.range.end, owner};
    }
}

/* Trims the sorted writes so that none overlap, which only those of one pool may have done. */
static muster_status check_writes(const mst_footprint *footprints, owned_range *writes,
                                  size_t *count, mst_error *error)
{
    owned_range *last = writes;
    for (owned_range *next = writes + 1; next < writes + *count; next++) {
        const mst_footprint *one = &footprints[last->owner], *other = &footprints[next->owner];
        if (next->start < last->end && !same_pool(one->run[MST_TO], other->run[MST_TO]))
            return conflict(one, other, MST_TO, next->start, error);
        if (next->end <= last->end)
            continue;
        owned_range kept = *next;
        last->end = MST_MIN(last->end, kept.start);
        *++last = kept;
    }
    *count = (size_t)(last - writes) + 1;
    return MUSTER_OK;
}

static const owned_range *first_ending_after(const owned_range *ranges, size_t count,
                                             uintptr_t address)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ranges[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low < count ? &ranges[low] : NULL;
}

static muster_status check_reads(const mst_footprint *footprints, const mst_footprint *reader,
                                 const owned_range *writes, size_t count, mst_error *error)
{
    walk ranges;
    for (walk_start(&ranges, reader, MST_FROM); walk_next(&ranges);) {
        const owned_range *write = first_ending_after(writes, count, ranges.range.start);
        if (write && write->start < ranges.range.end)
            return conflict(&footprints[write->owner], reader, MST_FROM,
                            MST_MAX(write->start, ranges.range.start), error);
    }
    return MUSTER_OK;
}

static muster_status check_exactly(const mst_footprint *footprints, size_t count,
                                   mst_buffer *buffer, mst_error *error)
{
    for (size_t i = 0; i < count; i++)
        list_writes(&footprints[i], i, buffer);
    if (buffer->failed)
        return mst_no_memory(error);
    owned_range *writes = (owned_range *)(void *)buffer->data;
    size_t write_count = buffer->size / sizeof *writes;
    if (!write_count)
        return MUSTER_OK;
    sort_ranges(writes, write_count);
    MST_TRY(check_writes(footprints, writes, &write_count, error));
    for (size_t i = 0; i < count; i++)
        MST_TRY(check_reads(footprints, &footprints[i], writes, write_count, error));
    return MUSTER_OK;
}

muster_status mst_overlap_check(const mst_footprint *footprints, size_t count, mst_error *error)
{
    if (!count || apart_by_ids(footprints, count))
        return MUSTER_OK;
    mst_buffer writes = {0};
    muster_status status = check_exactly(footprints, count, &writes, error);
    mst_buffer_free(&writes);
    return status;
}

/* ---- Against a set of addresses ---- */

/* Ranges that share a byte count as equal. */
static int compare_places(const void *left, const void *right)
{
    const mst_address_range *one = left, *other = right;
    return (one->start >= other->end) - (one->end <= other->start);
}

bool mst_address_set_meets(const mst_address_set *set, mst_address_range range)
{
    return set->count && range.start < range.end &&
           bsearch(&range, set->ranges, set->count, sizeof range, compare_places);
}

bool mst_address_sets_meet(const mst_address_set *one, const mst_address_set *other)
{
    for (size_t i = 0, j = 0; i < one->count && j < other->count;) {
        int order = compare_places(&one->ranges[i], &other->ranges[j]);
        if (!order)
            return true;
        i += order < 0;
        j += order > 0;
    }
    return false;
}

bool mst_footprint_meets(const mst_footprint *footprint, mst_end end, const mst_address_set *set)
{
    walk ranges;
    for (walk_start(&ranges, footprint, end); walk_next(&ranges);)
        if (mst_address_set_meets(set, (mst_address_range){ranges.range.start, ranges.range.end}))
            return true;
    return false;
}
