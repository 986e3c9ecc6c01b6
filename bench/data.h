/* Random inputs whose reduction is known without the library under test.
 *
 * The values are whole numbers, chosen so that no step of a reduction rounds or wraps. The right
 * answer is then one bit pattern in any order of addition, and the same check suits every peer. */
#pragma once

#include "bench/operation.h"

enum {
    /* A block repeats after this many elements, so that filling a large one is just copying. It is
     * prime, so a chunk that lands in the wrong place does not match by accident. */
    DATA_PERIOD = 8191
};

uint64_t data_next_seed(uint64_t seed);

/* These three fill one block. */
void data_make_input(const struct call *call, uint64_t seed, void *input);

/* The reduction of every rank's input. */
void data_make_reduced(const struct call *call, uint64_t seed, void *reduced);

/* An input that is only moved, and so can have any bits. */
void data_make_bits(const struct call *call, uint64_t seed, void *input);

/* Element `index` of a buffer of f16, bf16 or f32. An infinity comes out as NaN. */
double data_read(gyre_dtype dtype, const void *buffer, size_t index);

/* The most by which rounding to such a type changes a normal number, as a share of it. */
double data_rounding(gyre_dtype dtype);

/* The number of a block's elements whose bits differ. */
uint64_t data_count_wrong(const struct call *call, const void *actual, const void *expected);
