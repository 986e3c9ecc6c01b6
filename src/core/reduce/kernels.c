/* One loop, specialised for every dtype, reduction and form. The build compiles this file once for
 * each level, setting VECTOR_BYTES and the table's name, KERNELS. */
#include "core/reduce/kernels.h"

#include "core/reduce/arithmetic.h"
#include "core/reduce/format.h"

/* How values lie in memory. Most formats widen a register's low end to one accumulator. A paired
 * one fills the register, and its even and odd elements go to an accumulator each. */
struct format {
    size_t bytes;
    size_t lanes; /* elements in one step */
    vector (*widen)(vector);
    vector (*narrow)(vector);
    vector (*widen_odd)(vector);
    vector (*narrow_pair)(vector even, vector odd);
};

/* What one kernel does. All of it is constant, so the calls through it are inlined. */
struct recipe {
    const struct format *from;
    vector (*combine)(vector, vector);
    vector (*divide)(vector, int);
    const struct format *to;
};

struct accumulator {
    vector even; /* or all elements, unless the format is paired */
    vector odd;  /* optimised away when unused */
};

static ALWAYS_INLINE struct accumulator start(const struct recipe *recipe, vector input)
{
    const struct format *from = recipe->from;
    return (struct accumulator){from->widen(input),
                                from->widen_odd ? from->widen_odd(input) : input};
}

static ALWAYS_INLINE struct accumulator include(const struct recipe *recipe,
                                                struct accumulator so_far, vector input)
{
    const struct format *from = recipe->from;
    so_far.even = recipe->combine(so_far.even, from->widen(input));
    if (from->widen_odd)
        so_far.odd = recipe->combine(so_far.odd, from->widen_odd(input));
    return so_far;
}

static ALWAYS_INLINE vector finish(const struct recipe *recipe, struct accumulator all, int ranks)
{
    vector even = recipe->divide(all.even, ranks);
    if (recipe->to->narrow_pair)
        return recipe->to->narrow_pair(even, recipe->divide(all.odd, ranks));
    return recipe->to->narrow(even);
}

static ALWAYS_INLINE vector load(const struct format *format, const char *in, size_t at)
{
    return vector_load(in + at * format->bytes, format->lanes * format->bytes);
}

static ALWAYS_INLINE void store(const struct format *format, char *out, size_t at, vector v)
{
    memcpy(out + at * format->bytes, &v, format->lanes * format->bytes);
}

/* The last `count` elements, from `at` on, which do not fill a step. */
static ALWAYS_INLINE void reduce_tail(const struct recipe *recipe, int ranks, char *out,
                                      const void *const *in, size_t inputs, size_t at, size_t count)
{
    size_t offset = at * recipe->from->bytes;
    size_t bytes = count * recipe->from->bytes;
    struct accumulator all = start(recipe, vector_load_part((const char *)in[0] + offset, bytes));
    for (size_t input = 1; input < inputs; input++)
        all = include(recipe, all, vector_load_part((const char *)in[input] + offset, bytes));
    vector_store_part(out + at * recipe->to->bytes, finish(recipe, all, ranks),
                      count * recipe->to->bytes);
}

/* One pass over memory. Every input of an element is read before its output is written, which is
 * what lets `out` be one of them. */
static ALWAYS_INLINE void reduce_all(const struct recipe *recipe, int ranks, char *out,
                                     const void *const *in, size_t inputs, size_t count)
{
    const struct format *from = recipe->from;
    size_t whole = count - count % from->lanes;
    const void *first = in[0];
    if (inputs == 2) {
        const void *second = in[1];
        for (size_t at = 0; at < whole; at += from->lanes) {
            struct accumulator all = start(recipe, load(from, first, at));
            all = include(recipe, all, load(from, second, at));
            store(recipe->to, out, at, finish(recipe, all, ranks));
        }
    } else {
        for (size_t at = 0; at < whole; at += from->lanes) {
            struct accumulator all = start(recipe, load(from, first, at));
            for (size_t input = 1; input < inputs; input++)
                all = include(recipe, all, load(from, in[input], at));
            store(recipe->to, out, at, finish(recipe, all, ranks));
        }
    }
    if (whole < count)
        reduce_tail(recipe, ranks, out, in, inputs, whole, count - whole);
}

/* ---- The kernels ----------------------------------------------------------------------------- */

#define FORMAT(name, element_bytes, accumulator_bytes, to_accumulator, from_accumulator)           \
    static const struct format format_##name = {.bytes = (element_bytes),                          \
                                                .lanes = VECTOR_BYTES / (accumulator_bytes),       \
                                                .widen = (to_accumulator),                         \
                                                .narrow = (from_accumulator)}

FORMAT(truth, 1, 1, widen_bool, unchanged);
FORMAT(int8, 1, 1, unchanged, unchanged);
FORMAT(int16, 2, 2, unchanged, unchanged);
FORMAT(int32, 4, 4, unchanged, unchanged);
FORMAT(int64, 8, 8, unchanged, unchanged);
FORMAT(wide_i8, 1, 4, widen_i8, narrow_int8);
FORMAT(wide_u8, 1, 4, widen_u8, narrow_int8);
FORMAT(wide_i16, 2, 4, widen_i16, narrow_int16);
FORMAT(wide_u16, 2, 4, widen_u16, narrow_int16);
FORMAT(wide_i32, 4, 8, widen_i32, narrow_int32);
FORMAT(wide_u32, 4, 8, widen_u32, narrow_int32);
FORMAT(f32, 4, 4, unchanged, narrow_f32);
FORMAT(f64, 8, 8, unchanged, narrow_f64);
FORMAT(f16, 2, 4, widen_f16, narrow_f16);
FORMAT(bf16, 2, 4, widen_bf16, narrow_bf16);
FORMAT(e4m3, 1, 4, widen_e4m3, narrow_e4m3);
FORMAT(e5m2, 1, 4, widen_e5m2, narrow_e5m2);

/* This needs no shuffles, but cannot make or take partials, which must be in order. */
static const struct format format_paired_bf16 = {
    .bytes = 2,
    .lanes = VECTOR_BYTES / 2,
    .widen = widen_even_bf16,
    .widen_odd = widen_odd_bf16,
    .narrow_pair = narrow_paired_bf16,
};

#define KERNEL(name, from, combine, divide, to)                                                    \
    static void name(const struct reduction *reduction, void *out, const void *const *in,          \
                     size_t inputs, size_t count)                                                  \
    {                                                                                              \
        static const struct recipe recipe = {&format_##from, combine, divide, &format_##to};       \
        reduce_all(&recipe, reduction->ranks, out, in, inputs, count);                             \
    }

#define BITWISE_KERNELS(type)                                                                      \
    KERNEL(type##_and, type, and_bits, divide_none, type)                                          \
    KERNEL(type##_or, type, or_bits, divide_none, type)                                            \
    KERNEL(type##_xor, type, xor_bits, divide_none, type)

/* An integer is its own partial, except in an average. Sums and products ignore the sign. */
#define INTEGER_KERNELS(bits)                                                                      \
    BITWISE_KERNELS(int##bits)                                                                     \
    KERNEL(int##bits##_sum, int##bits, sum_u##bits, divide_none, int##bits)                        \
    KERNEL(int##bits##_prod, int##bits, prod_u##bits, divide_none, int##bits)                      \
    KERNEL(i##bits##_max, int##bits, max_i##bits, divide_none, int##bits)                          \
    KERNEL(i##bits##_min, int##bits, min_i##bits, divide_none, int##bits)                          \
    KERNEL(u##bits##_max, int##bits, max_u##bits, divide_none, int##bits)                          \
    KERNEL(u##bits##_min, int##bits, min_u##bits, divide_none, int##bits)

/* Where partials are wider than elements, an `_open` kernel makes them and `_close` ends them. */
#define AVERAGE_KERNELS(type, bits, divide)                                                        \
    KERNEL(type##_avg, wide_##type, sum_u##bits, divide, wide_##type)                              \
    KERNEL(type##_open_avg, wide_##type, sum_u##bits, divide_none, int##bits)                      \
    KERNEL(type##_close_avg, int##bits, sum_u##bits, divide, wide_##type)

#define UNDIVIDED_KERNELS(name, from, accumulator, to)                                             \
    KERNEL(name##_sum, from, sum_##accumulator, divide_none, to)                                   \
    KERNEL(name##_prod, from, prod_##accumulator, divide_none, to)                                 \
    KERNEL(name##_max, from, max_##accumulator, divide_none, to)                                   \
    KERNEL(name##_min, from, min_##accumulator, divide_none, to)

#define FLOAT_KERNELS(name, from, accumulator, to)                                                 \
    UNDIVIDED_KERNELS(name, from, accumulator, to)                                                 \
    KERNEL(name##_avg, from, sum_##accumulator, divide_##accumulator, to)

#define SMALL_FLOAT_KERNELS(type, direct)                                                          \
    FLOAT_KERNELS(type, direct, f32, direct)                                                       \
    UNDIVIDED_KERNELS(type##_open, type, f32, f32)                                                 \
    FLOAT_KERNELS(type##_close, f32, f32, type)

BITWISE_KERNELS(truth)
INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
AVERAGE_KERNELS(i8, 32, divide_i24)
AVERAGE_KERNELS(u8, 32, divide_i24)
AVERAGE_KERNELS(i16, 32, divide_i32)
AVERAGE_KERNELS(u16, 32, divide_i32)
AVERAGE_KERNELS(i32, 64, divide_i64)
AVERAGE_KERNELS(u32, 64, divide_i64)
FLOAT_KERNELS(f32, f32, f32, f32)
FLOAT_KERNELS(f64, f64, f64, f64)
SMALL_FLOAT_KERNELS(f16, f16)
SMALL_FLOAT_KERNELS(bf16, paired_bf16)
SMALL_FLOAT_KERNELS(e4m3, e4m3)
SMALL_FLOAT_KERNELS(e5m2, e5m2)

/* ---- The table ------------------------------------------------------------------------------- */

/* clang-format off */
#define FORMS(whole, open, close, carry) {{whole, open}, {close, carry}}
#define ANY_FORM(kernel) FORMS(kernel, kernel, kernel, kernel)
#define AVERAGE_FORMS(type, carry) FORMS(type##_avg, type##_open_avg, type##_close_avg, carry)

#define BITWISE_FORMS(type)                                                                        \
    [GYRE_AND] = ANY_FORM(type##_and),                                                             \
    [GYRE_OR] = ANY_FORM(type##_or),                                                               \
    [GYRE_XOR] = ANY_FORM(type##_xor)

#define BOOL_ROW {                                                                                 \
    [GYRE_SUM] = ANY_FORM(truth_or),                                                               \
    [GYRE_PROD] = ANY_FORM(truth_and),                                                             \
    [GYRE_MAX] = ANY_FORM(truth_or),                                                               \
    [GYRE_MIN] = ANY_FORM(truth_and),                                                              \
    BITWISE_FORMS(truth)}

#define INTEGER_ROW(type, bits, ...) {                                                             \
    [GYRE_SUM] = ANY_FORM(int##bits##_sum),                                                        \
    [GYRE_PROD] = ANY_FORM(int##bits##_prod),                                                      \
    [GYRE_MAX] = ANY_FORM(type##_max),                                                             \
    [GYRE_MIN] = ANY_FORM(type##_min),                                                             \
    BITWISE_FORMS(int##bits),                                                                      \
    [GYRE_AVG] = __VA_ARGS__}

#define FLOAT_ROW(whole, open, close, carry) {                                                     \
    [GYRE_SUM] = FORMS(whole##_sum, open##_sum, close##_sum, carry##_sum),                         \
    [GYRE_PROD] = FORMS(whole##_prod, open##_prod, close##_prod, carry##_prod),                    \
    [GYRE_MAX] = FORMS(whole##_max, open##_max, close##_max, carry##_max),                         \
    [GYRE_MIN] = FORMS(whole##_min, open##_min, close##_min, carry##_min),                         \
    [GYRE_AVG] = FORMS(whole##_avg, open##_sum, close##_avg, carry##_sum)}
/* clang-format on */

const struct kernels KERNELS = {{
    [GYRE_BOOL] = BOOL_ROW,
    [GYRE_I8] = INTEGER_ROW(i8, 8, AVERAGE_FORMS(i8, int32_sum)),
    [GYRE_U8] = INTEGER_ROW(u8, 8, AVERAGE_FORMS(u8, int32_sum)),
    [GYRE_I16] = INTEGER_ROW(i16, 16, AVERAGE_FORMS(i16, int32_sum)),
    [GYRE_U16] = INTEGER_ROW(u16, 16, AVERAGE_FORMS(u16, int32_sum)),
    [GYRE_I32] = INTEGER_ROW(i32, 32, AVERAGE_FORMS(i32, int64_sum)),
    [GYRE_U32] = INTEGER_ROW(u32, 32, AVERAGE_FORMS(u32, int64_sum)),
    [GYRE_I64] = INTEGER_ROW(i64, 64, ANY_FORM(average64_reduce)),
    [GYRE_U64] = INTEGER_ROW(u64, 64, ANY_FORM(average64_reduce)),
    [GYRE_F32] = FLOAT_ROW(f32, f32, f32, f32),
    [GYRE_F64] = FLOAT_ROW(f64, f64, f64, f64),
    [GYRE_F16] = FLOAT_ROW(f16, f16_open, f16_close, f32),
    [GYRE_BF16] = FLOAT_ROW(bf16, bf16_open, bf16_close, f32),
    [GYRE_F8E4M3] = FLOAT_ROW(e4m3, e4m3_open, e4m3_close, f32),
    [GYRE_F8E5M2] = FLOAT_ROW(e5m2, e5m2_open, e5m2_close, f32),
}};
