/* Moving rows a segment at a time, and finding where they go. */
#pragma once

#include "gpu/kernels/prims/copy.cuh"

/* A block routes so many of its tokens' choices of an expert at a time. */
constexpr uint32_t MOE_CHUNK = 512;

/* The part of a row that a warp holds in its registers. */
struct RowSegment {
    uint32_t offset; /* of this lane's first vector, in bytes */
    int left;        /* vectors, from that one to the segment's end */
    Vector vectors[COPY_DEPTH];

    DEVICE void load(const char *row)
    {
        const Vector *from = reinterpret_cast<const Vector *>(row + offset);
#pragma unroll
        for (int i = 0; i < int(COPY_DEPTH); i++) {
            if (i * int(WARP) < left)
                vectors[i] = load_cached(from + i * WARP);
        }
    }

    DEVICE void store(char *row, bool streams = false) const
    {
        Vector *to = reinterpret_cast<Vector *>(row + offset);
#pragma unroll
        for (int i = 0; i < int(COPY_DEPTH); i++) {
            if (i * int(WARP) < left && streams)
                store_once(to + i * WARP, vectors[i]);
            else if (i * int(WARP) < left)
                store_cached(to + i * WARP, vectors[i]);
        }
    }
};

/* The warps share all segments of `rows` rows, and do visit(row, segment). */
template <typename Visit>
DEVICE void for_each_segment(WarpGroup warps, uint32_t rows, uint32_t row_bytes, Visit visit)
{
    const uint32_t vectors = row_bytes / VECTOR_BYTES, lane = threadIdx.x % WARP;
    const uint32_t parts = (row_bytes + SEGMENT_BYTES - 1) / SEGMENT_BYTES;
    const uint32_t each = (vectors + parts * WARP - 1) / (parts * WARP) * WARP;
    const uint32_t row_step = warps.warps / parts, part_step = warps.warps % parts;
#pragma unroll 1
    for (uint32_t row = warps.warp / parts, part = warps.warp % parts; row < rows;) {
        const uint32_t first = part * each + lane;
        RowSegment segment{
            first * VECTOR_BYTES, int(smaller(vectors, (part + 1) * each) - first), {}};
        visit(row, segment);
        part += part_step;
        row += row_step + (part >= parts);
        part -= part >= parts ? parts : 0;
    }
}

/* For a whole block, in shared memory: starts[i] is the sum of the values before i, for i up to and
 * including `count`. */
DEVICE void exclusive_scan(const uint32_t *values, uint32_t count, uint32_t *starts)
{
    constexpr uint32_t RUN = 32;
    __shared__ uint32_t runs[MOE_MAX_SLOTS / RUN];
    auto sum = [](const uint32_t *first, uint32_t count) {
        uint32_t total = 0;
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            total += i < count ? first[i] : 0;
        return total;
    };
    __syncthreads();
    for (uint32_t run = threadIdx.x; run < count / RUN; run += blockDim.x)
        runs[run] = sum(values + run * RUN, RUN);
    __syncthreads();
    for (uint32_t i = threadIdx.x; i <= count; i += blockDim.x) {
        uint32_t start = sum(values + i / RUN * RUN, i % RUN);
        for (uint32_t run = 0; run < i / RUN; run++)
            start += runs[run];
        starts[i] = start;
    }
    __syncthreads();
}
