/* Deferred frees. A thread that may not free an object, because that can block or needs CUDA,
 * retires it to a list, and a thread that may sweeps the list later. Any thread; lock-free. */
#pragma once

#include "base/list.h"

struct retired_list {
    struct inbox objects;
};

static inline void retired_add(struct retired_list *retired, struct list *node)
{
    inbox_push(&retired->objects, node);
}

/* `try_free` frees the object that holds `node`, or returns false to keep it for the next sweep.
 * Returns whether it freed them all. */
static inline bool retired_sweep(struct retired_list *retired, bool (*try_free)(struct list *node))
{
    bool freed_all = true;
    struct list nodes;
    list_init(&nodes);
    inbox_collect(&retired->objects, &nodes);
    while (!list_empty(&nodes)) {
        struct list *node = list_pop(&nodes);
        if (!try_free(node)) {
            retired_add(retired, node);
            freed_all = false;
        }
    }
    return freed_all;
}
