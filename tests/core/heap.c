#include "heap.h"

#include "wrap.h"

#include <assert.h>
#include <stddef.h>

static long blocks;
static const void *pinned[8];
static size_t pinned_count;

void heap_pin(const void *block)
{
    assert(pinned_count < sizeof pinned / sizeof *pinned);
    pinned[pinned_count++] = block;
}

bool heap_is_pinned(const void *block)
{
    for (size_t i = 0; i < pinned_count; i++) {
        if (pinned[i] == block)
            return true;
    }
    return false;
}

static void *count(void *block)
{
    blocks += block != NULL;
    return block;
}

WRAP(void *, malloc, size_t bytes)
{
    return count(real_malloc(bytes));
}

WRAP(void *, calloc, size_t items, size_t bytes)
{
    return count(real_calloc(items, bytes));
}

WRAP(void *, aligned_alloc, size_t alignment, size_t bytes)
{
    return count(real_aligned_alloc(alignment, bytes));
}

WRAP(void *, realloc, void *block, size_t bytes)
{
    return block ? real_realloc(block, bytes) : count(real_realloc(block, bytes));
}

WRAP(void, free, void *block)
{
    if (heap_is_pinned(block))
        return;
    blocks -= block != NULL;
    real_free(block);
}

long heap_blocks(void)
{
    return blocks;
}
