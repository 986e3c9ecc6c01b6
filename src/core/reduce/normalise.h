/* The residual add and RMSNorm on the CPU, with the bits of gpu/kernels/rmsnorm/rows.cuh. Pure. */
#pragma once

#include "base/rmsnorm_args.h"

/* `sums` holds the all-reduce's result, and its row `token` is replaced by the output's. */
void normalise_row(const struct norm *norm, gyre_dtype dtype, char *sums, size_t token);
