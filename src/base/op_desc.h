/* The operation descriptor: what a rank says that it is doing. A collective succeeds only after all
 * ranks' descriptors have matched. Plain words, shared with the kernels; for any thread. */
#pragma once

#include "base/error.h"
#include "base/op_table.h"

/* Flags in a descriptor's `call`. */
enum {
    CALL_VARIED = 1 << 24, /* blocks differ in length; `count` is a hash of those that all know */
    CALL_SCALED = 1 << 25,
    CALL_LENGTH = 1 << 26, /* the collective that announces the lengths of the next */
    CALL_SETUP = 1 << 27   /* of a set-up call, whose setup_name takes the reduction's place */
};

enum setup_name {
    SETUP_SPLIT,
    SETUP_ALLOC,
    SETUP_SUSPEND,
    SETUP_RESUME
};

/* In the reduction's place in a KIND_DISPATCH. All but the first have their gyre_moe's number where
 * a KIND_RMSNORM has its rows' length. */
enum dispatch_name {
    DISPATCH_PLAIN,
    DISPATCH_MOE,
    DISPATCH_MOE_COMBINE
};

struct op_desc {
    uint64_t sequence; /* from 1; host and GPU collectives are counted apart */
    uint64_t count;    /* of a dispatch: its capacity, and above that its width */
    uint64_t call;     /* kind, dtype, reduction, flags and root; see op_desc_call */
    uint64_t scale;    /* from reduce_scale_bits; each rank's own, and so not compared */
};

static inline uint64_t op_desc_call(enum op_kind kind, gyre_dtype dtype, gyre_op op, int root)
{
    return (uint64_t)kind | (uint64_t)dtype << 8 | (uint64_t)op << 16 | (uint64_t)root << 32;
}

static inline enum op_kind op_desc_kind(const struct op_desc *desc)
{
    return (enum op_kind)(desc->call & 0xff);
}

static inline gyre_dtype op_desc_dtype(const struct op_desc *desc)
{
    return (gyre_dtype)(desc->call >> 8 & 0xff);
}

static inline gyre_op op_desc_op(const struct op_desc *desc)
{
    return (gyre_op)(desc->call >> 16 & 0xff);
}

static inline int op_desc_root(const struct op_desc *desc)
{
    return (uint16_t)(desc->call >> 32);
}

/* Where a sum with an RMSNorm has the length of its rows. */
#define OP_DESC_HIDDEN_SHIFT 48

static inline unsigned op_desc_hidden(const struct op_desc *desc)
{
    return (unsigned)(desc->call >> OP_DESC_HIDDEN_SHIFT);
}

static inline bool op_desc_is_moe(const struct op_desc *desc)
{
    return op_desc_kind(desc) == KIND_DISPATCH && (int)op_desc_op(desc) != DISPATCH_PLAIN;
}

static inline enum op_kind op_desc_pattern(const struct op_desc *desc)
{
    enum op_kind kind = op_desc_kind(desc);
    return kind == KIND_ALLREDUCE ? kind : op_info(kind)->pattern; /* the commonest needs no load */
}

static inline bool op_desc_has(const struct op_desc *desc, unsigned traits)
{
    return op_has(op_desc_kind(desc), traits);
}

static inline bool op_desc_reduces(const struct op_desc *desc)
{
    return op_desc_has(desc, OP_REDUCES);
}

static inline bool op_desc_matches(const struct op_desc *a, const struct op_desc *b)
{
    return a->sequence == b->sequence && a->count == b->count && a->call == b->call;
}

/* "allreduce #118", and "allreduce #118 (1024 bf16, sum)". */
struct phrase op_desc_name(const struct op_desc *desc);
struct phrase op_desc_describe(const struct op_desc *desc);
