/* Chooses between two methods that give the same result, by timing both as they are used. For
 * choices that depend on the processor, on where its cores lie and on what their caches hold.
 * Zeroed at first; one thread at a time. */
#pragma once

#include "base/util.h"

#include <stdbool.h>
#include <stdint.h>

struct autotuner {
    bool prefers_second;
    bool tries_second; /* in this period's trial */
    unsigned uses;
    uint64_t cost[2]; /* nanoseconds a MiB; 0 until it is known */
};

/* Whether this use takes the second method. The first two do not. Two uses in every 64 are a trial
 * of the slower one, starting with the third. */
bool autotuner_choose(struct autotuner *tuner);

/* Where timing every use would cost too much: whether to time the one just chosen. */
bool autotuner_wants_time(const struct autotuner *tuner);

void autotuner_learn(struct autotuner *tuner, bool was_second, uint64_t time, size_t bytes);

/* One for each power of two from 32 KiB to 64 MiB; the first and last also take what lies beyond.
 */
struct sized_autotuner {
    struct autotuner by_size[12];
};

static inline struct autotuner *autotuner_for(struct sized_autotuner *tuners, size_t bytes)
{
    size_t index = 63 - (size_t)__builtin_clzll(bytes / (32 * KIB) | 1);
    return &tuners->by_size[least(index, COUNT_OF(tuners->by_size) - 1)];
}
