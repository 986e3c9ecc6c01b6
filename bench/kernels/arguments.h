/* What the host gives to the benchmark's kernels. */
#pragma once

#include <stdint.h>

enum {
    VECTOR_BYTES = 16,
    MOST_THREADS = 512,   /* in a block; so one of the unfused norm holds a row of 8,192 */
    UNFUSED_ELEMENTS = 8, /* bf16 elements in a vector */
    UNFUSED_KEPT = 2      /* the vectors that a thread holds in registers */
};

struct copy_arguments {
    void *to;
    const void *from;
    uint64_t vectors;
};

struct repeat_arguments {
    void *buffer;
    uint64_t element_bytes;
    uint64_t period, count; /* in elements */
    unsigned long long *wrong;
};

struct unfused_arguments {
    void *out; /* which has the sums at first */
    const void *residual, *weight;
    void *new_residual;
    uint32_t vectors; /* in a row */
    float epsilon;
};
