/* The arithmetic of docs/numerics.md, which must give the same bits as src/core/reduce. */
#pragma once

#include "base/dtype.h"

#include <gpu/kernels/prims/primitives.cuh>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <string.h>

template <typename To, typename From>
DEVICE To bits_as(From from)
{
    static_assert(sizeof(To) == sizeof(From), "the same bits");
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

/* A format has Stored elements and a Wide accumulator, and says how to widen, combine and finish.
 */

template <typename Element, typename Signed, typename Unsigned>
struct Integer {
    static constexpr bool IS_COMMON = false;
    using Stored = Element;
    using Wide = Signed; /* wide enough that an average never wraps; narrowing wraps the rest */

    static DEVICE Wide widen(Stored value)
    {
        return value;
    }

    static DEVICE Wide combine(int op, Wide a, Wide b)
    {
        if (op == GYRE_MAX || op == GYRE_MIN)
            return (a < b) == (op == GYRE_MIN) ? a : b;
        if (op == GYRE_AND || op == GYRE_OR || op == GYRE_XOR)
            return op == GYRE_AND ? a & b : op == GYRE_OR ? a | b : a ^ b;
        return Wide(op == GYRE_PROD ? Unsigned(a) * Unsigned(b) : Unsigned(a) + Unsigned(b));
    }

    static DEVICE Wide factor(uint64_t scale)
    {
        return Wide(int64_t(scale));
    }

    static RARELY Wide divide(Wide sum, int ranks)
    {
        return sum / ranks;
    }

    static DEVICE Stored narrow(Wide value)
    {
        return Stored(value);
    }

    static DEVICE uint32_t narrow_pair(Wide low, Wide high)
    {
        return uint32_t(uint16_t(high)) << 16 | uint16_t(low);
    }
};

struct Boolean : Integer<uint8_t, int32_t, uint32_t> {
    static DEVICE Wide widen(Stored value)
    {
        return value != 0;
    }

    static DEVICE Wide combine(int op, Wide a, Wide b)
    {
        if (op == GYRE_PROD || op == GYRE_MIN || op == GYRE_AND)
            return a & b;
        return op == GYRE_XOR ? a ^ b : a | b;
    }
};

template <typename Number, typename Bits>
struct Floating {
    using Wide = Number;

    static DEVICE Wide combine(int op, Wide a, Wide b)
    {
        if (op != GYRE_MAX && op != GYRE_MIN)
            return op == GYRE_PROD ? a * b : a + b;
        if (a != a || b != b)
            return a + b;
        if (a == b) /* where they are zeros, the sign decides */
            return bits_as<Wide>(op == GYRE_MIN ? bits_as<Bits>(a) | bits_as<Bits>(b)
                                                : bits_as<Bits>(a) & bits_as<Bits>(b));
        return (a < b) == (op == GYRE_MIN) ? a : b;
    }

    static DEVICE Wide factor(uint64_t scale)
    {
        return bits_as<Wide>(Bits(scale));
    }

    static DEVICE uint64_t as_scale(Wide value)
    {
        return bits_as<Bits>(value);
    }

    static RARELY Wide divide(Wide sum, int ranks)
    {
        return sum / Wide(ranks);
    }
};

template <typename Number, typename Bits, Bits CANONICAL_NAN>
struct Native : Floating<Number, Bits> {
    static constexpr bool IS_COMMON = sizeof(Number) == 4;
    using Stored = Bits;

    static DEVICE Number widen(Stored value)
    {
        return bits_as<Number>(value);
    }

    static DEVICE Stored narrow(Number value)
    {
        return value != value ? CANONICAL_NAN : bits_as<Bits>(value);
    }

    static DEVICE Stored add_packed(Stored a, Stored b)
    {
        return narrow(widen(a) + widen(b));
    }
};

struct Half : Floating<float, uint32_t> {
    static constexpr bool IS_COMMON = true;
    using Stored = uint16_t;

    static DEVICE float widen(Stored value)
    {
        return __half2float(__half_raw{value});
    }

    /* A NaN converts to 0x7FFF, and is the only value above the canonical one. */
    static DEVICE uint32_t narrow_pair(float low, float high)
    {
        __half2_raw pair = __floats2half2_rn(low, high);
        return least_halves(uint32_t(pair.y) << 16 | pair.x, 0x7E007E00);
    }

    static DEVICE uint32_t add_packed(uint32_t a, uint32_t b)
    {
        return least_halves(add_f16_pairs(a, b), 0x7E007E00);
    }
};

struct Brain : Floating<float, uint32_t> {
    static constexpr bool IS_COMMON = true;
    using Stored = uint16_t;

    static DEVICE float widen(Stored value)
    {
        return bits_as<float>(uint32_t(value) << 16);
    }

    /* As for Half. */
    static DEVICE uint32_t narrow_pair(float low, float high)
    {
        __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
        return least_halves(uint32_t(pair.y) << 16 | pair.x, 0x7FC07FC0);
    }

    static DEVICE uint32_t add_packed(uint32_t a, uint32_t b)
    {
        return least_halves(add_bf16_pairs(a, b), 0x7FC07FC0);
    }
};

template <__nv_fp8_interpretation_t KIND>
struct Quarter : Floating<float, uint32_t> {
    static constexpr bool IS_COMMON = false;
    using Stored = uint8_t;

    static DEVICE float widen(Stored value)
    {
        return __half2float(__nv_cvt_fp8_to_halfraw(value, KIND));
    }

    static DEVICE Stored narrow(float value)
    {
        return value != value ? 0x7F : __nv_cvt_float_to_fp8(value, __NV_SATFINITE, KIND);
    }
};

/* Named as in the dtype table. */
using format_bool = Boolean;
using format_i8 = Integer<int8_t, int32_t, uint32_t>;
using format_u8 = Integer<uint8_t, int32_t, uint32_t>;
using format_i16 = Integer<int16_t, int32_t, uint32_t>;
using format_u16 = Integer<uint16_t, int32_t, uint32_t>;
using format_i32 = Integer<int32_t, int64_t, uint64_t>;
using format_u32 = Integer<uint32_t, int64_t, uint64_t>;
using format_i64 = Integer<int64_t, __int128, unsigned __int128>;
using format_u64 = Integer<uint64_t, __int128, unsigned __int128>;
using format_f16 = Half;
using format_f32 = Native<float, uint32_t, 0x7FC00000>;
using format_f64 = Native<double, uint64_t, 0x7FF8000000000000>;
using format_bf16 = Brain;
using format_f8e4m3 = Quarter<__NV_E4M3>;
using format_f8e5m2 = Quarter<__NV_E5M2>;

template <typename Format>
DEVICE uint64_t load_float_scale(const void *from)
{
    return Format::as_scale(Format::widen(*static_cast<const typename Format::Stored *>(from)));
}

/* An element, as a descriptor's scale. Every kernel has a copy of this, so types share what they
 * can. Products of integers wrap, so those need no sign. */
RARELY uint64_t load_scale(const void *from, int dtype)
{
    switch (dtype) {
    case GYRE_F16:
        return load_float_scale<format_f16>(from);
    case GYRE_BF16:
        return load_float_scale<format_bf16>(from);
    case GYRE_F8E4M3:
        return load_float_scale<format_f8e4m3>(from);
    case GYRE_F8E5M2:
        return load_float_scale<format_f8e5m2>(from);
    case GYRE_I8:
    case GYRE_U8:
        return *static_cast<const uint8_t *>(from);
    case GYRE_I16:
    case GYRE_U16:
        return *static_cast<const uint16_t *>(from);
    case GYRE_I32:
    case GYRE_U32:
    case GYRE_F32:
        return *static_cast<const uint32_t *>(from);
    default:
        return *static_cast<const uint64_t *>(from);
    }
}

/* Accumulates the elements that one Pack of bytes holds. Sums get code of their own; the other
 * reductions share small, plain code. */
template <typename Format, typename Pack, bool SUMMING>
struct Accumulator {
    static constexpr int LANES = sizeof(Pack) / sizeof(typename Format::Stored);

    struct Lanes {
        typename Format::Stored at[LANES];
    };

    alignas(Pack) alignas(typename Format::Wide) typename Format::Wide wide[LANES];

    /* Call for each rank in turn. `scale` is read only in a scaled sum. */
    DEVICE void take(int op, bool first, const uint64_t *scale, Pack pack)
    {
        Accumulator term;
        Lanes lanes = bits_as<Lanes>(pack);
#pragma unroll
        for (int i = 0; i < LANES; i++)
            term.wide[i] = Format::widen(lanes.at[i]);
        if (!SUMMING && op == OP_SCALED_SUM) {
#pragma unroll
            for (int i = 0; i < LANES; i++)
                term.wide[i] = Format::combine(GYRE_PROD, term.wide[i], Format::factor(*scale));
        }
        if (first)
            *this = term;
        else
            merge(op, term);
    }

    DEVICE void merge(int op, const Accumulator &right)
    {
        if (SUMMING || op == GYRE_SUM) {
#pragma unroll
            for (int i = 0; i < LANES; i++)
                wide[i] = Format::combine(GYRE_SUM, wide[i], right.wide[i]);
        } else {
#pragma unroll
            for (int i = 0; i < LANES; i++)
                wide[i] = Format::combine(op, wide[i], right.wide[i]);
        }
    }

    DEVICE Pack finish(int op, int ranks)
    {
        if (!SUMMING && op == GYRE_AVG) {
#pragma unroll
            for (int i = 0; i < LANES; i++)
                wide[i] = Format::divide(wide[i], ranks);
        }
        if constexpr (sizeof(typename Format::Stored) == 2) {
            struct {
                uint32_t at[LANES / 2];
            } pairs;
#pragma unroll
            for (int i = 0; i < LANES / 2; i++)
                pairs.at[i] = Format::narrow_pair(wide[2 * i], wide[2 * i + 1]);
            return bits_as<Pack>(pairs);
        } else {
            Lanes lanes;
#pragma unroll
            for (int i = 0; i < LANES; i++)
                lanes.at[i] = Format::narrow(wide[i]);
            return bits_as<Pack>(lanes);
        }
    }
};

/* What an Accumulator makes of a sum of two, for a common format. An f32 has over twice the digits
 * of a 16-bit float, so rounding to that first would change nothing. */
template <typename Format>
DEVICE uint64_t add_words(uint64_t a, uint64_t b)
{
    return uint64_t(Format::add_packed(a >> 32, b >> 32)) << 32 | Format::add_packed(a, b);
}
