/* Waiting with a way out, and giving up. A waiter describes itself with a context that has route(),
 * record(), ticket() and timeout(); those are only asked when a wait grows long. */
#pragma once

#include <gpu/kernels/primitives.cuh>

DEVICE bool has_bit(uint64_t mask, int rank)
{
    return mask >> rank & 1;
}

DEVICE uint64_t bit_of(int rank)
{
    return uint64_t(1) << rank;
}

DEVICE gpu_header &header_of(const gpu_route &route, int owner)
{
    return *reinterpret_cast<gpu_header *>(route.window + owner * route.geometry.region_bytes);
}

/* Whether a thread of this block has given up. The kernel clears it first, and does await_verdict
 * last. */
DEVICE uint32_t *met_failure()
{
    __shared__ uint32_t flag;
    return &flag;
}

/* A kernel that ended before the verdict was out would pass for a success. A kernel that set
 * GAVE_UP is running, and has only a few stores to go; the host leaves the verdict to us. `gate` is
 * as it was before this kernel could have left it. */
RARELY void await_verdict(gpu_signals *signals, uint64_t gate)
{
    while (load_acquire(&signals->verdict) == VERDICT_NONE) {
        breathe();
        if (load_acquire(&signals->detached)) {
            store_relaxed(&signals->gate, gate);
            store_release(&signals->verdict, VERDICT_DETACHED);
        }
    }
}

DEVICE bool has_given_up(const gpu_route &route)
{
    return load_relaxed(&route.control->gate) & GAVE_UP;
}

template <typename Context>
DEVICE void give_up_inline(const Context &context, gpu_verdict verdict, int peer,
                           uint64_t their_count, uint64_t their_call)
{
    const gpu_route &route = context.route();
    uint64_t gate = fetch_or(&route.control->gate, uint64_t(GAVE_UP));
    store_relaxed(met_failure(), 1U);
    if (gate & GAVE_UP)
        return;
    store_relaxed(&header_of(route, route.geometry.rank).gave_up.value, uint64_t(1));
    gpu_signals &signals = *route.signals;
    signals.peer = peer;
    signals.gate = gate;
    signals.ticket = context.ticket();
    signals.ours = context.record();
    signals.theirs = {context.record().sequence, their_count, their_call, 0};
    store_release(&signals.verdict, verdict); /* for the acquire in team_gpu_gave_up */
}

template <typename Context>
RARELY void give_up(Context context, gpu_verdict verdict, int peer, uint64_t their_count = 0,
                    uint64_t their_call = 0)
{
    give_up_inline(context, verdict, peer, their_count, their_call);
}

/* What a long wait remembers from one check to the next. */
struct Vigilance {
    uint64_t departed;
    uint64_t since; /* after a check, 0 says to stop waiting */
};

DEVICE gpu_verdict judge(Vigilance &state, const gpu_signals &signals, uint64_t timeout, int peer)
{
    /* All that a peer sent came before the news of its leaving, and we have looked since. */
    if (has_bit(state.departed, peer))
        return VERDICT_DEPARTED;
    state.departed = load_acquire(&signals.departed);
    if (load_acquire(&signals.abort))
        return VERDICT_ABORTED;
    uint64_t now = nanoseconds();
    state.since = state.since && state.since <= now ? state.since : now;
    return now - state.since >= timeout ? VERDICT_TIMEOUT : VERDICT_NONE;
}

template <typename Context>
DEVICE Vigilance reconsider_inline(Vigilance state, const Context &context, int peer)
{
    if (has_given_up(context.route())) {
        store_relaxed(met_failure(), 1U);
        return {};
    }
    gpu_verdict verdict = judge(state, *context.route().signals, context.timeout(), peer);
    if (verdict == VERDICT_NONE)
        return state;
    give_up_inline(context, verdict, peer, 0, 0);
    return {};
}

template <typename Context>
RARELY Vigilance reconsider(Vigilance state, Context context, int peer)
{
    return reconsider_inline(state, context, peer);
}

/* Zero it first. */
struct Patience {
    static constexpr unsigned TURNS_BETWEEN_CHECKS = 512; /* a check crosses the PCIe bus */

    unsigned turns;
    Vigilance state;

    /* Call after each look that found nothing from `peer`. False means stop waiting, for good. */
    template <typename Context>
    DEVICE bool lasts(const Context &context, int peer)
    {
        return !is_due() || check(context, peer);
    }

    /* Its two halves. */
    DEVICE bool is_due()
    {
        breathe();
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
struct WarpPatience : Patience {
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
