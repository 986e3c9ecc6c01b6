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
    check_mistakes(memory);
}
