/* A range of bytes within a buffer. */
#pragma once

#include <stddef.h>

struct extent {
    size_t offset, bytes;
};
