/* What flashinfer.c asks of flashinfer.so, which bench/get-kernels makes of flashinfer_launch.cu.
 */
#pragma once

#include <stdbool.h>

struct flashinfer_call {
    int rank, ranks;
    int sharing; /* the ranks on this one's GPU */
    int tokens, width;
    bool is_one_shot;
    void **workspace; /* FlashInfer's table of pointers, on the GPU */
    void *in, *out;
    void *residual, *weight, *new_residual; /* NULL for a plain all-reduce */
    float epsilon;
    void *stream;
};

/* Returns NULL, or why it failed. */
typedef const char *flashinfer_launcher(const struct flashinfer_call *call);
