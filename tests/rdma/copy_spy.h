/* Counts what Gyre's progress thread copies, by taking the place of the C library's memcpy. */
#pragma once

#include <stddef.h>

/* The bytes so far in this process, of copies that are longer than any frame's head. */
size_t copy_spy_bytes(void);
