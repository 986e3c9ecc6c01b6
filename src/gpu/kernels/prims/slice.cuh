/* A rank's slices of the input and of the output, in a collective that has one for each rank. */
#pragma once

#include "gpu/kernels/prims/pack.cuh"

struct Slice {
    const char *in;
    char *out;
    uint64_t bytes;

    /* Up to `most` bytes of it, from `offset` on. */
    DEVICE Slice part(uint64_t offset, uint64_t most) const
    {
        return {in + offset, out + offset, offset < bytes ? smaller(most, bytes - offset) : 0};
    }
};

DEVICE enum op_kind kind_of(const gpu_launch &launch)
{
    return static_cast<enum op_kind>(launch.call & 0xff);
}

DEVICE Slice slice_of(const gpu_launch &launch, int owner)
{
    uint64_t offset = owner * launch.slice_bytes;
    return {launch.in + owner * launch.in_stride, launch.out + owner * launch.out_stride,
            offset < launch.bytes ? smaller(launch.slice_bytes, launch.bytes - offset) : 0};
}
