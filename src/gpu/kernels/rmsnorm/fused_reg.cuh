/* The all-reduce with RMSNorm, at its quickest. A thread has a few columns of one row, and keeps
 * them in registers from the input to the output; struct gpu_tiling says which. */
#pragma once

#include "gpu/kernels/allreduce/ll_reg.cuh"
#include "gpu/kernels/rmsnorm/squares.cuh"

/* A thread that gives up or lacks a row goes on with what it has, so that all meet at the barriers.
 */
template <typename Format, typename Way, template <int> class RowSquares>
DEVICE void normalise_columns(const gpu_launch &launch)
{
    constexpr int DEPTH = Way::DEPTH;
    warm_up(launch);
    const gpu_tiling &tiling = launch.tiling;
    const uint32_t skipped = RowSquares<DEPTH>::blocks_without_rows();
    const ThreadPos pos = ThreadPos::of(tiling, uint32_t(launch.norm.tokens), skipped);
    const bool block_has_rows = blockIdx.x >= skipped;
    const Way way(launch, pos);
    const RowSquares<DEPTH> squares(tiling, pos, way.column);
    if (block_has_rows)
        squares.open();
    await_previous_kernel();

    const Entrance entrance(launch, Way::HOPS * ll_packets_in(launch.slice_bytes));
    uint64_t sums[DEPTH];
    way.reg_tile.load(launch.in, sums);
    auto normalise = [&](const Round &round) {
        if (!block_has_rows)
            return;
        WarpSpinWait spin{};
        uint64_t values[DEPTH], weights[DEPTH];
        /* Any will do for a word beyond the row. */
        auto weight = [&](int i) {
            const uint32_t column = way.column + i * tiling.span.value;
            return reinterpret_cast<const uint64_t *>(launch.norm.weight) +
                   (column < tiling.row_words ? column : tiling.row_words - 1);
        };
        way.sum(round, spin, sums, [&] {
            squares.prepare();
            way.reg_tile.load(launch.norm.residual, values);
#pragma unroll
            for (int i = 0; i < DEPTH; i++)
                prefetch(weight(i)); /* into the cache, as registers are short */
        });
        float own[DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            values[i] = add_words<Format>(sums[i], values[i]);
            own[i] = squares_in<Format>(values[i]);
        }
        squares.post(round, own);
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            weights[i] = *weight(i);
        way.reg_tile.store(launch.norm.new_residual, values);
        const float factor = factor_for(launch.norm, squares.total(round, spin));
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            values[i] = weighted<Format>(launch.norm, values[i], factor, weights[i]);
        way.reg_tile.store(launch.out, values);
        if (!launch.casts_words)
            return;
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            if (way.reg_tile.has(i))
                cast_word<Format>(launch.norm, way.reg_tile.at(i), values[i]);
        }
    };
    run_simple_round(launch, entrance, normalise, [&] {
        if (block_has_rows)
            squares.abstain();
    });
}

template <typename Format, typename Way>
DEVICE void normalise_in_clusters(const gpu_launch &launch)
{
    if constexpr (HAS_CLUSTERS)
        normalise_columns<Format, Way, ClusterSquares>(launch);
}
