#include "base/rank_set.h"

#include <stdio.h>
#include <string.h>

enum {
    RESERVE = 32, /* for one more run and the count of the rest */
    DESCRIPTION_BYTES = 86 + RESERVE
};

/* The members from the nearest multiple of 64 below `rank` on. */
static uint64_t word_with(const struct rank_set *set, int rank)
{
    uint64_t word;
    memcpy(&word, set->bits + (size_t)rank / 64 * sizeof word, sizeof word);
    return word;
}

int rank_set_next(const struct rank_set *set, int rank, int size)
{
    for (; rank < size; rank = (rank | 63) + 1) {
        uint64_t rest = word_with(set, rank) >> rank % 64;
        if (rest)
            return rank + __builtin_ctzll(rest) < size ? rank + __builtin_ctzll(rest) : size;
    }
    return size;
}

int rank_set_count(const struct rank_set *set)
{
    return MAX_RANKS - rank_without(set, MAX_RANKS);
}

int rank_set_first(const struct rank_set *set)
{
    int first = rank_set_next(set, 0, MAX_RANKS);
    return first < MAX_RANKS ? first : NO_PEER;
}

int rank_without(const struct rank_set *out, int former)
{
    int rank = former;
    for (int lower = 0; lower < former; lower += 64) {
        uint64_t word = word_with(out, lower);
        if (word)
            rank -=
                __builtin_popcountll(former - lower < 64 ? word << (64 - (former - lower)) : word);
    }
    return rank;
}

void rank_set_format(const struct rank_set *set, int shortest_run, char *text, size_t capacity)
{
    int left = rank_set_count(set);
    const char *before = left == 1 ? "rank " : "ranks ";
    size_t length = 0;
    text[0] = 0;
    for (int rank = 0; left > 0 && length + RESERVE < capacity; rank++) {
        if (!rank_set_has(set, rank))
            continue;
        int start = rank;
        while (rank + 1 < MAX_RANKS && rank_set_has(set, rank + 1))
            rank++;
        if (rank - start + 1 < shortest_run)
            rank = start;
        left -= rank - start + 1;
        length += (size_t)snprintf(text + length, capacity - length,
                                   rank > start ? "%s%d-%d" : "%s%d", before, start, rank);
        before = ", ";
    }
    if (left > 0)
        (void)snprintf(text + length, capacity - length, " and %d more", left);
}

struct phrase rank_set_describe(const struct rank_set *set)
{
    struct phrase phrase;
    _Static_assert(sizeof phrase.text >= DESCRIPTION_BYTES, "a phrase holds it");
    rank_set_format(set, 4, phrase.text, DESCRIPTION_BYTES); /* a short run reads better in full */
    return phrase;
}
