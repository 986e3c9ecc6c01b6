/* The all-reduce with RMSNorm, at its quickest. A thread has one column of a few rows, and keeps it
 * in registers from the input to the output; struct gpu_columns says how the rows are dealt out. */
#pragma once

#include "gpu/kernels/squares.cuh"
#include "gpu/kernels/strip.cuh"

/* For a whole block. A warp works out each for the others, unless that saves nothing. */
template <typename RowSquares, int ROWS>
DEVICE void find_factors(const Round &round, InlinePatience &patience, const RowSquares &squares,
                         float (&factors)[ROWS])
{
    if constexpr (ROWS == 1 && RowSquares::IS_NEAR) {
        factors[0] = factor_for(round.launch.norm, squares.total(round, patience, 0));
    } else {
        __shared__ float of_row[ROWS];
#pragma unroll 1
        for (uint32_t row = threadIdx.x / WARP; row < ROWS; row += blockDim.x / WARP) {
            float factor = factor_for(round.launch.norm, squares.total(round, patience, row));
            if (threadIdx.x % WARP == 0)
                of_row[row] = factor;
        }
        __syncthreads();
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            factors[row] = of_row[row];
    }
}

/* A thread that gives up goes on with what it has, so that all meet at the barriers. */
template <typename Format, typename Way, typename RowSquares = InboxSquares<Way::DEPTH>>
DEVICE void normalise_columns(const gpu_launch &launch)
{
    constexpr int ROWS = Way::DEPTH;
    const gpu_columns &shape = launch.columns;
    const uint32_t group = blockIdx.x / shape.pieces;
    const uint32_t column = blockIdx.x % shape.pieces * blockDim.x + threadIdx.x;
    const bool has_rows = group < shape.groups, has_column = has_rows && column < shape.row_words;
    const Strip strip = Strip::of(launch, group * shape.row_words + column, has_column);
    const RowSquares squares({shape.pieces, column / WARP}, group, has_rows);
    warm_up(launch);
    await_previous_kernel();

    uint64_t sums[ROWS];
    strip.load(launch.in, sums);
    auto normalise = [&](const Round &round) {
        if (!has_rows)
            return;
        InlinePatience patience{};
        uint64_t values[ROWS], weight = 0;
        Way::sum(round, patience, strip, sums, [&] {
            squares.prepare();
            strip.load(launch.norm.residual, values);
            if (has_column)
                weight = reinterpret_cast<const uint64_t *>(launch.norm.weight)[column];
        });
        float own[ROWS], factors[ROWS];
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            values[row] = add_words<Format>(sums[row], values[row]);
            own[row] = squares_in<Format>(values[row]);
        }
        squares.post(round, own);
        strip.store(launch.norm.new_residual, values);
        find_factors(round, patience, squares, factors);
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            values[row] = weighted<Format>(values[row], factors[row], weight);
        strip.store(launch.out, values);
    };
    run_simple_round(launch, Way::HOPS * packets_in(launch.slice_bytes), normalise, [&] {
        if (has_rows)
            squares.abstain();
    });
}

template <typename Format, typename Way>
DEVICE void normalise_in_clusters(const gpu_launch &launch)
{
    if constexpr (HAS_CLUSTERS)
        normalise_columns<Format, Way, ClusterSquares<Way::DEPTH>>(launch);
}
