/* A set of a communicator's ranks. It is a plain value, and empty when zeroed. */
#pragma once

#include "base/error.h"
#include "base/op_desc.h"

enum {
    MAX_RANKS = 4096
};

struct rank_set {
    uint8_t bits[MAX_RANKS / 8];
};

static inline bool rank_set_has(const struct rank_set *set, int rank)
{
    return set->bits[(unsigned)rank / 8] >> (unsigned)rank % 8 & 1;
}

/* Ignores what is no rank, such as NO_PEER. */
static inline void rank_set_add(struct rank_set *set, int rank)
{
    if (rank >= 0 && rank < MAX_RANKS)
        set->bits[rank / 8] |= (uint8_t)(1 << rank % 8);
}

/* The lowest member from `rank` on, or `size` if there is none below that. */
int rank_set_next(const struct rank_set *set, int rank, int size);

/* Declares `rank`. */
#define for_each_in_set(rank, set, size)                                                           \
    for (int(rank) = rank_set_next(set, 0, size); (rank) < (size);                                 \
         (rank) = rank_set_next(set, (rank) + 1, size))

int rank_set_count(const struct rank_set *set);
int rank_set_first(const struct rank_set *set); /* NO_PEER if it is empty */

/* The number that `former` has once the ranks of `out` are gone. */
int rank_without(const struct rank_set *out, int former);

/* "rank 3" or "ranks 1, 4-7, 9", ending in "and 12 more" if the room is short. */
void rank_set_format(const struct rank_set *set, int shortest_run, char *text, size_t capacity);
struct phrase rank_set_describe(const struct rank_set *set);
