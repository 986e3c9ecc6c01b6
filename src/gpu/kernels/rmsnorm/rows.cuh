/* The residual add and RMSNorm that follow an all-reduce, by docs/numerics.md, as a kernel of their
 * own. A block takes a row at a time, and a warp a stretch of it. The squares add as one tree of
 * neighbours, so the way in which a row is divided changes no bit. */
#pragma once

#include "gpu/kernels/prims/op_sync.cuh"
#include "gpu/kernels/prims/pack.cuh"
#include "gpu/kernels/rmsnorm/cast.cuh"

constexpr unsigned STRETCH_WORDS = ROW_BATCH * WARP;

using Batch = uint64_t[ROW_BATCH];

/* A row of each of the caller's buffers. If WHOLE, its words are whole and aligned. */
template <bool WHOLE>
struct Row {
    uint64_t offset;
    uint32_t bytes;

    DEVICE uint32_t words() const
    {
        return (bytes + 7) / 8;
    }

    DEVICE void load(const char *row, uint32_t first, Batch &batch) const
    {
#pragma unroll
        for (uint32_t i = 0, index = first; i < ROW_BATCH; i++, index += WARP) {
            if (index >= words())
                batch[i] = 0;
            else
                batch[i] = WHOLE ? reinterpret_cast<const uint64_t *>(row)[index]
                                 : load_word(row, bytes, index);
        }
    }

    DEVICE void store(char *row, uint32_t first, const Batch &batch) const
    {
#pragma unroll
        for (uint32_t i = 0, index = first; i < ROW_BATCH; i++, index += WARP) {
            if (index < words() && WHOLE)
                reinterpret_cast<uint64_t *>(row)[index] = batch[i];
            else if (index < words())
                store_word(row, bytes, index, batch[i]);
        }
    }
};

template <typename Format>
DEVICE Accumulator<Format, uint64_t, true> widened(uint64_t word)
{
    Accumulator<Format, uint64_t, true> accumulator;
    accumulator.take(GYRE_SUM, true, nullptr, word);
    return accumulator;
}

template <int COUNT>
DEVICE float sum_as_tree(const float *values)
{
    if constexpr (COUNT == 1)
        return *values;
    else
        return sum_as_tree<COUNT / 2>(values) + sum_as_tree<COUNT / 2>(values + COUNT / 2);
}

template <typename Format>
DEVICE float squares_in(uint64_t word)
{
    auto accumulator = widened<Format>(word);
#pragma unroll
    for (float &value : accumulator.wide)
        value *= value;
    return sum_as_tree<accumulator.LANES>(accumulator.wide);
}

DEVICE float factor_for(const struct norm &norm, float squares)
{
    return 1 / sqrtf(squares / float(norm.hidden) + norm.epsilon);
}

template <typename Format>
DEVICE uint64_t weighted(const struct norm &norm, uint64_t value, float factor, uint64_t weights)
{
    auto accumulator = widened<Format>(value), weight = widened<Format>(weights);
#pragma unroll
    for (int lane = 0; lane < accumulator.LANES; lane++)
        accumulator.wide[lane] =
            accumulator.wide[lane] * factor * (weight.wide[lane] + norm.weight_offset);
    return accumulator.finish(GYRE_SUM, 0);
}

DEVICE float *stretch_squares()
{
    __shared__ float of_stretch[NORM_MAX_HIDDEN * sizeof(float) / 8 / STRETCH_WORDS];
    return of_stretch;
}

/* For the whole block. */
DEVICE float sum_stretches(uint32_t count)
{
    float *squares = stretch_squares();
    uint32_t step = 1;
    for (; count > WARP * step; step *= 2) {
        for (uint32_t i = 2 * step * threadIdx.x; i + step < count; i += 2 * step * blockDim.x)
            squares[i] += squares[i + step];
        __syncthreads();
    }
    uint32_t own = threadIdx.x % WARP * step;
    return sum_over_warp(own < count ? squares[own] : 0);
}

/* The sums are in the output. */
template <typename Format, bool WHOLE>
DEVICE void normalise_row(const struct norm &norm, char *out, Row<WHOLE> row)
{
    const uint32_t lane = threadIdx.x % WARP, start = threadIdx.x / WARP * STRETCH_WORDS;
    const uint32_t stride = blockDim.x * ROW_BATCH;
    Batch values = {};
#pragma unroll 1
    for (uint32_t at = start; at < row.words(); at += stride) {
        Batch sums;
        float squares[ROW_BATCH];
        row.load(out + row.offset, at + lane, sums);
        row.load(norm.residual + row.offset, at + lane, values);
        if (at + lane * ROW_BATCH < row.words()) /* into the cache, as registers are short */
            prefetch(norm.weight + 8 * (at + lane * ROW_BATCH));
#pragma unroll
        for (int i = 0; i < ROW_BATCH; i++) {
            values[i] = add_words<Format>(sums[i], values[i]);
            squares[i] = sum_over_warp(squares_in<Format>(values[i]));
        }
        row.store(norm.new_residual + row.offset, at + lane, values);
        if (lane == 0)
            stretch_squares()[at / STRETCH_WORDS] = sum_as_tree<ROW_BATCH>(squares);
    }
    __syncthreads();

    Batch weights;
    row.load(norm.weight, start + lane, weights);
    float factor =
        factor_for(norm, sum_stretches((row.words() + STRETCH_WORDS - 1) / STRETCH_WORDS));
#pragma unroll 1
    for (uint32_t at = start; at < row.words(); at += stride) {
        if (row.words() > stride) { /* else both are at hand */
            row.load(norm.new_residual + row.offset, at + lane, values);
            row.load(norm.weight, at + lane, weights);
        }
#pragma unroll
        for (int i = 0; i < ROW_BATCH; i++)
            values[i] = weighted<Format>(norm, values[i], factor, weights[i]);
        row.store(out + row.offset, at + lane, values);
    }
}

/* It waits for nothing, and leaves the poison of a sum that has failed. Unless it NORMALISES, the
 * fused kernel has done all but the cast. */
template <typename Format, bool WHOLE, bool NORMALISES = true>
DEVICE void normalise_rows(const gpu_launch &launch)
{
    const struct norm &norm = launch.norm;
    const gpu_control &control = *launch.route.control;
    const uint32_t bytes = norm.hidden * sizeof(typename Format::Stored);
    auto fetch_early = [&](uint64_t token) {
        const uint32_t at = threadIdx.x * ROW_BATCH * 8;
        if (token < norm.tokens && at < bytes) {
            prefetch(launch.out + token * bytes + at);
            if (NORMALISES)
                prefetch(norm.residual + token * bytes + at);
        }
    };
    fetch_early(blockIdx.x);
    if (load_relaxed(&control.poisoned))
        return;
#pragma unroll 1
    for (uint64_t token = blockIdx.x; token < norm.tokens; token += gridDim.x) {
        fetch_early(token + gridDim.x);
        if (token > blockIdx.x)
            __syncthreads(); /* the last row's squares have been read */
        if (NORMALISES)
            normalise_row<Format>(norm, launch.out, Row<WHOLE>{token * bytes, bytes});
        if (norm.fp8_group) {
            __syncthreads();
            cast_row<Format>(launch, token);
        }
    }
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0)
        DeviceRing{launch.route, TRAFFIC_COLLECTIVES}.write(
            load_relaxed(&control.round_counter) >> ROUND_SHIFT, TIMING_ENDED, nanoseconds());
}
