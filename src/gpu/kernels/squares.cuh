/* The sums of squares of rows that several blocks share. Each warp has a part of each row, and
 * every block gets all the parts. The two ways of it work alike: all threads construct one, and
 * then call either prepare(), post() and, by whole warps, total(); or abstain(). */
#pragma once

#include "gpu/kernels/norm.cuh"

#include <gpu/kernels/cluster.cuh>

constexpr unsigned MOST_PARTS = MOST_PIECES * BLOCK_THREADS / 32;

/* A lane's share of a row's parts. */
struct alignas(VECTOR_BYTES) Parts {
    static constexpr int COUNT = MOST_PARTS / WARP;

    float values[COUNT];

    static DEVICE unsigned first()
    {
        return threadIdx.x % WARP * COUNT;
    }

    DEVICE float total(uint32_t parts)
    {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            values[i] = first() + i < parts ? values[i] : 0;
        return sum_over_warp(sum_as_tree<COUNT>(values));
    }
};

template <int ROWS>
DEVICE Parts (&shared_parts())[ROWS][WARP]
{
    __shared__ Parts of_row[ROWS][WARP];
    return of_row;
}

struct Squares {
    uint32_t pieces; /* the blocks that share the rows */
    uint32_t part;   /* this warp's */

    DEVICE uint32_t parts() const
    {
        return pieces * (blockDim.x / WARP);
    }

    template <int ROWS>
    DEVICE float *slot(unsigned row) const
    {
        return reinterpret_cast<float *>(shared_parts<ROWS>()[row]) + part;
    }
};

/* Straight into each block's shared memory. */
template <int ROWS>
struct ClusterSquares : Squares {
    static constexpr bool IS_NEAR = true;

    DEVICE ClusterSquares(Squares squares, uint32_t /*group*/, bool has_rows) : Squares(squares)
    {
        if (has_rows)
            open_mailbox(ROWS * parts());
    }

    DEVICE void prepare() const
    {
        await_open_mailboxes();
    }

    DEVICE void post(const Round & /*round*/, const float (&squares)[ROWS]) const
    {
        send(squares);
    }

    DEVICE float total(const Round & /*round*/, InlinePatience & /*patience*/, uint32_t row) const
    {
        await_mail();
        return Parts(shared_parts<ROWS>()[row][threadIdx.x % WARP]).total(parts());
    }

    /* The other blocks may wait for this one's parts, and it must not end before theirs are in. */
    DEVICE void abstain() const
    {
        await_open_mailboxes();
        send({});
        await_mail();
    }

    DEVICE void send(const float (&squares)[ROWS]) const
    {
#pragma unroll
        for (unsigned first = 0; first < ROWS * MOST_PIECES; first += WARP) {
            const unsigned task = first + threadIdx.x % WARP, row = task % ROWS;
            const float sum = sum_one_over_warp(squares, row);
            if (task / ROWS < pieces)
                mail(task / ROWS, slot<ROWS>(row), sum);
        }
    }
};

/* As packets in the rank's own inbox, unless one block has the whole row. */
template <int ROWS>
struct InboxSquares : Squares {
    static constexpr bool IS_NEAR = false;

    uint32_t start; /* the place of the first row's first part */

    DEVICE InboxSquares(Squares squares, uint32_t group, bool /*has_rows*/)
        : Squares(squares), start(group * ROWS * parts())
    {
    }

    DEVICE void prepare() const
    {
    }

    DEVICE void post(const Round &round, const float (&squares)[ROWS]) const
    {
#pragma unroll
        for (unsigned first = 0; first < ROWS; first += WARP) {
            const unsigned row = first + threadIdx.x % WARP;
            const float sum = sum_one_over_warp(squares, row % ROWS);
            if (row < ROWS && pieces == 1)
                *slot<ROWS>(row) = sum;
            else if (row < ROWS)
                store_packet(round.kept(start + row * parts() + part),
                             round.wrap(bits_as<uint32_t>(sum)));
        }
        if (pieces == 1)
            __syncthreads();
    }

    DEVICE float total(const Round &round, InlinePatience &patience, uint32_t row) const
    {
        Parts share = shared_parts<ROWS>()[row][threadIdx.x % WARP];
        for (bool arrived = pieces == 1; !arrived;) {
            arrived = true;
#pragma unroll
            for (unsigned i = 0, which = Parts::first(); i < Parts::COUNT; i++, which++) {
                packet p = which < parts() ? load_packet(round.kept(start + row * parts() + which))
                                           : round.wrap(0);
                arrived &= round.has_arrived(p);
                share.values[i] = bits_as<float>(uint32_t(p.low));
            }
            if (!arrived && !patience.lasts(Onlooker{round, false}, round.rank()))
                break;
        }
        return share.total(parts());
    }

    DEVICE void abstain() const
    {
    }
};
