#include "cli/common/array.h"

#include "base/util.h"
#include "cli/common/say.h"

void *array_grow(void *items, uint32_t *capacity, size_t item_bytes)
{
    if (*capacity > NOWHERE / 2)
        say_fatal("the trace is too long: it has more than %u parts", *capacity);
    *capacity = *capacity ? 2 * *capacity : 16;
    void *grown = reallocarray(items, *capacity, item_bytes);
    if (!grown)
        say_fatal("out of memory");
    return grown;
}

void *array_zeroed(size_t count, size_t item_bytes)
{
    void *items = calloc(count ? count : 1, item_bytes);
    if (!items)
        say_fatal("out of memory");
    return items;
}

/* Most of a trace is in order already. */
void array_sort(void *items, size_t count, size_t item_bytes,
                int (*compare)(const void *, const void *))
{
    const char *bytes = items;
    for (size_t i = 1; i < count; i++) {
        if (compare(bytes + (i - 1) * item_bytes, bytes + i * item_bytes) > 0) {
            qsort(items, count, item_bytes, compare);
            return;
        }
    }
}

uint32_t *sets_create(uint32_t count)
{
    uint32_t *sets = array_zeroed(count, sizeof *sets);
    for (uint32_t i = 0; i < count; i++)
        sets[i] = i;
    return sets;
}

uint32_t sets_find(uint32_t *sets, uint32_t member)
{
    for (; sets[member] != member; member = sets[member])
        sets[member] = sets[sets[member]];
    return member;
}

void sets_join(uint32_t *sets, uint32_t a, uint32_t b)
{
    a = sets_find(sets, a);
    b = sets_find(sets, b);
    sets[greatest(a, b)] = (uint32_t)least(a, b);
}
