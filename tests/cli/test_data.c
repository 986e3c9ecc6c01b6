/* The benchmark's inputs and expected results, against the reference all-reduce. */
#include "base/dtype.h"
#include "base/util.h"
#include "bench/data.h"
#include "reference.h"

#include <criterion/criterion.h>
#include <string.h>

enum {
    COUNT = 64,
    MOST_RANKS = 300 /* more than the 8-bit types and bf16 can count */
};

static void check_reduction(gyre_dtype dtype, gyre_op op, int ranks)
{
    static uint64_t inputs[MOST_RANKS][COUNT];
    const void *sources[MOST_RANKS];
    struct call call = {.dtype = dtype, .op = op, .ranks = ranks, .count = COUNT};
    for (call.rank = 0; call.rank < ranks; call.rank++) {
        data_make_input(&call, ranks, inputs[call.rank]);
        sources[call.rank] = inputs[call.rank];
    }
    uint64_t expected[COUNT];
    uint64_t actual[COUNT];
    data_make_reduced(&call, ranks, expected);
    reference_allreduce(actual, sources, ranks, NULL, COUNT, dtype, op);
    cr_assert(memcmp(actual, expected, COUNT * dtype_bytes(dtype)) == 0, "%s of %s on %d ranks",
              op_name(op), dtype_name(dtype), ranks);
}

Test(data, expects_what_the_reference_gives)
{
    static const int ranks[] = {1, 2, 3, 4, 8, 9, 17, MOST_RANKS};
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        for (int op = 0; op < OP_COUNT; op++)
            for (size_t i = 0; dtype_takes(dtype, op) && i < COUNT_OF(ranks); i++)
                check_reduction(dtype, op, ranks[i]);
}

Test(data, changes_with_the_seed_and_the_rank)
{
    for (int kind = 0; kind < DTYPE_COUNT * OP_COUNT; kind++) {
        struct call call = {
            .dtype = kind / OP_COUNT, .op = kind % OP_COUNT, .ranks = 4, .count = COUNT};
        if (!dtype_takes(call.dtype, call.op))
            continue;
        uint64_t first[COUNT];
        uint64_t other[COUNT];
        data_make_input(&call, 1, first);
        data_make_input(&call, data_next_seed(1), other);
        cr_assert_gt(data_count_wrong(&call, first, other), COUNT / 8);
        call.rank = 2;
        data_make_input(&call, 1, other);
        cr_assert_gt(data_count_wrong(&call, first, other), COUNT / 8);
    }
}

Test(data, no_two_blocks_of_an_alltoall_are_alike)
{
    enum {
        RANKS = 3,
        BLOCKS = RANKS * RANKS
    };
    uint32_t blocks[BLOCKS][COUNT];
    struct call call = {
        .kind = OPERATION_ALLTOALL, .dtype = GYRE_F32, .ranks = RANKS, .count = COUNT};
    for (call.rank = 0; call.rank < RANKS; call.rank++)
        call_make_input(&call, 1, blocks[(size_t)call.rank * RANKS]);
    for (int i = 0; i < BLOCKS; i++)
        for (int j = 0; j < i; j++)
            cr_assert_eq(data_count_wrong(&call, blocks[i], blocks[j]), COUNT);
}

Test(data, a_large_buffer_does_not_match_itself_shifted_by_a_chunk)
{
    static uint32_t buffer[1 << 17];
    struct call call = {.dtype = GYRE_F32, .ranks = 2, .count = COUNT_OF(buffer)};
    data_make_reduced(&call, 1, buffer);
    call.count /= 2;
    for (size_t shift = 1; shift <= call.count; shift *= 2)
        cr_assert_gt(data_count_wrong(&call, buffer, buffer + shift), call.count - 100);
}
