#include "core/api/operands.h"

gyre_status operand_check(const char *function, const gyre_comm *comm, struct operand operand,
                          const gyre_opts *opts)
{
    gyre_status status =
        api_check_buffer(function, operand.name, operand.start, operand.bytes, operand.dtype);
    if (status != GYRE_OK || opts->memory == GYRE_HOST)
        return status;
    return api_check_gpu_buffer(comm, opts, operand.name, operand.start,
                                (struct extent){0, operand.bytes});
}

gyre_status operands_check_apart(const char *function, struct operand a, struct operand b,
                                 bool in_place)
{
    uintptr_t x = (uintptr_t)a.start, y = (uintptr_t)b.start;
    if (a.bytes == 0 || b.bytes == 0 || x + a.bytes <= y || y + b.bytes <= x ||
        (in_place && x == y))
        return GYRE_OK;
    return api_fail(GYRE_ERR_INVALID, "%s: `%s` and `%s` overlap%s", function, a.name, b.name,
                    in_place ? ", but are not the same" : "");
}
