/* A list of copies. It waits for nothing. */
#pragma once

#include "gpu/kernels/copy.cuh"

constexpr unsigned LEGS_AT_ONCE = 128;

/* The list is across the PCIe bus, where reads are few only if neighbours read neighbouring words.
 */
DEVICE void fetch_legs(gpu_leg *to, const gpu_leg *from, unsigned count)
{
    __syncthreads();
    for (unsigned i = threadIdx.x; i < count * sizeof(gpu_leg) / sizeof(uint64_t); i += blockDim.x)
        reinterpret_cast<uint64_t *>(to)[i] = reinterpret_cast<const uint64_t *>(from)[i];
    __syncthreads();
}

/* Each copy starts at the warp after the last one's, so that short ones run side by side. */
DEVICE void copy_legs(const gpu_ferry_launch &launch)
{
    __shared__ gpu_leg legs[LEGS_AT_ONCE];
    const unsigned start = launch.count * blockIdx.x / gridDim.x,
                   end = launch.count * (blockIdx.x + 1) / gridDim.x;
    Crew crew = Crew::of_block();
    for (unsigned first = start; first < end; first += LEGS_AT_ONCE) {
        const unsigned count = unsigned(smaller(LEGS_AT_ONCE, end - first));
        fetch_legs(legs, launch.legs + first, count);
        for (unsigned i = 0; i < count; i++) {
            copy_bytes<THROUGH>(legs[i].to, legs[i].from, legs[i].bytes, crew);
            unsigned segments = unsigned((legs[i].bytes + SEGMENT_BYTES - 1) / SEGMENT_BYTES);
            crew.warp = (crew.warp + crew.warps - segments % crew.warps) % crew.warps;
        }
    }
}
