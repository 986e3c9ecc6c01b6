/* The sums of squares of rows that several warps share. A warp has a part of its row for each word
 * of its threads, and each block of the row gets all the parts. The three variants work alike: all
 * threads of a block with rows call open(), and then either prepare(), post() and total(); or
 * abstain(). */
#pragma once

#include "gpu/kernels/allreduce/ll_reg.cuh"
#include "gpu/kernels/rmsnorm/rows.cuh"

#include <gpu/kernels/prims/cluster.cuh>

/* So many lanes add up a row's parts, each one group of them or a few. The others do as they do. */
constexpr unsigned READERS = WARP < 8 ? WARP : 8;
constexpr unsigned FEWEST_SLOTS = MOST_PARTS / 4;

struct alignas(VECTOR_BYTES) PartGroup {
    static constexpr int COUNT = FEWEST_SLOTS / READERS;

    float parts[COUNT];

    DEVICE float total() const
    {
        const PartGroup copy = *this; /* in one load */
        return sum_as_tree<COUNT>(copy.parts);
    }
};

template <int DEPTH>
struct Squares {
    uint32_t parts;      /* of a row */
    uint32_t first_part; /* this warp's */
    uint32_t part_stride;
    float *slots; /* the row's, in shared memory: its parts, then zeros up to a power of two */
    const PartGroup *share;

    /* The block has `threads` for the row, which is its `index`th. There must be a barrier between
     * this and sum_slots(). */
    DEVICE Squares(const gpu_tiling &tiling, uint32_t column, uint32_t index, uint32_t threads)
        : parts(DEPTH * tiling.row_threads.value / WARP), first_part(column / WARP),
          part_stride(tiling.span.value / WARP)
    {
        __shared__ PartGroup of_rows[BLOCK_THREADS / 32 * READERS];
        const uint32_t groups = parts <= FEWEST_SLOTS ? 1 : parts <= 2 * FEWEST_SLOTS ? 2 : 4;
        PartGroup *row = of_rows + index * groups * READERS;
        slots = reinterpret_cast<float *>(row);
        share = row + threadIdx.x % READERS * groups;
#pragma unroll 1
        for (uint32_t slot = parts + threadIdx.x - index * threads; slot < groups * FEWEST_SLOTS;
             slot += threads)
            slots[slot] = 0;
    }

    /* The one that compares the descriptors. */
    static DEVICE uint32_t blocks_without_rows()
    {
        return 1;
    }

    DEVICE void open() const
    {
    }

    DEVICE void prepare() const
    {
    }

    DEVICE void abstain() const
    {
    }

    /* Has a lane do deliver(block, part, its sum) for each of this warp's parts and BLOCKS. */
    template <unsigned BLOCKS, typename Deliver>
    DEVICE void for_each_part(const float (&squares)[DEPTH], Deliver deliver) const
    {
#pragma unroll
        for (unsigned first = 0; first < DEPTH * BLOCKS; first += WARP) {
            const unsigned task = first + threadIdx.x % WARP, word = task % DEPTH;
            const float sum = sum_one_over_warp(squares, word);
            if (task < DEPTH * BLOCKS)
                deliver(task / DEPTH, first_part + word * part_stride, sum);
        }
    }

    DEVICE float sum_slots() const
    {
        float sum = share[0].total();
        if (parts > FEWEST_SLOTS)
            sum += share[1].total();
        if (parts > 2 * FEWEST_SLOTS)
            sum += share[2].total() + share[3].total();
        return sum_over_warp(sum, 1, READERS);
    }
};

/* Where a block has whole rows. */
template <int DEPTH>
struct BlockSquares : Squares<DEPTH> {
    DEVICE BlockSquares(const gpu_tiling &tiling, ThreadPos /*pos*/, uint32_t column)
        : Squares<DEPTH>(tiling, column, quotient(threadIdx.x, tiling.row_threads),
                         tiling.row_threads.value)
    {
    }

    DEVICE void post(const Round & /*round*/, const float (&squares)[DEPTH]) const
    {
        this->template for_each_part<1>(
            squares, [&](uint32_t, uint32_t part, float sum) { this->slots[part] = sum; });
    }

    DEVICE float total(const Round & /*round*/, WarpSpinWait & /*spin*/) const
    {
        __syncthreads();
        return this->sum_slots();
    }
};

/* Straight into the shared memory of each of a cluster's blocks. */
template <int DEPTH>
struct ClusterSquares : Squares<DEPTH> {
    uint32_t row_threads;

    DEVICE ClusterSquares(const gpu_tiling &tiling, ThreadPos /*pos*/, uint32_t column)
        : Squares<DEPTH>(tiling, column, 0, blockDim.x), row_threads(tiling.row_threads.value)
    {
    }

    /* The whole of the first cluster. */
    static DEVICE uint32_t blocks_without_rows()
    {
        return cluster_blocks();
    }

    DEVICE void open() const
    {
        open_cluster_slot(this->parts);
    }

    DEVICE void prepare() const
    {
        await_open_cluster_slots();
    }

    DEVICE void post(const Round & /*round*/, const float (&squares)[DEPTH]) const
    {
        send(squares);
    }

    DEVICE float total(const Round & /*round*/, WarpSpinWait & /*spin*/) const
    {
        await_cluster_slot();
        return this->sum_slots();
    }

    /* The other blocks may wait for this one's parts, and it must not end before theirs are in. */
    DEVICE void abstain() const
    {
        await_open_cluster_slots();
        send({});
        await_cluster_slot();
    }

    DEVICE void send(const float (&squares)[DEPTH]) const
    {
        auto deliver = [&](uint32_t block, uint32_t part, float sum) {
            if (block * blockDim.x < row_threads)
                store_to_block(block, &this->slots[part], sum);
        };
        this->template for_each_part<MOST_PIECES>(squares, deliver);
    }
};

/* As packets in the rank's own LL buffer. */
template <int DEPTH>
struct LlSquares : Squares<DEPTH> {
    uint32_t start; /* the place of the row's first part */

    DEVICE LlSquares(const gpu_tiling &tiling, ThreadPos pos, uint32_t column)
        : Squares<DEPTH>(tiling, column, 0, blockDim.x), start(pos.row * this->parts)
    {
    }

    DEVICE void post(const Round &round, const float (&squares)[DEPTH]) const
    {
        this->template for_each_part<1>(squares, [&](uint32_t, uint32_t part, float sum) {
            store_ll_packet(round.kept(start + part), round.wrap(bits_as<uint32_t>(sum)));
        });
    }

    DEVICE float total(const Round &round, WarpSpinWait &spin) const
    {
        bool lasts = true;
#pragma unroll 1
        for (uint32_t part = threadIdx.x; lasts && any_lane(part < this->parts);
             part += blockDim.x) {
            uint64_t sum[1] = {};
            lasts = await_ll_packets(
                Observer{round, Observer::NEVER}, spin, sum,
                [&](int) { return part < this->parts; },
                [&](int) { return round.kept(start + part); }, [&](int) { return round.rank(); });
            if (part < this->parts)
                this->slots[part] = bits_as<float>(uint32_t(sum[0]));
        }
        __syncthreads();
        return this->sum_slots();
    }
};
