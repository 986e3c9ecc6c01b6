/* The residual and the weight of an RMSNorm, and its check against double precision. */
#include "base/dtype.h"
#include "bench/data.h"
#include "bench/operands.h"

#include <math.h>
#include <stdlib.h>

/* What working in f32 may add to an output's last rounding, as a share of it. */
#define SLACK 0x1p-18

static size_t bytes_of(const struct call *call, size_t elements)
{
    return elements * dtype_bytes(call->dtype);
}

static void create(struct buffers *buffers, struct call *call)
{
    call->residual = buffers_allocate(buffers, bytes_of(call, call->count));
    call->new_residual = buffers_allocate(buffers, bytes_of(call, call->count));
    call->weight = buffers_allocate(buffers, bytes_of(call, call->shape.width));
}

static void destroy(struct buffers *buffers, const struct call *call)
{
    buffers_free(buffers, call->weight);
    buffers_free(buffers, call->new_residual);
    buffers_free(buffers, call->residual);
}

static void fill(struct buffers *buffers, const struct call *call, uint64_t seed)
{
    struct call shortened = *call;
    shortened.count = buffers_period(buffers, call);
    buffers_spoil(buffers, call->new_residual, bytes_of(call, call->count));
    data_make_input(&shortened, data_next_seed(~seed), buffers->staging);
    buffers_write_block(buffers, call, call->residual, buffers->staging);

    /* The factors of a product are small, and never 0. */
    struct call row = {
        .dtype = call->dtype, .op = GYRE_PROD, .ranks = 1, .count = call->shape.width};
    data_make_input(&row, data_next_seed(~seed + 1 + call->rank), buffers->staging);
    buffers_write(buffers, call->weight, buffers->staging, bytes_of(call, row.count));
}

/* One token of each, in host memory. */
struct token {
    const char *sum, *residual, *weight, *new_residual, *out;
};

static bool is_near(double actual, double expected, double share)
{
    return fabs(actual - expected) <= fabs(expected) * share;
}

/* The output follows from the new residual as it was rounded, so each is judged by itself. */
static uint64_t count_wrong_in(struct token token, size_t width, gyre_dtype dtype)
{
    double rounding = data_rounding(dtype), squares = 0;
    uint64_t wrong = 0;
    for (size_t i = 0; i < width; i++) {
        double value = data_read(dtype, token.new_residual, i);
        double exact = data_read(dtype, token.sum, i) + data_read(dtype, token.residual, i);
        wrong += !is_near(value, exact, rounding);
        squares += value * value;
    }
    double root = sqrt(squares / (double)width + NORM_EPSILON);
    for (size_t i = 0; i < width; i++) {
        double exact =
            data_read(dtype, token.new_residual, i) / root * data_read(dtype, token.weight, i);
        wrong += !is_near(data_read(dtype, token.out, i), exact, rounding + SLACK);
    }
    return wrong;
}

static uint64_t count_wrong(struct buffers *buffers, const struct call *call, const char *out)
{
    size_t bytes = bytes_of(call, buffers_period(buffers, call));
    size_t row_bytes = bytes_of(call, call->shape.width);
    char *residual = buffers_fetch(buffers, call->residual, bytes);
    char *new_residual = buffers_fetch(buffers, call->new_residual, bytes);
    char *weight = buffers_fetch(buffers, call->weight, row_bytes);
    const char *sums = buffers->expected;
    uint64_t wrong = buffers_count_wrong_repeats(buffers, call, call->new_residual);
    for (size_t at = 0; at < bytes; at += row_bytes) {
        struct token token = {sums + at, residual + at, weight, new_residual + at, out + at};
        wrong += count_wrong_in(token, call->shape.width, call->dtype);
    }
    free(weight);
    free(new_residual);
    free(residual);
    return wrong;
}

const struct operands norm_operands = {create, destroy, fill, count_wrong, .period_rows = 7};
