/* Random data in every shape: inputs, forms, counts and places in memory. */
#include "harness.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    ODD_COUNT = 1021
};

static struct reduction in_form(struct reduction reduction, bool from_partials, bool to_partials)
{
    reduction.from_partials = from_partials;
    reduction.to_partials = to_partials;
    return reduction;
}

Test(reduce, reduce_needs_no_choice_of_level)
{
    for (int number = 0; number < REDUCE_COUNT; number++) {
        struct reduction reduction = nth_reduce(number, 3);
        struct sample sample = sample_make(&reduction, NULL, ODD_COUNT);
        uint64_t out[ODD_COUNT];
        reduce_inputs(&reduction, out, sample.in, 3, ODD_COUNT);
        assert_elements(&reduction, out, sample.expected, ODD_COUNT);
        sample_free(&sample);
    }
}

Test(reduce, partials_are_as_wide_as_accumulators)
{
    /* In the order of gyre_dtype. */
    const size_t usual[DTYPE_COUNT] = {1, 1, 4, 4, 8, 8, 4, 4, 8, 4, 4, 4, 1, 2, 2};
    const size_t average[DTYPE_COUNT] = {4, 4, 8, 8, 16, 16, 4, 4, 8, 4, 4, 4, 0, 4, 4};
    for (int number = 0; number < REDUCE_COUNT; number++) {
        struct reduction reduction = nth_reduce(number, 1);
        cr_assert_eq(reduce_partial_bytes(reduction.dtype, reduction.op),
                     (reduction.op == GYRE_AVG ? average : usual)[reduction.dtype]);
    }
}

TEST_EACH_LEVEL(one_to_eight_inputs_match_the_reference)
{
    for (int ranks = 1; ranks <= MAX_INPUTS; ranks++) {
        for (int number = 0; number < REDUCE_COUNT; number++) {
            struct reduction reduction = nth_reduce(number, ranks);
            struct sample sample = sample_make(&reduction, NULL, ODD_COUNT);
            uint64_t out[ODD_COUNT];
            reduce_inputs_at(level, &reduction, out, sample.in, (size_t)ranks, ODD_COUNT);
            assert_elements(&reduction, out, sample.expected, ODD_COUNT);
            sample_free(&sample);
        }
    }
}

TEST_EACH_LEVEL(output_may_be_any_input)
{
    for (int ranks = 1; ranks <= 3; ranks++) {
        for (int shared = 0; shared < ranks; shared++) {
            for (int number = 0; number < REDUCE_COUNT; number++) {
                struct reduction reduction = nth_reduce(number, ranks);
                struct sample sample = sample_make(&reduction, NULL, 203);
                void *out = (void *)sample.in[shared];
                reduce_inputs_at(level, &reduction, out, sample.in, (size_t)ranks, 203);
                assert_elements(&reduction, out, sample.expected, 203);
                sample_free(&sample);
            }
        }
    }
}

TEST_EACH_LEVEL(partials_carry_a_tree_of_hosts_without_rounding)
{
    static const int host_of_rank[] = {0, 0, 0, 1, 2, 2, 3, 4};
    static const size_t first_rank[] = {0, 3, 4, 6, 7, 8};
    static uint64_t partials[5][2 * ODD_COUNT];
    const void *of_host[] = {partials[0], partials[1], partials[2], partials[3], partials[4]};

    for (int number = 0; number < REDUCE_COUNT; number++) {
        struct reduction reduction = nth_reduce(number, 8);
        struct reduction open = in_form(reduction, false, true);
        struct reduction carry = in_form(reduction, true, true);
        struct reduction close = in_form(reduction, true, false);
        struct sample sample = sample_make(&reduction, host_of_rank, ODD_COUNT);
        for (int host = 0; host < 5; host++)
            reduce_inputs_at(level, &open, partials[host], &sample.in[first_rank[host]],
                             first_rank[host + 1] - first_rank[host], ODD_COUNT);
        reduce_inputs_at(level, &carry, partials[0], &of_host[0], 2, ODD_COUNT);
        reduce_inputs_at(level, &carry, partials[3], &of_host[2], 2, ODD_COUNT);

        uint64_t out[ODD_COUNT];
        const void *top[] = {partials[0], partials[3], partials[4]};
        reduce_inputs_at(level, &close, out, top, 3, ODD_COUNT);
        assert_elements(&reduction, out, sample.expected, ODD_COUNT);

        reduce_inputs_at(level, &carry, partials[0], top, 2, ODD_COUNT);
        top[1] = partials[4];
        reduce_inputs_at(level, &close, out, top, 2, ODD_COUNT);
        assert_elements(&reduction, out, sample.expected, ODD_COUNT);
        sample_free(&sample);
    }
}

/* ---- The edges of buffers -------------------------------------------------------------------- */

/* A page between two that fault, which catches stray reads as well as writes. */
struct fence {
    char *page;
    size_t bytes;
};

enum {
    FENCES = 5,
    GUARD_BYTES = 64,
    FILLER = 0xA5,
    /* Places for a buffer in its page. The rest are that many elements from its start. */
    AT_END = -1,
    AT_START = 0
};

static struct fence fence_make(void)
{
    size_t bytes = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 3 * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(pages, MAP_FAILED);
    cr_assert_eq(mprotect(pages + bytes, bytes, PROT_READ | PROT_WRITE), 0);
    return (struct fence){pages + bytes, bytes};
}

static char *fence_place(const struct fence *fence, int place, size_t width, size_t count)
{
    if (place == AT_END)
        return fence->page + fence->bytes - count * width;
    return fence->page + (size_t)place * least(width, 8);
}

/* Reduces to a place in `fence`, checks the bytes on either side, and returns that place. */
static const void *reduce_fenced(enum reduce_level level, struct reduction reduction,
                                 const struct fence *fence, int place, const void *const *in,
                                 size_t inputs, size_t count)
{
    size_t width = reduction.to_partials ? reduce_partial_bytes(reduction.dtype, reduction.op)
                                         : reference_bytes(reduction.dtype);
    char *out = fence_place(fence, place, width, count);
    char *end = out + count * width;
    size_t before = least(GUARD_BYTES, (size_t)(out - fence->page));
    size_t after = least(GUARD_BYTES, (size_t)(fence->page + fence->bytes - end));
    char guard[GUARD_BYTES];
    memset(guard, FILLER, sizeof guard);
    memset(out - before, FILLER, before + count * width + after);

    reduce_inputs_at(level, &reduction, out, in, inputs, count);
    if (memcmp(out - before, guard, before) != 0 || memcmp(end, guard, after) != 0)
        cr_assert_fail("%s %s of %zu elements wrote outside its output",
                       dtype_name(reduction.dtype), op_name(reduction.op), count);
    return out;
}

/* Reduces a sample directly, and again by way of partials. */
static void check_every_form(enum reduce_level level, struct reduction reduction,
                             const struct sample *sample, const struct fence *fences, int place,
                             size_t count)
{
    size_t width = reference_bytes(reduction.dtype);
    size_t ranks = (size_t)reduction.ranks;
    const void *in[3];
    for (size_t rank = 0; rank < ranks; rank++) {
        int own_place = place > AT_START ? place + (int)rank + 1 : place;
        in[rank] = memcpy(fence_place(&fences[rank], own_place, width, count), sample->in[rank],
                          count * width);
    }
    const void *out = reduce_fenced(level, reduction, &fences[3], place, in, ranks, count);
    assert_elements(&reduction, out, sample->expected, count);

    const void *opened =
        reduce_fenced(level, in_form(reduction, false, true), &fences[3], place, in, ranks, count);
    const void *carried =
        reduce_fenced(level, in_form(reduction, true, true), &fences[4], place, &opened, 1, count);
    out = reduce_fenced(level, in_form(reduction, true, false), &fences[3], place, &carried, 1,
                        count);
    assert_elements(&reduction, out, sample->expected, count);
}

TEST_EACH_LEVEL(every_count_and_alignment_stays_inside_the_buffers)
{
    const size_t longest = 2 * 64 + 1;
    struct fence fences[FENCES];
    for (int i = 0; i < FENCES; i++)
        fences[i] = fence_make();

    for (int ranks = 2; ranks <= 3; ranks++) {
        for (int number = 0; number < REDUCE_COUNT; number++) {
            struct reduction reduction = nth_reduce(number, ranks);
            struct sample sample = sample_make(&reduction, NULL, longest);
            for (size_t count = 0; count <= longest; count++) {
                check_every_form(level, reduction, &sample, fences, AT_START, count);
                check_every_form(level, reduction, &sample, fences, AT_END, count);
                check_every_form(level, reduction, &sample, fences, 1 + (int)(count % 61), count);
            }
            sample_free(&sample);
        }
    }
    for (int i = 0; i < FENCES; i++)
        munmap(fences[i].page - fences[i].bytes, 3 * fences[i].bytes);
}
