#include "bench/data.h"

#include "base/dtype.h"
#include "base/util.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

static const struct format {
    int digits;        /* whole numbers up to 2^digits are exact */
    int exponent_bits; /* 0 for an integer */
    bool is_unsigned;
} formats[DTYPE_COUNT] = {
    [GYRE_I8] = {6, 0, false},   [GYRE_U8] = {7, 0, true},      [GYRE_I32] = {30, 0, false},
    [GYRE_U32] = {31, 0, true},  [GYRE_I64] = {62, 0, false},   [GYRE_U64] = {62, 0, true},
    [GYRE_F16] = {11, 5, false}, [GYRE_F32] = {24, 8, false},   [GYRE_F64] = {53, 11, false},
    [GYRE_BF16] = {8, 8, false}, [GYRE_F8E4M3] = {4, 4, false}, [GYRE_F8E5M2] = {3, 5, false},
    [GYRE_BOOL] = {0, 0, true},  [GYRE_I16] = {14, 0, false},   [GYRE_U16] = {15, 0, true},
};

/* The ranks' elements at one index. */
struct column {
    const struct format *format;
    uint64_t ranks;
    uint64_t random;
};

/* SplitMix64. */
uint64_t data_next_seed(uint64_t seed)
{
    seed += 0x9e3779b97f4a7c15;
    seed = (seed ^ seed >> 30) * 0xbf58476d1ce4e5b9;
    seed = (seed ^ seed >> 27) * 0x94d049bb133111eb;
    return seed ^ seed >> 31;
}

/* A random number of at most `magnitude`, the same for the same column and `salt`. */
static int64_t draw(const struct column *column, uint64_t salt, uint64_t magnitude)
{
    uint64_t random = data_next_seed(column->random + salt);
    int64_t value = (int64_t)((random >> 1) % (magnitude + 1));
    return (random & 1) && !column->format->is_unsigned ? -value : value;
}

static int64_t value_of(const struct column *column, gyre_op op, uint64_t rank)
{
    uint64_t limit = UINT64_C(1) << column->format->digits;
    uint64_t share = limit / column->ranks;
    /* Where the ranks' number is too large for the type, they take turns to matter. */
    uint64_t turn = (rank + (column->random >> 8)) % column->ranks;

    switch (op) {
    case GYRE_SUM:
        return draw(column, rank, share ? share : turn < limit);
    case GYRE_PROD: {
        /* Each factor above 1 uses up to two digits. A zero would hide the others. */
        int64_t factor = draw(column, rank, turn < (uint64_t)column->format->digits / 2 ? 4 : 1);
        return factor ? factor : 1;
    }
    case GYRE_AVG: {
        /* Pairs of ranks lie either side of the mean, so the division leaves no remainder. */
        uint64_t reach = greatest(share / 4, 1);
        int64_t mean = draw(column, column->ranks, reach) + (int64_t)reach;
        int64_t offset = (turn | 1) < column->ranks ? draw(column, turn / 2, reach) : 0;
        return turn % 2 ? mean + offset : mean - offset;
    }
    default:
        return draw(column, rank, limit);
    }
}

static int64_t reduction_of(const struct column *column, gyre_op op)
{
    int64_t result = value_of(column, op, 0);
    for (uint64_t rank = 1; rank < column->ranks; rank++) {
        int64_t value = value_of(column, op, rank);
        if (op == GYRE_SUM || op == GYRE_AVG)
            result += value;
        else if (op == GYRE_PROD)
            result *= value;
        else if (op == GYRE_AND)
            result &= value;
        else if (op == GYRE_OR)
            result |= value;
        else if (op == GYRE_XOR)
            result ^= value;
        else if (op == GYRE_MAX ? value > result : value < result)
            result = value;
    }
    return op == GYRE_AVG ? result / (int64_t)column->ranks : result;
}

static uint64_t encode(const struct format *format, int64_t value)
{
    if (!format->exponent_bits || !value)
        return (uint64_t)value;
    uint64_t magnitude = (uint64_t)(value < 0 ? -value : value);
    int power = 63 - __builtin_clzll(magnitude);
    int fraction_bits = format->digits - 1;
    uint64_t fraction = magnitude << (63 - power) << 1 >> (64 - fraction_bits);
    uint64_t exponent = (UINT64_C(1) << (format->exponent_bits - 1)) - 1 + (uint64_t)power;
    uint64_t sign = value < 0;
    return (sign << format->exponent_bits | exponent) << fraction_bits | fraction;
}

static gyre_op effective_op(const struct call *call)
{
    if (call->dtype != GYRE_BOOL)
        return call->op;
    return call->op == GYRE_SUM ? GYRE_OR : call->op == GYRE_PROD ? GYRE_AND : call->op;
}

static uint64_t input_element(const struct column *column, const struct call *call)
{
    return encode(column->format, value_of(column, effective_op(call), call->rank));
}

static uint64_t reduced_element(const struct column *column, const struct call *call)
{
    return encode(column->format, reduction_of(column, effective_op(call)));
}

static uint64_t any_element(const struct column *column, const struct call *call)
{
    return data_next_seed(column->random + call->rank);
}

static void fill(const struct call *call, uint64_t seed, char *buffer,
                 uint64_t (*element)(const struct column *, const struct call *))
{
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element is a word's first bytes");
    size_t width = dtype_bytes(call->dtype);
    for (size_t i = 0; i < least(call->count, DATA_PERIOD); i++) {
        struct column column = {&formats[call->dtype], call->ranks, data_next_seed(seed + i)};
        uint64_t bits = element(&column, call);
        memcpy(buffer + i * width, &bits, width);
    }
    for (size_t i = DATA_PERIOD; i < call->count; i += DATA_PERIOD)
        memcpy(buffer + i * width, buffer, least(call->count - i, DATA_PERIOD) * width);
}

void data_make_input(const struct call *call, uint64_t seed, void *input)
{
    fill(call, seed, input, input_element);
}

void data_make_reduced(const struct call *call, uint64_t seed, void *reduced)
{
    fill(call, seed, reduced, reduced_element);
}

void data_make_bits(const struct call *call, uint64_t seed, void *input)
{
    fill(call, seed, input, any_element);
}

double data_read(gyre_dtype dtype, const void *buffer, size_t index)
{
    const struct format *format = &formats[dtype];
    uint32_t bits =
        dtype == GYRE_F32 ? ((const uint32_t *)buffer)[index] : ((const uint16_t *)buffer)[index];
    int fraction_bits = format->digits - 1, highest = (1 << format->exponent_bits) - 1;
    int exponent = (int)(bits >> fraction_bits) & highest;
    uint32_t one = UINT32_C(1) << fraction_bits, digits = bits % one + (exponent ? one : 0);
    double magnitude = ldexp(digits, exponent + !exponent - highest / 2 - fraction_bits);
    if (exponent == highest)
        return NAN;
    return bits >> fraction_bits >> format->exponent_bits ? -magnitude : magnitude;
}

double data_rounding(gyre_dtype dtype)
{
    return ldexp(1, -formats[dtype].digits);
}

uint64_t data_count_wrong(const struct call *call, const void *actual, const void *expected)
{
    size_t width = dtype_bytes(call->dtype);
    if (memcmp(actual, expected, call->count * width) == 0)
        return 0;
    uint64_t wrong = 0;
    for (size_t at = 0; at < call->count * width; at += width)
        wrong += memcmp((const char *)actual + at, (const char *)expected + at, width) != 0;
    return wrong;
}
