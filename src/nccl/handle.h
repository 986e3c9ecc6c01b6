/* What callers get in place of pointers. No value is given twice, so a stale handle never names a
 * newer object. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The first member of its object. */
struct handle {
    void *value;
};

/* Zero is an empty one. */
struct handle_table {
    void *tree;
};

/* Adds an allocated copy of the object, and returns that; NULL for lack of memory. Unless `made`
 * has a value, both get a new one. */
void *handle_add(struct handle_table *table, struct handle *made, size_t bytes);

/* Removes the object, and returns it or NULL. */
void *handle_take(struct handle_table *table, void *value);

/* These need the lock, and return NULL if there is none. */
void *handle_find(const struct handle_table *table, void *value);
void *handle_search(const struct handle_table *table,
                    bool (*is_wanted)(const struct handle *handle));

/* For a table that no other thread can reach. */
void handle_clear(struct handle_table *table, void (*release)(void *handle));
