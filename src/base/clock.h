/* Monotonic time, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

static inline int64_t clock_read(clockid_t which)
{
    struct timespec time;

    clock_gettime(which, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* For a timeout as poll(2) takes it. 0 is always in the past. */
static inline int64_t deadline_after(int timeout_ms)
{
    if (timeout_ms <= 0)
        return timeout_ms < 0 ? NEVER : 0;
    return clock_now() + timeout_ms * MILLISECOND;
}

/* Several times cheaper than clock_now(), and behind it by a scheduler tick or so. */
static inline int64_t clock_coarse(void)
{
    return clock_read(CLOCK_MONOTONIC_COARSE);
}
