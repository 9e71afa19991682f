#include "xfer/aliases.h"

static bool is_aliased(const mst_part *part, mst_end end)
{
    return part->versions[end] && mst_versions_aliased(part->versions[end]);
}

bool mst_flow_is_aliased(const mst_flow *flow, mst_end end)
{
    for (size_t i = 0; i < flow->count; i++)
        if (is_aliased(&flow->parts[i], end))
            return true;
    return false;
}

/* The layers that mst_part_cells tells of. If there are none, the plan stays empty. */
static muster_status plan_cells(mst_plan *plan, const mst_flow *flow, const mst_part *part,
                                mst_end end, mst_error *error)
{
    mst_cells cells = mst_part_cells(flow, part, end);
    mst_slice slice = part->slice;
    if (cells.first_layer == cells.end_layer)
        return MUSTER_OK;
    uint32_t skipped = cells.first_layer - (end == MST_FROM ? slice.from_layer : slice.to_layer);
    slice.from_layer += skipped;
    slice.to_layer += skipped;
    slice.layers = cells.end_layer - cells.first_layer;
    return mst_plan_build(plan, &part->run[MST_FROM], &part->run[MST_TO], &slice, 0, error);
}

static mst_footprint footprint_of(const mst_plan *plan, const mst_part *part, mst_end end)
{
    mst_footprint footprint = {plan, .run = {&part->run[MST_FROM], &part->run[MST_TO]}};
    footprint.bases[end] = part->bases[end];
    return footprint;
}

static bool bounds_meet(const muster_pool *one, const muster_pool *other)
{
    return one->lowest < other->highest && other->lowest < one->highest;
}

static bool writes_over(const mst_flow *writer, const mst_part *written, const mst_flow *flow,
                        const mst_part *part, mst_end end)
{
    if (written->pool[MST_TO] == part->pool[end] || !is_aliased(written, MST_TO) ||
        !bounds_meet(written->pool[MST_TO], part->pool[end]))
        return false;
    mst_plan plans[2] = {0};
    mst_footprint both[] = {footprint_of(&plans[0], written, MST_TO),
                            footprint_of(&plans[1], part, end)};
    mst_error ignored;
    bool apart = plan_cells(&plans[0], writer, written, MST_TO, &ignored) == MUSTER_OK &&
                 plan_cells(&plans[1], flow, part, end, &ignored) == MUSTER_OK &&
                 mst_overlap_check(both, 2, &ignored) == MUSTER_OK;
    mst_plan_free(&plans[0]);
    mst_plan_free(&plans[1]);
    return !apart;
}

const mst_part *mst_flow_part_overwritten(const mst_flow *writer, const mst_flow *flow, mst_end end)
{
    for (const mst_part *part = flow->parts; part != flow->parts + flow->count; part++)
        for (size_t i = 0; part->pool[end] && is_aliased(part, end) && i < writer->count; i++)
            if (writes_over(writer, &writer->parts[i], flow, part, end))
                return part;
    return NULL;
}

static bool meets(const mst_flow *flow, const mst_part *part, mst_end end,
                  const mst_address_set *memory)
{
    const muster_pool *pool = part->pool[end];
    if (!pool || !is_aliased(part, end) ||
        !mst_address_set_meets(memory, (mst_address_range){pool->lowest, pool->highest}))
        return false;
    mst_plan plan = {0};
    mst_footprint footprint = footprint_of(&plan, part, end);
    mst_error ignored;
    bool found = plan_cells(&plan, flow, part, end, &ignored) != MUSTER_OK ||
                 (plan.bytes && mst_footprint_meets(&footprint, end, memory));
    mst_plan_free(&plan);
    return found;
}

const mst_part *mst_flow_part_meeting(const mst_flow *flow, mst_end end,
                                      const mst_address_set *memory)
{
    for (const mst_part *part = flow->parts; part != flow->parts + flow->count; part++)
        if (meets(flow, part, end, memory))
            return part;
    return NULL;
}
