/* The recorder's clock: the processor's own counter where that is steady, as it costs less than
 * half of clock_now. Any thread. Until ticks_start, a tick is a nanosecond of clock_now. */
#pragma once

#include "base/clock.h"

#include <stdatomic.h>
#include <stdbool.h>

extern bool ticks_are_counted;
extern _Atomic uint64_t ticks_scale; /* nanoseconds in 2^32 ticks */

/* One moment on both clocks. */
struct instant {
    uint64_t ticks, time;
};

/* Before any other thread uses the clock. A first ticks_instant, a little later, sets the scale. */
void ticks_start(void);
struct instant ticks_instant(void);

static inline uint64_t ticks_now(void)
{
#if defined(__x86_64__)
    if (ticks_are_counted)
        return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    if (ticks_are_counted) {
        uint64_t count;
        __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
        return count;
    }
#endif
    return clock_now();
}

/* In nanoseconds; 0 if `to` is the earlier. */
static inline uint64_t ticks_between(uint64_t from, uint64_t to)
{
    /* Any scale that was ever stored will do. */
    __uint128_t scale = atomic_load_explicit(&ticks_scale, memory_order_relaxed);
    return to > from ? (uint64_t)((to - from) * scale >> 32) : 0;
}

/* What clock_now was at `ticks`; the nearer to `near`, the more exact. */
static inline uint64_t ticks_time(struct instant near, uint64_t ticks)
{
    return near.time - ticks_between(ticks, near.ticks) + ticks_between(near.ticks, ticks);
}
