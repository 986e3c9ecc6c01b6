/* The binomial graph, along which a large communicator connects, watches, votes and shrinks. Two
 * ranks are neighbours if they are a power of two apart, round the ring. It has about 2 log2(size)
 * neighbours a rank, and stays connected until that many ranks are gone. Pure functions. */
#pragma once

#include "base/rank_set.h"

enum {
    GRAPH_MAX_DEGREE = 24 /* for MAX_RANKS */
};

struct neighbours {
    int count;
    int ranks[GRAPH_MAX_DEGREE];
};

static inline bool graph_joins(int size, int one, int other)
{
    int up = (other - one + size) % size, down = size - up;
    return up != 0 && ((up & (up - 1)) == 0 || (down & (down - 1)) == 0);
}

struct neighbours graph_neighbours(int size, int rank);

/* The binomial tree from rank 0, whose edges are in the graph. */
struct neighbours graph_children(int size, int rank);

static inline int graph_parent(int rank)
{
    return rank == 0 ? NO_PEER : rank & (rank - 1);
}

/* Finds the ranks that `root` reaches, by way of none that is `gone`, over links that are up, which
 * all are if `is_up` is NULL. Adds the others to `gone`. Unless `parents` is NULL, it gets a tree
 * of those that are reached, by rank. That is the binomial tree, as far as it can be. */
typedef bool graph_link_test(const void *context, int one, int other);
void graph_search(int size, int root, struct rank_set *gone, graph_link_test *is_up,
                  const void *context, int16_t *parents);
