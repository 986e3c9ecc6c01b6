/* A collective's arguments as the caller gave them, and their way into a checked call. The caller's
 * thread. */
#pragma once

#include "core/api/api.h"

struct given_blocks {
    const char *name; /* of `counts`; NULL where the buffer has no varied blocks */
    const size_t *counts, *offsets;
};

struct arguments {
    const char *function;
    enum op_kind kind;
    const void *in;
    void *out;
    size_t count;
    gyre_dtype dtype;
    gyre_op op;
    int root;
    bool swaps; /* an all-to-all in place */
    struct given_blocks in_blocks, out_blocks;
};

/* `*owned` gets what the call's blocks or its input are in, or NULL; the caller frees it whatever
 * the status. */
gyre_status arguments_make_call(const struct arguments *given, const gyre_comm *comm,
                                const gyre_opts *opts, struct call *call, void **owned);
