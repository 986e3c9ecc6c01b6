/* What a reduction must give, by the rules in docs/numerics.md: scalar arithmetic on values, with
 * no code in common with the library. Any thread, in the default floating-point mode. */
#pragma once

#include "gyre.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A host's ranks reduce in rank order. The hosts, ordered by their lowest rank, reduce as a
 * pairwise tree: (0,1) (2,3) ..., then pairs of those, an odd one out moving up unchanged.
 * `host_of_rank` holds any labels, or is NULL for one host. `out` may be one of the inputs. */
void reference_allreduce(void *out, const void *const *inputs, int ranks, const int *host_of_rank,
                         size_t count, gyre_dtype dtype, gyre_op op);

/* The same sum, of each input times its rank's scale. A product is one multiplication of the
 * accumulator's type, to which the scale is converted first; an integer's wraps. */
void reference_scaled_sum(void *out, const void *const *inputs, const double *scales, int ranks,
                          const int *host_of_rank, size_t count, gyre_dtype dtype);

/* Casts `count` values to e4m3, with a scale for each `group`. */
void reference_cast(void *out, float *scales, const void *in, size_t count, size_t group,
                    gyre_dtype dtype);

/* Random data on which the order of addition shows, with a few NaNs, infinities, zeros, subnormals
 * and extremes. A shorter buffer with the same seed is a prefix of a longer one. */
void reference_fill(void *buffer, size_t count, gyre_dtype dtype, uint64_t seed);

/* One element of a floating dtype. A store rounds as a finished sum does. */
double reference_load(const void *buffer, size_t index, gyre_dtype dtype);
void reference_store(void *buffer, size_t index, gyre_dtype dtype, double value);

size_t reference_bytes(gyre_dtype dtype);

#ifdef __cplusplus
}
#endif
