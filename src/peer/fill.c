#include "peer/fill.h"

#include <stdlib.h>

typedef struct mst_fill_list {
    uint64_t layers, heads, blocks;
    uint8_t *bits;
    uint64_t *in_layer, *in_block; /* how many are set */
} fill_list;

muster_status mst_fill_init(mst_fill *fill, const mst_lots *lots, mst_error *error)
{
    *fill = (mst_fill){.lots = lots, .lists = calloc(lots->count + 1, sizeof *fill->lists)};
    if (!fill->lists)
        return mst_no_memory(error);
    for (size_t i = 0; i < lots->count; i++) {
        const mst_run *run = &lots->lots[i].run;
        fill_list *list = &fill->lists[i];
        list->layers = run->shape->extent[MST_LAYER];
        list->heads = run->shape->extent[MST_HEAD];
        list->blocks = run->count;
        list->bits = calloc(list->blocks * list->layers * list->heads / 8 + 1, 1);
        list->in_layer = calloc(list->layers + list->blocks, sizeof(uint64_t));
        if (!list->bits || !list->in_layer)
            return mst_no_memory(error);
        list->in_block = list->in_layer + list->layers;
    }
    return MUSTER_OK;
}

void mst_fill_free(mst_fill *fill)
{
    for (size_t i = 0; fill->lists && i < fill->lots->count; i++) {
        free(fill->lists[i].bits);
        free(fill->lists[i].in_layer);
    }
    free(fill->lists);
    *fill = (mst_fill){0};
}

static void set_cell(fill_list *list, size_t item, uint32_t layer, uint32_t head, bool value)
{
    uint64_t bit = (item * list->layers + layer) * list->heads + head;
    if ((list->bits[bit / 8] >> bit % 8 & 1) == value)
        return;
    list->bits[bit / 8] ^= 1U << bit % 8;
    list->in_layer[layer] += value ? 1 : -1;
    list->in_block[item] += value ? 1 : -1;
}

/* The layers [first, end) of the part's slice, in one of its blocks. */
static void set_block(mst_fill *fill, const mst_part *part, size_t index, uint32_t first,
                      uint32_t end, bool value)
{
    const mst_slice *slice = &part->slice;
    const mst_lent *lent =
        mst_lots_find(fill->lots, part->pool[MST_TO], part->run[MST_TO].ids[index]);
    for (uint32_t layer = slice->to_layer + first; layer < slice->to_layer + end; layer++)
        for (uint32_t head = slice->to_head; head < slice->to_head + slice->heads; head++)
            set_cell(&fill->lists[lent->list], lent->item, layer, head, value);
}

void mst_fill_advance(mst_fill *fill, mst_flow *flow)
{
    for (mst_part *part = flow->parts; part != flow->parts + flow->count; part++) {
        uint32_t landed = mst_part_landed(part);
        for (size_t i = 0; part->marked < landed && i < part->run[MST_TO].count; i++)
            set_block(fill, part, i, part->marked, landed, true);
        part->marked = landed;
    }
}

void mst_fill_clear(mst_fill *fill, const mst_flow *flow, muster_status why)
{
    bool only_corrupt = why == MUSTER_ERR_CORRUPT && flow->verify;
    for (const mst_part *part = flow->parts; part != flow->parts + flow->count; part++)
        for (size_t i = 0; i < part->run[MST_TO].count; i++)
            if (!only_corrupt || mst_part_corrupt(part, i))
                set_block(fill, part, i, 0, part->slice.layers, false);
}

bool mst_fill_has_block(const mst_fill *fill, size_t list, size_t item)
{
    const fill_list *its = &fill->lists[list];
    return its->in_block[item] == its->layers * its->heads;
}

uint32_t mst_fill_layers(const mst_fill *fill)
{
    uint32_t least = MST_ALL_LAYERS;
    for (const fill_list *list = fill->lists; list != fill->lists + fill->lots->count; list++) {
        uint32_t layer = 0;
        while (layer < list->layers && list->in_layer[layer] == list->blocks * list->heads)
            layer++;
        if (layer < list->layers)
            least = MST_MIN(least, layer);
    }
    return least;
}
