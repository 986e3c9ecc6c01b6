/* How well one rank hears the ranks that it calls. Pure data. */
#pragma once

#include "base/bytes.h"
#include "base/rank_set.h"

/* It can get better again. */
enum reach_level {
    REACH_GOOD,
    REACH_QUIET,  /* for a few heartbeats */
    REACH_FAILED, /* its connection has, or it is blamed for the failure and does not answer */
    REACH_CUT     /* silent for the liveness period */
};

enum {
    MAX_CALLED = 40 /* ranks, by one rank */
};

/* It lists those that are not good. Empty when zeroed. */
struct reach_map {
    uint8_t count;
    bool awaits_idle; /* it knows of a cut link, and a rank that it hears has yet to begin */
    struct reach_entry {
        uint16_t rank;
        uint8_t level;
    } entries[MAX_CALLED];
};

#define for_each_entry(entry, map)                                                                 \
    for (const struct reach_entry *(entry) = (map)->entries;                                       \
         (entry) < (map)->entries + (map)->count; (entry)++)

static inline enum reach_level reach_of(const struct reach_map *map, int rank)
{
    for_each_entry (entry, map) {
        if (entry->rank == rank)
            return (enum reach_level)entry->level;
    }
    return REACH_GOOD;
}

void reach_add(struct reach_map *map, int rank, enum reach_level level);
bool reach_has_cut(const struct reach_map *map);

/* Whether two maps differ for a rank that is not `out`. Levels below `least` count as good. */
bool reach_differs(const struct reach_map *one, const struct reach_map *other,
                   const struct rank_set *out, enum reach_level least);

enum {
    REACH_BYTES_LIMIT = 2 + 3 * MAX_CALLED
};

void reach_write(struct writer *writer, const struct reach_map *map);
void reach_read(struct reader *reader, struct reach_map *map, int size);
