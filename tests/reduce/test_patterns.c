/* Inputs that are few enough to try them all. */
#include "harness.h"

#include "config/config.h"

#include <stdlib.h>

enum {
    PATTERNS = 1 << 16
};

TEST_EACH_LEVEL(every_16_bit_float_matches_the_reference)
{
    static uint16_t all[PATTERNS], next[PATTERNS], scattered[PATTERNS];
    for (uint32_t i = 0; i < PATTERNS; i++) {
        all[i] = (uint16_t)i;
        next[i] = (uint16_t)(i + 1); /* the sum of neighbours is a tie */
        scattered[i] = (uint16_t)(i * 40503 + 1);
    }
    const gyre_dtype dtypes[] = {GYRE_F16, GYRE_BF16};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        struct reduction reduction = {.dtype = dtypes[i], .op = GYRE_SUM, .ranks = 1};
        assert_reduce(level, &reduction, (const void *[]){all}, PATTERNS);
        reduction.ranks = 2;
        assert_reduce(level, &reduction, (const void *[]){all, next}, PATTERNS);
        for (int op = 0; op <= GYRE_AVG; op++) {
            reduction.op = op;
            assert_reduce(level, &reduction, (const void *[]){all, scattered}, PATTERNS);
        }
    }
}

TEST_EACH_LEVEL(every_pair_of_bytes_matches_the_reference)
{
    static uint8_t left[PATTERNS], right[PATTERNS];
    for (uint32_t i = 0; i < PATTERNS; i++) {
        left[i] = (uint8_t)(i >> 8);
        right[i] = (uint8_t)i;
    }
    for (int number = 0; number < REDUCE_COUNT; number++) {
        struct reduction reduction = nth_reduce(number, 2);
        if (reference_bytes(reduction.dtype) == 1)
            assert_reduce(level, &reduction, (const void *[]){left, right}, PATTERNS);
    }
}

/* The division is at its least precise with the most ranks and the largest sums. Even and odd
 * elements make those sums a multiple of the ranks and one nearer to zero. */
TEST_EACH_LEVEL(integer_averages_are_exact_for_the_most_ranks)
{
    const gyre_dtype dtypes[] = {GYRE_I8,  GYRE_U8,  GYRE_I16, GYRE_U16,
                                 GYRE_I32, GYRE_U32, GYRE_I64, GYRE_U64};
    const size_t count = 6;
    static const void *in[MAX_RANKS];
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        size_t bytes = reference_bytes(dtypes[i]);
        uint64_t top = UINT64_C(1) << (8 * bytes - 1);
        const uint64_t usual[] = {top, top, top - 1, top - 1, UINT64_MAX, UINT64_MAX};
        const uint64_t first[] = {top, top + 1, top - 1, top - 2, UINT64_MAX, UINT64_MAX - 1};
        char *buffers = allocate(2 * count * bytes);
        for (size_t at = 0; at < count; at++) {
            put_element(buffers, at, bytes, first[at]);
            put_element(buffers, count + at, bytes, usual[at]);
        }
        for (int rank = 0; rank < MAX_RANKS; rank++)
            in[rank] = rank == 0 ? buffers : buffers + count * bytes;
        for (int ranks = MAX_RANKS - 2; ranks <= MAX_RANKS; ranks++)
            assert_reduce(level,
                          &(struct reduction){.dtype = dtypes[i], .op = GYRE_AVG, .ranks = ranks},
                          in, count);
        free(buffers);
    }
}
