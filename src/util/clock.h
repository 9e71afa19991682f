/* Times within the library: nanoseconds on the monotonic clock. */
#ifndef MST_UTIL_CLOCK_H
#define MST_UTIL_CLOCK_H

#include <pthread.h>
#include <stdint.h>
#include <time.h>

typedef int64_t mst_time;

#define MST_US INT64_C(1000)
#define MST_MS INT64_C(1000000)
#define MST_SECOND INT64_C(1000000000)
#define MST_NEVER INT64_MAX

static inline mst_time mst_time_of(struct timespec time)
{
    return time.tv_sec * MST_SECOND + time.tv_nsec;
}

static inline mst_time mst_time_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return mst_time_of(now);
}

static inline mst_time mst_now(void)
{
    return mst_time_on(CLOCK_MONOTONIC);
}

/* A negative time, or one past a century, is never. */
static inline mst_time mst_time_after(mst_time start, int64_t ms)
{
    return ms < 0 || ms > MST_NEVER / 2 / MST_MS ? MST_NEVER : start + ms * MST_MS;
}

static inline mst_time mst_deadline(int64_t ms)
{
    return ms < 0 ? MST_NEVER : mst_time_after(mst_now(), ms);
}

/* The other way round: the milliseconds until a deadline, rounded up; -1 if it is never. */
static inline int64_t mst_ms_until(mst_time deadline)
{
    if (deadline == MST_NEVER)
        return -1;
    mst_time left = deadline - mst_now();
    return left > 0 ? (left + MST_MS - 1) / MST_MS : 0;
}

static inline struct timespec mst_timespec(mst_time time)
{
    return (struct timespec){.tv_sec = time / MST_SECOND, .tv_nsec = time % MST_SECOND};
}

/* One whose timed waits go by this clock. */
static inline void mst_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

#endif
