#include "conformance/layer.h"

#include "base/util.h"
#include "reference/reference.h"

#include <math.h>
#include <stdlib.h>

static void fill(void *buffer, size_t count, struct layer_shape shape, uint64_t seed)
{
    if (shape.variety == WILD) {
        reference_fill(buffer, count, shape.dtype, seed);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        reference_store(buffer, i, shape.dtype,
                        ldexp((double)((int64_t)seed >> 40), (int)(seed >> 33 & 3) - 23));
    }
}

void layer_open(struct layer *layer, struct memory *memory, struct layer_shape shape)
{
    layer_open_form(layer, memory, shape, (struct layer_form){0});
}

void layer_open_form(struct layer *layer, struct memory *memory, struct layer_shape shape,
                     struct layer_form form)
{
    const size_t blocks = form.scatters ? (size_t)memory->self->size : 1;
    const size_t cast = form.fp8_group ? shape.tokens * shape.hidden : 0;
    size_t element = reference_bytes(shape.dtype), row = shape.hidden * element;
    size_t skew = shape.variety == SKEWED && memory->self->rank == 0 ? element : 0;
    *layer =
        (struct layer){.shape = shape,
                       .form = form,
                       .in = twin_open(memory, blocks * shape.tokens * row, skew),
                       .fp8_out = twin_open(memory, cast, 16),
                       .fp8_scales = twin_open(memory, cast ? cast / form.fp8_group * 4 : 0, 4),
                       .residual = twin_open(memory, shape.tokens * row, skew),
                       .weight = twin_open(memory, row, skew)};
    bool apart = shape.variety < IN_PLACE;
    layer->out =
        twin_open(memory, shape.variety == IN_PLACE ? 0 : shape.tokens * row, cast ? 16 : skew);
    layer->new_residual = twin_open(memory, apart ? shape.tokens * row : 0, skew);
    layer->out_at = shape.variety == IN_PLACE ? &layer->in : &layer->out;
    layer->new_residual_at = shape.variety == IN_PLACE ? &layer->residual : &layer->in;
    if (apart)
        layer->new_residual_at = &layer->new_residual;
    if (form.scatters)
        layer->own_block = (size_t)memory->self->rank * shape.tokens * row;
}

void layer_close(struct layer *layer)
{
    struct twin *twins[] = {&layer->in,           &layer->residual, &layer->weight,    &layer->out,
                            &layer->new_residual, &layer->fp8_out,  &layer->fp8_scales};
    for (size_t i = 0; i < COUNT_OF(twins); i++)
        twin_close(twins[i]);
}

void layer_load(const struct layer *layer, int rank, uint64_t seed)
{
    struct layer_shape shape = layer->shape;
    fill(layer->in.copy, layer->in.bytes / reference_bytes(shape.dtype), shape,
         seed + (uint64_t)rank);
    fill(layer->residual.copy, shape.tokens * shape.hidden, shape, ~seed + (uint64_t)rank);
    fill(layer->weight.copy, shape.hidden, shape, seed << 8);
    twin_upload(&layer->in);
    twin_upload(&layer->residual);
    twin_upload(&layer->weight);
}

static size_t out_offset(const struct layer *layer)
{
    return layer->out_at == &layer->in ? layer->own_block : 0;
}

gyre_rmsnorm layer_arguments(const struct layer *layer)
{
    const size_t group = layer->form.fp8_group;
    return *GYRE_RMSNORM(.in = layer->in.start, .residual = layer->residual.start,
                         .weight = layer->weight.start,
                         .out = layer->out_at->start + out_offset(layer),
                         .new_residual = layer->new_residual_at->start,
                         .tokens = layer->shape.tokens, .hidden = layer->shape.hidden,
                         .dtype = layer->shape.dtype, .epsilon = EPSILON,
                         .fp8_out = group ? layer->fp8_out.start : NULL,
                         .fp8_scales = group ? (float *)layer->fp8_scales.start : NULL,
                         .fp8_group = group == layer->shape.hidden ? 0 : group,
                         .weight_offset = layer->form.weight_offset);
}

gyre_status layer_run(const struct layer *layer, gyre_comm *comm, const gyre_opts *opts)
{
    const gyre_rmsnorm norm = layer_arguments(layer);
    if (layer->form.scatters)
        return gyre_reducescatter_rmsnorm(comm, &norm, opts);
    if (layer->form.fp8_group || layer->form.weight_offset != 0)
        return gyre_allreduce_rmsnorm_with(comm, &norm, opts);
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

static void predict_row(void *out, const void *row, const void *weight, struct layer_shape shape,
                        float offset)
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
        if (offset != 0)
            by = (float)by + offset;
        reference_store(out, i, dtype, (float)value * factor * (float)by);
        CHECK(shape.variety == WILD ||
              fabs(reference_load(out, i, dtype) - value * exact * by) <=
                  fabs(value * exact * by) * (dtype == GYRE_F32 ? 1e-6 : tolerance) + 0x1p-24);
    }
}

void layer_check(const struct layer *layer, const struct rank *self, uint64_t seed)
{
    struct layer_shape shape = layer->shape;
    size_t count = shape.tokens * shape.hidden, bytes = layer->in.bytes, row = layer->weight.bytes;
    unsigned char *all = malloc((size_t)self->size * bytes + 1);
    const void *inputs[JOB_MAX_RANKS] = {0};
    CHECK(all);
    for (int rank = 0; rank < self->size; rank++) {
        fill(all + (size_t)rank * bytes, bytes / reference_bytes(shape.dtype), shape,
             seed + (uint64_t)rank);
        inputs[rank] = all + (size_t)rank * bytes + layer->own_block;
    }
    reference_allreduce(all, inputs, self->size, self->host_of_rank, count, shape.dtype, GYRE_SUM);
    reference_allreduce(layer->new_residual_at->copy, (const void *[]){all, layer->residual.copy},
                        2, NULL, count, shape.dtype, GYRE_SUM);
    free(all);
    unsigned char *out = layer->out_at->copy + out_offset(layer);
    for (size_t token = 0; token < shape.tokens; token++)
        predict_row(out + token * row, layer->new_residual_at->copy + token * row,
                    layer->weight.copy, shape, layer->form.weight_offset);
    if (layer->form.fp8_group)
        reference_cast(layer->fp8_out.copy, (float *)layer->fp8_scales.copy, out, count,
                       layer->form.fp8_group, shape.dtype);
    twin_expect(&layer->fp8_scales, "fp8_scales");
    twin_expect(&layer->fp8_out, "fp8_out");
    twin_expect(layer->new_residual_at, "new_residual");
    twin_expect(layer->out_at, "out");
    twin_expect(&layer->in, "in");
    twin_expect(&layer->residual, "residual");
}

void layer_check_shape(struct memory *memory, struct layer_shape shape, enum way way)
{
    layer_check_form(memory, shape, (struct layer_form){0}, way);
}

void layer_check_form(struct memory *memory, struct layer_shape shape, struct layer_form form,
                      enum way way)
{
    check_context("rmsnorm of %zu rows of %zu, dtype %d, variety %d, way %d", shape.tokens,
                  shape.hidden, shape.dtype, shape.variety, way);
    struct layer layer;
    struct submission pending;
    layer_open_form(&layer, memory, shape, form);
    layer_load(&layer, memory->self->rank, shape.hidden);
    gyre_opts opts = pending_begin(&pending, memory, way);
    pending_submitted(&pending, layer_run(&layer, memory->comm, &opts));
    CHECK_OK(pending_await(&pending));
    CHECK(!pending.has_result || pending.result.bytes == layer.residual.bytes);
    layer_check(&layer, memory->self, shape.hidden);
    layer_close(&layer);
}
