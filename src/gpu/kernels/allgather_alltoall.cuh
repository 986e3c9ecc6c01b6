/* All-gather and all-to-all within one P2P domain, from the parts of the all-reduces. */
#pragma once

#include "gpu/kernels/allreduce/ll.cuh"
#include "gpu/kernels/allreduce/staged.cuh"

template <typename Access>
DEVICE void move_slices(const Round &round, Access words, uint32_t ll_packets)
{
    SpinWait spin{};
    push_slices(round, words, ll_packets);
    collect_slices(round, words, spin, 0, ll_packets, true);
}

/* Small ones, by LL packets. */
DEVICE void move_ll_packets(const gpu_launch &launch)
{
    uint32_t ll_packets = ll_packets_in(launch.slice_bytes);
    run_round(launch, ll_packets, [&](const Round &round) {
        if (is_quick(launch))
            move_slices(round, Words<true>{launch}, ll_packets);
        else
            move_slices(round, Words<false>{launch}, ll_packets);
    });
}

/* Large ones, through the staging cells. */
DEVICE void move_chunks(const gpu_launch &launch)
{
    run_round(launch, 0, [&](const Round &round) {
        const int self = round.rank();
        const bool scatters = kind_of(launch) == KIND_ALLTOALL;
        auto send = [&](const Chunk &chunk, const Chunk &) {
            if (!chunk.exists())
                return;
            Slice piece = chunk.piece(self);
            if (scatters)
                scatter(chunk);
            else
                copy_bytes<INWARD>(chunk.new_cell(self, self), piece.in, piece.bytes,
                                   Steps::workers());
            if (piece.out != piece.in)
                copy_bytes<THROUGH>(piece.out, piece.in, piece.bytes, Steps::workers());
        };
        run_pipeline(round, 1, send,
                     [&](const Chunk &chunk, const Chunk &) { gather(chunk, scatters); });
    });
}
