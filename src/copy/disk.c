#include "copy/disk.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    WEIGHT_BYTES = 128 << 10 /* so that a thread takes a few large blocks, or many small ones */
};

typedef struct mst_disk_block {
    uint64_t checksum;
    mst_cover cover;
} block;

typedef struct mst_frame {
    mst_disk *disk;
    mst_map_node by_block;
    mst_berth berth;
    mst_claim_terms terms;
    struct iovec whole;
    mst_list grips;
    mst_slot_io io;
    mst_task review;
    mst_grip *bypasser;    /* whose memory `io` is on */
    bool claimed, granted; /* staging */
    bool busy;             /* with `io` */
    bool loaded;           /* it has every cell that the block has */
    bool dirty;
} frame;

static block *block_of(const frame *self)
{
    return &self->disk->blocks[self->by_block.key];
}

static mst_grip *grip_of(mst_list *node)
{
    return MST_OWNER(node, mst_grip, node);
}

static void close_grip(mst_grip *grip, muster_status failure, int cause)
{
    mst_task_post(grip->frame->disk->staging->loop, &grip->frame->review);
    mst_list_remove(&grip->node);
    grip->frame = NULL;
    grip->state = MST_GRIP_CLOSED;
    grip->failure = failure;
    grip->cause = cause;
}

/* ---- A frame's decisions --------------------------------------------------------------------- */

static void start_io(frame *self, bool writes)
{
    mst_disk *disk = self->disk;
    uint64_t bytes = disk->volume.block_bytes;
    const mst_grip *bypasser = self->bypasser;
    self->whole = (struct iovec){self->berth.data, disk->volume.slot_bytes};
    self->io = (mst_slot_io){.chore = {.done.run = self->io.chore.done.run,
                                       .weight = (unsigned)MST_MIN(bytes / WEIGHT_BYTES, 1024)},
                             .writes = writes,
                             .slot = self->by_block.key,
                             .runs = bypasser ? bypasser->runs : &self->whole,
                             .run_count = bypasser ? bypasser->run_count : 1};
    if (!bypasser)
        memset(self->berth.data + bytes, 0, disk->volume.slot_bytes - bytes);
    self->busy = true;
    disk->staging->working++;
    disk->staging->stats->disk_writes += writes;
    disk->staging->stats->disk_reads += !writes;
    mst_crew_give(disk->volume.crew, &self->io.chore);
}

static bool bypass(frame *self, mst_grip *grip)
{
    const mst_cover *cover = &block_of(self)->cover;
    if (!grip->runs || self->claimed || self->busy || self->disk->refuses_bypass ||
        !(grip->writes || mst_cover_has(cover, self->disk->shape, &grip->box)))
        return false;
    grip->state = MST_GRIP_BYPASSING;
    self->bypasser = grip;
    start_io(self, grip->writes);
    return true;
}

/* Takes a waiting grip as far as it can go now. */
static void admit(frame *self, mst_grip *grip)
{
    const mst_shape *shape = self->disk->shape;
    mst_cover *cover = &block_of(self)->cover;
    if (bypass(self, grip))
        return;
    if (!self->claimed)
        self->granted = mst_berth_claim(&self->berth, self->disk->staging,
                                        self->disk->volume.slot_bytes, self->terms);
    self->claimed = true;
    grip->state = self->granted ? MST_GRIP_WAITING : MST_GRIP_CLAIMING;
    if (!self->granted || self->busy)
        return;
    if (!grip->writes && !mst_cover_has(cover, shape, &grip->box)) {
        close_grip(grip, MUSTER_ERR_NOT_FOUND, 0);
        return;
    }
    if (self->berth.refused) {
        close_grip(grip, MUSTER_ERR_RESOURCE, ENOMEM);
        return;
    }
    bool replaces = grip->writes && mst_box_whole(&grip->box, shape);
    if (!self->loaded && !replaces && !mst_cover_empty(cover)) {
        start_io(self, false);
    } else if (grip->writes && !mst_cover_set(cover, shape, &grip->box, false)) {
        close_grip(grip, MUSTER_ERR_RESOURCE, ENOMEM);
    } else {
        self->loaded = true;
        grip->data = self->berth.data;
        grip->state = MST_GRIP_OPEN;
    }
}

static void review(mst_task *task)
{
    frame *self = MST_OWNER(task, frame, review);
    bool writing = false;
    MST_LIST_EACH (node, &self->grips) {
        mst_grip *grip = grip_of(node);
        mst_grip_state before = grip->state;
        if (before < MST_GRIP_BYPASSING)
            admit(self, grip);
        writing |= grip->writes && grip->state == MST_GRIP_OPEN;
        if (grip->state != before)
            grip->news(grip);
    }
    if (self->dirty && !writing && !self->busy)
        start_io(self, true);
    if (self->busy || !mst_list_empty(&self->grips))
        return;
    mst_task_cancel(&self->review);
    mst_berth_drop(&self->berth);
    mst_map_remove(&self->disk->frames, &self->by_block);
    mst_loop_notify(self->disk->staging->loop);
    free(self);
}

static void on_granted(mst_berth *berth)
{
    frame *self = MST_OWNER(berth, frame, berth);
    self->granted = true;
    review(&self->review);
}

/* ---- The end of a read or write -------------------------------------------------------------- */

static muster_status status_of(const mst_slot_io *io)
{
    if (!io->failure)
        return MUSTER_OK;
    return io->failure == MST_SHORT_READ ? MUSTER_ERR_CORRUPT : mst_status_of_errno(io->failure);
}

static void after_write(frame *self)
{
    block_of(self)->checksum = self->io.checksum;
    self->dirty = false;
    if (self->io.failure)
        mst_cover_clear(&block_of(self)->cover);
    MST_LIST_EACH (node, &self->grips) {
        mst_grip *grip = grip_of(node);
        if (grip->state == MST_GRIP_FLUSHING) {
            close_grip(grip, status_of(&self->io), self->io.failure);
            grip->news(grip);
        }
    }
}

/* A writer goes on over a block that cannot be read, whose other cells are then lost. */
static void after_read(frame *self)
{
    muster_status status = status_of(&self->io);
    if (status == MUSTER_OK && self->io.checksum != block_of(self)->checksum)
        status = MUSTER_ERR_CORRUPT;
    self->loaded = status == MUSTER_OK;
    MST_LIST_EACH (node, &self->grips) {
        mst_grip *grip = grip_of(node);
        if (status != MUSTER_OK && grip->writes) {
            mst_cover_clear(&block_of(self)->cover);
        } else if (status != MUSTER_OK) {
            close_grip(grip, status, self->io.failure);
            grip->news(grip);
        }
    }
}

static void after_bypass(frame *self)
{
    mst_grip *grip = self->bypasser;
    block *its = block_of(self);
    self->bypasser = NULL;
    if (grip->writes && self->io.failure)
        mst_cover_clear(&its->cover);
    if (self->io.failure == EFAULT || self->io.failure == EINVAL) {
        self->disk->refuses_bypass = true;
        grip->state = MST_GRIP_WAITING;
        grip->news(grip);
        return;
    }
    muster_status status = status_of(&self->io);
    if (status == MUSTER_OK && grip->writes) {
        its->checksum = self->io.checksum;
        mst_cover_set(&its->cover, self->disk->shape, &grip->box, true); /* whole: cannot fail */
    }
    if (status == MUSTER_OK && self->io.checksum != its->checksum)
        status = MUSTER_ERR_CORRUPT;
    close_grip(grip, status, self->io.failure);
    grip->news(grip);
}

static void on_done(mst_task *task)
{
    frame *self = MST_OWNER(task, frame, io.chore.done);
    self->busy = false;
    self->disk->staging->working--;
    (self->bypasser ? after_bypass : self->io.writes ? after_write : after_read)(self);
    review(&self->review);
}

/* ---- Grips ----------------------------------------------------------------------------------- */

static frame *frame_for(mst_disk *disk, uint64_t id, mst_claim_terms terms)
{
    mst_map_node *node = mst_map_find(&disk->frames, id);
    if (node)
        return MST_OWNER(node, frame, by_block);
    frame *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (frame){.disk = disk,
                    .terms = terms,
                    .berth.granted = on_granted,
                    .io.chore.done.run = on_done,
                    .review.run = review};
    mst_list_init(&self->grips);
    mst_map_add(&disk->frames, &self->by_block, id);
    return self;
}

void mst_grip_take(mst_grip *grip, mst_disk *disk, mst_claim_terms terms)
{
    grip->frame = frame_for(disk, grip->block, terms);
    if (!grip->frame) {
        grip->failure = MUSTER_ERR_RESOURCE;
        grip->cause = ENOMEM;
        return;
    }
    mst_list_append(&grip->frame->grips, &grip->node);
    admit(grip->frame, grip);
}

void mst_grip_commit(mst_grip *grip)
{
    frame *self = grip->frame;
    if (!mst_cover_set(&block_of(self)->cover, self->disk->shape, &grip->box, true)) {
        close_grip(grip, MUSTER_ERR_RESOURCE, ENOMEM);
        return;
    }
    grip->state = MST_GRIP_FLUSHING;
    self->dirty = true;
    mst_task_post(self->disk->staging->loop, &self->review);
}

/* A write that has not begun may be waiting for another transfer's bytes, which could take long. It
 * is then that one's. */
bool mst_grip_release(mst_grip *grip)
{
    frame *self = grip->frame;
    if (!self)
        return true;
    if (grip->state == MST_GRIP_BYPASSING) {
        if (!mst_crew_recall(self->disk->volume.crew, &self->io.chore))
            return false;
        self->bypasser = NULL;
        self->busy = false;
        self->disk->staging->working--;
    }
    if (grip->state == MST_GRIP_FLUSHING) {
        bool others_write = false;
        MST_LIST_EACH (node, &self->grips)
            others_write |= grip_of(node)->writes && grip_of(node)->state == MST_GRIP_OPEN;
        if (!others_write)
            return false;
    }
    close_grip(grip, MUSTER_OK, 0);
    return true;
}

muster_status mst_grip_explain(const mst_grip *grip, mst_error *error)
{
    if (grip->cause > 0)
        return mst_fail(error, grip->failure, "cannot %s block %" PRIu64 ": %s",
                        grip->writes ? "write" : "read", grip->block, strerror(grip->cause));
    return mst_fail(error, grip->failure, "block %" PRIu64 " %s", grip->block,
                    grip->failure == MUSTER_ERR_NOT_FOUND ? "has not been written"
                    : grip->cause == MST_SHORT_READ       ? "is cut off: its file has shrunk"
                                                          : "fails its checksum");
}

/* ---- Life ------------------------------------------------------------------------------------ */

muster_status mst_disk_create(mst_staging *staging, const mst_shape *shape, const char *path,
                              mst_disk_io most, mst_disk **result, mst_error *error)
{
    mst_disk *disk = calloc(1, sizeof *disk);
    if (!disk)
        return mst_no_memory(error);
    *disk = (mst_disk){.staging = staging, .shape = shape};
    muster_status status =
        mst_volume_open(&disk->volume, staging->loop, path, shape->extent[MST_BLOCK],
                        mst_block_bytes(shape), most, error);
    if (status == MUSTER_OK && !(disk->blocks = calloc(shape->extent[MST_BLOCK], sizeof(block))))
        status = mst_no_memory(error);
    if (status == MUSTER_OK)
        *result = disk;
    else
        mst_disk_destroy(disk);
    return status;
}

void mst_disk_destroy(mst_disk *disk)
{
    if (!disk)
        return;
    mst_volume_close(&disk->volume);
    for (uint64_t i = 0; disk->blocks && i < disk->shape->extent[MST_BLOCK]; i++)
        if (!mst_cover_empty(&disk->blocks[i].cover))
            mst_cover_clear(&disk->blocks[i].cover);
    mst_map_free(&disk->frames);
    free(disk->blocks);
    free(disk);
}
