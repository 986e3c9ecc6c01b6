/* The fused all-reduce: its shapes, graphs and mistakes. */
#include "base/util.h"
#include "conformance/layer.h"
#include "conformance/suite.h"
#include "reference/reference.h"

#include <math.h>
#include <string.h>

static void check_replays(struct memory *memory, size_t tokens, size_t hidden)
{
    check_context("rmsnorm of %zu rows of %zu in a graph", tokens, hidden);
    struct layer layer;
    gyre_opts opts = way_plain_opts(memory);
    layer_open(&layer, memory, (struct layer_shape){tokens, hidden, GYRE_BF16, IN_PLACE});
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
    layer_open(&layer, memory, (struct layer_shape){2, 8, GYRE_F32, APART});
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
        struct submission pending;
        layer.shape = (struct layer_shape){memory->self->rank ? 2 : 4, memory->self->rank ? 8 : 4,
                                           GYRE_F32, APART};
        rank_barrier(memory->self);
        opts = pending_begin(&pending, memory, WAY_WAIT);
        pending_submitted(&pending, layer_run(&layer, memory->comm, &opts));
        CHECK_STATUS(pending_await(&pending), GYRE_ERR_MISMATCH);
        CHECK_CONTAINS(gyre_last_error(), "4 rows of 4 f32");
        memory->functions->renew_comm(memory);
    }
    layer_close(&layer);
}

static void check_forms(struct memory *memory, size_t longest)
{
    static const struct {
        struct layer_shape shape;
        struct layer_form form;
    } cases[] = {{{0, 128, GYRE_BF16, APART}, {128, 0, true}},
                 {{1, 16, GYRE_BF16, IN_PLACE}, {16, 1, false}},
                 {{3, 12, GYRE_F16, WILD}, {0, 1, false}},
                 {{3, 7, GYRE_F32, SKEWED}, {0, -0.5F, true}},
                 {{2, 256, GYRE_F16, WILD}, {128, 0, false}},
                 {{2, 384, GYRE_F32, APART}, {128, 1, false}},
                 {{3, 128, GYRE_BF16, SKEWED}, {128, 1, false}},
                 {{2, 48, GYRE_BF16, IN_PLACE}, {48, 0, true}},
                 {{1, 7168, GYRE_BF16, IN_PLACE}, {128, 1, false}},
                 {{5, 2064, GYRE_F16, WILD}, {2064, 0, false}},
                 {{9, 7168, GYRE_BF16, RESIDUAL_IN_INPUT}, {128, 0, false}},
                 {{21, 2944, GYRE_F16, APART}, {128, 1, false}},
                 {{3, 32768, GYRE_F32, APART}, {32768, 1, false}},
                 {{40, 4096, GYRE_BF16, IN_PLACE}, {128, 1, true}},
                 {{300, 2048, GYRE_BF16, IN_PLACE}, {2048, 0, false}}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct layer_shape shape = cases[i].shape;
        const size_t blocks = cases[i].form.scatters ? (size_t)memory->self->size : 1;
        if (blocks * shape.tokens * shape.hidden * reference_bytes(shape.dtype) <= longest)
            layer_check_form(memory, shape, cases[i].form, (enum way)(i % WAYS));
    }
}

static void check_form_mistakes(struct memory *memory)
{
    check_context("mistakes with rmsnorm's other forms");
    struct layer layer;
    struct submission pending;
    gyre_opts opts = way_plain_opts(memory);
    gyre_rmsnorm norm;
    layer_open_form(&layer, memory, (struct layer_shape){2, 256, GYRE_F32, APART},
                    (struct layer_form){128, 1, true});
#define REFUSED(change, word)                                                                      \
    (norm = layer_arguments(&layer), (change),                                                     \
     CHECK_STATUS(gyre_reducescatter_rmsnorm(memory->comm, &norm, &opts), GYRE_ERR_INVALID),       \
     CHECK_CONTAINS(gyre_last_error(), word))
    REFUSED(norm.struct_size = 0, "gyre_rmsnorm");
    REFUSED(norm.fp8_group = 64, "fp8_group");
    REFUSED(norm.hidden = 192, "fp8_group");
    REFUSED(norm.hidden = norm.fp8_group = 24, "fp8_group");
    REFUSED(norm.fp8_out = NULL, "fp8_out");
    REFUSED(norm.fp8_scales = NULL, "fp8_scales");
    REFUSED(norm.fp8_out = layer.fp8_out.start + 8, "aligned");
    REFUSED(norm.fp8_out = norm.out, "overlap");
    REFUSED(norm.fp8_scales = norm.fp8_out, "overlap");
    REFUSED(norm.new_residual = layer.in.start, "overlap");
    REFUSED(norm.weight_offset = NAN, "weight_offset");
#undef REFUSED
    if (memory->self->size > 1) { /* against a plain reduce-scatter */
        rank_barrier(memory->self);
        opts = pending_begin(&pending, memory, WAY_WAIT);
        pending_submitted(&pending,
                          memory->self->rank == 0
                              ? layer_run(&layer, memory->comm, &opts)
                              : gyre_reducescatter(memory->comm, layer.in.start, layer.out.start,
                                                   512, GYRE_F32, GYRE_SUM, &opts));
        CHECK_STATUS(pending_await(&pending), GYRE_ERR_MISMATCH);
        const bool is_filled =
            memory->kind == GYRE_GPU && memory->self->rank == 0 && pending.submitted == GYRE_OK;
        for (struct twin *twin = &layer.out; is_filled && twin <= &layer.fp8_scales; twin++) {
            memset(twin->copy, 0xff, twin->bytes);
            twin_expect(twin, "a failed output");
        }
        memory->functions->renew_comm(memory);
    }
    layer_close(&layer);
}

void suite_check_rmsnorm(struct memory *memory)
{
    static const struct layer_shape shapes[] = {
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
        /* By columns, on an emulated GPU and then on a real one: rows in one piece or in several,
         * spans that overhang their rows, blocks that lack their last rows, and a peer that takes
         * another kernel. */
        {1, 4, GYRE_BF16, IN_PLACE},
        {1, 12, GYRE_BF16, WILD},
        {3, 4, GYRE_F32, RESIDUAL_IN_INPUT},
        {1, 16, GYRE_BF16, SKEWED},
        {7, 8, GYRE_F16, WILD},
        {5, 12, GYRE_BF16, SKEWED},
        {3, 12, GYRE_BF16, SKEWED},
        {2, 28, GYRE_F16, WILD},
        {11, 4, GYRE_F16, IN_PLACE},
        {1, 16384, GYRE_BF16, APART},
        {7, 5124, GYRE_BF16, SKEWED},
        {2, 5124, GYRE_BF16, IN_PLACE},
        {5, 5124, GYRE_F16, APART},
        {2, 4096, GYRE_BF16, SKEWED},
        {2, 16384, GYRE_F16, APART},
        {5, 2048, GYRE_F32, WILD},
        {9, 7172, GYRE_F16, APART},
        {20, 2562, GYRE_F32, APART},
        {21, 7168, GYRE_BF16, SKEWED},
        {37, 4096, GYRE_F16, WILD},
        {61, 4096, GYRE_BF16, WILD},
        {64, 4096, GYRE_BF16, IN_PLACE},
        {101, 1000, GYRE_BF16, IN_PLACE}};
    size_t longest = memory->effort ? 2 * memory->effort : memory->longest / 2;
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        if (shapes[i].tokens * shapes[i].hidden * reference_bytes(shapes[i].dtype) <= longest)
            layer_check_shape(memory, shapes[i], (enum way)(i % WAYS));
    }
    if (memory->functions->begin_capture) { /* in several pieces: on a GPU, and when emulated */
        check_replays(memory, 2, 4096);
        check_replays(memory, 1, 16);
        check_replays(memory, 7, 8);
        if (!memory->effort)
            check_replays(memory, 37, 4096);
    }
    check_forms(memory, longest);
    check_mistakes(memory);
    check_form_mistakes(memory);
}
