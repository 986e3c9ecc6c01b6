/* All-reduce and reduce-scatter of large messages, through staging cells. Each block works with the
 * same block of every peer, on a chunk at a time: one piece of every slice. Three chunks are in a
 * pipeline:
 *
 *   scatter   chunk k: push each piece to its owner's cells
 *   wait      for the peers to have ended their last step, which they did during that scatter
 *   reduce    our piece of chunk k-1, into the output and into our own cell
 *   gather    chunk k-2: pull the others' pieces from their own cells
 *
 * Collectives other than the all-reduce leave parts of that out. A step writes one set of cells and
 * reads the set before. It writes before it waits, so there are three sets. */
#pragma once

#include "gpu/kernels/prims/reduce_ranks.cuh"
#include "gpu/kernels/prims/slice.cuh"

/* The flags by which a block keeps step with its twins. They count over the communicator's life. */
struct Steps {
    const Round &round;
    uint64_t ended;
    SpinWait spin;

    static DEVICE Steps resume(const Round &round)
    {
        return {round, round.header(round.rank()).steps[data_block()], {}};
    }

    /* The last warp handles the flags, and so copies nothing: a release stalls it for
     * microseconds. */
    static DEVICE WarpGroup workers()
    {
        WarpGroup all = WarpGroup::of_block();
        return {all.warp, all.warps > 1 ? all.warps - 1 : 1};
    }

    static DEVICE int first_peer()
    {
        return blockDim.x - 1 - threadIdx.x;
    }

    DEVICE void end_one()
    {
        __syncthreads();
        ended++;
        for (int peer = first_peer(); peer < round.size(); peer += blockDim.x) {
            if (peer != round.rank())
                store_release(&round.header(peer).flags[data_block()][round.rank()].value, ended);
            else
                round.header(peer).steps[data_block()] = ended;
        }
    }

    DEVICE bool await_peers()
    {
        bool gave_up = false;
        for (int peer = first_peer(); peer < round.size(); peer += blockDim.x) {
            const uint64_t *flag = &round.header(round.rank()).flags[data_block()][peer].value;
            /* Pairs with the release above. */
            while (peer != round.rank() && !gave_up && load_acquire(flag) < ended)
                gave_up = !spin.lasts(round, peer);
        }
        return !__syncthreads_or(gave_up);
    }
};

struct Chunk {
    const Round &round;
    uint64_t offset; /* in each slice */
    unsigned set;    /* of the cells that this step writes */

    /* Those before the first have wrapped round. */
    DEVICE bool exists() const
    {
        return offset < round.launch.slice_bytes;
    }

    DEVICE Slice piece(int owner) const
    {
        return slice_of(round.launch, owner)
            .part(offset, round.launch.piece_vectors * VECTOR_BYTES);
    }

    DEVICE char *cell(int holder, int sender, unsigned which) const
    {
        const gpu_geometry &geometry = round.geometry();
        uint32_t index = (which * geometry.blocks + data_block()) * round.size() + sender;
        return reinterpret_cast<char *>(&round.header(holder)) + geometry.staging_offset +
               uint64_t(index) * geometry.cell_vectors * VECTOR_BYTES;
    }

    DEVICE char *new_cell(int holder, int sender) const
    {
        return cell(holder, sender, set);
    }

    DEVICE const char *last_cell(int holder, int sender) const
    {
        return cell(holder, sender, set > 0 ? set - 1 : CELL_SETS - 1);
    }
};

struct Copy {
    char *to;
    const char *from;
    uint64_t bytes;
};

/* Makes the copy(peer) of every peer. Each rank starts at its right-hand neighbour, which spreads
 * the load over the links. */
template <Flow FLOW, typename Describe>
DEVICE void copy_pieces(const Round &round, Describe copy)
{
    unsigned count = round.size() - 1;
    unsigned segments = (round.launch.piece_vectors * VECTOR_BYTES - 1) / SEGMENT_BYTES + 1;
    WarpGroup warp_group = Steps::workers();
    for (unsigned item = warp_group.warp; item < count * segments && !warp_group.is_idle();
         item += warp_group.warps) {
        int rank = round.rank() + 1 + int(item % count);
        Copy whole = copy(rank < round.size() ? rank : rank - round.size());
        unsigned start = item / count * SEGMENT_BYTES;
        if (start < whole.bytes)
            copy_segment<FLOW>(whole.to + start, whole.from + start,
                               unsigned(smaller(SEGMENT_BYTES, whole.bytes - start)));
    }
}

DEVICE void scatter(const Chunk &chunk)
{
    const Round &round = chunk.round;
    copy_pieces<INWARD>(round, [&](int owner) {
        Slice piece = chunk.piece(owner);
        return Copy{chunk.new_cell(owner, round.rank()), piece.in, piece.bytes};
    });
}

/* From the peers' own cells, or from those that they have scattered to. */
DEVICE void gather(const Chunk &chunk, bool scattered)
{
    const Round &round = chunk.round;
    copy_pieces<OUTWARD>(round, [&](int sender) {
        Slice piece = chunk.piece(sender);
        return Copy{piece.out, chunk.last_cell(scattered ? round.rank() : sender, sender),
                    piece.bytes};
    });
}

/* Before the barrier that precedes reduce_piece. */
DEVICE void find_operands(const Chunk &chunk, Operands &operands)
{
    const int self = chunk.round.rank();
    for (int rank = Steps::first_peer(); rank < chunk.round.size(); rank += blockDim.x) {
        operands.sources[rank] = rank == self ? chunk.piece(self).in : chunk.last_cell(self, rank);
        operands.targets[rank] = chunk.piece(self).out;
    }
}

template <typename Format>
DEVICE void reduce_piece(const Chunk &chunk, const Operands &operands, bool shares)
{
    const Round &round = chunk.round;
    Slice piece = chunk.piece(round.rank());
    Vector *own_cell = reinterpret_cast<Vector *>(chunk.new_cell(round.rank(), round.rank()));
    reduce_stretch<Format>({&operands, round.size(), 1, shares ? own_cell : nullptr, piece.bytes,
                            Steps::workers(), true},
                           round.launch.op, are_aligned<Vector>(piece.in, piece.out, 0));
}

/* A step does early(this chunk, the last), waits, and does late(the last chunk, the one before
 * that). Each may be beyond the slices. There are `extra` steps after the one that sends the last
 * chunk. */
template <typename Early, typename Late>
DEVICE void run_pipeline(const Round &round, unsigned extra, Early early, Late late)
{
    const gpu_launch &launch = round.launch;
    const uint64_t piece = launch.piece_vectors * VECTOR_BYTES, stride = data_blocks() * piece;
    const uint64_t first = data_block() * piece;
    Steps steps = Steps::resume(round);
    unsigned set = unsigned(steps.ended % CELL_SETS);
    for (uint64_t offset = first;; offset += stride, set = (set + 1) % CELL_SETS) {
        early(Chunk{round, offset, set}, Chunk{round, offset - stride, set});
        if (offset > first) {
            if (!steps.await_peers())
                return;
            late(Chunk{round, offset - stride, set}, Chunk{round, offset - 2 * stride, set});
        }
        if (offset >= launch.slice_bytes + (extra - 1) * stride)
            return;
        steps.end_one();
    }
}

/* All-reduce and reduce-scatter. */
template <typename Format>
DEVICE void reduce_chunks(const Round &round, Operands &operands)
{
    bool gathers = kind_of(round.launch) != KIND_REDUCESCATTER;
    run_pipeline(
        round, gathers ? 2 : 1,
        [&](const Chunk &sent, const Chunk &reduced) {
            if (reduced.exists())
                find_operands(reduced, operands);
            if (sent.exists())
                scatter(sent);
        },
        [&](const Chunk &reduced, const Chunk &gathered) {
            if (reduced.exists())
                reduce_piece<Format>(reduced, operands, gathers);
            if (gathers && gathered.exists())
                gather(gathered, false);
        });
}
