/* Arrays that grow, and what the readers do with them. Lack of memory ends the process. Any thread.
 */
#pragma once

#include <stdint.h>
#include <stdlib.h>

/* Places in arrays are 32 bits wide, and this is none. */
#define NOWHERE UINT32_MAX

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type */
#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        type *at;                                                                                  \
        uint32_t count, capacity;                                                                  \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#define ARRAY_ADD(array, ...)                                                                      \
    do {                                                                                           \
        if ((array).count == (array).capacity)                                                     \
            (array).at = array_grow((array).at, &(array).capacity, sizeof *(array).at);            \
        (array).at[(array).count] = (__VA_ARGS__);                                                 \
        (array).count++;                                                                           \
    } while (0)

#define ARRAY_SORT(array, compare)                                                                 \
    array_sort((array).at, (array).count, sizeof *(array).at, compare)

/* In a comparison: returns if the two differ. */
#define ORDER_BY(a, b)                                                                             \
    do {                                                                                           \
        if ((a) != (b))                                                                            \
            return (a) < (b) ? -1 : 1;                                                             \
    } while (0)

void *array_grow(void *items, uint32_t *capacity, size_t item_bytes);
void *array_zeroed(size_t count, size_t item_bytes);
void array_sort(void *items, size_t count, size_t item_bytes,
                int (*compare)(const void *, const void *));

/* Disjoint sets of the numbers below `count`, each named by its least. The caller frees them. */
uint32_t *sets_create(uint32_t count);
uint32_t sets_find(uint32_t *sets, uint32_t member);
void sets_join(uint32_t *sets, uint32_t a, uint32_t b);
