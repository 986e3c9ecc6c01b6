/* The FP8 copy of an RMSNorm's output. */
#pragma once

#include "gpu/kernels/prims/fp8_cast.cuh"

/* For a whole block, which has passed a barrier since it wrote the row. */
template <typename Format>
RARELY void cast_row(const gpu_launch &launch, uint64_t token)
{
    using Tile = CastTile<Format, Vector>;
    const struct norm &norm = launch.norm;
    const char *row = launch.out + token * norm.hidden * sizeof(typename Format::Stored);
    Vector *out = reinterpret_cast<Vector *>(norm.fp8_out + token * norm.hidden);
    if (norm.fp8_group == GYRE_FP8_GROUP) {
        const uint32_t groups = norm.hidden / GYRE_FP8_GROUP;
        cast_groups<Format>(row, groups,
                            [&](uint32_t group, uint32_t place, Vector vector, float scale) {
                                out[group * (GYRE_FP8_GROUP / Tile::COUNT) + place] = vector;
                                if (place == 0)
                                    norm.fp8_scales[token * groups + group] = scale;
                            });
        return;
    }
    __shared__ float of_warp[BLOCK_THREADS / 32];
    float largest = FP8_LEAST_MAGNITUDE;
    for (uint32_t i = threadIdx.x; i < norm.hidden / Tile::COUNT; i += blockDim.x)
        largest = Tile::load(row, i).largest(largest);
    largest = max_over_lanes<WARP>(largest);
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = largest;
    __syncthreads();
    for (uint32_t warp = 0; warp < blockDim.x / WARP; warp++)
        largest = of_warp[warp] > largest ? of_warp[warp] : largest;
    const float scale = largest / FP8_LARGEST;
    for (uint32_t i = threadIdx.x; i < norm.hidden / Tile::COUNT; i += blockDim.x)
        out[i] = Tile::load(row, i).cast(scale);
    if (threadIdx.x == 0)
        norm.fp8_scales[token] = scale;
}

/* For all lanes of a warp whose words of the output are one group. */
template <typename Format>
DEVICE void cast_word(const struct norm &norm, uint32_t index, uint64_t word)
{
    if constexpr (WARP * sizeof word == GYRE_FP8_GROUP * sizeof(typename Format::Stored)) {
        const auto tile = bits_as<CastTile<Format, uint32_t>>(word);
        const float scale = max_over_lanes<WARP>(tile.largest()) / FP8_LARGEST;
        reinterpret_cast<uint32_t *>(norm.fp8_out)[index] = tile.cast(scale);
        if (index % WARP == 0)
            norm.fp8_scales[index / WARP] = scale;
    }
}
