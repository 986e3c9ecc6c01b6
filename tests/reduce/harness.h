/* What the reduction tests share: running at each level, and comparing with the reference. */
#pragma once

#include "base/dtype.h"
#include "base/util.h"
#include "core/reduce/level.h"
#include "reference.h"

#include <criterion/criterion.h>

#define TEST_AT(suite, name, constant)                                                             \
    Test(suite, name)                                                                              \
    {                                                                                              \
        if (reduce_best_level() < (constant))                                                      \
            cr_skip_test("this CPU lacks " #suite);                                                \
        name(constant);                                                                            \
    }

/* Begins a test whose body runs once for each `level`, in a suite of that level's name. */
#define TEST_EACH_LEVEL(name)                                                                      \
    static void name(enum reduce_level level);                                                     \
    TEST_AT(portable, name, REDUCE_PORTABLE)                                                       \
    TEST_AT(avx2, name, REDUCE_AVX2)                                                               \
    TEST_AT(avx512, name, REDUCE_AVX512)                                                           \
    static void name(enum reduce_level level)

enum {
    MAX_INPUTS = 8,
    MAX_PARTIAL_BYTES = 16
};

/* Every pair of a dtype and an op that it takes, numbered from 0 to REDUCE_COUNT - 1, from elements
 * to elements. The six floats lack three ops, and bool one. */
#define REDUCE_COUNT (DTYPE_COUNT * OP_COUNT - 6 * 3 - 1)
struct reduction nth_reduce(int number, int ranks);

/* Random inputs for each of a reduction's ranks, and the reference's result for them. */
struct sample {
    const void *in[MAX_INPUTS];
    void *expected;
};

struct sample sample_make(const struct reduction *reduction, const int *host_of_rank, size_t count);
void sample_free(struct sample *sample);

void *allocate(size_t bytes);

/* Stores the low `bytes` of `bits`. */
void put_element(void *buffer, size_t index, size_t bytes, uint64_t bits);

/* Fails the test at the first element that differs. */
void assert_elements(const struct reduction *reduction, const void *got, const void *expected,
                     size_t count);

/* Reduces one input for each rank, and compares with the reference. */
void assert_reduce(enum reduce_level level, const struct reduction *reduction,
                   const void *const *in, size_t count);
