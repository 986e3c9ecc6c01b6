#include "base/dtype.h"

static const struct {
    const char *name;
    size_t bytes;
} dtypes[DTYPE_COUNT] = {
#define ROW(constant, name, bytes) [constant] = {#name, bytes},
    DTYPES(ROW)
#undef ROW
};

const char *dtype_name(gyre_dtype dtype)
{
    return (unsigned)dtype < DTYPE_COUNT ? dtypes[dtype].name : "unknown";
}

const char *op_name(gyre_op op)
{
    static const char *const names[OP_COUNT] = {
#define ROW(constant, name) [constant] = #name,
        REDUCTIONS(ROW)
#undef ROW
    };
    return (unsigned)op < OP_COUNT ? names[op] : "unknown";
}
