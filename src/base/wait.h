/* How a thread waits: it spins for a bounded time, then sleeps on a word. */
#pragma once

#include "base/clock.h"

#include <stdatomic.h>
#include <stdbool.h>

/* Set the first three fields, as far as they apply, and zero the rest. */
struct spin {
    uint64_t budget;
    bool crowded;   /* whoever we wait for may need this core */
    uint64_t until; /* a moment that ends it, whatever the budget; 0 or NEVER for none */
    unsigned turns;
    uint64_t started, elapsed;
};

/* Pauses briefly, or returns false because the budget is spent or the moment has come. */
bool spin_again(struct spin *spin);

/* Renews the budget. */
static inline void spin_restart(struct spin *spin)
{
    spin->turns = 0;
    spin->started = spin->elapsed = 0;
}

/* The moment when `duration` from now is over, and whether such a moment has come. For 0 and NEVER
 * they read no clock. */
static inline uint64_t wait_end(uint64_t duration)
{
    return duration == 0 || duration == NEVER ? duration : clock_after(clock_now(), duration);
}

static inline bool wait_is_over(uint64_t end)
{
    return end == 0 || (end != NEVER && clock_now() >= end);
}

/* Sleeps while `*word` is `value`, until clock_now() reaches `deadline`. May return early. */
void word_sleep(_Atomic uint32_t *word, uint32_t value, uint64_t deadline);

/* Never touches `*word`, which may be gone by now. */
void word_wake(_Atomic uint32_t *word);

/* Adds one to an eventfd. */
void eventfd_ring(int fd);
