/* Calls of the CUDA driver whose failure ends the process, with a message. Any thread. */
#pragma once

#include "cli/common/cuda.h"
#include "cli/common/say.h"

static inline void cuda_require(const char *function, CUresult result)
{
    if (result != CUDA_SUCCESS)
        say_fatal("%s failed: %s", function, libcuda_error_name(result));
}

static inline void *cuda_require_symbol(const char *symbol)
{
    void *function = libcuda_find(symbol);
    if (!function)
        say_fatal("the CUDA driver lacks %s", symbol);
    return function;
}

#define CUDA(function, ...) cuda_require(#function, libcuda.function(__VA_ARGS__))

/* For a function that the table lacks, under the name that cuda.h's macros give it. */
#define CUDA_QUOTE(name) #name
#define CUDA_BY_NAME(function, ...)                                                                \
    cuda_require(#function,                                                                        \
                 ((__typeof__(function) *)cuda_require_symbol(CUDA_QUOTE(function)))(__VA_ARGS__))
