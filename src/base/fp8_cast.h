/* The cast to FP8 (e4m3) with a scale, as docs/numerics.md defines it. C and CUDA C++ both read
 * this. */
#pragma once

#include "gyre.h"

#define FP8_LARGEST 448.0F
#define FP8_LEAST_MAGNITUDE 1e-10F /* so that a group of zeros has a scale to divide by */
