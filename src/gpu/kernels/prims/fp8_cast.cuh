/* The cast to FP8 with a scale, which must give the same bits as core/reduce/quantise.c. */
#pragma once

#include "base/fp8_cast.h"
#include "gpu/kernels/prims/reduce.cuh"

/* The values that make one Pack of FP8. */
template <typename Format, typename Pack>
struct CastTile {
    using Stored = typename Format::Stored;
    static constexpr unsigned COUNT = sizeof(Pack), VECTORS = COUNT * sizeof(Stored) / VECTOR_BYTES;

    Stored values[COUNT];

    static DEVICE CastTile load(const char *tiles, uint32_t index)
    {
        struct {
            Vector at[VECTORS];
        } loaded;
#pragma unroll
        for (unsigned i = 0; i < VECTORS; i++)
            loaded.at[i] =
                load_cached(reinterpret_cast<const Vector *>(tiles) + index * VECTORS + i);
        return bits_as<CastTile>(loaded);
    }

    /* Of its magnitudes and that one. */
    DEVICE float largest(float so_far = FP8_LEAST_MAGNITUDE) const
    {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++) {
            const float magnitude = fabsf(Format::widen(values[i]));
            so_far = magnitude > so_far ? magnitude : so_far;
        }
        return so_far;
    }

    DEVICE Pack cast(float scale) const
    {
        struct {
            uint8_t at[COUNT];
        } bytes;
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++)
            bytes.at[i] = format_f8e4m3::narrow(Format::widen(values[i]) / scale);
        return bits_as<Pack>(bytes);
    }
};

/* For a whole block. Does emit(group, vector's place in it, vector, scale) for each vector that so
 * many groups make. A few neighbouring lanes share a group. */
template <typename Format, typename Emit>
DEVICE void cast_groups(const char *in, uint32_t groups, Emit emit)
{
    using Tile = CastTile<Format, Vector>;
    constexpr uint32_t TILES = GYRE_FP8_GROUP / Tile::COUNT, LANES = WARP < TILES ? WARP : TILES;
    constexpr uint32_t EACH = TILES / LANES;
    const uint32_t place = threadIdx.x % LANES * EACH, stride = blockDim.x / LANES;
    for (uint32_t first = threadIdx.x / WARP * (WARP / LANES); first < groups; first += stride) {
        const uint32_t group = first + threadIdx.x % WARP / LANES;
        if (group + 2 * stride < groups)
            prefetch(in + ((group + 2 * stride) * TILES + place) * sizeof(Tile));
        Tile tiles[EACH];
        float largest = FP8_LEAST_MAGNITUDE;
#pragma unroll
        for (uint32_t i = 0; i < EACH; i++) {
            tiles[i] = Tile::load(in, (group < groups ? group : first) * TILES + place + i);
            largest = tiles[i].largest(largest);
        }
        const float scale = max_over_lanes<LANES>(largest) / FP8_LARGEST;
#pragma unroll
        for (uint32_t i = 0; i < EACH && group < groups; i++)
            emit(group, place + i, tiles[i].cast(scale), scale);
    }
}
