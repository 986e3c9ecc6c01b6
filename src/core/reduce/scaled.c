/* Scaled sums, made of plain reductions on tiles that stay in the first-level cache. */
#include "base/dtype.h"
#include "base/util.h"
#include "core/reduce/float_mode.h"
#include "core/reduce/reduce.h"

#include <stdalign.h>
#include <string.h>

enum {
    TILE_BYTES = 4096
};

uint64_t reduce_scale_bits(gyre_dtype dtype, double scale)
{
    if (!dtype_is_float(dtype))
        return (uint64_t)(int64_t)scale;
    uint64_t bits = 0;
    if (dtype == GYRE_F64) {
        memcpy(&bits, &scale, sizeof scale);
        return bits;
    }
    /* Volatile, so that the rounding stays between the changes of mode. */
    volatile double wide = scale;
    float_mode mode = float_mode_get();
    float_mode_set_default();
    volatile float narrow = (float)wide;
    float_mode_set(mode);
    memcpy(&bits, &(float){narrow}, sizeof(float));
    return bits;
}

static void fill(char *tile, uint64_t scale, size_t width, size_t count)
{
    memcpy(tile, &scale, width);
    for (size_t done = 1; done < count; done *= 2)
        memcpy(tile + done * width, tile, least(done, count - done) * width);
}

void reduce_inputs_scaled(const struct reduction *reduction, void *out, const void *const *in,
                          const uint64_t *scales, size_t inputs, size_t count)
{
    const struct reduction widen = {reduction->dtype, GYRE_SUM, false, true, 1};
    const struct reduction multiply = {reduction->dtype, GYRE_PROD, true, true, 1};
    const struct reduction add = {reduction->dtype, GYRE_SUM, true, true, 1};
    const struct reduction finish = {reduction->dtype, GYRE_SUM, true, reduction->to_partials, 1};
    size_t element = dtype_bytes(reduction->dtype),
           partial = reduce_partial_bytes(reduction->dtype, GYRE_SUM);
    alignas(CACHE_LINE) char sum[TILE_BYTES], term[TILE_BYTES], factor[TILE_BYTES];

    for (size_t at = 0, n; at < count; at += n) {
        n = least(count - at, TILE_BYTES / partial);
        for (size_t i = 0; i < inputs; i++) {
            fill(factor, scales[i], partial, n);
            reduce_inputs(&widen, term, (const void *[]){(const char *)in[i] + at * element}, 1, n);
            reduce_inputs(&multiply, i == 0 ? sum : term, (const void *[]){term, factor}, 2, n);
            if (i > 0)
                reduce_inputs(&add, sum, (const void *[]){sum, term}, 2, n);
        }
        reduce_inputs(&finish, (char *)out + at * (reduction->to_partials ? partial : element),
                      (const void *[]){sum}, 1, n);
    }
}
