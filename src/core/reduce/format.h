/* How values in memory become accumulators (`widen_*`) and back (`narrow_*`). */
#pragma once

#include "core/reduce/vector.h"

#define F32_SIGN 0x80000000U
#define F32_INFINITY 0x7F800000
#define F32_NAN 0x7FC00000U
#define F64_NAN UINT64_C(0x7FF8000000000000)

/* The bits of the float 2 to the power `exponent`. */
#define F32_POWER(exponent) ((uint32_t)(127 + (exponent)) << 23)

static inline vector splat(uint32_t bits)
{
    return (vector){0} + bits;
}

static inline vector unchanged(vector v)
{
    return v;
}

static inline vector widen_bool(vector v)
{
    return (vector)((u8s)v != 0) & 0x01010101;
}

/* ---- Integers, which widen only for an average ----------------------------------------------- */

static inline vector widen_u8(vector v)
{
    return vector_extend8to32(v);
}

static inline vector widen_i8(vector v)
{
    return (widen_u8(v) ^ 0x80) - 0x80;
}

static inline vector narrow_int8(vector v)
{
    return vector_pack32to8(v & 0xFF);
}

static inline vector widen_u16(vector v)
{
    return vector_extend16to32(v);
}

static inline vector widen_i16(vector v)
{
    return (widen_u16(v) ^ 0x8000) - 0x8000;
}

static inline vector narrow_int16(vector v)
{
    return vector_pack32to16(v & 0xFFFF);
}

static inline vector widen_u32(vector v)
{
    return vector_extend32to64(v);
}

static inline vector widen_i32(vector v)
{
    return (vector)(((u64s)widen_u32(v) ^ 0x80000000) - 0x80000000);
}

static inline vector narrow_int32(vector v)
{
    return vector_pack64to32(v);
}

/* ---- Floats ---------------------------------------------------------------------------------- */

/* NOLINTBEGIN(misc-redundant-expression): only a NaN differs from itself. */
static inline vector is_nan_f32(vector v)
{
    return (vector)((f32s)v != (f32s)v);
}

static inline vector is_nan_f64(vector v)
{
    return (vector)((f64s)v != (f64s)v);
}
/* NOLINTEND(misc-redundant-expression) */

static inline vector narrow_f32(vector v)
{
    return CHOOSE(is_nan_f32(v), splat(F32_NAN), v);
}

static inline vector narrow_f64(vector v)
{
    return CHOOSE(is_nan_f64(v), (u64s){0} + F64_NAN, v);
}

/* Drops the low `bits` bits of each lane, to nearest even. */
static ALWAYS_INLINE vector round_off(vector v, int bits)
{
    return (v + ((1U << (bits - 1)) - 1) + (v >> bits & 1)) >> bits;
}

/* A float with fewer exponent bits than fp32. */
struct small_float {
    int bits;
    int fraction_bits;
    int bias;
    float ceiling; /* what larger magnitudes are cut to before they are encoded */
    uint32_t nan;
};

/* Gives each fp32's nearest small float, in the low bits of its lane. */
static ALWAYS_INLINE vector round_to_small(vector v, struct small_float to)
{
    vector ceiling = (vector)((f32s){0} + to.ceiling);
    vector magnitude = v & ~F32_SIGN;
    magnitude = CHOOSE((i32s)magnitude > (i32s)ceiling, ceiling, magnitude);

    vector normal = round_off(magnitude - F32_POWER(-to.bias), 23 - to.fraction_bits);
    /* The last place of `anchor` is worth one subnormal step, so adding it does the rounding. */
    vector anchor = splat(F32_POWER(23 + 1 - to.bias - to.fraction_bits));
    vector subnormal = (vector)((f32s)magnitude + (f32s)anchor) - anchor;
    vector is_subnormal = (vector)((i32s)magnitude < (int32_t)F32_POWER(1 - to.bias));

    vector sign = (v & F32_SIGN) >> (32 - to.bits);
    return CHOOSE(is_nan_f32(v), splat(to.nan), sign | CHOOSE(is_subnormal, subnormal, normal));
}

static inline vector widen_f16(vector v)
{
#if VECTOR_HAS_F16
    return vector_from_f16(v);
#else
    vector half = vector_extend16to32(v);
    i32s magnitude = (i32s)(half & 0x7FFF);
    vector normal = ((vector)magnitude << 13) + F32_POWER(-15);
    f32s subnormal = __builtin_convertvector(magnitude, f32s) * 0x1p-24F;
    vector not_finite = (vector)((magnitude >= 0x7C00) & F32_INFINITY);
    return (half << 16 & F32_SIGN) | not_finite | CHOOSE(magnitude < 0x400, subnormal, normal);
#endif
}

static inline vector narrow_f16(vector v)
{
#if VECTOR_HAS_F16
    return vector_to_f16(narrow_f32(v));
#else
    /* 65536 is one step past the largest value, so it encodes as infinity. */
    return vector_pack32to16(round_to_small(v, (struct small_float){16, 10, 15, 65536, 0x7E00}));
#endif
}

static inline vector widen_bf16(vector v)
{
    return vector_extend16to32(v) << 16;
}

/* By integer arithmetic, because AVX-512's own conversion flushes subnormals. */
static inline vector narrow_bf16(vector v)
{
    return vector_pack32to16(round_off(narrow_f32(v), 16));
}

static inline vector widen_even_bf16(vector v)
{
    return v << 16;
}

static inline vector widen_odd_bf16(vector v)
{
    return v & 0xFFFF0000;
}

/* Rounds both at once, in 16-bit lanes. Any NaN that bf16 inputs lead to shows in its high half. */
static inline vector narrow_paired_bf16(vector even, vector odd)
{
    u16s kept = (u16s)vector_even16_odd16(even >> 16, odd);
    u16s dropped = (u16s)vector_even16_odd16(even, odd << 16);
    /* An odd `kept` tips a tie over. A true comparison is -1. */
    i16s rounds_up = (i16s)((dropped | (kept & 1)) ^ 0x8000) > 0;
    i16s is_nan = (i16s)(kept & 0x7FFF) > 0x7F80;
    return CHOOSE(is_nan, (u16s){0} + 0x7FC0, kept - (u16s)rounds_up);
}

/* With a zero put in front of its exponent, an e4m3 is an f16 of 1/256 the value. */
static inline vector widen_e4m3(vector v)
{
    u16s byte = (u16s)vector_extend8to16(v);
    u16s magnitude = (byte & 0x7F) << 7;
    u16s nan = (magnitude + 0x80) & 0x4000; /* the carry from 0x7F completes an f16 NaN */
    return (vector)((f32s)widen_f16((vector)((byte & 0x80) << 8 | magnitude | nan)) * 256);
}

static inline vector narrow_e4m3(vector v)
{
    return vector_pack32to8(round_to_small(v, (struct small_float){8, 3, 7, 448, 0x7F}));
}

/* An e5m2 is the high byte of an f16. */
static inline vector widen_e5m2(vector v)
{
    return widen_f16((vector)((u16s)vector_extend8to16(v) << 8));
}

static inline vector narrow_e5m2(vector v)
{
    return vector_pack32to8(round_to_small(v, (struct small_float){8, 2, 15, 57344, 0x7F}));
}
