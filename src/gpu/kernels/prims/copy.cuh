/* Copying bytes. A warp copies a segment at a time, with all of its loads in flight at once. */
#pragma once

#include "gpu/kernels/prims/pack.cuh"

constexpr unsigned COPY_DEPTH = 8;
constexpr unsigned SEGMENT_BYTES = COPY_DEPTH * WARP * VECTOR_BYTES;

/* Which end of a copy is the caller's buffer, which we touch only once. */
enum Flow {
    INWARD,
    OUTWARD,
    THROUGH /* both */
};

RARELY void copy_ragged(char *to, const char *from, unsigned bytes)
{
    for (unsigned index = threadIdx.x % WARP; index * VECTOR_BYTES < bytes; index += WARP)
        store_vector(to, bytes, index, load_vector(from, bytes, index));
}

/* By one warp. */
template <Flow FLOW>
DEVICE void copy_segment(char *to, const char *from, unsigned bytes)
{
    if (!are_aligned<Vector>(to, from, bytes))
        return copy_ragged(to, from, bytes);
    unsigned lane = threadIdx.x % WARP;
    const Vector *source = reinterpret_cast<const Vector *>(from) + lane;
    Vector *target = reinterpret_cast<Vector *>(to) + lane;
    int left = int(bytes / VECTOR_BYTES - lane);
    Vector vectors[COPY_DEPTH] = {};
#pragma unroll
    for (int i = 0; i < int(COPY_DEPTH); i++) {
        if (i * int(WARP) < left)
            vectors[i] = FLOW == OUTWARD ? source[i * WARP] : load_once(source + i * WARP);
    }
#pragma unroll
    for (int i = 0; i < int(COPY_DEPTH); i++) {
        if (i * int(WARP) < left && FLOW == INWARD)
            target[i * WARP] = vectors[i];
        else if (i * int(WARP) < left)
            store_once(target + i * WARP, vectors[i]);
    }
}

/* Warps that share some work. One whose number is not below `warps` takes none of it. */
struct WarpGroup {
    unsigned warp, warps;

    static DEVICE WarpGroup of_block()
    {
        return {threadIdx.x / WARP, blockDim.x / WARP};
    }

    /* With the same warp groups of `blocks` blocks, of which this is that one. */
    DEVICE WarpGroup across(unsigned block, unsigned blocks) const
    {
        return {block * warps + warp, blocks * warps};
    }

    DEVICE bool is_idle() const
    {
        return warp >= warps;
    }
};

template <Flow FLOW>
DEVICE void copy_bytes(char *to, const char *from, uint64_t bytes, WarpGroup warp_group)
{
    for (uint64_t start = warp_group.warp * SEGMENT_BYTES; start < bytes && !warp_group.is_idle();
         start += warp_group.warps * SEGMENT_BYTES)
        copy_segment<FLOW>(to + start, from + start,
                           unsigned(smaller(SEGMENT_BYTES, bytes - start)));
}
