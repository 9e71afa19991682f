#include "support/tier.h"

#include <fcntl.h>
#include <unistd.h>

#include "support/gpu.h"

/* Without `marks`, every block must move. With them, those that are unwritten get an x. */
static void copy_image(const tiered *self, bool inward, char *marks)
{
    muster_blocks image = cache_all(&self->image), pool = image;
    pool.pool = self->name;
    muster_group *alone;
    muster_request *request;
    expect_ok(muster_group_self(self->owner->worker, "alone", &alone));
    expect_ok(
        muster_copy(alone, inward ? MOVE(image, pool) : MOVE(pool, image), 1, NULL, &request));
    muster_status status = muster_wait(request, MUSTER_FOREVER);
    bool excused = false;
    for (size_t i = 0; marks && i < image.count; i++) {
        if (muster_request_item(request, 0, i) == MUSTER_ERR_NOT_FOUND) {
            marks[i] = 'x';
            excused = true;
        } else {
            expect_ok(muster_request_item(request, 0, i));
        }
    }
    expect_status(status, excused ? MUSTER_ERR_NOT_FOUND : MUSTER_OK);
    muster_request_free(request);
    muster_group_destroy(alone);
}

void tiered_write(const tiered *self)
{
    if (self->tier == ON_DISK)
        copy_image(self, true, NULL);
    if (self->tier == ON_GPU)
        gpu_copy(self->device, self->pool->bases[0], self->image.pool->bases[0],
                 self->pool->info.shape.base_bytes);
}

const cache *tiered_read(const tiered *self)
{
    if (self->tier == ON_DISK)
        copy_image(self, false, NULL);
    if (self->tier == ON_GPU)
        gpu_copy(self->device, self->image.pool->bases[0], self->pool->bases[0],
                 self->pool->info.shape.base_bytes);
    return &self->image;
}

const char *tiered_read_written(const tiered *self)
{
    uint64_t blocks = self->image.params.blocks;
    char *marks = memset(job_keep(blocks + 1), '.', blocks);
    if (self->tier == ON_DISK)
        copy_image(self, false, marks);
    else
        tiered_read(self);
    return marks;
}

static void add_pool(tiered *self, muster_pool_params params)
{
    static int files;
    params.name = self->name;
    params.hidden = false;
    params.tier = self->tier == ON_DISK ? MUSTER_DISK : MUSTER_DEVICE;
    if (self->tier == ON_DISK)
        params.path = self->path = job_text("%s/pool-%d-%d", job_folder(), job.rank, files++);
    params.device = self->tier == ON_GPU ? self->device : 0;
    expect_ok(muster_pool_create(self->owner->worker, &params, &self->pool));
}

tiered tiered_make(const side *owner, tier where, uint64_t salt, muster_pool_params params)
{
    tiered self = {owner, where, params.name ? params.name : "kv", .device = params.device};
    bool apart = where == ON_DISK || where == ON_GPU;
    if (apart) {
        params.name = job_text("image of %s", self.name);
        params.hidden = true;
    }
    params.device = 0;
    self.image = cache_make_in(owner, salt, where == ON_OWN_MEMORY, params);
    self.pool = self.image.pool;
    if (apart && self.pool) {
        add_pool(&self, self.image.params);
        if (salt)
            tiered_write(&self);
    }
    return self;
}

void tiered_damage(const tiered *self, uint64_t block)
{
    const mst_volume *volume = &self->pool->disk->volume;
    off_t at =
        (off_t)(volume->first_block + block * volume->block_stride + volume->block_bytes / 2);
    int fd = open(self->path, O_RDWR | O_CLOEXEC);
    unsigned char byte;
    expect(pread(fd, &byte, 1, at) == 1);
    byte ^= 1;
    expect(pwrite(fd, &byte, 1, at) == 1 && fsync(fd) == 0);
    close(fd);
}

uint64_t tiered_bytes(const tiered *self)
{
    return self->pool->info.shape.base_bytes;
}
