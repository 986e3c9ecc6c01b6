/* The fused all-reduce: bit for bit by the manual's roundings, and close to float64. The reference
 * knows one row at a time, so a result that depended on its batch would show. */
#include "base/util.h"
#include "conformance/suite.h"
#include "conformance/twin.h"
#include "conformance/way.h"
#include "reference/reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define EPSILON 1e-5F

struct shape {
    size_t tokens, hidden;
    gyre_dtype dtype;
    enum {
        APART,
        SKEWED, /* on rank 0, which the others need not know */
        IN_PLACE,
        RESIDUAL_IN_INPUT
    } placing;
};

struct layer {
    struct shape shape;
    struct twin in, residual, weight, out, new_residual;
    struct twin *out_at, *new_residual_at;
};

static void fill(void *buffer, size_t count, gyre_dtype dtype, uint64_t seed)
{
    for (size_t i = 0; i < count; i++) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        reference_store(buffer, i, dtype,
                        ldexp((double)((int64_t)seed >> 40), (int)(seed >> 33 & 3) - 23));
    }
}

static void layer_open(struct layer *layer, struct memory *memory, struct shape shape)
{
    size_t element = reference_bytes(shape.dtype), row = shape.hidden * element;
    size_t skew = shape.placing == SKEWED && memory->self->rank == 0 ? element : 0;
    *layer = (struct layer){.shape = shape,
                            .in = twin_open(memory, shape.tokens * row, skew),
                            .residual = twin_open(memory, shape.tokens * row, skew),
                            .weight = twin_open(memory, row, skew)};
    bool apart = shape.placing < IN_PLACE;
    layer->out = twin_open(memory, shape.placing == IN_PLACE ? 0 : shape.tokens * row, skew);
    layer->new_residual = twin_open(memory, apart ? shape.tokens * row : 0, skew);
    layer->out_at = shape.placing == IN_PLACE ? &layer->in : &layer->out;
    layer->new_residual_at = shape.placing == IN_PLACE ? &layer->residual : &layer->in;
    if (apart)
        layer->new_residual_at = &layer->new_residual;
}

static void layer_close(struct layer *layer)
{
    struct twin *twins[] = {&layer->in, &layer->residual, &layer->weight, &layer->out,
                            &layer->new_residual};
    for (size_t i = 0; i < COUNT_OF(twins); i++)
        twin_close(twins[i]);
}

static void layer_load(const struct layer *layer, int rank, uint64_t seed)
{
    struct shape shape = layer->shape;
    fill(layer->in.copy, shape.tokens * shape.hidden, shape.dtype, seed + (uint64_t)rank);
    fill(layer->residual.copy, shape.tokens * shape.hidden, shape.dtype, ~seed + (uint64_t)rank);
    fill(layer->weight.copy, shape.hidden, shape.dtype, seed << 8);
    twin_upload(&layer->in);
    twin_upload(&layer->residual);
    twin_upload(&layer->weight);
}

static gyre_status layer_run(const struct layer *layer, gyre_comm *comm, const gyre_opts *opts)
{
    return gyre_allreduce_rmsnorm(comm, layer->in.start, layer->residual.start, layer->weight.start,
                                  layer->out_at->start, layer->new_residual_at->start,
                                  layer->shape.tokens, layer->shape.hidden, layer->shape.dtype,
                                  EPSILON, opts);
}

/* NOLINTNEXTLINE(misc-no-recursion): the order of the sum is defined so */
static float sum_squares(const void *row, gyre_dtype dtype, size_t first, size_t width,
                         size_t hidden)
{
    if (first >= hidden)
        return 0;
    if (width > 1)
        return sum_squares(row, dtype, first, width / 2, hidden) +
               sum_squares(row, dtype, first + width / 2, width / 2, hidden);
    float value = (float)reference_load(row, first, dtype);
    return value * value;
}

static void predict_row(void *out, const void *row, const void *weight, struct shape shape)
{
    gyre_dtype dtype = shape.dtype;
    double exact = 0, tolerance = dtype == GYRE_BF16 ? 0x1.1p-8 : 0x1.1p-11;
    for (size_t i = 0; i < shape.hidden; i++)
        exact += pow(reference_load(row, i, dtype), 2);
    exact = 1 / sqrt(exact / (double)shape.hidden + EPSILON);
    float factor =
        1 / sqrtf(sum_squares(row, dtype, 0, 32768, shape.hidden) / (float)shape.hidden + EPSILON);
    for (size_t i = 0; i < shape.hidden; i++) {
        double value = reference_load(row, i, dtype), by = reference_load(weight, i, dtype);
        reference_store(out, i, dtype, (float)value * factor * (float)by);
        CHECK(fabs(reference_load(out, i, dtype) - value * exact * by) <=
              fabs(value * exact * by) * (dtype == GYRE_F32 ? 1e-6 : tolerance) + 0x1p-24);
    }
}

static void layer_check(const struct layer *layer, const struct rank *self, uint64_t seed)
{
    struct shape shape = layer->shape;
    size_t count = shape.tokens * shape.hidden, bytes = layer->in.bytes, row = layer->weight.bytes;
    unsigned char *all = malloc((size_t)self->size * bytes + 1);
    const void *inputs[JOB_MAX_RANKS] = {0};
    CHECK(all);
    for (int rank = 0; rank < self->size; rank++) {
        fill(all + (size_t)rank * bytes, count, shape.dtype, seed + (uint64_t)rank);
        inputs[rank] = all + (size_t)rank * bytes;
    }
    reference_allreduce(all, inputs, self->size, self->host_of_rank, count, shape.dtype, GYRE_SUM);
    reference_allreduce(layer->new_residual_at->copy, (const void *[]){all, layer->residual.copy},
                        2, NULL, count, shape.dtype, GYRE_SUM);
    free(all);
    for (size_t token = 0; token < shape.tokens; token++)
        predict_row(layer->out_at->copy + token * row, layer->new_residual_at->copy + token * row,
                    layer->weight.copy, shape);
    twin_expect(layer->new_residual_at, "new_residual");
    twin_expect(layer->out_at, "out");
    twin_expect(&layer->in, "in");
    twin_expect(&layer->residual, "residual");
}

static void check_shape(struct memory *memory, struct shape shape, enum way way)
{
    check_context("rmsnorm of %zu rows of %zu, dtype %d, placing %d, way %d", shape.tokens,
                  shape.hidden, shape.dtype, shape.placing, way);
    struct layer layer;
    struct pending pending;
    layer_open(&layer, memory, shape);
    layer_load(&layer, memory->self->rank, shape.hidden);
    gyre_opts opts = pending_begin(&pending, memory, way);
    pending_submitted(&pending, layer_run(&layer, memory->comm, &opts));
    CHECK_OK(pending_await(&pending));
    CHECK(!pending.has_result || pending.result.bytes == layer.in.bytes);
    layer_check(&layer, memory->self, shape.hidden);
    layer_close(&layer);
}

static void check_replays(struct memory *memory, size_t tokens, size_t hidden)
{
    check_context("rmsnorm of %zu rows of %zu in a graph", tokens, hidden);
    struct layer layer;
    gyre_opts opts = way_plain_opts(memory);
    layer_open(&layer, memory, (struct shape){tokens, hidden, GYRE_BF16, IN_PLACE});
    memory->functions->begin_capture(memory);
    CHECK_OK(layer_run(&layer, memory->comm, &opts));
    void *graph = memory->functions->end_capture(memory);
    for (uint64_t seed = 100; seed < 400; seed += 100) {
        layer_load(&layer, memory->self->rank, seed);
        memory->functions->launch_graph(memory, graph);
        layer_check(&layer, memory->self, seed);
    }
    memory->functions->destroy_graph(memory, graph);
    layer_close(&layer);
}

static void check_mistakes(struct memory *memory)
{
    check_context("mistakes with rmsnorm");
    struct layer layer;
    gyre_opts opts = way_plain_opts(memory);
    layer_open(&layer, memory, (struct shape){2, 8, GYRE_F32, APART});
    unsigned char *in = layer.in.start, *residual = layer.residual.start,
                  *weight = layer.weight.start;
    unsigned char *out = layer.out.start, *fresh = layer.new_residual.start;
#define REFUSED(...)                                                                               \
    CHECK_STATUS(gyre_allreduce_rmsnorm(memory->comm, __VA_ARGS__, &opts), GYRE_ERR_INVALID)
    REFUSED(in, residual, weight, out, fresh, 2, 8, GYRE_I32, EPSILON);
    REFUSED(in, residual, weight, out, fresh, 2, 0, GYRE_F32, EPSILON);
    REFUSED(in, residual, weight, out, fresh, 0, 32769, GYRE_F32, EPSILON);
    REFUSED(in, residual, weight, out, fresh, SIZE_MAX / 4, 8, GYRE_F32, EPSILON);
    REFUSED(in, residual, weight, out, fresh, 2, 8, GYRE_F32, -1);
    REFUSED(in, residual, weight, out, fresh, 2, 8, GYRE_F32, NAN);
    REFUSED(in, NULL, weight, out, fresh, 2, 8, GYRE_F32, EPSILON);
    REFUSED(in, residual, NULL, out, fresh, 2, 8, GYRE_F32, EPSILON);
    REFUSED(in, residual, weight, out, NULL, 2, 8, GYRE_F32, EPSILON);
    REFUSED(in, residual, weight + 1, out, fresh, 2, 8, GYRE_F32, EPSILON);
    REFUSED(in, residual, weight, residual, fresh, 2, 8, GYRE_F32, EPSILON);
    REFUSED(in, residual, weight, in, in, 2, 8, GYRE_F32, EPSILON);
    REFUSED(in, residual, weight, out, residual + 4, 2, 8, GYRE_F32, EPSILON);
#undef REFUSED
    if (memory->self->size > 1) { /* the same number of elements, in other rows */
        struct pending pending;
        layer.shape =
            (struct shape){memory->self->rank ? 2 : 4, memory->self->rank ? 8 : 4, GYRE_F32, APART};
        rank_barrier(memory->self);
        opts = pending_begin(&pending, memory, WAY_WAIT);
        pending_submitted(&pending, layer_run(&layer, memory->comm, &opts));
        CHECK_STATUS(pending_await(&pending), GYRE_ERR_MISMATCH);
        CHECK_CONTAINS(gyre_last_error(), "4 rows of 4 f32");
        memory->functions->renew_comm(memory);
    }
    layer_close(&layer);
}

void suite_check_rmsnorm(struct memory *memory)
{
    static const struct shape shapes[] = {
        {0, 8, GYRE_BF16, APART},
        {1, 8, GYRE_F16, IN_PLACE},
        {3, 2, GYRE_F32, APART},
        {5, 384, GYRE_F16, RESIDUAL_IN_INPUT},
        {3, 4096, GYRE_F32, APART},
        {1, 1, GYRE_F32, APART},
        {3, 7, GYRE_BF16, IN_PLACE},
        {1, 4096, GYRE_BF16, IN_PLACE},
        {5, 1000, GYRE_F16, SKEWED},
        {70, 36, GYRE_F16, RESIDUAL_IN_INPUT},
        {1, 32768, GYRE_F32, APART},
        {2, 8193, GYRE_F32, IN_PLACE},
        {3, 32768, GYRE_BF16, IN_PLACE},
        {33, 4100, GYRE_BF16, RESIDUAL_IN_INPUT},
        {31, 4099, GYRE_F16, APART},
        {64, 8192, GYRE_BF16, IN_PLACE},
        {67, 5001, GYRE_F32, SKEWED},
        {300, 4096, GYRE_F16, IN_PLACE},
        /* Pieces of rows: short, empty, with two words for a thread, and beside a peer without. */
        {1, 12, GYRE_BF16, IN_PLACE},
        {3, 4, GYRE_F32, RESIDUAL_IN_INPUT},
        {1, 16, GYRE_BF16, SKEWED},
        {2, 5124, GYRE_BF16, IN_PLACE},
        {64, 4096, GYRE_BF16, IN_PLACE},
        {9, 7172, GYRE_F16, APART},
        {20, 2562, GYRE_F32, APART},
        {2, 4096, GYRE_BF16, SKEWED}};
    size_t longest = memory->effort ? 2 * memory->effort : memory->longest / 2;
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        if (shapes[i].tokens * shapes[i].hidden * reference_bytes(shapes[i].dtype) <= longest)
            check_shape(memory, shapes[i], (enum way)(i % WAYS));
    }
    if (memory->functions->begin_capture) { /* in several pieces: on a GPU, and when emulated */
        check_replays(memory, 2, 4096);
        check_replays(memory, 1, 16);
    }
    check_mistakes(memory);
}

void suite_check_one_rmsnorm(struct memory *memory, size_t tokens)
{
    check_shape(memory, (struct shape){tokens, 8192, GYRE_BF16, IN_PLACE}, WAY_WAIT);
}
