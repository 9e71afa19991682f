/* What is written to S3 and read from it, but for the objects. Pure. */
#ifndef MST_S3_TEXT_H
#define MST_S3_TEXT_H

#include "store/store.h"

/* The URL of an errand. `base` is the bucket's, and `prefix` the store's. */
void mst_put_s3_url(mst_buffer *url, const char *base, const char *prefix,
                    const mst_errand *errand);

/* Adds a page of a listing to the errand, and sets its next page. False if it is no listing. */
bool mst_s3_read_page(const char *reply, mst_errand *errand);

enum {
    MST_S3_CODE_ROOM = 64
};

/* From an error's reply: "NoSuchKey", and that with its message. Both are "" if it has none. */
void mst_s3_read_error(const char *reply, char code[MST_S3_CODE_ROOM], mst_buffer *words);

#endif
