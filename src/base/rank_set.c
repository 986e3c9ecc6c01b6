#include "base/rank_set.h"

#include <stdio.h>

enum {
    RESERVE = 32, /* for one more run and the count of the rest */
    DESCRIPTION_BYTES = 86 + RESERVE
};

int rank_set_count(const struct rank_set *set)
{
    return MAX_RANKS - rank_without(set, MAX_RANKS);
}

int rank_set_first(const struct rank_set *set)
{
    for (int rank = 0; rank < MAX_RANKS; rank++) {
        if (rank_set_has(set, rank))
            return rank;
    }
    return NO_PEER;
}

int rank_without(const struct rank_set *out, int former)
{
    int rank = 0;
    for (int lower = 0; lower < former; lower++)
        rank += !rank_set_has(out, lower);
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
