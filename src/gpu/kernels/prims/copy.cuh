/* Copying bytes. A warp copies a segment at a time, with all of its loads in flight at once. */
#pragma once

#include "gpu/kernels/prims/pack.cuh"

constexpr unsigned COPY_DEPTH = 8;
constexpr unsigned SEGMENT_BYTES = COPY_DEPTH * WARP * VECTOR_BYTES;
constexpr unsigned MISALIGNED_OVERHANG = 8; /* what load_misaligned may read beyond its vector */

/* Which end of a copy is the caller's buffer, which we touch only once. */
enum Flow {
    INWARD,
    OUTWARD,
    THROUGH /* both */
};

/* By one warp. The vectors are those of the target, and the bytes at its ends go singly. */
RARELY void copy_ragged(char *to, const char *from, unsigned bytes)
{
    constexpr unsigned DEPTH = COPY_DEPTH / 2; /* misaligned loads take more registers */
    const unsigned lane = threadIdx.x % WARP;
    const unsigned head = unsigned(smaller(-reinterpret_cast<uintptr_t>(to) % VECTOR_BYTES, bytes));
    const unsigned count =
        (bytes - head - smaller(bytes - head, MISALIGNED_OVERHANG)) / VECTOR_BYTES;
    for (unsigned first = lane; first < count; first += DEPTH * WARP) {
        Vector vectors[DEPTH] = {};
#pragma unroll
        for (unsigned i = 0, index = first; i < DEPTH; i++, index += WARP) {
            if (index < count)
                vectors[i] = load_misaligned(from + head + index * VECTOR_BYTES);
        }
#pragma unroll
        for (unsigned i = 0, index = first; i < DEPTH; i++, index += WARP) {
            if (index < count)
                store_cached(reinterpret_cast<Vector *>(to + head) + index, vectors[i]);
        }
    }
    for (unsigned i = lane; i < bytes - count * VECTOR_BYTES; i += WARP) {
        const unsigned at = i < head ? i : i + count * VECTOR_BYTES;
        to[at] = from[at];
    }
}

/* By one warp. */
template <Flow FLOW>
DEVICE void copy_segment(char *to, const char *from, unsigned bytes)
{
    if (!are_aligned<Vector>(to, from, 0))
        return copy_ragged(to, from, bytes);
    unsigned lane = threadIdx.x % WARP;
    const Vector *source = reinterpret_cast<const Vector *>(from) + lane;
    Vector *target = reinterpret_cast<Vector *>(to) + lane;
    int left = int(bytes / VECTOR_BYTES - lane);
    Vector vectors[COPY_DEPTH] = {};
#pragma unroll
    for (int i = 0; i < int(COPY_DEPTH); i++) {
        if (i * int(WARP) < left)
            vectors[i] =
                FLOW == OUTWARD ? load_cached(source + i * WARP) : load_once(source + i * WARP);
    }
#pragma unroll
    for (int i = 0; i < int(COPY_DEPTH); i++) {
        if (i * int(WARP) < left && FLOW == INWARD)
            store_cached(target + i * WARP, vectors[i]);
        else if (i * int(WARP) < left)
            store_once(target + i * WARP, vectors[i]);
    }
#pragma unroll 1
    for (unsigned at = bytes - bytes % VECTOR_BYTES + lane; at < bytes; at += WARP)
        to[at] = from[at];
}

/* Warps that share some work. One whose number is not below `warps` takes none of it. */
struct WarpGroup {
    unsigned warp, warps;

    static DEVICE WarpGroup of_block()
    {
        return {threadIdx.x / WARP, blockDim.x / WARP};
    }

    /* With the same warp groups of `blocks` blocks, of which this is that one. Neighbours are in
     * different blocks, so that a little work spreads over many multiprocessors. */
    DEVICE WarpGroup across(unsigned block, unsigned blocks) const
    {
        return {warp * blocks + block, blocks * warps};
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
