#include "base/tree.h"

enum {
    LEFT,
    RIGHT
};

static bool precedes(struct tree_key a, struct tree_key b)
{
    return a.major != b.major ? a.major < b.major : a.minor < b.minor;
}

/* ---- Balance ---- */

static int height_of(const struct tree_node *node)
{
    return node ? node->height : 0;
}

static struct tree_range *range_of(const struct tree_node *node)
{
    return container_of(node, struct tree_range, node);
}

static struct tree_key end_of(const struct tree_node *node)
{
    return (struct tree_key){node->key.major, range_of(node)->end};
}

/* Recomputes what a node says of its subtree. */
static void update(struct tree_node *node)
{
    int left = height_of(node->children[LEFT]), right = height_of(node->children[RIGHT]);
    node->height = 1 + (left > right ? left : right);
    if (!node->tree->has_ranges)
        return;
    struct tree_key furthest = end_of(node);
    for (int side = LEFT; side <= RIGHT; side++) {
        const struct tree_node *child = node->children[side];
        if (child && precedes(furthest, range_of(child)->furthest))
            furthest = range_of(child)->furthest;
    }
    range_of(node)->furthest = furthest;
}

static void attach(struct tree_node *parent, int side, struct tree_node *child)
{
    parent->children[side] = child;
    if (child)
        child->parent = parent;
}

/* Hangs `other`, which may be NULL, where `node` hangs. */
static void replace(const struct tree_node *node, struct tree_node *other)
{
    struct tree_node *parent = node->parent;
    *(parent ? &parent->children[parent->children[RIGHT] == node] : &node->tree->top) = other;
    if (other)
        other->parent = parent;
}

/* Lifts the child on `side` above the node, and returns it. */
static struct tree_node *rotate(struct tree_node *node, int side)
{
    struct tree_node *child = node->children[side];
    replace(node, child);
    attach(node, side, child->children[!side]);
    attach(child, !side, node);
    update(node);
    update(child);
    return child;
}

/* Returns the subtree's new top. */
static struct tree_node *balance(struct tree_node *node)
{
    int lean = height_of(node->children[RIGHT]) - height_of(node->children[LEFT]);
    int side = lean > 0;
    struct tree_node *child = node->children[side];
    if (!child || (lean > -2 && lean < 2)) {
        update(node);
        return node;
    }
    if (height_of(child->children[!side]) > height_of(child->children[side]))
        rotate(child, !side);
    return rotate(node, side);
}

static void balance_upward(struct tree_node *node)
{
    for (; node; node = node->parent) {
        int before = node->height;
        node = balance(node);
        if (node->height == before && !node->tree->has_ranges)
            return;
    }
}

/* ---- The map ---- */

void tree_insert(struct tree *tree, struct tree_node *node, uint64_t major, uint64_t minor)
{
    *node = (struct tree_node){.key = {major, minor}, .tree = tree};
    struct tree_node **place = &tree->top;
    while (*place) {
        node->parent = *place;
        place = &(*place)->children[!precedes(node->key, (*place)->key)];
    }
    *place = node;
    balance_upward(node);
}

static struct tree_node *leftmost(struct tree_node *node)
{
    while (node && node->children[LEFT])
        node = node->children[LEFT];
    return node;
}

void tree_remove(struct tree_node *node)
{
    if (!tree_linked(node))
        return;
    struct tree_node *left = node->children[LEFT], *right = node->children[RIGHT];
    struct tree_node *lowest_change = node->parent;
    if (left && right) {
        struct tree_node *successor = leftmost(right);
        lowest_change = successor == right ? successor : successor->parent;
        replace(successor, successor->children[RIGHT]);
        replace(node, successor);
        attach(successor, LEFT, left);
        attach(successor, RIGHT, node->children[RIGHT]);
        successor->height = node->height;
    } else {
        replace(node, left ? left : right);
    }
    node->tree = NULL;
    balance_upward(lowest_change);
}

struct tree_node *tree_first(const struct tree *tree)
{
    return leftmost(tree->top);
}

struct tree_node *tree_pop(struct tree *tree)
{
    struct tree_node *first = tree_first(tree);
    if (first)
        tree_remove(first);
    return first;
}

struct tree_node *tree_next(const struct tree_node *node)
{
    if (node->children[RIGHT])
        return leftmost(node->children[RIGHT]);
    while (node->parent && node->parent->children[RIGHT] == node)
        node = node->parent;
    return node->parent;
}

struct tree_node *tree_lower_bound(const struct tree *tree, uint64_t major, uint64_t minor)
{
    struct tree_node *found = NULL;
    for (struct tree_node *node = tree->top; node;) {
        bool too_low = precedes(node->key, (struct tree_key){major, minor});
        found = too_low ? found : node;
        node = node->children[too_low];
    }
    return found;
}

struct tree_node *tree_find(const struct tree *tree, uint64_t major, uint64_t minor)
{
    struct tree_node *node = tree_lower_bound(tree, major, minor);
    return node && node->key.major == major && node->key.minor == minor ? node : NULL;
}

/* ---- Ranges ---- */

void tree_insert_range(struct tree *tree, struct tree_range *range, uint64_t space,
                       const void *start, size_t bytes)
{
    tree->has_ranges = true;
    range->end = (uintptr_t)start + least(bytes, UINT64_MAX - (uintptr_t)start);
    tree_insert(tree, &range->node, space, (uintptr_t)start);
}

/* If a node starts early enough, so does all to its left, and reaching far enough settles it. */
struct tree_node *tree_find_cover(const struct tree *tree, uint64_t space, const void *start,
                                  size_t bytes)
{
    struct tree_key first = {space, (uintptr_t)start}, end = {space, first.minor + bytes};
    struct tree_node *node = end.minor < first.minor ? NULL : tree->top;
    while (node) {
        const struct tree_node *left = node->children[LEFT];
        if (precedes(first, node->key) || (left && !precedes(range_of(left)->furthest, end)))
            node = node->children[LEFT];
        else if (precedes(end_of(node), end))
            node = node->children[RIGHT];
        else
            break;
    }
    return node;
}
