/* Small collectives that move data in one hop, by LL packets: all-gather, all-to-all, gather,
 * scatter and broadcast. A sender's slice for an owner lands in that sender's slice of the owner's
 * output. */
#pragma once

#include "gpu/kernels/allreduce/ll.cuh"

template <typename Access>
DEVICE void move_slices(const Round &round, Access words, uint32_t ll_packets)
{
    const gpu_roles &roles = round.launch.roles;
    SpinWait spin{};
    push_slices(round, words, ll_packets);
    if (is_among(round.launch, roles.owners))
        collect_slices(round, words, spin, 0, ll_packets, roles.senders);
}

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
