/* The cast to FP8 on the CPU. A pure function, for any thread. */
#pragma once

#include "gyre.h"

/* Casts `groups` of `width` elements of f16, bf16 or f32, and gives each a scale. */
void quantise_groups(gyre_dtype dtype, const char *in, char *out, float *scales, size_t groups,
                     size_t width);
