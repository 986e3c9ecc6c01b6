/* Launches the benchmark's own kernels, which are in kernels/. Any failure ends the process, with a
 * message. The thread that loaded them owns them. */
#pragma once

#include "bench/operation.h"

struct kernels;

/* Into this thread's context, for launches on `stream`. No kernel may be waiting for a rank. */
struct kernels *kernels_load(void *stream);
void kernels_free(struct kernels *kernels);

/* Enqueues a copy of `bytes`, rounded up to 16, between buffers that are aligned to 16. */
void kernels_copy(const struct kernels *kernels, void *to, const void *from, size_t bytes);

/* A buffer in which the first `period` elements repeat. */
struct periodic {
    void *buffer;
    size_t element_bytes;
    size_t period;
    size_t count;
};

/* Enqueues the filling of the rest from the first period. */
void kernels_repeat(const struct kernels *kernels, struct periodic periodic);

/* The number of elements that differ from their likes in the first period. It waits. */
uint64_t kernels_count_wrong(const struct kernels *kernels, struct periodic periodic);

/* The baseline of rmsnorm, which follows an all-reduce: enqueues the adding of the residual and the
 * normalising. The sums are in the call's output, which it replaces. */
void kernels_normalise(const struct kernels *kernels, const struct call *call);
