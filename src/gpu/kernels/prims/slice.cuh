/* A rank's slices of the input and of the output, and who has which; see struct gpu_roles. */
#pragma once

#include "gpu/kernels/prims/pack.cuh"
#include "gpu/kernels/prims/spin_wait.cuh"

struct Slice {
    const char *in;
    char *out;
    uint64_t bytes;
};

DEVICE enum op_kind kind_of(const gpu_launch &launch)
{
    return static_cast<enum op_kind>(launch.call & 0xff);
}

DEVICE Slice slice_of(const gpu_launch &launch, int index)
{
    uint64_t offset = index * launch.slice_bytes;
    return {launch.in + index * launch.in_stride, launch.out + index * launch.out_stride,
            offset < launch.bytes ? smaller(launch.slice_bytes, launch.bytes - offset) : 0};
}

/* Whether this rank is one of those. */
DEVICE bool is_among(const gpu_launch &launch, uint64_t ranks)
{
    return has_bit(ranks, launch.route.geometry.rank);
}

/* Whether an owner's output takes the result that it has made. */
DEVICE bool keeps_result(const gpu_launch &launch)
{
    return !launch.roles.receivers || is_among(launch, launch.roles.receivers);
}
