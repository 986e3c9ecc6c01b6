/* Intrusive containers: a circular list for one thread, and an inbox that many may fill. */
#pragma once

#include "base/util.h"

#include <stdatomic.h>
#include <stdbool.h>

/* Both a list's head and a member's place in it. A zeroed member counts as in no list. */
struct list {
    struct list *next, *previous;
};

/* Declares `item`. The body may remove it, but no other member. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a declared name cannot have them */
#define list_for_each(item, head, type, member)                                                    \
    for (type * item, *item##_next = list_item((head)->next, head, type, member);                  \
         (item = item##_next) &&                                                                   \
         (item##_next = list_item(item->member.next, head, type, member), true);)
/* NOLINTEND(bugprone-macro-parentheses) */

#define list_item(node, head, type, member) ((type *)list_owner(node, head, offsetof(type, member)))
#define list_first(head, type, member) list_item((head)->next, head, type, member)
#define list_take(head, type, member) ((type *)list_pop_owner(head, offsetof(type, member)))

static inline void *list_owner(const struct list *node, const struct list *head, size_t offset)
{
    return node == head ? NULL : (char *)node - offset;
}

static inline void list_init(struct list *head)
{
    head->next = head->previous = head;
}

static inline bool list_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_linked(const struct list *node)
{
    return node->next != NULL;
}

/* Puts `node` before `place`, which is the end of the list if `place` is its head. */
static inline void list_append(struct list *place, struct list *node)
{
    node->next = place;
    node->previous = place->previous;
    place->previous->next = node;
    place->previous = node;
}

static inline void list_remove(struct list *node)
{
    if (!list_linked(node))
        return;
    node->previous->next = node->next;
    node->next->previous = node->previous;
    node->next = node->previous = NULL;
}

/* From whichever list it is in, to the end of `to`. */
static inline void list_move_node(struct list *to, struct list *node)
{
    list_remove(node);
    list_append(to, node);
}

/* The list must not be empty. */
static inline struct list *list_pop(struct list *head)
{
    struct list *node = head->next;
    head->next = node->next;
    node->next->previous = head;
    node->next = node->previous = NULL;
    return node;
}

static inline void *list_pop_owner(struct list *head, size_t offset)
{
    return list_empty(head) ? NULL : (char *)list_pop(head) - offset;
}

/* Moves all of `from` to the end of `to`. */
static inline void list_move(struct list *to, struct list *from)
{
    if (list_empty(from))
        return;
    from->next->previous = to->previous;
    to->previous->next = from->next;
    from->previous->next = to;
    to->previous = from->previous;
    list_init(from);
}

/* Lock-free. Its operations are sequentially consistent, which loop_wake relies on. */
struct inbox {
    _Atomic(struct list *) newest;
};

static inline void inbox_push(struct inbox *inbox, struct list *node)
{
    struct list *newest = atomic_load(&inbox->newest);
    do
        node->next = newest;
    while (!atomic_compare_exchange_weak(&inbox->newest, &newest, node));
}

static inline bool inbox_empty(const struct inbox *inbox)
{
    return atomic_load(&inbox->newest) == NULL;
}

/* Appends everything to `list`, oldest first. */
static inline void inbox_collect(struct inbox *inbox, struct list *list)
{
    if (inbox_empty(inbox))
        return;
    struct list *place = list;
    for (struct list *node = atomic_exchange(&inbox->newest, NULL), *older; node; node = older) {
        older = node->next;
        list_append(place, node);
        place = node;
    }
}
