#include "core/reduce/quantise.h"

#include "base/dtype.h"
#include "base/fp8_cast.h"
#include "base/util.h"
#include "core/reduce/float_mode.h"
#include "core/reduce/reduce.h"

#include <math.h>
#include <stdalign.h>

enum {
    TILE = 1024
};

/* Returns how many it took, from `at` on. */
static size_t widen_tile(gyre_dtype dtype, float *tile, const char *in, size_t at, size_t width)
{
    const size_t count = least(width - at, TILE);
    reduce_inputs(&(struct reduction){dtype, GYRE_SUM, false, true, 1}, tile,
                  (const void *[]){in + at * dtype_bytes(dtype)}, 1, count);
    return count;
}

/* Not inlined, so that its arithmetic stays between the changes of mode. */
__attribute__((noinline)) static void quantise_group(gyre_dtype dtype, const char *in, char *out,
                                                     float *scale, size_t width)
{
    alignas(CACHE_LINE) float tile[TILE];
    float largest = FP8_LEAST_MAGNITUDE;
    for (size_t at = 0; at < width; at += TILE) {
        for (size_t i = 0, count = widen_tile(dtype, tile, in, at, width); i < count; i++)
            largest = fabsf(tile[i]) > largest ? fabsf(tile[i]) : largest;
    }
    const float divisor = *scale = largest / FP8_LARGEST;
    for (size_t at = 0; at < width; at += TILE) {
        const size_t count = widen_tile(dtype, tile, in, at, width);
        for (size_t i = 0; i < count; i++)
            tile[i] /= divisor;
        reduce_inputs(&(struct reduction){GYRE_F8E4M3, GYRE_SUM, true, false, 1}, out + at,
                      (const void *[]){tile}, 1, count);
    }
}

void quantise_groups(gyre_dtype dtype, const char *in, char *out, float *scales, size_t groups,
                     size_t width)
{
    float_mode mode = float_mode_get();
    float_mode_set_default();
    for (size_t i = 0; i < groups; i++)
        quantise_group(dtype, in + i * width * dtype_bytes(dtype), out + i * width, &scales[i],
                       width);
    float_mode_set(mode);
}
