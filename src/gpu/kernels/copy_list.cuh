/* The copies of puts and gets, from a list. This kernel waits for nothing. */
#pragma once

#include "gpu/kernels/prims/copy.cuh"

constexpr unsigned COPY_DESCS_AT_ONCE = 128;

/* The list is across the PCIe bus, where reads are few only if neighbours read neighbouring words.
 */
DEVICE void fetch_copy_descs(gpu_copy_desc *to, const gpu_copy_desc *from, unsigned count)
{
    __syncthreads();
    for (unsigned i = threadIdx.x; i < count * sizeof(gpu_copy_desc) / sizeof(uint64_t);
         i += blockDim.x)
        reinterpret_cast<uint64_t *>(to)[i] = reinterpret_cast<const uint64_t *>(from)[i];
    __syncthreads();
}

/* Each copy starts at the warp after the last one's, so that short ones run side by side. */
DEVICE void run_copy_list(const gpu_copy_list_launch &launch)
{
    __shared__ gpu_copy_desc copy_descs[COPY_DESCS_AT_ONCE];
    const unsigned start = launch.count * blockIdx.x / gridDim.x,
                   end = launch.count * (blockIdx.x + 1) / gridDim.x;
    WarpGroup warp_group = WarpGroup::of_block();
    for (unsigned first = start; first < end; first += COPY_DESCS_AT_ONCE) {
        const unsigned count = unsigned(smaller(COPY_DESCS_AT_ONCE, end - first));
        fetch_copy_descs(copy_descs, launch.copy_descs + first, count);
        for (unsigned i = 0; i < count; i++) {
            copy_bytes<THROUGH>(copy_descs[i].to, copy_descs[i].from, copy_descs[i].bytes,
                                warp_group);
            unsigned segments = unsigned((copy_descs[i].bytes + SEGMENT_BYTES - 1) / SEGMENT_BYTES);
            warp_group.warp = (warp_group.warp + warp_group.warps - segments % warp_group.warps) %
                              warp_group.warps;
        }
    }
}
