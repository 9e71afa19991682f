/* A store request on a file of any name, as checkpoints make them. On S3 a file is an object, and a
 * folder is a prefix. Such files are outside the store's `max`, and nothing evicts them. */
#ifndef MST_STORE_FILE_REQUEST_H
#define MST_STORE_FILE_REQUEST_H

#include <sys/uio.h>

#include "store/store.h"

typedef enum mst_file_action {
    MST_FILE_READ,    /* up to `room` bytes from `offset`, into `data` */
    MST_FILE_LIST,    /* a folder, which may be absent; "" is the store's own */
    MST_FILE_UPLOADS, /* S3 only: lists the ids of a file's unfinished uploads, as names */

    /* The rest change the store. */
    MST_FILE_MARK,    /* makes an empty file and its folders, or sets its time to now */
    MST_FILE_WRITE,   /* a whole file, in a folder that is there */
    MST_FILE_REPLACE, /* the same, whole or not at all; in a directory by way of `temp`,
                       * and BUSY if that is removed meanwhile */
    MST_FILE_BEGIN,   /* a file of `offset` bytes that comes in parts; the receipt is its upload */
    MST_FILE_PART,
    MST_FILE_COMPLETE, /* on S3, what is written is the list of the parts' receipts */
    MST_FILE_ABORT,    /* S3 only */
    MST_FILE_REMOVE,   /* a file that may be absent */
    MST_FILE_RETRACT,  /* the same, and gets that onto the disk */
    MST_FILE_RMDIR     /* a directory only: a folder, if it is there and empty */
} mst_file_action;

typedef struct mst_file_request {
    mst_store_request base; /* with MST_FILE. After a read, `size` is that of the whole file */
    mst_file_action action;
    const char *path, *temp; /* within the store */
    uint64_t offset;
    const struct iovec *runs; /* what is written: `room` bytes in all */
    size_t run_count;
    const char *upload;
    uint32_t part; /* from 1 */

    /* Optional, for a replacement or retraction on S3: the receipt of a read, or "" for a file that
     * is absent. If the file is otherwise by then, the request is BUSY. */
    char *expected;

    /* Optional: the sizes of the pieces of a read. A directory hashes each while it is in the
     * cache, puts that in place of its size, and sets `hashed`. */
    uint64_t *pieces;
    bool hashed;

    uint64_t moved; /* by a read */
    char *receipt;  /* from S3; the request's owner frees it, and `expected` */
} mst_file_request;

static inline mst_file_request *mst_file_request_of(const mst_store_request *request)
{
    return request->verb == MST_FILE ? MST_OWNER(request, mst_file_request, base) : NULL;
}

static inline bool mst_changes_file(const mst_store_request *request)
{
    return request->verb == MST_FILE && mst_file_request_of(request)->action >= MST_FILE_MARK;
}

/* What the request's `listing` holds. An entry that was read points into it. */
typedef struct mst_file_entry {
    const char *name;
    bool folder;
    uint64_t bytes;
    int64_t changed_ns; /* since 1970; 0 for a folder */
} mst_file_entry;

static inline void mst_put_file_entry(mst_buffer *listing, const mst_file_entry *entry)
{
    mst_put_string(listing, entry->name);
    mst_put_u32(listing, entry->folder);
    mst_put_u64(listing, entry->bytes);
    mst_put_u64(listing, (uint64_t)entry->changed_ns);
}

static inline bool mst_get_file_entry(mst_reader *listing, mst_file_entry *entry)
{
    entry->name = mst_get_string(listing);
    entry->folder = mst_get_u32(listing);
    entry->bytes = mst_get_u64(listing);
    entry->changed_ns = (int64_t)mst_get_u64(listing);
    return !listing->failed;
}

#endif
