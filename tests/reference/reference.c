#include "reference.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

struct type {
    size_t bytes;
    int fraction_bits; /* 0 for an integer, which has only `bytes` and `is_signed` */
    int bias;
    uint64_t largest; /* the pattern of the largest finite value */
    uint64_t nan;
    bool is_signed;
    bool has_infinity;
    bool saturates;
    bool is_bool;
};

static const struct type types[] = {
    [GYRE_I8] = {.bytes = 1, .is_signed = true},
    [GYRE_U8] = {.bytes = 1},
    [GYRE_BOOL] = {.bytes = 1, .is_bool = true},
    [GYRE_I16] = {.bytes = 2, .is_signed = true},
    [GYRE_U16] = {.bytes = 2},
    [GYRE_I32] = {.bytes = 4, .is_signed = true},
    [GYRE_U32] = {.bytes = 4},
    [GYRE_I64] = {.bytes = 8, .is_signed = true},
    [GYRE_U64] = {.bytes = 8},
    [GYRE_F16] = {2, 10, 15, 0x7BFF, 0x7E00, true, true, false, false},
    [GYRE_F32] = {4, 23, 127, 0x7F7FFFFF, 0x7FC00000, true, true, false, false},
    [GYRE_F64] = {8, 52, 1023, 0x7FEFFFFFFFFFFFFF, 0x7FF8000000000000, true, true, false, false},
    [GYRE_BF16] = {2, 7, 127, 0x7F7F, 0x7FC0, true, true, false, false},
    [GYRE_F8E4M3] = {1, 3, 7, 0x7E, 0x7F, true, false, true, false},
    [GYRE_F8E5M2] = {1, 2, 15, 0x7B, 0x7F, true, true, true, false},
};

size_t reference_bytes(gyre_dtype dtype)
{
    return types[dtype].bytes;
}

/* ---- Bit patterns and their values ----------------------------------------------------------- */

static uint64_t sign_bit(const struct type *type)
{
    return type->bytes > 0 ? UINT64_C(1) << (8 * type->bytes - 1) : 0;
}

static uint64_t get_pattern(const struct type *type, const void *buffer, size_t index)
{
    const unsigned char *bytes = (const unsigned char *)buffer + index * type->bytes;
    uint64_t pattern = 0;
    for (size_t i = 0; i < type->bytes; i++)
        pattern |= (uint64_t)bytes[i] << (8 * i);
    return pattern;
}

static void put_pattern(const struct type *type, void *buffer, size_t index, uint64_t pattern)
{
    unsigned char *bytes = (unsigned char *)buffer + index * type->bytes;
    for (size_t i = 0; i < type->bytes; i++)
        bytes[i] = (unsigned char)(pattern >> (8 * i));
}

static double decode_magnitude(const struct type *type, uint64_t pattern)
{
    if (pattern > type->largest)
        return type->has_infinity && pattern == type->largest + 1 ? INFINITY : NAN;
    uint64_t one = UINT64_C(1) << type->fraction_bits;
    int exponent = (int)(pattern >> type->fraction_bits);
    uint64_t fraction = pattern & (one - 1);
    if (exponent == 0)
        return ldexp((double)fraction, 1 - type->bias - type->fraction_bits);
    return ldexp((double)(one + fraction), exponent - type->bias - type->fraction_bits);
}

static uint64_t encode_magnitude(const struct type *type, double value)
{
    uint64_t overflow = type->saturates ? type->largest : type->largest + 1;
    if (isinf(value))
        return overflow;
    int lowest = 1 - type->bias;
    int exponent = value == 0 || ilogb(value) < lowest ? lowest : ilogb(value);
    /* Patterns count the representable values, so count whole binades and then steps in this. */
    uint64_t steps = (uint64_t)rint(ldexp(value, type->fraction_bits - exponent));
    uint64_t pattern = ((uint64_t)(exponent - lowest) << type->fraction_bits) + steps;
    return pattern > type->largest ? overflow : pattern;
}

/* An accumulator. A double holds any float exactly, and 128 bits hold any integer sum. */
union value {
    double real;
    __int128 whole;
};

static union value decode(const struct type *type, uint64_t pattern)
{
    if (type->is_bool)
        return (union value){.whole = pattern != 0};
    bool negative = type->is_signed && (pattern & sign_bit(type));
    if (!type->fraction_bits)
        return (union value){.whole = pattern - (negative ? 2 * (__int128)sign_bit(type) : 0)};
    double magnitude = decode_magnitude(type, pattern & ~sign_bit(type));
    return (union value){.real = copysign(magnitude, negative ? -1 : 1)};
}

static uint64_t encode(const struct type *type, union value value)
{
    if (!type->fraction_bits)
        return type->is_bool ? value.whole != 0 : (uint64_t)value.whole;
    if (isnan(value.real))
        return type->nan;
    return (signbit(value.real) ? sign_bit(type) : 0) | encode_magnitude(type, fabs(value.real));
}

double reference_load(const void *buffer, size_t index, gyre_dtype dtype)
{
    return decode(&types[dtype], get_pattern(&types[dtype], buffer, index)).real;
}

void reference_store(void *buffer, size_t index, gyre_dtype dtype, double value)
{
    put_pattern(&types[dtype], buffer, index, encode(&types[dtype], (union value){.real = value}));
}

/* ---- Arithmetic ------------------------------------------------------------------------------ */

static __int128 combine_whole(gyre_op op, __int128 a, __int128 b)
{
    if (op == GYRE_SUM || op == GYRE_AVG)
        return a + b;
    if (op == GYRE_PROD)
        return (uint64_t)((unsigned __int128)a * (unsigned __int128)b);
    if (op == GYRE_AND)
        return a & b;
    if (op == GYRE_OR)
        return a | b;
    if (op == GYRE_XOR)
        return a ^ b;
    if (op == GYRE_MIN)
        return a < b ? a : b;
    return a < b ? b : a;
}

static double combine_real(gyre_op op, bool is_double, double a, double b)
{
    if (op == GYRE_SUM || op == GYRE_AVG)
        return is_double ? a + b : (float)a + (float)b;
    if (op == GYRE_PROD)
        return is_double ? a * b : (float)a * (float)b;
    if (isnan(a) || isnan(b))
        return NAN;
    bool a_is_less = a < b || (a == b && signbit(a));
    if (op == GYRE_MIN)
        return a_is_less ? a : b;
    return a_is_less ? b : a;
}

static union value combine(const struct type *type, gyre_op op, union value a, union value b)
{
    if (!type->fraction_bits)
        return (union value){.whole = combine_whole(op, a.whole, b.whole)};
    return (union value){.real = combine_real(op, type->bytes == 8, a.real, b.real)};
}

static union value average(const struct type *type, union value sum, int ranks)
{
    if (!type->fraction_bits)
        return (union value){.whole = sum.whole / ranks};
    if (type->bytes == 8)
        return (union value){.real = sum.real / ranks};
    return (union value){.real = (float)sum.real / (float)ranks};
}

static union value scale_by(const struct type *type, union value value, double scale)
{
    if (!type->fraction_bits)
        return combine(type, GYRE_PROD, value, (union value){.whole = (__int128)scale});
    return combine(type, GYRE_PROD, value, (union value){.real = scale});
}

/* ---- The order ------------------------------------------------------------------------------- */

/* Numbers the hosts from 0 by their lowest rank. */
static void number_hosts(int *host, const int *label, int ranks)
{
    int hosts = 1;
    host[0] = 0;
    for (int rank = 1; rank < ranks; rank++) {
        int first = 0;
        while (label && label[first] != label[rank])
            first++;
        host[rank] = first == rank ? hosts++ : host[first];
    }
}

static union value reduce_tree(const struct type *type, gyre_op op, union value *level, int width)
{
    while (width > 1) {
        int next = 0;
        for (int i = 0; i < width; i += 2)
            level[next++] = i + 1 < width ? combine(type, op, level[i], level[i + 1]) : level[i];
        width = next;
    }
    return level[0];
}

static void reduce(void *out, const void *const *inputs, const double *scales, int ranks,
                   const int *host_of_rank, size_t count, gyre_dtype dtype, gyre_op op)
{
    const struct type *type = &types[dtype];
    int *host = calloc((size_t)ranks, sizeof *host);
    union value *of_host = calloc((size_t)ranks, sizeof *of_host);
    if (ranks < 1 || !host || !of_host)
        abort();
    number_hosts(host, host_of_rank, ranks);

    for (size_t i = 0; i < count; i++) {
        int hosts = 0;
        for (int rank = 0; rank < ranks; rank++) {
            union value value = decode(type, get_pattern(type, inputs[rank], i));
            if (scales)
                value = scale_by(type, value, scales[rank]);
            if (host[rank] == hosts)
                of_host[hosts++] = value;
            else
                of_host[host[rank]] = combine(type, op, of_host[host[rank]], value);
        }
        union value result = reduce_tree(type, op, of_host, hosts);
        if (op == GYRE_AVG)
            result = average(type, result, ranks);
        put_pattern(type, out, i, encode(type, result));
    }
    free(of_host);
    free(host);
}

void reference_allreduce(void *out, const void *const *inputs, int ranks, const int *host_of_rank,
                         size_t count, gyre_dtype dtype, gyre_op op)
{
    reduce(out, inputs, NULL, ranks, host_of_rank, count, dtype, op);
}

void reference_scaled_sum(void *out, const void *const *inputs, const double *scales, int ranks,
                          const int *host_of_rank, size_t count, gyre_dtype dtype)
{
    reduce(out, inputs, scales, ranks, host_of_rank, count, dtype, GYRE_SUM);
}

/* ---- Test data ------------------------------------------------------------------------------- */

/* SplitMix64. */
void reference_cast(void *out, float *scales, const void *in, size_t count, size_t group,
                    gyre_dtype dtype)
{
    for (size_t first = 0; first < count; first += group) {
        float largest = 1e-10F;
        for (size_t i = first; i < first + group; i++)
            largest = fmaxf(largest, fabsf((float)reference_load(in, i, dtype)));
        const float scale = *scales++ = largest / 448;
        for (size_t i = first; i < first + group; i++)
            reference_store(out, i, GYRE_F8E4M3, (float)reference_load(in, i, dtype) / scale);
    }
}

static uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94D049BB133111EB);
    return bits ^ (bits >> 31);
}

static uint64_t random_whole(const struct type *type, uint64_t choice, uint64_t bits)
{
    const uint64_t edges[] = {0, 1, UINT64_MAX, sign_bit(type), sign_bit(type) - 1};
    return choice % 32 == 0 ? edges[bits % 5] : bits;
}

/* Elements take turns to be mostly false, mostly true and even, so that many ranks' "or" and "and"
 * vary too. Half of the true ones are not 1. */
static uint64_t random_bool(size_t index, uint64_t choice, uint64_t bits)
{
    const uint64_t eighths_true[] = {1, 7, 4};
    if (choice % 8 >= eighths_true[index % 3])
        return 0;
    return choice / 8 % 2 ? 1 : 1 + bits % 255;
}

static uint64_t random_magnitude(const struct type *type, uint64_t choice, uint64_t bits)
{
    uint64_t fraction = bits & ((UINT64_C(1) << type->fraction_bits) - 1);
    uint64_t kind = choice % 512;
    uint64_t any_nan = (type->largest + 1) | fraction | 1;
    const uint64_t specials[] = {0, 0, 1, fraction, type->largest, type->largest + 1, any_nan};
    if (kind < sizeof specials / sizeof specials[0])
        return specials[kind];

    /* Rounding to 16 or 8 bits hides most of fp32's own rounding errors. So a quarter of the values
     * are one large power of two: it swallows what came before, until its negative cancels it. */
    int large = type->bias < 24 ? type->bias : 24;
    if (kind >= 384)
        return (uint64_t)(type->bias + large) << type->fraction_bits;

    uint64_t binades = type->bias < 15 ? 9 : 16;
    uint64_t exponent = (uint64_t)type->bias + 2 - choice / 512 % binades;
    return exponent << type->fraction_bits | fraction;
}

void reference_fill(void *buffer, size_t count, gyre_dtype dtype, uint64_t seed)
{
    const struct type *type = &types[dtype];
    uint64_t state = random_next(&seed);
    for (size_t i = 0; i < count; i++) {
        uint64_t choice = random_next(&state);
        uint64_t bits = random_next(&state);
        if (type->fraction_bits)
            bits = (bits & sign_bit(type)) | random_magnitude(type, choice, bits);
        else if (type->is_bool)
            bits = random_bool(i, choice, bits);
        else
            bits = random_whole(type, choice, bits);
        put_pattern(type, buffer, i, bits);
    }
}
