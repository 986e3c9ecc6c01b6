/* Counts the program's own allocations, the library's included, through the linker's --wrap. */
#pragma once

#include <stdbool.h>

/* The blocks allocated and not yet freed. For a test with one thread. */
long heap_blocks(void);

/* A pinned block can have many owners, as freeing it does nothing. There is room for a few. */
void heap_pin(const void *block);
bool heap_is_pinned(const void *block);
