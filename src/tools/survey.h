/* What `muster store` works on: a store's objects, and a job for each of them. */
#ifndef MUSTER_SURVEY_H
#define MUSTER_SURVEY_H

#include <stdatomic.h>

#include "tools/command.h"

#define SURVEY_STORE "store"

typedef struct stored {
    char *name;
    uint64_t bytes;
    int64_t used_ns;
    muster_status status; /* these two are a job's to set */
    char *text;
} stored;

typedef struct survey {
    muster *worker;
    stored *objects; /* a shard's lie together */
    size_t count, room;
    uint64_t bytes;
    bool out_of_memory;
} survey;

/* Opens the store as SURVEY_STORE, without making it, and lists it. Returns the exit status. Close
 * the survey whatever that is. */
int survey_open(survey *self, const char *url, bool writes);
void survey_close(survey *self);

/* Runs `job` on the first `count` objects, on several threads, and shows `doing` with the progress
 * on a terminal. A job returns its object's status, and its error is kept as the text. */
void survey_each(survey *self, size_t count, const char *doing,
                 muster_status (*job)(muster *worker, stored *object));

/* "1.5 GiB". */
typedef struct size_text {
    char text[24];
} size_text;

size_text in_units(uint64_t bytes);

#endif
