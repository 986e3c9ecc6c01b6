/* An intrusive ordered map (an AVL tree), for one thread or under a lock. It allocates nothing, so
 * it serves the fast paths and cannot fail. Equal keys stay in the order of insertion. */
#pragma once

#include "base/util.h"

#include <stdbool.h>

struct tree_key {
    uint64_t major, minor;
};

/* A zeroed one is in no tree. */
struct tree_node {
    struct tree_node *children[2];
    struct tree_key key;
    struct tree_node *parent;
    struct tree *tree;
    int height;
};

/* A zeroed one is empty. It must not move while it has members. */
struct tree {
    struct tree_node *top;
    bool has_ranges;
};

/* What `node` is the `member` of, or NULL if `node` is. */
#define tree_item(node, type, member) ((type *)tree_owner(node, offsetof(type, member)))
#define tree_take(tree, type, member) tree_item(tree_pop(tree), type, member)

static inline void *tree_owner(const struct tree_node *node, size_t offset)
{
    return node ? (char *)node - offset : NULL;
}

static inline bool tree_empty(const struct tree *tree)
{
    return !tree->top;
}

static inline bool tree_linked(const struct tree_node *node)
{
    return node->tree != NULL;
}

void tree_insert(struct tree *tree, struct tree_node *node, uint64_t major, uint64_t minor);
void tree_remove(struct tree_node *node); /* if it is in a tree */

/* These give NULL if there is no such member. */
struct tree_node *tree_first(const struct tree *tree);
struct tree_node *tree_pop(struct tree *tree); /* the first, which it removes */
struct tree_node *tree_next(const struct tree_node *node);
struct tree_node *tree_find(const struct tree *tree, uint64_t major, uint64_t minor);
struct tree_node *tree_lower_bound(const struct tree *tree, uint64_t major, uint64_t minor);

/* ---- An interval tree: all its members are address ranges, which may overlap ---- */

struct tree_range {
    struct tree_node node; /* its key is the address space and the start */
    uint64_t end;
    struct tree_key furthest; /* the greatest space and end in its subtree */
};

void tree_insert_range(struct tree *tree, struct tree_range *range, uint64_t space,
                       const void *start, size_t bytes);

/* The node of some range in `space` that covers the bytes, or NULL. */
struct tree_node *tree_find_cover(const struct tree *tree, uint64_t space, const void *start,
                                  size_t bytes);
