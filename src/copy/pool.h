/* A pool: a shape with memory behind it. */
#ifndef MST_POOL_H
#define MST_POOL_H

#include "base/list.h"
#include "base/segment.h"
#include "base/settings.h"
#include "layout/shape.h"

/* What others need to know of a pool. */
typedef struct mst_pool_info {
    char name[MST_NAME_MAX + 1];
    uint64_t id; /* random: another pool of the same name has another */
    bool hidden;
    mst_shape shape;
    mst_segment_key segment; /* if its memory can be mapped */
} mst_pool_info;

void mst_put_pool_info(mst_buffer *buffer, const mst_pool_info *info);
muster_status mst_get_pool_info(mst_reader *reader, mst_pool_info *info, mst_error *error);

struct muster_pool {
    mst_pool_info info;
    char **bases;
    mst_segment segment; /* the library's memory, */
    char *unshared;      /* or that, where no shared memory was to be had */

    /* For the modules above. */
    muster *worker;
    mst_list node;
    size_t users; /* requests and pins, which make it BUSY */
    struct mst_region *region;
};

/* Outside the loop, since allocating takes a while. */
muster_status mst_pool_create(const muster_pool_params *params, const mst_settings *settings,
                              muster_pool **pool, mst_error *error);
void mst_pool_destroy(muster_pool *pool);

#endif
