/* Keys and stores for scenes. */
#ifndef TESTS_KEYED_H
#define TESTS_KEYED_H

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "support/tier.h"

#define MODEL .model = "a/model 7B", .dtype = "bf16", .total_layers = 4, .total_heads = 12

static inline muster_key key_of(uint64_t number)
{
    return (muster_key){~number, number};
}

/* Keys from `first` on, one for each block. */
static inline const muster_keyed *keyed(uint64_t first, muster_blocks blocks)
{
    muster_keyed *list = job_keep(sizeof *list + blocks.count * sizeof(muster_key));
    muster_key *keys = (muster_key *)(list + 1);
    for (size_t i = 0; i < blocks.count; i++)
        keys[i] = key_of(first + i);
    *list = (muster_keyed){keys, blocks};
    return list;
}

#define KEYS(first, ...) keyed(first, (muster_blocks)KV(__VA_ARGS__))
#define KEYS_ALONE(first, how_many) keyed(first, (muster_blocks){"kv", .count = (how_many)})

/* The scene's own place: in its folder, or with TEST_BUCKET, under a prefix that needs escaping. */
static inline const char *store_url(const char *options)
{
    char *url = job_keep(PATH_MAX);
    const char *name = getenv("TEST_BUCKET");
    if (name)
        snprintf(url, PATH_MAX, "s3://%s/a b+c&d=%%41#\xc3\xa9<%s%s", name, job_folder(), options);
    else
        snprintf(url, PATH_MAX, "%s/store%s", job_folder(), options);
    return url;
}

/* A side with the store "s". */
static inline side *side_with(const char *name, int first, int size, const char *url)
{
    side *self = side_open(name, first, size);
    if (self->worker)
        expect_ok(muster_store_open(self->worker, "s", url));
    return self;
}

static inline side *team_with_store(void)
{
    return side_with("team", 0, job.size, store_url(""));
}

/* Makes a call on one list in the store "s". */
#define ends_with(status, words, pattern, bad, function, owner, list)                              \
    do {                                                                                           \
        muster_request *request_;                                                                  \
        expect_ok(function((owner)->group, "s", list, 1, NULL, &request_));                        \
        expect_status(muster_wait(request_, MUSTER_FOREVER), status);                              \
        expect_items(request_, 0, pattern, bad);                                                   \
        expect_end(request_, status, words);                                                       \
    } while (0)

#define has_keys(owner, first, pattern)                                                            \
    ends_with(MUSTER_OK, "", pattern, MUSTER_ERR_NOT_FOUND, muster_has, owner,                     \
              KEYS_ALONE(first, strlen(pattern)))

typedef struct tally {
    uint64_t objects, bytes;
} tally;

static inline bool count_object(const muster_object *object, void *user)
{
    ((tally *)user)->objects++;
    ((tally *)user)->bytes += object->bytes;
    return true;
}

static inline tally tally_of(const side *owner)
{
    tally all = {0};
    expect_ok(muster_store_list(owner->worker, "s", count_object, &all, NULL));
    return all;
}

#endif
