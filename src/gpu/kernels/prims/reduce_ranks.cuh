/* Reducing a stretch of vectors from every rank, wherever they are. */
#pragma once

#include "gpu/kernels/prims/copy.cuh"
#include "gpu/kernels/prims/op_sync.cuh"
#include "gpu/kernels/prims/reduce.cuh"

/* In shared memory. */
struct Operands {
    const char *sources[GPU_MAX_RANKS]; /* by rank */
    char *targets[GPU_MAX_RANKS];
};

DEVICE Operands &shared_operands()
{
    __shared__ Operands operands;
    return operands;
}

struct Stretch {
    const Operands *operands;
    int sources, targets;
    Vector *kept; /* one more target, which will be read again soon; or null */
    uint64_t bytes;
    WarpGroup warp_group;
    bool staged; /* cells are in use, and the caches should keep those rather than the inputs */
};

/* Any reduction of any bytes. */
template <typename Format>
RARELY void reduce_plainly(Stretch stretch, int op)
{
    const WarpGroup &warp_group = stretch.warp_group;
    for (uint64_t index = warp_group.warp * WARP + threadIdx.x % WARP;
         index * VECTOR_BYTES < stretch.bytes; index += warp_group.warps * WARP) {
        Accumulator<Format, Vector, false> accumulator{};
        for (int rank = 0; rank < stretch.sources; rank++)
            accumulator.take(op, rank == 0, scales() + rank,
                             load_vector(stretch.operands->sources[rank], stretch.bytes, index));
        Vector result = accumulator.finish(op, stretch.sources);
        if (stretch.kept)
            stretch.kept[index] = result;
        for (int target = 0; target < stretch.targets; target++)
            store_vector(stretch.operands->targets[target], stretch.bytes, index, result);
    }
}

/* A sum of whole vectors. A thread has COPY_DEPTH loads in flight: those of BATCH ranks, for as
 * many vectors as that allows. With more than one vector, there are no more than BATCH ranks. */
template <typename Format, int BATCH>
RARELY void sum_vectors(Stretch stretch)
{
    constexpr int WAYS = COPY_DEPTH / BATCH;
    const Operands &operands = *stretch.operands;
    const uint64_t count = stretch.bytes / VECTOR_BYTES;
    for (uint64_t index = stretch.warp_group.warp * WAYS * WARP + threadIdx.x % WARP; index < count;
         index += stretch.warp_group.warps * WAYS * WARP) {
        const int left = int(smaller(count - index, WAYS * WARP));
        Accumulator<Format, Vector, true> accumulator{};
        for (int first = 0; first < (WAYS > 1 ? 1 : stretch.sources); first += BATCH) {
            Vector vectors[WAYS][BATCH] = {};
#pragma unroll
            for (int i = 0; i < BATCH && first + i < stretch.sources; i++) {
                const Vector *from =
                    reinterpret_cast<const Vector *>(operands.sources[first + i]) + index;
#pragma unroll
                for (int way = 0; way < WAYS; way++) {
                    if (way * int(WARP) < left)
                        vectors[way][i] =
                            stretch.staged ? load_once(from + way * WARP) : from[way * WARP];
                }
            }
#pragma unroll
            for (int way = 0; way < WAYS; way++) {
#pragma unroll
                for (int i = 0; i < BATCH; i++) {
                    if (first + i < stretch.sources)
                        accumulator.take(GYRE_SUM, first + i == 0, nullptr, vectors[way][i]);
                }
                if (first + BATCH < stretch.sources || way * int(WARP) >= left)
                    continue;
                Vector result = accumulator.finish(GYRE_SUM, 0);
                if (stretch.kept)
                    stretch.kept[index + way * WARP] = result;
#pragma unroll 1
                for (int target = 0; target < stretch.targets; target++)
                    store_once(reinterpret_cast<Vector *>(operands.targets[target]) + index +
                                   way * WARP,
                               result);
            }
        }
    }
}

/* `aligned` says that all the operands are. Only the dtypes of models get code for each batch. */
template <typename Format>
DEVICE void reduce_stretch(const Stretch &stretch, int op, bool aligned)
{
    if (stretch.warp_group.is_idle())
        return;
    if (op != GYRE_SUM || !aligned || stretch.bytes % VECTOR_BYTES)
        return reduce_plainly<Format>(stretch, op);
    if constexpr (Format::IS_COMMON) {
        if (stretch.sources <= 2)
            return sum_vectors<Format, 2>(stretch);
        if (stretch.sources <= 4)
            return sum_vectors<Format, 4>(stretch);
    }
    sum_vectors<Format, COPY_DEPTH>(stretch);
}
