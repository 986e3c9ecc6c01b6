/* The instruction sets that reductions are built for. reduce_inputs takes the highest one that the
 * CPU has; tests run each. All give the same bits. Any thread. */
#pragma once

#include "core/reduce/reduce.h"

enum reduce_level {
    REDUCE_PORTABLE,
    REDUCE_AVX2,  /* with F16C */
    REDUCE_AVX512 /* F, BW and DQ */
};

/* The CPU has this level and all below it. */
enum reduce_level reduce_best_level(void);

/* reduce_inputs at a level that the CPU has. */
void reduce_inputs_at(enum reduce_level level, const struct reduction *reduction, void *out,
                      const void *const *in, size_t inputs, size_t count);
