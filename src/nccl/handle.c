#include "nccl/handle.h"

#include "nccl/thread.h"

#include <search.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t)((const struct handle *)a)->value;
    uintptr_t second = (uintptr_t)((const struct handle *)b)->value;
    return (first > second) - (first < second);
}

void *handle_add(struct handle_table *table, struct handle *made, size_t bytes)
{
    /* Far from any address, and positive for bindings that keep it in a signed integer. */
    static uintptr_t last = (uintptr_t)1 << 60;

    void *copy = malloc(bytes);
    lock_take();
    if (!made->value)
        made->value = (void *)(last += _Alignof(max_align_t));
    bool listed = copy && tsearch(memcpy(copy, made, bytes), &table->tree, compare);
    lock_give();
    if (!listed)
        free(copy);
    return listed ? copy : NULL;
}

void *handle_take(struct handle_table *table, void *value)
{
    lock_take();
    void *found = handle_find(table, value);
    if (found)
        tdelete(found, &table->tree, compare);
    lock_give();
    return found;
}

void *handle_find(const struct handle_table *table, void *value)
{
    struct handle **node = tfind(&(struct handle){value}, &table->tree, compare);
    return node ? *node : NULL;
}

struct search {
    bool (*is_wanted)(const struct handle *handle);
    struct handle *found;
};

static void visit(const void *node, VISIT order, void *closure)
{
    (void)order;
    struct search *search = closure;
    struct handle *handle = *(struct handle *const *)node;
    if (!search->found && search->is_wanted(handle))
        search->found = handle;
}

void *handle_search(const struct handle_table *table,
                    bool (*is_wanted)(const struct handle *handle))
{
    struct search search = {is_wanted, NULL};
    twalk_r(table->tree, visit, &search);
    return search.found;
}

void handle_clear(struct handle_table *table, void (*release)(void *handle))
{
    tdestroy(table->tree, release);
    table->tree = NULL;
}
