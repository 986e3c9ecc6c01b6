/* Turns another clock's readings into the host's nanoseconds. What we know of that clock improves,
 * and operations of different communicators are converted at different times. So a correction bends
 * the map only beyond the last reading that it has converted: equal readings give equal times, and
 * later ones no earlier times. One thread at a time; all zero is an empty map. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CLOCK_SAME_RATE (UINT64_C(1) << 32)

enum {
    CLOCK_MAP_LINES = 64
};

struct clock_line {
    uint64_t reading, time; /* a point on it */
    uint64_t scale;         /* nanoseconds in 2^32 units of the reading; not 0 */
};

struct clock_map {
    struct clock_line lines[CLOCK_MAP_LINES]; /* each up to the next one's point */
    size_t count;
    uint64_t converted; /* the greatest reading so far, or 0 */
};

/* Leads the map onto `truth`, within a millisecond plus twice its error. */
void clock_map_steer(struct clock_map *map, struct clock_line truth);

/* The map has been steered at least once. */
uint64_t clock_map_convert(struct clock_map *map, uint64_t reading);
