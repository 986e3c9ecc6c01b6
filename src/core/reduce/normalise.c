/* Made of plain reductions on tiles that stay in the first-level cache. */
#include "core/reduce/normalise.h"

#include "base/dtype.h"
#include "base/util.h"
#include "core/reduce/float_mode.h"
#include "core/reduce/quantise.h"
#include "core/reduce/reduce.h"

#include <math.h>
#include <stdalign.h>

enum {
    TILE = 1024 /* a power of two, so that it is a branch of the row's tree */
};

/* As a tree of neighbours, in which an odd one out moves up. Spoils `values`. */
static float sum_as_tree(float *values, size_t count)
{
    for (; count > 1; count = (count + 1) / 2) {
        for (size_t i = 0; i < count / 2; i++)
            values[i] = values[2 * i] + values[2 * i + 1];
        if (count % 2 == 1)
            values[count / 2] = values[count - 1];
    }
    return values[0];
}

static void widen(gyre_dtype dtype, float *to, const char *from, size_t count)
{
    reduce_inputs(&(struct reduction){dtype, GYRE_SUM, false, true, 1}, to, (const void *[]){from},
                  1, count);
}

static float sum_squares(gyre_dtype dtype, const char *row, size_t hidden)
{
    alignas(CACHE_LINE) float tile[TILE];
    float of_tile[NORM_MAX_HIDDEN / TILE] = {0};
    for (size_t at = 0; at < hidden; at += TILE) {
        size_t count = least(hidden - at, TILE);
        widen(dtype, tile, row + at * dtype_bytes(dtype), count);
        reduce_inputs(&(struct reduction){dtype, GYRE_PROD, true, true, 1}, tile,
                      (const void *[]){tile, tile}, 2, count);
        of_tile[at / TILE] = sum_as_tree(tile, count);
    }
    return sum_as_tree(of_tile, divide_up(hidden, TILE));
}

/* Not inlined, so that its arithmetic stays between the changes of mode. */
__attribute__((noinline)) static void scale_row(const struct norm *norm, gyre_dtype dtype,
                                                char *out, const char *row)
{
    alignas(CACHE_LINE) float values[TILE], factors[TILE], weights[TILE];
    size_t hidden = norm->hidden, element = dtype_bytes(dtype);
    float factor = 1 / sqrtf(sum_squares(dtype, row, hidden) / (float)hidden + norm->epsilon);
    for (size_t i = 0; i < least(hidden, TILE); i++)
        factors[i] = factor;
    for (size_t at = 0; at < hidden; at += TILE) {
        size_t count = least(hidden - at, TILE);
        widen(dtype, values, row + at * element, count);
        widen(dtype, weights, norm->weight + at * element, count);
        for (size_t i = 0; norm->weight_offset != 0 && i < count; i++)
            weights[i] += norm->weight_offset;
        reduce_inputs(&(struct reduction){dtype, GYRE_PROD, true, false, 1}, out + at * element,
                      (const void *[]){values, factors, weights}, 3, count);
    }
}

void normalise_row(const struct norm *norm, gyre_dtype dtype, char *sums, size_t token)
{
    size_t offset = token * norm->hidden * dtype_bytes(dtype);
    float_mode mode = float_mode_get();
    float_mode_set_default();
    reduce_inputs(&(struct reduction){dtype, GYRE_SUM, false, false, 1},
                  norm->new_residual + offset,
                  (const void *[]){sums + offset, norm->residual + offset}, 2, norm->hidden);
    scale_row(norm, dtype, sums + offset, norm->new_residual + offset);
    float_mode_set(mode);
    if (norm->fp8_group) {
        const size_t groups = norm->hidden / norm->fp8_group;
        quantise_groups(dtype, sums + offset, norm->fp8_out + token * norm->hidden,
                        norm->fp8_scales + token * groups, groups, norm->fp8_group);
    }
}
