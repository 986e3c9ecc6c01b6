/* What callers get in place of pointers. No value is given twice, so a stale handle never names a
 * newer object. Every call needs the lock, or a table that no other thread can reach. */
#pragma once

#include <stdbool.h>

/* The first member of its object. */
struct handle {
    void *value;
};

/* Zero is an empty one. */
struct handle_table {
    void *root;
};

/* Sets the value. Returns false for lack of memory. */
bool handle_add(struct handle_table *table, struct handle *handle);

/* Returns whether it was there. */
bool handle_remove(struct handle_table *table, const struct handle *handle);

/* These return NULL if there is none. */
struct handle *handle_find(const struct handle_table *table, void *value);
struct handle *handle_search(const struct handle_table *table,
                             bool (*is_wanted)(const struct handle *handle));

void handle_clear(struct handle_table *table, void (*release)(void *handle));
