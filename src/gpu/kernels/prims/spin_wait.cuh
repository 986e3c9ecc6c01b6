/* Waiting with a way out, and giving up. A waiter describes itself with a context that has route(),
 * desc(), ticket() and timeout(); those are only asked when a wait grows long. */
#pragma once

#include <gpu/kernels/prims/primitives.cuh>

DEVICE bool has_bit(uint64_t mask, int rank)
{
    return mask >> rank & 1;
}

DEVICE uint64_t bit_of(int rank)
{
    return uint64_t(1) << rank;
}

DEVICE ll_packet wrap_ll_packet(uint64_t stamp, uint64_t data)
{
    return {stamp << 32 | uint32_t(data), stamp << 32 | data >> 32};
}

DEVICE bool bears_stamp(ll_packet packet, uint64_t stamp)
{
    return uint32_t(packet.low >> 32) == uint32_t(stamp) &&
           uint32_t(packet.high >> 32) == uint32_t(stamp);
}

DEVICE gpu_header &header_of(const gpu_route &route, int owner)
{
    return *reinterpret_cast<gpu_header *>(route.window + owner * route.geometry.region_bytes);
}

/* See a header's `places`. */
DEVICE int place_of(const gpu_route &route, int rank)
{
    return route.geometry.proxied ? route.own->places[rank] : rank;
}

DEVICE bool is_proxied(const gpu_route &route, int rank)
{
    return route.geometry.proxied && route.own->places[rank] & PLACE_PROXIED;
}

/* Whether a thread of this block has given up. The kernel clears it first, and does
 * await_abort_reason last. */
DEVICE uint32_t *met_failure()
{
    __shared__ uint32_t flag;
    return &flag;
}

/* A kernel that ended before the abort reason was out would pass for a success. A kernel that set
 * GAVE_UP is running, and has only a few stores to go; the host leaves the abort reason to us.
 * `round_counter` is as it was before this kernel could have left it. */
RARELY void await_abort_reason(gpu_signals *signals, uint64_t round_counter)
{
    while (load_acquire(&signals->abort_reason) == ABORT_REASON_NONE) {
        spin_pause();
        if (load_acquire(&signals->detached)) {
            store_relaxed(&signals->round_counter, round_counter);
            store_release(&signals->abort_reason, ABORT_REASON_DETACHED);
        }
    }
}

DEVICE bool has_given_up(const gpu_route &route)
{
    return load_relaxed(&route.control->round_counter) & GAVE_UP;
}

/* For has_stood_by. */
DEVICE void tell_peers_of_giving_up(const gpu_route &route, uint64_t first_failed)
{
    store_relaxed(&header_of(route, route.geometry.rank).gave_up.value, first_failed);
}

template <typename Context>
DEVICE void give_up_inline(const Context &context, gpu_abort_reason abort_reason, int peer,
                           uint64_t their_count, uint64_t their_call)
{
    const gpu_route &route = context.route();
    uint64_t round_counter = fetch_or(&route.control->round_counter, uint64_t(GAVE_UP));
    store_relaxed(met_failure(), 1U);
    if (round_counter & GAVE_UP)
        return;
    tell_peers_of_giving_up(route, round_counter_completed(round_counter) + 1);
    gpu_signals &signals = *route.signals;
    signals.peer = peer;
    signals.round_counter = round_counter;
    signals.ticket = context.ticket();
    signals.ours = context.desc();
    signals.theirs = {context.desc().sequence, their_count, their_call, 0};
    store_release(&signals.abort_reason,
                  abort_reason); /* for the acquire in comm_state_gpu_gave_up */
}

template <typename Context>
RARELY void give_up(Context context, gpu_abort_reason abort_reason, int peer,
                    uint64_t their_count = 0, uint64_t their_call = 0)
{
    give_up_inline(context, abort_reason, peer, their_count, their_call);
}

/* What a long wait remembers from one check to the next. */
struct WaitState {
    int departed;   /* one more than a peer that had left at the last check; or 0 */
    uint64_t since; /* after a check, 0 says to stop waiting */
};

DEVICE gpu_abort_reason judge(WaitState &state, const gpu_signals &signals, uint64_t timeout,
                              int peer)
{
    /* All that a peer sent came before the news of its leaving, and we have looked since. */
    if (state.departed == peer + 1)
        return ABORT_REASON_DEPARTED;
    state.departed = load_acquire(&signals.departed[peer]) ? peer + 1 : 0;
    if (load_acquire(&signals.abort))
        return ABORT_REASON_ABORTED;
    uint64_t now = nanoseconds();
    state.since = state.since && state.since <= now ? state.since : now;
    return now - state.since >= timeout ? ABORT_REASON_TIMEOUT : ABORT_REASON_NONE;
}

template <typename Context>
DEVICE WaitState reconsider_inline(WaitState state, const Context &context, int peer)
{
    if (has_given_up(context.route())) {
        store_relaxed(met_failure(), 1U);
        return {};
    }
    gpu_abort_reason abort_reason = judge(state, *context.route().signals, context.timeout(), peer);
    if (abort_reason == ABORT_REASON_NONE)
        return state;
    give_up_inline(context, abort_reason, peer, 0, 0);
    return {};
}

template <typename Context>
RARELY WaitState reconsider(WaitState state, Context context, int peer)
{
    return reconsider_inline(state, context, peer);
}

/* Zero it first. */
struct SpinWait {
    static constexpr unsigned TURNS_BETWEEN_CHECKS = 512; /* a check crosses the PCIe bus */

    unsigned turns;
    WaitState state;

    /* Call after each look that found nothing from `peer`. False means stop waiting, for good. */
    template <typename Context>
    DEVICE bool lasts(const Context &context, int peer)
    {
        return !is_due() || check(context, peer);
    }

    /* For await_ll_packets; see WarpSpinWait. */
    static DEVICE bool anyone(bool waits)
    {
        return waits;
    }

    template <typename Context, typename Peer>
    DEVICE bool lasts(const Context &context, bool, Peer peer)
    {
        return !is_due() || check(context, peer());
    }

    DEVICE bool is_due()
    {
        spin_pause();
        return ++turns % TURNS_BETWEEN_CHECKS == 0;
    }

    template <typename Context>
    DEVICE bool check(const Context &context, int peer)
    {
        state = reconsider(state, context, peer);
        return state.since != 0;
    }
};

/* For whole warps, which stay together. Longer code, but without a call, across which few registers
 * would survive. */
struct WarpSpinWait : SpinWait {
    static DEVICE bool anyone(bool waits)
    {
        return any_lane(waits);
    }

    /* `peer` gives the one that this lane waits for, if it `waits`. */
    template <typename Context, typename Peer>
    DEVICE bool lasts(const Context &context, bool waits, Peer peer)
    {
        if (__builtin_expect(!is_due(), true))
            return true;
        if (waits)
            state = reconsider_inline(state, context, peer());
        return !any_lane(waits && state.since == 0);
    }
};
