#include "base/hash.h"

#include <string.h>
#include <sys/random.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "config.h"

#ifdef HAVE_XXHASH_DISPATCH
#include <xxh_x86dispatch.h> /* the same hash, with this CPU's widest instructions */
#endif

uint64_t mst_hash(const void *data, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, size, seed);
}

uint64_t mst_hash_string(const char *string, uint64_t seed)
{
    return mst_hash(string, strlen(string), seed);
}

uint64_t mst_random(void)
{
    uint64_t value = 0;
    /* Where a sandbox forbids the call, the clock and the stack's address still make it unique. */
    if (getrandom(&value, sizeof value, 0) != sizeof value) {
        uint64_t noise[] = {(uint64_t)mst_now(), (uint64_t)getpid(), (uintptr_t)&value};
        value = mst_hash(noise, sizeof noise, 0);
    }
    return value ? value : 1;
}
