#include "core/reduce/quantise.h"

#include "base/dtype.h"
#include "base/fp8_cast.h"
#include "base/util.h"
#include "core/reduce/float_mode.h"
#include "core/reduce/reduce.h"

#include <math.h>
#include <stdalign.h>

/* Not inlined, so that its arithmetic stays between the changes of mode. */
__attribute__((noinline)) static void quantise_group(gyre_dtype dtype, const char *in, char *out,
                                                     float *scale)
{
    alignas(CACHE_LINE) float values[GYRE_FP8_GROUP];
    float largest = FP8_LEAST_MAGNITUDE;
    reduce_inputs(&(struct reduction){dtype, GYRE_SUM, false, true, 1}, values,
                  (const void *[]){in}, 1, GYRE_FP8_GROUP);
    for (size_t i = 0; i < GYRE_FP8_GROUP; i++)
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    const float divisor = *scale = largest / FP8_LARGEST;
    for (size_t i = 0; i < GYRE_FP8_GROUP; i++)
        values[i] /= divisor;
    reduce_inputs(&(struct reduction){GYRE_F8E4M3, GYRE_SUM, true, false, 1}, out,
                  (const void *[]){values}, 1, GYRE_FP8_GROUP);
}

void quantise_groups(gyre_dtype dtype, const char *in, char *out, float *scales, size_t groups)
{
    float_mode mode = float_mode_get();
    float_mode_set_default();
    for (size_t i = 0; i < groups; i++)
        quantise_group(dtype, in + i * GYRE_FP8_GROUP * dtype_bytes(dtype),
                       out + i * GYRE_FP8_GROUP, &scales[i]);
    float_mode_set(mode);
}
