/* Answers worked out from the formats' definitions, which hold the reference to account too. */
#include "harness.h"

#include <string.h>

struct answer {
    gyre_dtype dtype;
    gyre_op op;
    int ranks;
    uint64_t in[MAX_INPUTS];
    uint64_t out;
};

#define NEGATIVE(value) (UINT64_C(0) - (value))

static const struct answer answers[] = {
    /* Left to right: (2^24 + 1) - 2^24 is 0, and (2^24 - 2^24) + 1 is 1. */
    {GYRE_F32, GYRE_SUM, 3, {0x4B800000, 0x3F800000, 0xCB800000}, 0},
    {GYRE_F32, GYRE_SUM, 3, {0x4B800000, 0xCB800000, 0x3F800000}, 0x3F800000},
    /* The reduction does not start from +0. */
    {GYRE_F32, GYRE_SUM, 2, {0x80000000, 0x80000000}, 0x80000000},
    {GYRE_F16, GYRE_AVG, 1, {0x8000}, 0x8000},
    /* Ties go to even: 256 + 1, 258 + 1; 2048 + 1, 2050 + 1; 16 + 1, 18 + 1; 8 + 1, 10 + 1. */
    {GYRE_BF16, GYRE_SUM, 2, {0x4380, 0x3F80}, 0x4380},
    {GYRE_BF16, GYRE_SUM, 2, {0x4381, 0x3F80}, 0x4382},
    {GYRE_F16, GYRE_SUM, 2, {0x6800, 0x3C00}, 0x6800},
    {GYRE_F16, GYRE_SUM, 2, {0x6801, 0x3C00}, 0x6802},
    {GYRE_F8E4M3, GYRE_SUM, 2, {0x58, 0x38}, 0x58},
    {GYRE_F8E4M3, GYRE_SUM, 2, {0x59, 0x38}, 0x5A},
    {GYRE_F8E5M2, GYRE_SUM, 2, {0x48, 0x3C}, 0x48},
    {GYRE_F8E5M2, GYRE_SUM, 2, {0x49, 0x3C}, 0x4A},
    /* Subnormals are kept, and round like the rest. */
    {GYRE_F64, GYRE_SUM, 2, {1, 2}, 3},
    {GYRE_F32, GYRE_PROD, 2, {0x00800000, 0x3F000000}, 0x00400000},
    {GYRE_BF16, GYRE_SUM, 2, {1, 2}, 3},
    {GYRE_F16, GYRE_AVG, 2, {1, 2}, 2},
    {GYRE_F8E4M3, GYRE_AVG, 2, {0x81, 0x80}, 0x80},
    /* 65504 + 8 rounds back and 65504 + 16 overflows, but not on the way to a smaller result. */
    {GYRE_F16, GYRE_SUM, 2, {0x7BFF, 0x4800}, 0x7BFF},
    {GYRE_F16, GYRE_SUM, 2, {0x7BFF, 0x4C00}, 0x7C00},
    {GYRE_F16, GYRE_AVG, 2, {0x7BFF, 0x7BFF}, 0x7BFF},
    {GYRE_BF16, GYRE_SUM, 2, {0xFF7F, 0xFF7F}, 0xFF80},
    /* fp8 saturates. */
    {GYRE_F8E4M3, GYRE_SUM, 2, {0x7E, 0x7E}, 0x7E},
    {GYRE_F8E4M3, GYRE_PROD, 2, {0x7E, 0xFE}, 0xFE},
    {GYRE_F8E5M2, GYRE_SUM, 2, {0x7B, 0x7B}, 0x7B},
    {GYRE_F8E5M2, GYRE_MAX, 1, {0xFC}, 0xFB},
    /* NaNs come out canonical, from one input or from infinities that cancel. */
    {GYRE_F64, GYRE_SUM, 1, {0xFFF0000000000001}, 0x7FF8000000000000},
    {GYRE_F32, GYRE_MIN, 1, {0xFF800001}, 0x7FC00000},
    {GYRE_F16, GYRE_PROD, 1, {0xFC01}, 0x7E00},
    {GYRE_BF16, GYRE_MAX, 1, {0xFFFF}, 0x7FC0},
    {GYRE_F8E4M3, GYRE_AVG, 1, {0xFF}, 0x7F},
    {GYRE_F8E5M2, GYRE_SUM, 1, {0xFD}, 0x7F},
    {GYRE_F8E5M2, GYRE_SUM, 2, {0x7C, 0xFC}, 0x7F},
    /* min and max pass a NaN on, and put -0 below +0. */
    {GYRE_F32, GYRE_MIN, 3, {0x3F800000, 0x7F800001, 0xFF800000}, 0x7FC00000},
    {GYRE_F32, GYRE_MAX, 3, {0x3F800000, 0xFF800001, 0x7F800000}, 0x7FC00000},
    {GYRE_F32, GYRE_MIN, 2, {0, 0x80000000}, 0x80000000},
    {GYRE_F32, GYRE_MAX, 2, {0x80000000, 0}, 0},
    {GYRE_F64, GYRE_MIN, 2, {0x8000000000000000, 0}, 0x8000000000000000},
    {GYRE_F64, GYRE_MAX, 2, {0, 0x8000000000000000}, 0},
    /* 5 / 3, where 5 * (1 / 3) would end in 56. */
    {GYRE_F32, GYRE_AVG, 3, {0x40A00000, 0, 0}, 0x3FD55555},
    /* Integer sums and products wrap; averages do not, and truncate toward zero. */
    {GYRE_I8, GYRE_SUM, 2, {127, 1}, NEGATIVE(128)},
    {GYRE_U32, GYRE_PROD, 2, {0x10001, 0x10000}, 0x10000},
    {GYRE_I64, GYRE_MIN, 2, {NEGATIVE(1), 1}, NEGATIVE(1)},
    {GYRE_U64, GYRE_MIN, 2, {UINT64_MAX, 1}, 1},
    {GYRE_U8, GYRE_AVG, 2, {255, 254}, 254},
    {GYRE_I8, GYRE_AVG, 2, {NEGATIVE(128), NEGATIVE(127)}, NEGATIVE(127)},
    {GYRE_I32, GYRE_AVG, 3, {NEGATIVE(7), 1, 1}, NEGATIVE(1)},
    {GYRE_U32, GYRE_AVG, 2, {UINT32_MAX, UINT32_MAX}, UINT32_MAX},
    {GYRE_I64, GYRE_AVG, 2, {INT64_MAX, INT64_MAX - 1}, INT64_MAX - 1},
    {GYRE_U64, GYRE_AVG, 3, {UINT64_MAX, UINT64_MAX, UINT64_MAX}, UINT64_MAX},
    {GYRE_I16, GYRE_SUM, 2, {32767, 1}, NEGATIVE(32768)},
    {GYRE_I16, GYRE_MAX, 2, {NEGATIVE(1), 1}, 1},
    {GYRE_U16, GYRE_MAX, 2, {65535, 1}, 65535},
    {GYRE_I16, GYRE_AVG, 2, {NEGATIVE(32768), NEGATIVE(32767)}, NEGATIVE(32767)},
    {GYRE_U16, GYRE_AVG, 3, {65535, 65535, 65534}, 65534},
    {GYRE_U8, GYRE_AND, 2, {0xC, 0xA}, 0x8},
    {GYRE_I32, GYRE_OR, 2, {0x8000000C, 0xA}, 0x8000000E},
    {GYRE_I64, GYRE_XOR, 3, {NEGATIVE(1), 0xC, 0xA}, NEGATIVE(7)},
    /* Any byte but 0 is true, and a sum of them does not wrap. */
    {GYRE_BOOL, GYRE_SUM, 2, {255, 1}, 1},
    {GYRE_BOOL, GYRE_PROD, 2, {16, 16}, 1},
    {GYRE_BOOL, GYRE_MAX, 1, {128}, 1},
    {GYRE_BOOL, GYRE_MIN, 3, {1, 0, 1}, 0},
    {GYRE_BOOL, GYRE_AND, 2, {1, 2}, 1},
    {GYRE_BOOL, GYRE_OR, 2, {0, 0}, 0},
    {GYRE_BOOL, GYRE_XOR, 2, {1, 2}, 0},
};

enum {
    COPIES = 67 /* whole registers and a tail, at every level */
};

static void check_answer(enum reduce_level level, const struct answer *answer)
{
    struct reduction reduction = {.dtype = answer->dtype, .op = answer->op, .ranks = answer->ranks};
    size_t bytes = reference_bytes(reduction.dtype);
    uint64_t inputs[MAX_INPUTS][COPIES], expected[COPIES], out[COPIES];
    const void *in[MAX_INPUTS];
    for (size_t i = 0; i < COPIES; i++) {
        put_element(expected, i, bytes, answer->out);
        for (int rank = 0; rank < MAX_INPUTS; rank++) {
            put_element(inputs[rank], i, bytes, answer->in[rank]);
            in[rank] = inputs[rank];
        }
    }
    memset(out, 0xA5, sizeof out);
    reduce_inputs_at(level, &reduction, out, in, (size_t)reduction.ranks, COPIES);
    assert_elements(&reduction, out, expected, COPIES);
    assert_reduce(level, &reduction, in, COPIES);
}

TEST_EACH_LEVEL(known_answers_come_out)
{
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        check_answer(level, &answers[i]);
}

/* Adding in bf16 would lose each 1 that comes after the 256. */
TEST_EACH_LEVEL(bf16_256_and_seven_ones_make_264_in_any_rotation)
{
    for (int rotation = 0; rotation < 8; rotation++) {
        struct answer answer = {GYRE_BF16, GYRE_SUM, 8, {0}, 0x4384};
        for (int rank = 0; rank < 8; rank++)
            answer.in[rank] = rank == rotation ? 0x4380 : 0x3F80;
        check_answer(level, &answer);
    }
}
