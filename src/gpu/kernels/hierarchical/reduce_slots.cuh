/* The arithmetic of a hierarchical reduction, on one piece at a time. */
#pragma once

#include "gpu/kernels/prims/op_sync.cuh"
#include "gpu/kernels/prims/pack.cuh"

/* Member `index` of a span of hosts, which may wrap round, or of a host's ranks. */
DEVICE int member_of(gpu_span span, int index, int all)
{
    return span.first + index - (span.first + index >= all ? all : 0);
}

/* Where a piece is for each member of a span: in its slot, or for this rank in its own buffer. */
struct Places {
    char *const *slots;
    gpu_span span;
    int all;
    uint32_t offset;
    int own; /* or -1 */
    const char *own_place;

    DEVICE char *at(int index) const
    {
        const int member = member_of(span, index, all);
        return member == own ? const_cast<char *>(own_place) : slots[member] + offset;
    }
};

struct SlotReduction {
    Places sources, targets;
    const uint8_t *ranks; /* of the sources, for their scales */
    uint32_t bytes;
    int op, size;
    bool is_tree; /* of hosts; or else of a host's ranks, from left to right */
    bool takes_partials, gives_partials;
};

/* A thread's sums of DEPTH vectors, a block's width apart. The commonest reductions take several
 * at once, as a load may cross the PCIe bus; they are plain sums of whole, aligned vectors.
 *
 * A slot of partial sums has the first vector of every one, then the second, and so on, so that a
 * warp's accesses are contiguous. */
template <typename Format, int DEPTH>
struct SlotTile {
    static constexpr bool IS_COMMON = DEPTH > 1;
    using Reducer = Accumulator<Format, Vector, IS_COMMON>;
    static constexpr int PLANES = sizeof(Reducer) / VECTOR_BYTES;

    /* Of a tree of up to 2 << LEVELS hosts. A kernel whose threads had over 1 KiB of stack would
     * have the driver wait for the GPU, and take more memory. */
    static constexpr int LEVELS = IS_COMMON ? 4 : 7;
    static_assert(IS_COMMON || 2 << LEVELS >= GPU_MAX_COMM_RANKS, "for each binary digit");

    struct Partial {
        Vector planes[PLANES];
    };

    Reducer sums[DEPTH];

    /* Those beyond the end repeat the last, and are not stored. */
    static DEVICE uint32_t index_of(uint32_t first, int i, uint32_t vectors)
    {
        return first + i * blockDim.x < vectors ? first + i * blockDim.x : vectors - 1;
    }

    DEVICE void take_elements(const SlotReduction &r, int source, bool is_first, uint32_t first,
                              uint32_t vectors)
    {
        const char *from = r.sources.at(source);
        Vector loaded[DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            loaded[i] = IS_COMMON ? load_once(reinterpret_cast<const Vector *>(from) +
                                              index_of(first, i, vectors))
                                  : load_vector(from, r.bytes, first);
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            sums[i].take(r.op, is_first, scales() + (IS_COMMON ? 0 : r.ranks[source]), loaded[i]);
    }

    DEVICE void take_partials(const SlotReduction &r, int source, bool is_first, uint32_t first,
                              uint32_t vectors)
    {
        const Vector *from = reinterpret_cast<const Vector *>(r.sources.at(source));
        Partial loaded[DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH * PLANES; i++)
            loaded[i / PLANES].planes[i % PLANES] =
                load_once(from + i % PLANES * vectors + index_of(first, i / PLANES, vectors));
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            if (is_first)
                sums[i] = bits_as<Reducer>(loaded[i]);
            else
                sums[i].merge(r.op, bits_as<Reducer>(loaded[i]));
        }
    }

    DEVICE void merge_after(int op, const SlotTile &left)
    {
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            Reducer sum = left.sums[i];
            sum.merge(op, sums[i]);
            sums[i] = sum;
        }
    }

    DEVICE void give_partials(const SlotReduction &r, uint32_t first, uint32_t vectors) const
    {
#pragma unroll 1
        for (int target = 0; target < r.targets.span.count; target++) {
            Vector *to = reinterpret_cast<Vector *>(r.targets.at(target));
#pragma unroll
            for (int i = 0; i < DEPTH * PLANES; i++) {
                const uint32_t index = first + i / PLANES * blockDim.x;
                if (index < vectors)
                    store_cached(to + i % PLANES * vectors + index,
                                 bits_as<Partial>(sums[i / PLANES]).planes[i % PLANES]);
            }
        }
    }

    DEVICE void give_results(const SlotReduction &r, uint32_t first, uint32_t vectors)
    {
        Vector results[DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            results[i] = sums[i].finish(r.op, r.size);
#pragma unroll 1
        for (int target = 0; target < r.targets.span.count; target++) {
            char *to = r.targets.at(target);
#pragma unroll
            for (int i = 0; i < DEPTH; i++) {
                if (!IS_COMMON)
                    store_vector(to, r.bytes, first, results[i]);
                else if (first + i * blockDim.x < vectors)
                    store_cached(reinterpret_cast<Vector *>(to) + first + i * blockDim.x,
                                 results[i]);
            }
        }
    }
};

/* A tree takes its leaves in pairs. It keeps a stack of finished subtrees, which merge as the
 * digits of a binary counter carry. */
template <typename Tile, typename Take>
DEVICE Tile reduce_sources(const SlotReduction &r, Take take)
{
    const int all = r.sources.span.count;
    Tile stack[Tile::LEVELS], tile{};
#pragma unroll 1
    for (int source = 0, depth = 0;; source++) {
        take(tile, source, r.is_tree ? source % 2 == 0 : source == 0);
        const bool is_last = source == all - 1;
        if (!is_last && (!r.is_tree || source % 2 == 0))
            continue;
        for (int pairs = source / 2 + 1; depth > 0 && (is_last || pairs % 2 == 0); pairs /= 2)
            tile.merge_after(r.op, stack[--depth]);
        if (is_last)
            return tile;
        stack[depth++] = tile;
    }
}

template <typename Format, int DEPTH, bool MAY_TAKE_ELEMENTS, bool MAY_TAKE_PARTIALS>
RARELY void reduce_tiles(const SlotReduction &r)
{
    using Tile = SlotTile<Format, DEPTH>;
    const uint32_t vectors = (r.bytes + VECTOR_BYTES - 1) / VECTOR_BYTES;
    for (uint32_t first = threadIdx.x; first < vectors; first += DEPTH * blockDim.x) {
        Tile tile = reduce_sources<Tile>(r, [&](Tile &sums, int source, bool is_first) {
            if (!MAY_TAKE_ELEMENTS || (MAY_TAKE_PARTIALS && r.takes_partials))
                sums.take_partials(r, source, is_first, first, vectors);
            else
                sums.take_elements(r, source, is_first, first, vectors);
        });
        if (MAY_TAKE_ELEMENTS && r.gives_partials)
            tile.give_partials(r, first, vectors);
        else
            tile.give_results(r, first, vectors);
    }
}

template <typename Format>
DEVICE void reduce_slots_of(const SlotReduction &r)
{
    if constexpr (Format::IS_COMMON) {
        constexpr int LOADS = 4, PLANES = SlotTile<Format, 1>::PLANES;
        if (r.op == GYRE_SUM && r.sources.span.count <= 2 << SlotTile<Format, LOADS>::LEVELS &&
            are_aligned<Vector>(r.sources.own_place, r.targets.own_place, r.bytes))
            return r.takes_partials ? reduce_tiles<Format, LOADS / PLANES, false, true>(r)
                                    : reduce_tiles<Format, LOADS, true, false>(r);
    }
    reduce_tiles<Format, 1, true, true>(r);
}

/* For a whole block. */
RARELY void reduce_slots(int dtype, const SlotReduction &reduction)
{
    switch (dtype) {
#define CASE(constant, name, bytes)                                                                \
    case constant:                                                                                 \
        static_assert(sizeof(format_##name::Wide) ==                                               \
                          size_t(bytes) * PARTIAL_WIDTH(constant, bytes),                          \
                      "slots are cut for that");                                                   \
        return reduce_slots_of<format_##name>(reduction);
        DTYPES(CASE)
#undef CASE
    default:
        break;
    }
}
