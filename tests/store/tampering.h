/* Reads and changes objects from outside, through the store's back end alone. */
#ifndef TESTS_TAMPERING_H
#define TESTS_TAMPERING_H

#include "store/store.h" /* before the scenes' own names */

#include "support/keyed.h"

enum {
    GROWTH = 5000,
    HEADER = 192 /* bytes, with this model's names */
};

typedef struct tampering {
    const side *owner;
    const char *shard;
    char key[MST_KEY_DIGITS + 1];
    mst_store_request request;
} tampering;

/* Reads the object of a key whose name holds `shard`. There is room for it to grow. */
tampering *take_object(const side *owner, uint64_t number, const char *shard);
void tampering_run(tampering *self, mst_verb verb);

#endif
