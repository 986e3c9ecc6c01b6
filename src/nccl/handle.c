#include "nccl/handle.h"

#include <search.h>
#include <stddef.h>
#include <stdint.h>

static int compare(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t)((const struct handle *)a)->value;
    uintptr_t second = (uintptr_t)((const struct handle *)b)->value;
    return (first > second) - (first < second);
}

bool handle_add(struct handle_table *table, struct handle *handle)
{
    /* Far from any address, and positive for bindings that keep it in a signed integer. */
    static uintptr_t last = (uintptr_t)1 << 60;

    last += _Alignof(max_align_t);
    handle->value = (void *)last; /* NOLINT(performance-no-int-to-ptr) */
    return tsearch(handle, &table->root, compare);
}

bool handle_remove(struct handle_table *table, const struct handle *handle)
{
    return tdelete(handle, &table->root, compare);
}

struct handle *handle_find(const struct handle_table *table, void *value)
{
    struct handle **node = tfind(&(struct handle){value}, &table->root, compare);
    return node ? *node : NULL;
}

/* twalk passes nothing of its caller's on. */
static struct {
    bool (*is_wanted)(const struct handle *handle);
    struct handle *found;
} search;

static void visit(const void *node, VISIT order, int depth)
{
    (void)order;
    (void)depth;
    struct handle *handle = *(struct handle *const *)node;
    if (!search.found && search.is_wanted(handle))
        search.found = handle;
}

struct handle *handle_search(const struct handle_table *table,
                             bool (*is_wanted)(const struct handle *handle))
{
    search.is_wanted = is_wanted;
    search.found = NULL;
    twalk(table->root, visit);
    return search.found;
}

void handle_clear(struct handle_table *table, void (*release)(void *handle))
{
    tdestroy(table->root, release);
    table->root = NULL;
}
