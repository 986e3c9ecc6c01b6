/* Calling the CUDA driver as an application does, and failing the job if it refuses. */
#pragma once

#include "cli/common/cuda.h"
#include "support/check.h"

#define CHECK_CUDA(call) app_check(__FILE__, __LINE__, #call, libcuda.call)

void app_check(const char *file, int line, const char *call, CUresult result);

/* Makes the first GPU's primary context current. Returns NULL, or why there is no GPU. */
const char *app_open(void);

/* A stream that does not synchronise with the default one. */
CUstream app_create_stream(void);

/* Ends the capture on `stream`, and returns its graph, instantiated and uploaded. */
CUgraphExec app_end_capture(CUstream stream);

static inline void *app_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}
