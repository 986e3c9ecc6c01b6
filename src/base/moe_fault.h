/* The mistakes in a mixture-of-experts call that show only in its data, so that a kernel may be the
 * one to find them. Pure. C and CUDA C++ both read this. */
#pragma once

#include "base/error.h"

enum moe_fault_kind {
    MOE_FAULT_NONE,
    MOE_FAULT_ORDER,
    MOE_FAULT_COUNT,
    MOE_FAULT_ID,
    MOE_FAULT_SLOT,
    MOE_FAULT_RANK,
    MOE_FAULT_ROWS,
    MOE_FAULT_EXPERT_ROWS,
    MOE_FAULT_TOKENS
};

/* A kernel reports it as two words: `value`, and then `kind` above `limit`. */
struct moe_fault {
    enum moe_fault_kind kind;
    uint32_t limit;
    int64_t value;
};

static inline gyre_status moe_fault_status(struct moe_fault fault)
{
    return fault.kind == MOE_FAULT_ORDER ? GYRE_ERR_USAGE : GYRE_ERR_INVALID;
}

struct phrase moe_fault_describe(struct moe_fault fault);
