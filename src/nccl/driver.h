/* The few calls to the CUDA driver that Gyre has no reason to offer. Any thread. Each reports its
 * failure in the name of `function`. */
#pragma once

#include "nccl/error.h"

/* Finds the caller's device. As in CUDA's runtime, a thread that has chosen none gets the first. */
ncclResult_t driver_current_device(const char *function, int *device, void **context);

/* Makes `device` current until driver_leave, which takes what this gave in `*before`. */
ncclResult_t driver_enter(const char *function, int device, void **before);
void driver_leave(void *before);

/* For streams of `context`, which need not be current. */

/* Gives the number of the capture that `stream` is in, or 0. */
ncclResult_t driver_find_capture(const char *function, void *context, cudaStream_t stream,
                                 unsigned long long *capture);
ncclResult_t driver_record(const char *function, void *context, cudaEvent_t event,
                           cudaStream_t stream);

/* Makes `to` wait for all that `from` holds now. */
ncclResult_t driver_link_streams(const char *function, void *context, cudaStream_t from,
                                 cudaStream_t to);

/* NVML's number for a CUDA device, which CUDA_VISIBLE_DEVICES does not change. It reports nothing,
 * and gives -1 without NVML. */
int driver_find_nvml_index(int device);

ncclResult_t driver_allocate(const char *function, size_t bytes, void **buffer);
ncclResult_t driver_free(const char *function, void *buffer);
