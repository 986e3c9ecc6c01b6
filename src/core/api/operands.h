/* Checking the buffers of a call that has more than an input and an output. The caller's thread. */
#pragma once

#include "core/api/api.h"

struct operand {
    const char *name;
    const void *start;
    size_t bytes;
    gyre_dtype dtype;
};

gyre_status operand_check(const char *function, const gyre_comm *comm, struct operand operand,
                          const gyre_opts *opts);

/* With `in_place`, the two may be the very same. */
gyre_status operands_check_apart(const char *function, struct operand a, struct operand b,
                                 bool in_place);
