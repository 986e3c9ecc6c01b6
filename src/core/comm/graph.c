#include "core/comm/graph.h"

_Static_assert(MAX_RANKS <= 1 << GRAPH_MAX_DEGREE / 2, "there is room for all neighbours");

struct neighbours graph_neighbours(int size, int rank)
{
    struct neighbours found = {0};
    for (int distance = 1; distance < size; distance *= 2) {
        int rest = size - distance;
        found.ranks[found.count++] = rank < rest ? rank + distance : rank - rest;
        if (rest & (rest - 1)) /* else that rank is a power of two ahead as well */
            found.ranks[found.count++] = rank < distance ? rank + rest : rank - distance;
    }
    return found;
}

struct neighbours graph_children(int size, int rank)
{
    struct neighbours found = {0};
    for (int distance = 1; !(rank & distance) && rank + distance < size; distance *= 2)
        found.ranks[found.count++] = rank + distance;
    return found;
}

struct search {
    int size;
    struct rank_set reached;
    graph_link_test *is_up;
    const void *context;
};

static bool leads_to(const struct search *search, int from, int rank)
{
    return rank_set_has(&search->reached, from) &&
           (!search->is_up || search->is_up(search->context, from, rank));
}

static int find_parent(const struct search *search, int rank, int favourite)
{
    if (leads_to(search, favourite, rank))
        return favourite;
    struct neighbours neighbours = graph_neighbours(search->size, rank);
    while (neighbours.count > 0) {
        if (leads_to(search, neighbours.ranks[--neighbours.count], rank))
            return neighbours.ranks[neighbours.count];
    }
    return NO_PEER;
}

/* A pass round the ring finds nearly all, as each rank's favourite comes before it. */
void graph_search(int size, int root, struct rank_set *gone, graph_link_test *is_up,
                  const void *context, int16_t *parents)
{
    struct search search = {.size = size, .is_up = is_up, .context = context};
    struct rank_set left = {0};
    rank_set_add(&search.reached, root);
    for (bool has_found = true, has_missed = true; has_found && has_missed;) {
        has_found = has_missed = false;
        left = *gone;
        for (int hops = 1; hops < size; hops++) {
            int rank = root + hops, favourite = root + graph_parent(hops);
            rank -= rank < size ? 0 : size;
            if (rank_set_has(gone, rank) || rank_set_has(&search.reached, rank))
                continue;
            int parent = find_parent(&search, rank, favourite - (favourite < size ? 0 : size));
            rank_set_add(parent == NO_PEER ? &left : &search.reached, rank);
            has_found |= parent != NO_PEER;
            has_missed |= parent == NO_PEER;
            if (parents)
                parents[rank] = (int16_t)parent;
        }
    }
    *gone = left;
}
