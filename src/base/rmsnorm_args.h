/* What follows the sum in a fused RMSNorm. C and CUDA C++ both read this. */
#pragma once

#include "gyre.h"

#include <stdbool.h>

enum {
    NORM_MAX_HIDDEN = 32768
};

struct norm {
    const char *residual, *weight;
    char *new_residual;
    uint64_t tokens; /* 0 for any other operation */
    uint32_t hidden;
    float epsilon;
    float weight_offset; /* -0 for none, which changes no weight */
    uint32_t fp8_group;  /* the values that share a scale; 0 without an FP8 output */
    char *fp8_out;
    float *fp8_scales;
};

static inline bool norm_takes(gyre_dtype dtype)
{
    return dtype == GYRE_F16 || dtype == GYRE_F32 || dtype == GYRE_BF16;
}
