#include "base/dtype.h"

static const char *const dtype_names[DTYPE_COUNT] = {
#define ROW(constant, name, bytes) [constant] = #name,
    DTYPES(ROW)
#undef ROW
};

const char *dtype_name(gyre_dtype dtype)
{
    return (unsigned)dtype < DTYPE_COUNT ? dtype_names[dtype] : "unknown";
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
