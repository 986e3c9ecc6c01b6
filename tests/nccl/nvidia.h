/* NVIDIA's headers, which get-headers fetches, for a C program. */
#pragma once

#include <nccl.h>
#include <stdbool.h>

/* They declare inline functions that only C++ gets the bodies of. */
#include <nccl_device/utility.h>
#undef NCCL_HOST_DEVICE_INLINE
#define NCCL_HOST_DEVICE_INLINE

#include <nccl_device/host.h>
