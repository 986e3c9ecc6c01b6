/* Reducing a piece from every rank, wherever they are. */
#pragma once

#include "gpu/kernels/large/copy_pieces.cuh"
#include "gpu/kernels/prims/verbatim.cuh"

/* An owner's slice of each input, or the cells that it comes through. In shared memory. */
struct Operands {
    uint64_t bytes;
    uint32_t head;      /* before the first whole vector of the targets */
    bool has_vectors;   /* it is a sum that can go by those */
    bool is_misaligned; /* some source is, after the head */
    int source_count, target_count;
    int uncelled; /* the one source that is no cell; or -1, if none is one */
    char *kept;   /* one more target, a cell, which will be read again soon; or null */
    const char *sources[GPU_MAX_RANKS];
    char *targets[GPU_MAX_RANKS];
};

/* One piece of that. */
struct Reduction {
    const Operands &operands;
    Offsets offsets;
    uint32_t kept_offset;

    DEVICE int source_count() const
    {
        return operands.source_count;
    }

    DEVICE int target_count() const
    {
        return operands.target_count;
    }

    DEVICE const char *source(int rank) const
    {
        return operands.sources[rank] +
               offsets.of(operands.uncelled >= 0 && rank != operands.uncelled);
    }

    DEVICE char *target(int index) const
    {
        return operands.targets[index] + offsets.in_slice;
    }

    DEVICE void keep(uint32_t at, Vector result) const
    {
        if (operands.kept)
            store_cached(reinterpret_cast<Vector *>(operands.kept + (kept_offset + at)), result);
    }
};

/* Any reduction of any part. */
template <typename Format>
RARELY void reduce_plainly(Reduction reduction, uint32_t start, uint32_t bytes, int op,
                           WarpGroup group)
{
    for (uint32_t index = group.warp * WARP + threadIdx.x % WARP; index * VECTOR_BYTES < bytes;
         index += group.warps * WARP) {
        Accumulator<Format, Vector, false> accumulator{};
        for (int rank = 0; rank < reduction.source_count(); rank++)
            prefetch(reduction.source(rank) + start + index * VECTOR_BYTES);
        for (int rank = 0; rank < reduction.source_count(); rank++)
            accumulator.take(op, rank == 0, scales() + rank,
                             load_vector(reduction.source(rank) + start, bytes, index));
        Vector result = accumulator.finish(op, reduction.source_count());
        reduction.keep(start + index * VECTOR_BYTES, result);
        for (int target = 0; target < reduction.target_count(); target++)
            store_vector(reduction.target(target) + start, bytes, index, result);
    }
}

/* By one warp: a sum of fewer bytes than two vectors have. A lane takes an element. */
template <typename Format, typename Piece>
DEVICE void sum_elements(const Piece &reduction, uint32_t begin, uint32_t end)
{
    using Stored = typename Format::Stored;
#pragma unroll 1
    for (uint32_t at = begin + threadIdx.x % WARP * sizeof(Stored); at < end;
         at += WARP * sizeof(Stored)) {
        Accumulator<Format, uint32_t, true> sum{};
#pragma unroll 1
        for (int first = 0; first < reduction.source_count(); first += COPY_DEPTH) {
            Stored terms[COPY_DEPTH] = {};
#pragma unroll
            for (int i = 0; i < int(COPY_DEPTH) && first + i < reduction.source_count(); i++)
                terms[i] = *reinterpret_cast<const Stored *>(reduction.source(first + i) + at);
#pragma unroll
            for (int i = 0; i < int(COPY_DEPTH) && first + i < reduction.source_count(); i++)
                sum.take(GYRE_SUM, first + i == 0, nullptr, terms[i]);
        }
        const Stored result = Stored(sum.finish(GYRE_SUM, 0));
        if (reduction.operands.kept)
            *reinterpret_cast<Stored *>(reduction.operands.kept + (reduction.kept_offset + at)) =
                result;
#pragma unroll 1
        for (int target = 0; target < reduction.target_count(); target++)
            *reinterpret_cast<Stored *>(reduction.target(target) + at) = result;
    }
}

/* For the control warp: the bytes before or after a sum's vectors. */
template <typename Format>
DEVICE void sum_edge(const Reduction &reduction, uint32_t begin, uint32_t end)
{
    if constexpr (Format::IS_COMMON)
        sum_elements<Format>(reduction, begin, end);
    else
        reduce_plainly<Format>(reduction, begin, end - begin, GYRE_SUM, {0, 1});
}

/* Whole vectors. A thread has COPY_DEPTH loads in flight: those of BATCH ranks, for as many vectors
 * as that allows. With more than one vector, there are no more than BATCH ranks. Misaligned loads
 * take more registers, so there it has one vector. */
template <typename Format, int BATCH, bool ALIGNED = true, typename Piece>
DEVICE void sum_vectors(const Piece &reduction, uint32_t begin, uint32_t end)
{
    constexpr int WAYS = ALIGNED ? COPY_DEPTH / BATCH : 1;
    const uint32_t stride = workers().warps * WARP * VECTOR_BYTES;
    const int sources = reduction.source_count();
#pragma unroll 1
    for (uint32_t at = begin + threadIdx.x * VECTOR_BYTES; at < end; at += WAYS * stride) {
        Accumulator<Format, Vector, true> accumulator{};
#pragma unroll 1
        for (int first = 0; first < (WAYS > 1 ? 1 : sources); first += BATCH) {
            Vector vectors[WAYS][BATCH] = {};
#pragma unroll
            for (int i = 0; i < BATCH && first + i < sources; i++) {
                const char *start = reduction.source(first + i) + at;
#pragma unroll
                for (int way = 0; way < WAYS; way++) {
                    if (!ALIGNED)
                        vectors[way][i] = load_misaligned(start);
                    else if (at + way * stride < end)
                        vectors[way][i] =
                            load_once(reinterpret_cast<const Vector *>(start + way * stride));
                }
            }
#pragma unroll
            for (int way = 0; way < WAYS && at + way * stride < end; way++) {
#pragma unroll
                for (int i = 0; i < BATCH && first + i < sources; i++)
                    accumulator.take(GYRE_SUM, first + i == 0, nullptr, vectors[way][i]);
                if (first + BATCH < sources)
                    continue;
                const Vector result = accumulator.finish(GYRE_SUM, 0);
                const uint32_t to = at + way * stride;
                reduction.keep(to, result);
#pragma unroll 1
                for (int target = 0; target < reduction.target_count(); target++)
                    store_once(reinterpret_cast<Vector *>(reduction.target(target) + to), result);
            }
        }
    }
}

/* Only the dtypes of models get code for each batch. */
template <typename Format, typename Piece>
DEVICE void sum_aligned(const Piece &reduction, uint32_t begin, uint32_t end)
{
    if constexpr (IS_COPY<Format>)
        sum_vectors<Format, 1>(reduction, begin, end);
    else if (Format::IS_COMMON && reduction.source_count() <= 2)
        sum_vectors<Format, Format::IS_COMMON ? 2 : COPY_DEPTH>(reduction, begin, end);
    else if (Format::IS_COMMON && reduction.source_count() <= 4)
        sum_vectors<Format, Format::IS_COMMON ? 4 : COPY_DEPTH>(reduction, begin, end);
    else
        sum_vectors<Format, COPY_DEPTH>(reduction, begin, end);
}

/* For the whole block. The few bytes round the vectors are the control warp's. */
template <typename Format>
DEVICE void reduce_piece(const Reduction &reduction, uint32_t piece, int op)
{
    const Operands &operands = reduction.operands;
    const int64_t left = int64_t(operands.bytes - reduction.offsets.in_slice);
    if (left <= 0)
        return;
    const uint32_t bytes = uint32_t(smaller(left, piece));
    const uint32_t head = operands.head < bytes ? operands.head : bytes;
    const int64_t safe = left - (operands.is_misaligned ? MISALIGNED_OVERHANG : 0);
    const int body = int(safe < bytes ? safe : bytes) - int(head);
    const uint32_t end = head + (body > 0 ? body & -VECTOR_BYTES : 0);
    if (!workers().is_idle() && !operands.has_vectors)
        reduce_plainly<Format>(reduction, 0, bytes, op, workers());
    else if (!workers().is_idle() && !operands.is_misaligned)
        sum_aligned<Format>(reduction, head, end);
    else if (!workers().is_idle() && Format::IS_COMMON)
        sum_vectors<Format, Format::IS_COMMON ? 4 : COPY_DEPTH, !Format::IS_COMMON>(reduction, head,
                                                                                    end);
    if (is_control_warp() && operands.has_vectors && end < bytes)
        sum_edge<Format>(reduction, end, bytes);
    if (is_control_warp() && head > 0)
        sum_edge<Format>(reduction, 0, head);
}
