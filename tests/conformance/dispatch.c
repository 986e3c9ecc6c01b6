/* The experts' all-to-all, byte for byte, on routing that changes. */
#include "base/util.h"
#include "conformance/suite.h"
#include "conformance/twin.h"
#include "conformance/way.h"
#include "reference/reference.h"

#include <string.h>

struct shape {
    size_t capacity, width;
    gyre_dtype dtype;
};

struct experts {
    const struct rank *self;
    struct shape shape;
    size_t row, block;
    struct twin in, out, in_counts, out_counts;
};

static struct experts experts_open(struct memory *memory, struct shape shape)
{
    size_t size = (size_t)memory->self->size, element = reference_bytes(shape.dtype);
    size_t row = shape.width * element, block = shape.capacity * row;
    size_t skew = shape.width % 2 == 1 ? element : 0;
    return (struct experts){memory->self,
                            shape,
                            row,
                            block,
                            twin_open(memory, size * block, skew),
                            twin_open(memory, size * block, 0),
                            twin_open(memory, size * sizeof(int32_t), 0),
                            twin_open(memory, size * sizeof(int32_t), 0)};
}

static void experts_close(struct experts *experts)
{
    twin_close(&experts->in);
    twin_close(&experts->out);
    twin_close(&experts->in_counts);
    twin_close(&experts->out_counts);
}

/* Nothing, everything, and then some of each. */
static int32_t rows_between(const struct experts *experts, int from, int to, int step)
{
    size_t capacity = experts->shape.capacity;
    return (int32_t)(step < 2
                         ? (size_t)step * capacity
                         : (size_t)(from * 7 + to * 13 + step * 5) * 2654435761U % (capacity + 1));
}

static void fill_block(const struct experts *experts, unsigned char *block, int from, int to,
                       int step)
{
    reference_fill(block, (size_t)rows_between(experts, from, to, step) * experts->row, GYRE_U8,
                   (uint64_t)step << 16 | (uint64_t)from << 8 | (uint64_t)to);
}

static void experts_load(const struct experts *experts, int step)
{
    for (int to = 0; to < experts->self->size; to++) {
        ((int32_t *)experts->in_counts.copy)[to] =
            rows_between(experts, experts->self->rank, to, step);
        fill_block(experts, experts->in.copy + (size_t)to * experts->block, experts->self->rank, to,
                   step);
    }
    twin_upload(&experts->in);
    twin_upload(&experts->in_counts);
}

static gyre_status experts_run(const struct experts *experts, gyre_comm *comm,
                               const gyre_opts *opts)
{
    return gyre_dispatch(comm, experts->in.start, (int32_t *)experts->in_counts.start,
                         experts->out.start, (int32_t *)experts->out_counts.start,
                         experts->shape.capacity, experts->shape.width, experts->shape.dtype, opts);
}

/* The rows beyond a count keep what earlier steps left. */
static void experts_check(const struct experts *experts, int step)
{
    for (int from = 0; from < experts->self->size; from++) {
        ((int32_t *)experts->out_counts.copy)[from] =
            rows_between(experts, from, experts->self->rank, step);
        fill_block(experts, experts->out.copy + (size_t)from * experts->block, from,
                   experts->self->rank, step);
    }
    twin_expect(&experts->out_counts, "out_counts");
    twin_expect(&experts->out, "out");
}

static gyre_status run_and_await(const struct experts *experts, struct memory *memory, enum way way)
{
    struct submission pending;
    gyre_opts opts = pending_begin(&pending, memory, way);
    pending_submitted(&pending, experts_run(experts, memory->comm, &opts));
    return pending_await(&pending);
}

static void *capture(const struct experts *experts, struct memory *memory)
{
    if (!memory->functions->begin_capture)
        return NULL;
    gyre_opts opts = way_plain_opts(memory);
    memory->functions->begin_capture(memory);
    CHECK_OK(experts_run(experts, memory->comm, &opts));
    return memory->functions->end_capture(memory);
}

static void check_shape(struct memory *memory, struct shape shape, int first_way)
{
    struct experts experts = experts_open(memory, shape);
    void *graph = capture(&experts, memory);
    for (int step = 0; step < 4; step++) {
        check_context("dispatch of up to %zu rows of %zu, step %d", shape.capacity, shape.width,
                      step);
        experts_load(&experts, step);
        if (graph && (memory->self->rank + step) % 3 != 0)
            memory->functions->launch_graph(memory, graph);
        else
            CHECK_OK(run_and_await(&experts, memory, (enum way)((first_way + step) % WAYS)));
        experts_check(&experts, step);
    }
    if (graph)
        memory->functions->destroy_graph(memory, graph);
    experts_close(&experts);
}

static void expect_no_counts(const struct experts *experts)
{
    memset(experts->out_counts.copy, 0, experts->out_counts.bytes);
    twin_expect(&experts->out_counts, "out_counts");
    twin_download(&experts->out);
}

static void overflow(struct memory *memory, struct shape shape, int32_t count)
{
    check_context("dispatch of %d rows, with a capacity of %zu", count, shape.capacity);
    struct experts experts = experts_open(memory, shape);
    experts_load(&experts, 1);
    if (memory->self->rank == 0 || memory->kind == GYRE_HOST)
        ((int32_t *)experts.in_counts.copy)[memory->self->size - 1] = count;
    twin_upload(&experts.in_counts);
    void *graph = capture(&experts, memory);
    rank_barrier(memory->self);
    if (graph) { /* the second replay leaves at once */
        for (int replay = 0; replay < 2; replay++) {
            memset(experts.out_counts.copy, 1, experts.out_counts.bytes);
            twin_upload(&experts.out_counts);
            memory->functions->launch_graph(memory, graph);
            expect_no_counts(&experts);
            CHECK_STATUS(gyre_comm_status(memory->comm), GYRE_ERR_INVALID);
        }
    }
    CHECK_STATUS(run_and_await(&experts, memory, WAY_WAIT), GYRE_ERR_INVALID);
    CHECK_CONTAINS(gyre_last_error(), "but the capacity is");
    if (graph) {
        memory->functions->destroy_graph(memory, graph);
        memory->functions->renew_comm(memory);
    }
    experts_close(&experts);
}

static void check_mistakes(struct memory *memory)
{
    check_context("mistakes with dispatch");
    struct experts experts =
        experts_open(memory, (struct shape){memory->self->rank ? 2 : 3, 4, GYRE_F32});
    gyre_opts opts = way_plain_opts(memory);
    unsigned char *in = experts.in.start, *out = experts.out.start;
    int32_t *sent = (int32_t *)experts.in_counts.start,
            *received = (int32_t *)experts.out_counts.start;
    experts_load(&experts, 1);
#define REFUSED(...) CHECK_STATUS(gyre_dispatch(memory->comm, __VA_ARGS__, &opts), GYRE_ERR_INVALID)
    REFUSED(in, NULL, out, received, 2, 4, GYRE_F32);
    REFUSED(in, sent, out, NULL, 2, 4, GYRE_F32);
    REFUSED(in, sent, out, sent, 2, 4, GYRE_F32);
    REFUSED(in, sent, in, received, 2, 4, GYRE_F32);
    REFUSED(in, sent, out, (int32_t *)out, 2, 4, GYRE_F32);
    REFUSED(in, sent, out, received, 2, 0, GYRE_F32);
    REFUSED(in, sent, out, received, (size_t)1 << 32, 4, GYRE_F32);
    REFUSED(in, sent, out, received, 2, 4, (gyre_dtype)99);
#undef REFUSED
    if (memory->self->size > 1) {
        struct submission pending;
        opts = pending_begin(&pending, memory, WAY_WAIT);
        rank_barrier(memory->self);
        pending_submitted(&pending, experts_run(&experts, memory->comm, &opts));
        CHECK_STATUS(pending_await(&pending), GYRE_ERR_MISMATCH);
        CHECK_CONTAINS(gyre_last_error(), "up to 3 rows of 4 f32");
        if (pending.submitted == GYRE_OK)
            expect_no_counts(&experts);
        memory->functions->renew_comm(memory);
    }
    experts_close(&experts);
}

void suite_check_dispatch(struct memory *memory)
{
    /* 27 and 109 rows just fit a GPU's LL buffer with 5 and 2 ranks. */
    static const struct shape shapes[] = {{0, 4, GYRE_F32},       {1, 1, GYRE_U8},
                                          {5, 7, GYRE_F16},       {1, 7168, GYRE_BF16},
                                          {9, 1001, GYRE_F64},    {16, 7168, GYRE_F8E4M3},
                                          {27, 7168, GYRE_BF16},  {41, 7167, GYRE_BF16},
                                          {109, 7168, GYRE_BF16}, {128, 7168, GYRE_BF16}};
    size_t longest = memory->longest / (size_t)memory->self->size;
    struct shape largest = shapes[1];
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        size_t block = shapes[i].capacity * shapes[i].width * reference_bytes(shapes[i].dtype);
        if (block <= least(longest, memory->effort ? memory->effort : SIZE_MAX))
            check_shape(memory, largest = shapes[i], (int)i);
    }
    overflow(memory, shapes[2], -1);
    overflow(memory, largest, (int32_t)largest.capacity + 1);
    check_mistakes(memory);
}
