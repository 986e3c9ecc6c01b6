/* A residual add and RMSNorm of bf16, as a server would write it: a block for each token, loads of
 * 16 bytes that are all in flight at once, one barrier, and the row kept in registers. */
#pragma once

#include "arguments.h"

struct alignas(16) Pairs {
    uint32_t pairs[UNFUSED_ELEMENTS / 2];
};

using Share = Pairs[UNFUSED_KEPT];

DEVICE float low_of(uint32_t pair)
{
    return float_of(pair << 16);
}

DEVICE float high_of(uint32_t pair)
{
    return float_of(pair & 0xffff0000);
}

DEVICE void load_share(Share &share, const Pairs *row, uint32_t first, uint32_t vectors)
{
#pragma unroll
    for (uint32_t i = 0, at = first; i < UNFUSED_KEPT; i++, at += blockDim.x)
        share[i] = at < vectors ? row[at] : Pairs{};
}

DEVICE void store_share(const Share &share, Pairs *row, uint32_t first, uint32_t vectors)
{
#pragma unroll
    for (uint32_t i = 0, at = first; i < UNFUSED_KEPT; i++, at += blockDim.x) {
        if (at < vectors)
            row[at] = share[i];
    }
}

/* Sets each pair of `values` to combine(that pair, the same one of `others`). */
template <typename Combine>
DEVICE void combine_pairs(Share &values, const Share &others, Combine combine)
{
#pragma unroll
    for (int i = 0; i < UNFUSED_KEPT; i++) {
#pragma unroll
        for (int j = 0; j < UNFUSED_ELEMENTS / 2; j++)
            values[i].pairs[j] = combine(values[i].pairs[j], others[i].pairs[j]);
    }
}

DEVICE void add_and_normalise_row(const unfused_arguments &arguments)
{
    const uint32_t vectors = arguments.vectors, stride = blockDim.x * UNFUSED_KEPT;
    const uint64_t row = uint64_t(blockIdx.x) * vectors;
    Pairs *out = static_cast<Pairs *>(arguments.out) + row;
    Pairs *new_residual = static_cast<Pairs *>(arguments.new_residual) + row;
    const Pairs *residual = static_cast<const Pairs *>(arguments.residual) + row;
    const Pairs *weight = static_cast<const Pairs *>(arguments.weight);

    Share weights, values = {};
    load_share(weights, weight, threadIdx.x, vectors); /* no kernel writes them */
    take_over_from_previous_kernel();

    float squares = 0;
    for (uint32_t first = threadIdx.x; first < vectors; first += stride) {
        Share residuals;
        load_share(values, out, first, vectors);
        load_share(residuals, residual, first, vectors);
        combine_pairs(values, residuals, [&](uint32_t a, uint32_t b) {
            uint32_t sum = pair_of(low_of(a) + low_of(b), high_of(a) + high_of(b));
            squares += low_of(sum) * low_of(sum) + high_of(sum) * high_of(sum);
            return sum;
        });
        store_share(values, new_residual, first, vectors);
    }

    float mean = sum_over_block(squares) / float(vectors * UNFUSED_ELEMENTS);
    float factor = inverse_root(mean + arguments.epsilon);
    for (uint32_t first = threadIdx.x; first < vectors; first += stride) {
        if (vectors > stride) { /* the row was too long to keep */
            load_share(values, new_residual, first, vectors);
            load_share(weights, weight, first, vectors);
        }
        combine_pairs(values, weights, [&](uint32_t a, uint32_t b) {
            return pair_of(low_of(a) * factor * low_of(b), high_of(a) * factor * high_of(b));
        });
        store_share(values, out, first, vectors);
    }
}
