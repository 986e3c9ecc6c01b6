/* Copying a piece for each of some ranks. */
#pragma once

#include "gpu/kernels/large/steps.cuh"

/* Where a step's pieces are: in the caller's buffers, and in a set of cells. */
struct Offsets {
    uint64_t in_slice;
    uint32_t in_cells;

    DEVICE uint64_t of(bool is_cell) const
    {
        return is_cell ? in_cells : in_slice;
    }
};

/* Of a whole slice, or of the first set's cell that it passes through. */
struct alignas(VECTOR_BYTES) Copy {
    char *to;
    const char *from;
    uint64_t bytes;
    bool is_from_cell;
};

/* In shared memory. */
struct Copies {
    gpu_divisor count;
    Copy list[GPU_MAX_RANKS];

    /* These two are for the control warp. Each rank starts at its right-hand neighbour, which
     * spreads the load over the links. */

    DEVICE Copy &of(const Round &round, uint64_t ranks, int rank)
    {
        const int after = rank - round.rank() - 1;
        return list[(ranks & (ranks - 1)) == 0 ? 0 : after < 0 ? after + round.size() : after];
    }

    template <typename Describe>
    DEVICE void describe(const Round &round, uint64_t ranks, Describe copy)
    {
        const bool is_one = (ranks & (ranks - 1)) == 0;
        const uint32_t length = is_one ? 1 : round.size() - !has_bit(ranks, round.rank());
        count = {ranks ? length : 0, ((1U << GPU_INVERSE_SHIFT) + length - 1) / length};
        for_lanes_ranks(round, [&](int rank) {
            if (has_bit(ranks, rank))
                of(round, ranks, rank) = copy(rank);
            else if (!is_one)
                of(round, ranks, rank).bytes = 0;
        });
    }
};

/* For the workers. With INWARD the targets are cells. */
template <Flow FLOW>
DEVICE void copy_pieces(const Copies &copies, Offsets offsets, uint32_t piece)
{
    const gpu_divisor count = copies.count;
    const uint32_t items = count.value * ((piece - 1) / SEGMENT_BYTES + 1);
#pragma unroll 1
    for (uint32_t item = workers().warp; item < items; item += workers().warps) {
        const uint32_t segment = quotient(item, count), start = segment * SEGMENT_BYTES;
        const Copy &copy = copies.list[item - segment * count.value];
        const int64_t left = int64_t(copy.bytes - offsets.in_slice) - start;
        if (left > 0)
            copy_segment<FLOW>(copy.to + offsets.of(FLOW == INWARD) + start,
                               copy.from + offsets.of(copy.is_from_cell) + start,
                               unsigned(smaller(left, smaller(piece - start, SEGMENT_BYTES))));
    }
}
