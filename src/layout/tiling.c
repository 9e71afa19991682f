#include "layout/tiling.h"

#include <stdlib.h>

/* Tensor and pipeline parallelism make one tile a rank, or fewer. */
enum {
    TILES_MAX = 1 << 22,
    HOLDINGS_MAX = 1 << 25, /* each holder's tiles, added up */
    FEW_CUTS = 32
};

static int compare_cuts(const void *left, const void *right)
{
    uint32_t one = *(const uint32_t *)left, other = *(const uint32_t *)right;
    return (one > other) - (one < other);
}

/* Sorts them, and returns how many differ. */
static size_t sort_cuts(uint32_t *cuts, size_t count)
{
    if (count > FEW_CUTS)
        qsort(cuts, count, sizeof *cuts, compare_cuts);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t cut = cuts[i];
        size_t at = kept;
        while (at > 0 && cuts[at - 1] > cut)
            at--;
        if (at > 0 && cuts[at - 1] == cut)
            continue;
        for (size_t move = kept++; move > at; move--)
            cuts[move] = cuts[move - 1];
        cuts[at] = cut;
    }
    return kept;
}

static size_t find_cuts(uint32_t *cuts, mst_direction d, mst_rectangle window,
                        const mst_rectangle *holders, size_t count)
{
    cuts[0] = window.first[d];
    cuts[1] = window.end[d];
    size_t found = 2;
    for (const mst_rectangle *holder = holders; holder < holders + count; holder++) {
        bool again = holder->first[d] == cuts[found - 2] && holder->end[d] == cuts[found - 1];
        if (again || mst_rectangle_empty(*holder))
            continue;
        cuts[found++] = holder->first[d];
        cuts[found++] = holder->end[d];
    }
    return sort_cuts(cuts, found);
}

/* The row or column that has a layer or head. */
static uint32_t tile_of(const mst_tiling *tiling, mst_direction d, uint32_t cell)
{
    size_t low = 0;
    for (size_t left = tiling->cut_count[d]; left > 1; left -= left / 2)
        low += tiling->cuts[d][low + left / 2] <= cell ? left / 2 : 0;
    return (uint32_t)low;
}

mst_rectangle mst_tiles_under(const mst_tiling *tiling, mst_rectangle cells)
{
    mst_rectangle tiles = {{0}, {0}};
    for (mst_direction d = 0; d < MST_DIRECTIONS && !mst_rectangle_empty(cells); d++) {
        tiles.first[d] = tile_of(tiling, d, cells.first[d]);
        tiles.end[d] = tile_of(tiling, d, cells.end[d] - 1) + 1;
    }
    return tiles;
}

static muster_status too_tangled(mst_error *error)
{
    return mst_fail(error, MUSTER_ERR_LIMIT,
                    "the source's places cut the model into too many different pieces");
}

static muster_status count_holders(mst_tiling *tiling, const mst_rectangle *holders, size_t count,
                                   mst_error *error)
{
    size_t holdings = 0;
    for (size_t i = 0; i < count && holdings <= HOLDINGS_MAX; i++) {
        mst_rectangle tiles = mst_tiles_under(tiling, holders[i]);
        for (size_t row = tiles.first[MST_LAYERS]; row < tiles.end[MST_LAYERS]; row++)
            for (size_t column = tiles.first[MST_HEADS]; column < tiles.end[MST_HEADS]; column++) {
                mst_tile_at(tiling, row, column)->holders++;
                holdings++;
            }
    }
    return holdings <= HOLDINGS_MAX ? MUSTER_OK : too_tangled(error);
}

static void count_gaps(mst_tiling *tiling)
{
    for (size_t row = 1; row < tiling->cut_count[MST_LAYERS]; row++) {
        uint32_t in_row = 0;
        for (size_t column = 1; column < tiling->cut_count[MST_HEADS]; column++) {
            in_row += !mst_tile_at(tiling, row - 1, column - 1)->holders;
            mst_tile_at(tiling, row, column)->gaps =
                mst_tile_at(tiling, row - 1, column)->gaps + in_row;
        }
    }
}

muster_status mst_tiling_build(mst_tiling *tiling, mst_rectangle window,
                               const mst_rectangle *holders, size_t count, mst_error *error)
{
    size_t room = 2 * count + 2;
    *tiling = (mst_tiling){.cuts = {malloc(MST_DIRECTIONS * room * sizeof(uint32_t))}};
    if (!tiling->cuts[MST_LAYERS])
        return mst_no_memory(error);
    tiling->cuts[MST_HEADS] = tiling->cuts[MST_LAYERS] + room;
    for (mst_direction d = 0; d < MST_DIRECTIONS; d++)
        tiling->cut_count[d] = find_cuts(tiling->cuts[d], d, window, holders, count);

    size_t tiles = tiling->cut_count[MST_LAYERS] * tiling->cut_count[MST_HEADS];
    if (tiles > TILES_MAX)
        return too_tangled(error);
    tiling->tiles = calloc(tiles, sizeof *tiling->tiles);
    if (!tiling->tiles)
        return mst_no_memory(error);
    MST_TRY(count_holders(tiling, holders, count, error));
    count_gaps(tiling);
    return MUSTER_OK;
}

void mst_tiling_free(mst_tiling *tiling)
{
    free(tiling->cuts[MST_LAYERS]);
    free(tiling->tiles);
    *tiling = (mst_tiling){0};
}

void mst_tiling_pass(mst_tiling *tiling, mst_rectangle cells)
{
    mst_rectangle tiles = mst_tiles_under(tiling, cells);
    for (size_t row = tiles.first[MST_LAYERS]; row < tiles.end[MST_LAYERS]; row++)
        for (size_t column = tiles.first[MST_HEADS]; column < tiles.end[MST_HEADS]; column++)
            mst_tile_at(tiling, row, column)->passed++;
}

bool mst_tiling_gap(const mst_tiling *tiling, mst_rectangle cells, mst_rectangle *gap)
{
    mst_rectangle tiles = mst_tiles_under(tiling, cells);
    size_t top = tiles.first[MST_LAYERS], bottom = tiles.end[MST_LAYERS];
    size_t left = tiles.first[MST_HEADS], right = tiles.end[MST_HEADS];
    if (mst_tile_at(tiling, bottom, right)->gaps - mst_tile_at(tiling, bottom, left)->gaps ==
        mst_tile_at(tiling, top, right)->gaps - mst_tile_at(tiling, top, left)->gaps)
        return false;

    size_t row = top, column = left;
    while (mst_tile_at(tiling, row, column)->holders)
        if (++column == right) {
            column = left;
            row++;
        }
    const uint32_t *layers = tiling->cuts[MST_LAYERS] + row;
    const uint32_t *heads = tiling->cuts[MST_HEADS] + column;
    *gap =
        mst_rectangles_meet(cells, (mst_rectangle){{layers[0], heads[0]}, {layers[1], heads[1]}});
    return true;
}
