/* One rank's operations as the nodes of a Chakra trace, with their dependencies. Main thread. */
#pragma once

#include "cli/trace/exchange.h"

enum {
    /* Without a limit, two groups of many messages would have the square of their number. */
    NODE_DEPENDENCIES = 16
};

struct node {
    const struct operation *operation; /* of an exchange, its first message */
    const struct exchange *exchange;   /* or NULL */
    uint64_t began;                    /* from when it no longer waited for other operations */
    uint64_t started, ended;
};

struct nodes {
    ARRAY(struct node) list; /* in the order in which they began */
    uint32_t *earlier;       /* by node: the collective before it in its queue, or NOWHERE */
    struct ending {
        uint64_t ended;
        uint32_t node;
    } * endings;
    uint32_t ended;        /* how many had, when the latest node to be asked about began */
    uint64_t latest_began; /* of those */
};

/* Leaves out what Chakra cannot express, with a warning. */
struct nodes nodes_make(const struct recording *recording, const struct rank_file *file,
                        const struct exchanges *exchanges);

/* A node depends on those that had ended when it began, unless another dependency implies it, and
 * on the collective before it. All are earlier in the list. Ask for each node in turn. */
size_t nodes_dependencies(struct nodes *nodes, uint32_t node,
                          uint64_t dependencies[static NODE_DEPENDENCIES + 1]);

void nodes_free(struct nodes *nodes);
