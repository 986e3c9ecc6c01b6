#include "harness.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct reduction nth_reduce(int number, int ranks)
{
    for (int pair = 0; pair < DTYPE_COUNT * OP_COUNT; pair++) {
        struct reduction reduction = {
            .dtype = pair / OP_COUNT, .op = pair % OP_COUNT, .ranks = ranks};
        if (dtype_takes(reduction.dtype, reduction.op) && number-- == 0)
            return reduction;
    }
    abort();
}

void *allocate(size_t bytes)
{
    void *memory = calloc(greatest(bytes, 1), 1);
    if (!memory)
        abort();
    return memory;
}

void put_element(void *buffer, size_t index, size_t bytes, uint64_t bits)
{
    memcpy((char *)buffer + index * bytes, &bits, bytes);
}

struct sample sample_make(const struct reduction *reduction, const int *host_of_rank, size_t count)
{
    size_t bytes = count * reference_bytes(reduction->dtype);
    struct sample sample = {.expected = allocate(bytes)};
    for (int rank = 0; rank < reduction->ranks; rank++) {
        void *input = allocate(bytes);
        reference_fill(input, count, reduction->dtype, count * MAX_INPUTS + (size_t)rank);
        sample.in[rank] = input;
    }
    reference_allreduce(sample.expected, sample.in, reduction->ranks, host_of_rank, count,
                        reduction->dtype, reduction->op);
    return sample;
}

void sample_free(struct sample *sample)
{
    for (int rank = 0; rank < MAX_INPUTS; rank++)
        free((void *)sample->in[rank]);
    free(sample->expected);
}

void assert_elements(const struct reduction *reduction, const void *got, const void *expected,
                     size_t count)
{
    size_t bytes = reference_bytes(reduction->dtype);
    if (memcmp(got, expected, count * bytes) == 0)
        return;
    for (size_t i = 0; i < count; i++) {
        uint64_t got_bits = 0, expected_bits = 0;
        memcpy(&got_bits, (const char *)got + i * bytes, bytes);
        memcpy(&expected_bits, (const char *)expected + i * bytes, bytes);
        if (got_bits != expected_bits)
            cr_assert_fail("%s %s of %d ranks: element %zu of %zu is %#" PRIx64 ", not %#" PRIx64,
                           dtype_name(reduction->dtype), op_name(reduction->op), reduction->ranks,
                           i, count, got_bits, expected_bits);
    }
}

void assert_reduce(enum reduce_level level, const struct reduction *reduction,
                   const void *const *in, size_t count)
{
    size_t bytes = count * reference_bytes(reduction->dtype);
    void *got = allocate(bytes);
    void *expected = allocate(bytes);
    reduce_inputs_at(level, reduction, got, in, (size_t)reduction->ranks, count);
    reference_allreduce(expected, in, reduction->ranks, NULL, count, reduction->dtype,
                        reduction->op);
    assert_elements(reduction, got, expected, count);
    free(expected);
    free(got);
}
