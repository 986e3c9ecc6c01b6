/* Working on the peers' own buffers. A rank's descriptor says where they are, and also that its
 * stream has reached the call, so that its input is ready. All ranks see the same descriptors, and
 * so agree on whether to do without staging. For the control warp. */
#pragma once

#include "gpu/kernels/large/steps.cuh"

enum BufferAccess : uint32_t {
    STAGED,
    READS_INPUTS,
    READS_WHOLE_INPUTS, /* of an all-reduce between two, which then needs no second hop */
    WRITES_OUTPUTS,     /* of an all-reduce, likewise */
    /* A descriptor is late or differs, so the round fails; no flag may pass for our part in it. */
    NO_ACCESS
};

DEVICE uint32_t allocation_of(uint64_t place)
{
    return place & OPEN_ALLOCATED ? uint32_t((place & ~OUT_OF_PLACE) >> OPEN_SERIAL_SHIFT) : 0;
}

/* Where `owner`'s buffer is. An allocation is mapped here only if it is that of our own buffer. */
DEVICE char *locate(const gpu_open_buffer &ours, int owner, uint64_t place)
{
    if (!(place & OPEN_ALLOCATED))
        return reinterpret_cast<char *>(place);
    return ours.window + owner * ours.stride + place % (uint64_t(1) << OPEN_SERIAL_SHIFT);
}

/* A rank that has given up has its buffers back: we must not write to them, and what we read may
 * not have been its input. Its host is about to tell ours, which ends this wait. */
DEVICE bool has_stood_by(const Round &round, int rank, uint64_t first_failed)
{
    if (__builtin_expect(first_failed - 1 >= round.sequence, true))
        return true;
    for (SpinWait spin{}; spin.lasts(round, rank);)
        continue;
    return false;
}

DEVICE uint64_t first_failed_at(const Round &round, int rank)
{
    return load_relaxed(&round.header(rank).gave_up.value);
}

DEVICE bool all_stood_by(const Round &round)
{
    bool stood = true;
    for_lanes_ranks(round, [&](int rank) {
        stood = stood && has_stood_by(round, rank, first_failed_at(round, rank));
    });
    return !any_lane(!stood);
}

/* Whether that rank's descriptor has come, and matches. The memory of a rank that gave up long ago
 * may be gone, so this asks about that too. */
DEVICE bool acquire_desc(const Round &round, int rank, uint64_t &in, uint64_t &out)
{
    const uint64_t first_failed = first_failed_at(round, rank);
    const ll_packet *box = round.header(round.rank()).descs[round.parity()][rank].words;
    ll_packet count, call, input, output;
    bool has_arrived = false;
    SpinWait spin{};
#pragma unroll 1
    do {
        count = load_ll_packet(box + WORD_COUNT);
        call = load_ll_packet(box + WORD_CALL);
        input = load_ll_packet(box + WORD_IN);
        output = load_ll_packet(box + WORD_OUT);
        /* Pairs with publish_desc. The assembler drops an acquire whose value is not used. */
        has_arrived = (load_acquire(&box[WORD_COUNT].low) == count.low) & round.has_arrived(count) &
                      round.has_arrived(call) & round.has_arrived(input) &
                      round.has_arrived(output);
    } while (!has_arrived && spin.lasts(round, rank));
    in = unwrap(input);
    out = unwrap(output);
    return (has_arrived & (unwrap(count) == round.launch.count) &
            (unwrap(call) == round.launch.call)) &&
           has_stood_by(round, rank, first_failed);
}

/* Does found(rank, its input, the place of its output) for this lane's ranks. Whether those mean
 * anything depends on the answer. */
template <typename Found>
DEVICE BufferAccess find_buffers(const Round &round, Found found)
{
    enum : uint32_t {
        FAILED = 1,
        CLOSED = 2,    /* a sender's input is */
        ALLOCATED = 4, /* likewise */
        APART = 8,     /* from our own allocation */
        OUTPUT_CLOSED = 16,
        IN_PLACE = 32
    };
    const gpu_launch &launch = round.launch;
    const gpu_offer &offer = offer_of(launch);
    uint32_t findings = 0;
    for_lanes_ranks(round, [&](int rank) {
        uint64_t in = 0, out = 0;
        const uint32_t sends = has_bit(launch.roles.senders, rank);
        const bool matches = !(findings & FAILED) && acquire_desc(round, rank, in, out);
        const uint32_t allocation = allocation_of(in), output = allocation_of(out);
        findings |= !matches * FAILED | (sends & !in) * CLOSED |
                    (sends & !!allocation) * ALLOCATED |
                    (allocation != allocation_of(offer.in.place)) * APART |
                    (!output | (output != allocation_of(offer.out.place))) * OUTPUT_CLOSED |
                    !(out & OUT_OF_PLACE) * IN_PLACE;
        found(rank, locate(offer.in, rank, in), out);
    });
    findings = or_over_warp(findings);
    if (findings & FAILED)
        return NO_ACCESS;
    if (findings & CLOSED || (findings & ALLOCATED && findings & APART))
        return STAGED;
    if (!(findings & OUTPUT_CLOSED))
        return all_stood_by(round) ? WRITES_OUTPUTS : NO_ACCESS;
    return round.size() == 2 && !(findings & IN_PLACE) ? READS_WHOLE_INPUTS : READS_INPUTS;
}

/* For the whole block, once it has announced so many steps. With `checks`, it has also finished
 * with the peers' inputs. */
DEVICE bool await_twins(const Round &round, uint64_t ended, bool checks)
{
    if (!__syncthreads_or(is_control_warp() &&
                          !((!checks || all_stood_by(round)) && await_steps(round, ended))))
        return true;
    /* Even if the host began it: the twins have our flags, and may go on. */
    tell_peers_of_giving_up(round.route(), round.sequence);
    return false;
}
