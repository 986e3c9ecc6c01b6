/* Reductions on the CPU, by the rules in docs/numerics.md. Pure functions, for any thread.
 *
 * A sum that spans hosts is made in steps. What passes between the steps is a partial: the
 * accumulator's own type, not yet rounded or divided. */
#pragma once

#include "gyre.h"

#include <stdbool.h>

struct reduction {
    gyre_dtype dtype;
    gyre_op op;         /* one that the dtype takes */
    bool from_partials; /* the inputs are partials, not elements */
    bool to_partials;   /* the output is partials, not finished elements */
    int ranks;          /* what GYRE_AVG divides by when it finishes */
};

/* The size of one partial: 4 for 16- and 8-bit floats; for an integer average, which never wraps,
 * 4, 8 or 16; otherwise the element's own size. */
size_t reduce_partial_bytes(gyre_dtype dtype, gyre_op op);

/* out[i] = ((in[0][i] op in[1][i]) op in[2][i]) ..., for one input or more. Pointers are aligned
 * to their element or partial, or to 8 bytes if that is less. `out` may be exactly one of the
 * inputs when both sides have the same width. The thread's floating-point mode plays no part. */
void reduce_inputs(const struct reduction *reduction, void *out, const void *const *in,
                   size_t inputs, size_t count);

/* A scale as one partial of a sum, in the low bits. An integer's is a whole number of int64_t. */
uint64_t reduce_scale_bits(gyre_dtype dtype, double scale);

/* reduce_inputs for a sum of elements, each input multiplied by its scale first. */
void reduce_inputs_scaled(const struct reduction *reduction, void *out, const void *const *in,
                          const uint64_t *scales, size_t inputs, size_t count);
