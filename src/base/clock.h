/* Monotonic nanoseconds, for any thread. The core uses loop_now, which a simulator replaces. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX /* as a moment or as a duration */

static inline uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* The arithmetic saturates, so that NEVER stays NEVER. */
static inline uint64_t clock_after(uint64_t moment, uint64_t duration)
{
    return duration > NEVER - moment ? NEVER : moment + duration;
}

static inline uint64_t clock_until(uint64_t now, uint64_t moment)
{
    if (moment == NEVER)
        return NEVER;
    return moment > now ? moment - now : 0;
}

static inline uint64_t clock_from_ms(uint64_t ms)
{
    return ms > NEVER / MILLISECOND ? NEVER : ms * MILLISECOND;
}

static inline struct timespec clock_timespec(uint64_t time)
{
    return (struct timespec){.tv_sec = (time_t)(time / SECOND), .tv_nsec = (long)(time % SECOND)};
}
