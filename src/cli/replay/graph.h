/* The nodes of one Chakra file and their dependencies. A node is known by its place in the file.
 * Main thread. */
#pragma once

#include "cli/common/array.h"

struct dependency {
    uint64_t on; /* an id, and after graph_link's first pass a place */
    uint32_t node;
};

struct graph {
    /* What the reader adds. */
    ARRAY(uint64_t) ids;
    ARRAY(struct dependency) dependencies;

    /* What graph_link makes of the dependencies. */
    uint32_t *first_dependent; /* in `dependents`, for each node and one more */
    uint32_t *dependents;
    uint32_t *waits; /* how many nodes each depends on */
};

/* Drops, with a warning, each dependency that names no node or closes a cycle. */
void graph_link(struct graph *graph, const char *path);

/* Gives each node a turn that is after those of its dependencies, and otherwise follows the file.
 * The caller frees them. */
uint32_t *graph_turns(const struct graph *graph);

void graph_free(struct graph *graph);
