/* Each block checks the mappings that it reads through; see prims/fingerprint.cuh. It samples the
 * piece that it takes first in two hops, which nobody overwrites before it has ended a step. */
#pragma once

#include "gpu/kernels/large/plan.cuh"
#include "gpu/kernels/prims/fingerprint.cuh"

DEVICE uint32_t fingerprint_for(const gpu_launch &launch, const char *input, int owner)
{
    const Slice slice = slice_of(launch, Plan::slice_owned_by(launch, owner));
    const uint32_t piece = offer_of(launch).piece_vectors * VECTOR_BYTES;
    const uint32_t offset = data_block() * piece;
    if (offset >= slice.bytes)
        return 0;
    return fingerprint(input + (slice.in - launch.in) + offset,
                       smaller(slice.bytes - offset, piece));
}

DEVICE ll_packet *fingerprint_box(const Round &round, int owner, int sender)
{
    return &round.header(owner).flags[data_block()][sender].fingerprints[round.parity()];
}

/* For the first warp, while the descriptors are on their way. */
DEVICE void send_fingerprints(const Round &round)
{
    const gpu_launch &launch = round.launch;
    if (offer_of(launch).in.place || !is_among(launch, launch.roles.senders))
        return;
    for_lanes_ranks(round, [&](int owner) {
        if (owner != round.rank() && has_bit(launch.roles.owners, owner))
            store_ll_packet(fingerprint_box(round, owner, round.rank()),
                            round.wrap(fingerprint_for(launch, launch.in, owner)));
    });
}

/* For the control warp, while the workers read. It need not stop them: results count only if this
 * rank has not given up by the end of the step. input_of(sender) is null for one from gyre_alloc.
 */
template <typename InputOf>
DEVICE void check_mappings(const Round &round, InputOf input_of)
{
    const gpu_launch &launch = round.launch;
    if (!is_among(launch, launch.roles.owners))
        return;
    for_lanes_ranks(round, [&](int sender) {
        const bool sends = sender != round.rank() && has_bit(launch.roles.senders, sender);
        const char *input = sends ? input_of(sender) : nullptr;
        if (!input)
            return;
        const ll_packet *box = fingerprint_box(round, round.rank(), sender);
        ll_packet sent = load_ll_packet(box);
        const uint32_t seen = fingerprint_for(launch, input, round.rank());
        for (SpinWait spin{}; !round.has_arrived(sent) && spin.lasts(round, sender);)
            sent = load_ll_packet(box);
        if (round.has_arrived(sent) && unwrap(sent) == seen)
            return;
        if (has_stood_by(round, sender, first_failed_at(round, sender)))
            give_up(round, ABORT_REASON_FREED_INPUT, sender);
        tell_peers_of_giving_up(round.route(), round.sequence);
    });
}

/* The same, by the descriptors. */
DEVICE void check_mappings(const Round &round)
{
    check_mappings(round, [&](int sender) {
        const uint64_t input = unwrap(load_ll_packet(&round.desc_from(sender).words[WORD_IN]));
        return input & OPEN_ALLOCATED ? nullptr : reinterpret_cast<const char *>(input);
    });
}
