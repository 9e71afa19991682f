/* Stands between the library and the allocator, to count and to refuse. Link with meter_flags,
 * which leaves the allocations of UCX, MPI and libcurl alone. */
#ifndef TESTS_METER_H
#define TESTS_METER_H

#include <stdatomic.h>
#include <stdint.h>

extern struct meter {
    _Atomic uint64_t calls, bytes; /* asked for, since they were last set */
    _Atomic uint64_t refused_call; /* counts from 1; or 0 */
    _Atomic uint64_t cap;          /* refuses all once `bytes` is past it; or 0 */
} meter;

/* What the process has now. Memory is in use from malloc, whoever asked for it. */
typedef struct holdings {
    int descriptors, threads, mappings;
    int64_t memory;
} holdings;

holdings holdings_now(void);

#endif
