/* One call of the fused all-reduce, checked bit for bit by the manual's roundings, and against
 * float64. The reference knows one row at a time, so a result that depended on its batch would
 * show. */
#pragma once

#include "conformance/twin.h"
#include "conformance/way.h"

#define EPSILON 1e-5F

struct layer_shape {
    size_t tokens, hidden;
    gyre_dtype dtype;
    enum {
        APART,
        SKEWED, /* on rank 0, which the others need not know */
        WILD,   /* apart, with NaNs, infinities, subnormals and extremes */
        IN_PLACE,
        RESIDUAL_IN_INPUT
    } variety;
};

/* What gyre_allreduce_rmsnorm itself lacks. */
struct layer_form {
    size_t fp8_group; /* 0 for no FP8 output */
    float weight_offset;
    bool scatters; /* not with RESIDUAL_IN_INPUT */
};

struct layer {
    struct layer_shape shape;
    struct layer_form form;
    size_t own_block; /* where this rank's rows begin in `in` */
    struct twin in, residual, weight, out, new_residual, fp8_out, fp8_scales;
    struct twin *out_at, *new_residual_at;
};

void layer_open(struct layer *layer, struct memory *memory, struct layer_shape shape);
void layer_open_form(struct layer *layer, struct memory *memory, struct layer_shape shape,
                     struct layer_form form);
void layer_close(struct layer *layer);

/* All ranks load and check with the same seed. */
void layer_load(const struct layer *layer, int rank, uint64_t seed);
gyre_rmsnorm layer_arguments(const struct layer *layer);
gyre_status layer_run(const struct layer *layer, gyre_comm *comm, const gyre_opts *opts);
void layer_check(const struct layer *layer, const struct rank *self, uint64_t seed);

/* All of the above. */
void layer_check_shape(struct memory *memory, struct layer_shape shape, enum way way);
void layer_check_form(struct memory *memory, struct layer_shape shape, struct layer_form form,
                      enum way way);
