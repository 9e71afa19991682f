/* A small stand-in for S3, on loopback, that fails as it is told to. It checks no signature.
 * At /sts and /agent it stands in for STS and for a container's agent, and issues the keys KEY1,
 * KEY2 and so on. */
#ifndef TESTS_BUCKET_H
#define TESTS_BUCKET_H

#include <stdatomic.h>

#include "util/buffer.h"

typedef enum bucket_fault {
    BUCKET_EXPIRES = 400, /* the session token, as AWS does */
    BUCKET_FORBIDS = 403,
    BUCKET_LOSES = 404, /* with NoSuchKey, whatever it has */
    BUCKET_REDIRECTS = 307,
    BUCKET_BREAKS = 500,
    BUCKET_SLOWS_DOWN = 503,
    BUCKET_CUTS_SHORT = 1, /* half of the body, and then it hangs up */
    BUCKET_HANGS_UP = 2,
    BUCKET_IS_SILENT = 3,
    BUCKET_IS_A_WEB_SERVER = 4,
    BUCKET_IS_LATE = 5 /* it hangs up, and keeps the request for bucket_catch_up */
} bucket_fault;

extern struct bucket {
    int port;
    atomic_int requests, connections; /* in all */
    atomic_int at_once;               /* the most requests that it has had in hand */
    atomic_int delay_ms;
    char last_head[4096];

    atomic_int issued, lifetime_ms; /* of keys; 0 is an hour */
    char last_issue[8192];          /* the head and the body of the last request for keys */

    /* Optional, in place of its own few answers. Returns the code. */
    int (*serve)(const char *head, const mst_buffer *sent, mst_buffer *headers, mst_buffer *body);
} bucket;

void bucket_start(void);

/* The next `count` requests that start with `words`, such as "PUT", meet that fault. After a
 * star, the words may be anywhere in the request's head. */
void bucket_fail(bucket_fault fault, const char *words, int count);
int bucket_faults_left(void);

void bucket_catch_up(void); /* carries out the last request that was late */

#endif
