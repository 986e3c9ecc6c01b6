/* What unfused.c gives to the kernel in unfused.cuh. */
#pragma once

#include <stdint.h>

enum {
    UNFUSED_ELEMENTS = 8, /* bf16 elements in a vector of 16 bytes */
    UNFUSED_KEPT = 2,     /* the vectors that a thread holds in registers */
    UNFUSED_THREADS = 512 /* at most; so a block holds a row of 8,192 */
};

struct unfused_arguments {
    void *out; /* which has the sums at first */
    const void *residual, *weight;
    void *new_residual;
    uint32_t vectors; /* in a row */
    float epsilon;
};
