/* What an inference server's operations take beyond an input and an output, and how their results
 * are judged. Each of these tables serves buffers.c. */
#pragma once

#include "bench/buffers.h"

struct operands {
    /* Gives `call` its further operands, or frees them. */
    void (*create)(struct buffers *buffers, struct call *call);
    void (*destroy)(struct buffers *buffers, const struct call *call);

    /* Follows the filling of the input. It may use the staging buffer. */
    void (*fill)(struct buffers *buffers, const struct call *call, uint64_t seed);

    /* `out` is the output, in host memory. The expected buffer holds what the output would be after
     * a plain all-reduce, all-to-all or message. */
    uint64_t (*count_wrong)(struct buffers *buffers, const struct call *call, const char *out);

    /* On the GPU its data repeats after so many rows, and the host sees only those. 0: never. */
    size_t period_rows;
};

extern const struct operands norm_operands, routing_operands, cache_operands;

/* Gives a dispatch the next of its routings: on the GPU, by a copy on the stream. It leaves other
 * calls alone. */
void routing_advance(const struct rank *rank, const struct call *call);
