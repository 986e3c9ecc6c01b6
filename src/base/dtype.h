/* The element types and reductions: one table for the library, the kernels and the command. */
#pragma once

#include "gyre.h"

#include <stdbool.h>

/* X(constant, name, bytes), in the order of the constants */
#define DTYPES(X)                                                                                  \
    X(GYRE_I8, i8, 1)                                                                              \
    X(GYRE_U8, u8, 1)                                                                              \
    X(GYRE_I32, i32, 4)                                                                            \
    X(GYRE_U32, u32, 4)                                                                            \
    X(GYRE_I64, i64, 8)                                                                            \
    X(GYRE_U64, u64, 8)                                                                            \
    X(GYRE_F16, f16, 2)                                                                            \
    X(GYRE_F32, f32, 4)                                                                            \
    X(GYRE_F64, f64, 8)                                                                            \
    X(GYRE_BF16, bf16, 2)                                                                          \
    X(GYRE_F8E4M3, f8e4m3, 1)                                                                      \
    X(GYRE_F8E5M2, f8e5m2, 1)                                                                      \
    X(GYRE_BOOL, bool, 1)                                                                          \
    X(GYRE_I16, i16, 2)                                                                            \
    X(GYRE_U16, u16, 2)

/* X(constant, name) */
#define REDUCTIONS(X)                                                                              \
    X(GYRE_SUM, sum)                                                                               \
    X(GYRE_PROD, prod)                                                                             \
    X(GYRE_MAX, max)                                                                               \
    X(GYRE_MIN, min)                                                                               \
    X(GYRE_AVG, avg)                                                                               \
    X(GYRE_AND, and)                                                                               \
    X(GYRE_OR, or)                                                                                 \
    X(GYRE_XOR, xor)

/* For help and errors: string literals, with a space before each name. */
#define SPACE_AND_NAME(constant, name, ...) " " #name
#define DTYPE_NAMES DTYPES(SPACE_AND_NAME)
#define REDUCTION_NAMES REDUCTIONS(SPACE_AND_NAME)

enum {
    DTYPE_COUNT = GYRE_U16 + 1,
    OP_COUNT = GYRE_XOR + 1
};

/* 0 for a value that is no dtype. */
static inline size_t dtype_bytes(gyre_dtype dtype)
{
#define BYTES_OF(constant, name, bytes) bytes,
    static const unsigned char table[DTYPE_COUNT] = {DTYPES(BYTES_OF)};
#undef BYTES_OF
    return (unsigned)dtype < DTYPE_COUNT ? table[dtype] : 0;
}

static inline bool dtype_is_float(gyre_dtype dtype)
{
    return dtype >= GYRE_F16 && dtype <= GYRE_F8E5M2;
}

/* Whether a known reduction is defined for a known dtype. */
static inline bool dtype_takes(gyre_dtype dtype, gyre_op op)
{
    return op < GYRE_AVG || (op == GYRE_AVG ? dtype != GYRE_BOOL : !dtype_is_float(dtype));
}

/* "bf16", "sum"; "unknown" for other values. */
const char *dtype_name(gyre_dtype dtype);
const char *op_name(gyre_op op);
