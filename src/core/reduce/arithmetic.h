/* The reductions on accumulators, lane by lane, and the divisions that finish an average. */
#pragma once

#include "config/config.h"
#include "core/reduce/vector.h"

/* Integers use their unsigned lanes here, which wrap. */
#define DEFINE_SUM_AND_PROD(type)                                                                  \
    static inline vector sum_##type(vector a, vector b)                                            \
    {                                                                                              \
        return (vector)((type##s)a + (type##s)b);                                                  \
    }                                                                                              \
    static inline vector prod_##type(vector a, vector b)                                           \
    {                                                                                              \
        return (vector)((type##s)a * (type##s)b);                                                  \
    }

#define DEFINE_INTEGER_MIN_AND_MAX(type)                                                           \
    static inline vector min_##type(vector a, vector b)                                            \
    {                                                                                              \
        return CHOOSE((type##s)a < (type##s)b, a, b);                                              \
    }                                                                                              \
    static inline vector max_##type(vector a, vector b)                                            \
    {                                                                                              \
        return CHOOSE((type##s)a < (type##s)b, b, a);                                              \
    }

/* Each side drops out if it loses, and what is left is ORed. A NaN never loses and survives the OR;
 * two zeros give -0 if either is, which is right for min. A max is negative only if both are. */
#define DEFINE_FLOAT_MIN_AND_MAX(type)                                                             \
    static inline vector min_##type(vector a, vector b)                                            \
    {                                                                                              \
        vector a_loses = (vector)((type##s)b < (type##s)a);                                        \
        vector b_loses = (vector)((type##s)a < (type##s)b);                                        \
        return (a & ~a_loses) | (b & ~b_loses);                                                    \
    }                                                                                              \
    static inline vector max_##type(vector a, vector b)                                            \
    {                                                                                              \
        vector a_loses = (vector)((type##s)a < (type##s)b);                                        \
        vector b_loses = (vector)((type##s)b < (type##s)a);                                        \
        vector sign = (vector)(-(type##s){0});                                                     \
        return ((a & ~a_loses) | (b & ~b_loses)) & ~((a ^ b) & sign);                              \
    }

DEFINE_SUM_AND_PROD(u8)
DEFINE_SUM_AND_PROD(u16)
DEFINE_SUM_AND_PROD(u32)
DEFINE_SUM_AND_PROD(u64)
DEFINE_SUM_AND_PROD(f32)
DEFINE_SUM_AND_PROD(f64)
DEFINE_INTEGER_MIN_AND_MAX(i8)
DEFINE_INTEGER_MIN_AND_MAX(u8)
DEFINE_INTEGER_MIN_AND_MAX(i16)
DEFINE_INTEGER_MIN_AND_MAX(u16)
DEFINE_INTEGER_MIN_AND_MAX(i32)
DEFINE_INTEGER_MIN_AND_MAX(u32)
DEFINE_INTEGER_MIN_AND_MAX(i64)
DEFINE_INTEGER_MIN_AND_MAX(u64)
DEFINE_FLOAT_MIN_AND_MAX(f32)
DEFINE_FLOAT_MIN_AND_MAX(f64)

static inline vector and_bits(vector a, vector b)
{
    return a & b;
}

static inline vector or_bits(vector a, vector b)
{
    return a | b;
}

static inline vector xor_bits(vector a, vector b)
{
    return a ^ b;
}

static inline vector divide_none(vector sum, int ranks)
{
    (void)ranks;
    return sum;
}

static inline vector divide_f32(vector sum, int ranks)
{
    return (vector)((f32s)sum / (float)ranks);
}

static inline vector divide_f64(vector sum, int ranks)
{
    return (vector)((f64s)sum / (double)ranks);
}

/* Vector units cannot divide integers, so these divide floats. That is exact: while the sum
 * fits the significand, rounding cannot carry a quotient as far as the next whole number. */
_Static_assert(MAX_RANKS <= 1 << 16, "a sum of 8-bit integers must fit a float's 24 bits");

static inline vector divide_i24(vector sum, int ranks)
{
    f32s quotient = __builtin_convertvector((i32s)sum, f32s) / (float)ranks;
    return (vector) __builtin_convertvector(quotient, i32s);
}

_Static_assert(MAX_RANKS <= 1 << 15, "a sum of 16-bit integers must fit 31 bits and a sign");

static inline vector divide_i32(vector sum, int ranks)
{
    typedef double doubles __attribute__((vector_size(2 * VECTOR_BYTES)));
    doubles quotient = __builtin_convertvector((i32s)sum, doubles) / (double)ranks;
    return (vector) __builtin_convertvector(quotient, i32s);
}

/* Only AVX-512 converts 64-bit lanes. But near `anchor` a double's last place is worth 1, so there
 * adding an integer to its bits adds the same to its value. */
static inline vector divide_i64(vector sum, int ranks)
{
    f64s anchor = (f64s){0} + 0x1.8p52;
    f64s quotient = ((f64s)((i64s)anchor + (i64s)sum) - anchor) / (double)ranks;
    f64s anchored = quotient + anchor;
    f64s rounded = anchored - anchor;
    /* Undo a rounding away from zero. A true comparison is -1. */
    vector too_high = (vector)(rounded > quotient) & (vector)(quotient > 0);
    vector too_low = (vector)(rounded < quotient) & (vector)(quotient < 0);
    return (vector)((i64s)anchored - (i64s)anchor + (i64s)too_high - (i64s)too_low);
}
