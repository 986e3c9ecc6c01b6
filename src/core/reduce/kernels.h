/* The loops behind reduce_inputs, in one table for each level. They expect the default
 * floating-point mode. */
#pragma once

#include "base/dtype.h"
#include "core/reduce/reduce.h"

typedef void reduce_kernel(const struct reduction *reduction, void *out, const void *const *in,
                           size_t inputs, size_t count);

struct kernels {
    reduce_kernel *of[DTYPE_COUNT][OP_COUNT][2][2]; /* [dtype][op][from_partials][to_partials] */
};

extern const struct kernels kernels_portable;
#ifdef __x86_64__
extern const struct kernels kernels_avx2;
extern const struct kernels kernels_avx512;
#endif

/* The average of 64-bit integers, in any form. No vector unit adds 128 bits, so levels share it. */
reduce_kernel average64_reduce;
