#include "group/directory.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

typedef struct mst_binding {
    mst_directory *directory;
    mst_map_node by_name;
    mst_list node;
    mst_peer *peer;
    mst_list changes;
    char name[];
} binding;

void mst_directory_init(mst_directory *directory)
{
    *directory = (mst_directory){0};
    mst_list_init(&directory->all);
}

static void unbind(binding *self)
{
    mst_map_remove(&self->directory->by_name, &self->by_name);
    mst_list_remove(&self->node);
    mst_peer_release(self->peer);
    free(self);
}

void mst_directory_free(mst_directory *directory)
{
    MST_LIST_EACH (node, &directory->all)
        unbind(MST_OWNER(node, binding, node));
    mst_map_free(&directory->by_name);
}

static binding *find(const mst_directory *directory, const char *name)
{
    for (mst_map_node *node = mst_map_find(&directory->by_name, mst_hash_string(name, 0)); node;
         node = mst_map_find_next(node))
        if (strcmp(MST_OWNER(node, binding, by_name)->name, name) == 0)
            return MST_OWNER(node, binding, by_name);
    return NULL;
}

mst_peer *mst_directory_find(const mst_directory *directory, const char *name)
{
    const binding *self = find(directory, name);
    return self ? self->peer : NULL;
}

void mst_directory_resolve(mst_directory *directory, mst_op *op)
{
    binding *self = find(directory, op->call.peer);
    if (self && !mst_list_empty(&self->changes))
        mst_list_append(&MST_OWNER(self->changes.previous, mst_change, node)->queue, &op->behind);
    else if (self)
        op->peer = mst_peer_hold(self->peer);
}

muster_status mst_change_begin(mst_change *change, mst_directory *directory, const char *name,
                               mst_error *error)
{
    binding *self = find(directory, name);
    if (!self) {
        size_t size = strlen(name) + 1;
        if (!(self = calloc(1, sizeof *self + size)))
            return mst_no_memory(error);
        self->directory = directory;
        memcpy(self->name, name, size);
        mst_list_init(&self->changes);
        mst_map_add(&directory->by_name, &self->by_name, mst_hash_string(name, 0));
        mst_list_append(&directory->all, &self->node);
    }
    change->binding = self;
    mst_list_init(&change->queue);
    mst_list_append(&self->changes, &change->node);
    return MUSTER_OK;
}

static void end(mst_change *change, const mst_error *failure)
{
    binding *self = change->binding;
    /* One that failed in the queue ends before the change that it waited for. */
    mst_list *earlier = change->node.previous != &self->changes ? change->node.previous : NULL;
    change->binding = NULL;
    mst_list_remove(&change->node);
    for (mst_list *node; (node = mst_list_take(&change->queue));) {
        mst_op *op = MST_OWNER(node, mst_op, behind);
        if (failure && op->class != &mst_connect_class) {
            mst_op_fail(op, failure);
        } else if (earlier) {
            mst_list_append(&MST_OWNER(earlier, mst_change, node)->queue, node);
        } else {
            op->peer = mst_peer_hold(self->peer);
            mst_op_pass(op);
        }
    }
    if (!self->peer && mst_list_empty(&self->changes))
        unbind(self);
}

void mst_change_commit(mst_change *change, mst_peer *peer)
{
    if (!change->binding)
        return;
    mst_peer *before = change->binding->peer;
    change->binding->peer = mst_peer_hold(peer);
    mst_peer_release(before);
    end(change, NULL);
}

void mst_change_abort(mst_change *change, muster_status status, const char *text)
{
    if (!change->binding)
        return;
    mst_error failure;
    mst_error_set(&failure, status, "connecting to \"%s\" failed: %s", change->binding->name, text);
    end(change, &failure);
}
