/* One collective's life inside a kernel: taking its number and exchanging descriptors. The grid's
 * first block compares the descriptors; the others move data. No kernel assumes a block size.
 *
 * Nor does one count on room for its whole grid. Blocks start in order, and each waits only for
 * earlier ones and for those of its own number, here or at a peer; or, in a fused RMSNorm, for the
 * few others of its row. So all ranks must divide the data among their blocks alike. */
#pragma once

#include "gpu/abi/proxy_abi.h"
#include "gpu/kernels/prims/poison.cuh"
#include "gpu/kernels/prims/reduce.cuh"
#include "gpu/kernels/prims/timing.cuh"

struct Round {
    const gpu_launch &launch;
    uint64_t sequence;

    DEVICE const gpu_route &route() const
    {
        return launch.route;
    }

    DEVICE struct op_desc desc() const
    {
        return {sequence, launch.count, launch.call, launch.scale};
    }

    DEVICE uint64_t ticket() const
    {
        return launch.ticket;
    }

    DEVICE uint64_t timeout() const
    {
        return launch.timeout;
    }

    DEVICE const gpu_geometry &geometry() const
    {
        return launch.route.geometry;
    }

    DEVICE int rank() const
    {
        return geometry().rank;
    }

    DEVICE int size() const
    {
        return geometry().size;
    }

    DEVICE bool is_peer(int other) const
    {
        return (other != rank()) & (other < size()); /* without a branch */
    }

    DEVICE gpu_header &header(int owner) const
    {
        return header_of(route(), owner);
    }

    /* Two LL buffers alternate. A peer can be one round ahead but not two, because finishing a
     * round takes our descriptor of it. */
    DEVICE unsigned parity() const
    {
        return sequence & 1;
    }

    /* From the first place of an even round to that one. */
    DEVICE uint32_t ll_buffer_index(uint32_t place) const
    {
        return parity() * launch.ll_buffers.to_odd +
               place / LL_BUFFER_ROW * LL_BUFFER_ROW * size() + place % LL_BUFFER_ROW;
    }

    /* Rank 0's packet at a place of ours; those of the others follow, LL_BUFFER_ROW apart. */
    DEVICE ll_packet *arrivals(uint32_t place) const
    {
        return launch.ll_buffers.arrivals + ll_buffer_index(place);
    }

    /* Our packet at a place of rank 0's. */
    DEVICE ll_packet *ll_send_buffer(uint32_t place) const
    {
        return launch.ll_buffers.ll_send_buffer + ll_buffer_index(place);
    }

    /* The same packet in the LL buffer so many ranks on. */
    DEVICE ll_packet *further(ll_packet *in_ll_buffer, uint32_t ranks) const
    {
        return reinterpret_cast<ll_packet *>(reinterpret_cast<char *>(in_ll_buffer) +
                                             ranks * geometry().region_bytes);
    }

    /* Our packet in our own LL buffer, by which one of our blocks can reach another. */
    DEVICE ll_packet *kept(uint32_t place) const
    {
        return arrivals(place) + rank() * LL_BUFFER_ROW;
    }

    DEVICE proxy_header &proxy() const
    {
        return *reinterpret_cast<proxy_header *>(route().proxy);
    }

    DEVICE const op_desc_box &desc_from(int sender) const
    {
        const int place = place_of(route(), sender);
        return place & PLACE_PROXIED ? proxy().incoming[parity()][sender]
                                     : header(rank()).descs[parity()][place];
    }

    DEVICE ll_packet wrap(uint64_t data) const
    {
        return wrap_ll_packet(sequence, data);
    }

    DEVICE bool has_arrived(ll_packet p) const
    {
        return bears_stamp(p, sequence);
    }
};

/* A round, for a wait that may be another thread's to time first: the one that waits for a rank's
 * input knows whom to blame. */
struct Observer : Round {
    enum Terms : uint32_t { /* in time-outs */
        NEVER,
        ON_TIME,
        AFTERWARDS
    } gives_up;

    DEVICE uint64_t timeout() const
    {
        const uint32_t times = right_now(uint32_t(gives_up)); /* not ahead of every wait */
        return times && launch.timeout < UINT64_MAX / 2 ? times * launch.timeout : UINT64_MAX;
    }
};

DEVICE uint64_t unwrap(ll_packet p)
{
    return p.high << 32 | uint32_t(p.low);
}

/* The wait for LL packets. For each i that is wanted(i), replaces words[i] with that of the packet
 * at where(i), which comes from sender(i). With a SpinWait each thread waits alone. With a
 * WarpSpinWait every lane must call it, with or without packets, and all give the same answer. */
template <int COUNT, typename Context, typename Spin, typename Wanted, typename Where,
          typename Sender>
DEVICE bool await_ll_packets(const Context &round, Spin &spin, uint64_t (&words)[COUNT],
                             Wanted wanted, Where where, Sender sender)
{
    const ll_packet *from[COUNT];
    ll_packet ll_packets[COUNT];
    bool late[COUNT], lasts = true;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        ll_packets[i] = round.wrap(words[i]);
        from[i] = where(i);
        late[i] = wanted(i);
    }
    auto first_late = [&] {
        int peer = 0;
#pragma unroll
        for (int i = COUNT - 1; i >= 0; i--)
            peer = late[i] ? sender(i) : peer;
        return peer;
    };
    do {
        bool waits = false;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            if (late[i])
                ll_packets[i] = load_ll_packet(from[i]);
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            waits |= late[i] = !round.has_arrived(ll_packets[i]);
        if (!spin.anyone(waits))
            break;
        lasts = spin.lasts(round, waits, first_late);
    } while (lasts);
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        words[i] = unwrap(ll_packets[i]);
    return lasts;
}

DEVICE bool moves_data()
{
    return blockIdx.x > 0;
}

DEVICE unsigned data_block()
{
    return blockIdx.x - 1;
}

DEVICE unsigned data_blocks()
{
    return gridDim.x - 1;
}

/* Reads WORDS words of a rank's descriptor, from `first` on, and says whether they have arrived. */
template <int WORDS>
DEVICE bool read_desc(const Round &round, int sender, op_desc_word first, uint64_t (&words)[WORDS])
{
    bool arrived = true;
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
        ll_packet p = load_ll_packet(&round.desc_from(sender).words[first + i]);
        arrived &= round.has_arrived(p);
        words[i] = unwrap(p);
    }
    return arrived;
}

template <int WORDS>
DEVICE bool await_desc(const Round &round, SpinWait &spin, int sender, op_desc_word first,
                       uint64_t (&words)[WORDS])
{
    return await_ll_packets(
        round, spin, words, [](int) { return true; },
        [&](int i) { return &round.desc_from(sender).words[first + i]; },
        [&](int) { return sender; });
}

DEVICE void publish_desc(const Round &round, op_desc_box &box, int peer)
{
    const gpu_launch &launch = round.launch;
    uint64_t scale =
        launch.scale_at ? load_scale(launch.scale_at, uint8_t(launch.call >> 8)) : launch.scale;
    uint64_t words[OP_DESC_WORDS] = {launch.count, launch.call, scale};
    if (launch.offers) {
        const gpu_offer &offer = offer_of(launch);
        words[WORD_IN] = offer.in.place ? offer.in.place : offer.in_at[peer % ZERO_COPY_RANKS];
        words[WORD_OUT] = offer.out.place | (offer.is_out_of_place ? OUT_OF_PLACE : 0);
    }
    store_announcement(&box.words[WORD_COUNT], round.wrap(words[WORD_COUNT]));
#pragma unroll
    for (int i = WORD_COUNT + 1; i < OP_DESC_WORDS; i++)
        store_ll_packet(&box.words[i], round.wrap(words[i]));
}

/* A packet holds 32 bits of its round's number, so one that lay untouched for 2^32 rounds would
 * seem new. Each round therefore freshens one place that it does not use itself. */
DEVICE void scrub_ll_buffer(const Round &round, int sender, uint64_t ll_packets_used)
{
    uint32_t place = uint32_t(round.sequence / 2) % round.geometry().ll_buffer_packets;
    const gpu_roles &roles = round.launch.roles;
    const bool is_first_hop = place * LL_PACKET_DATA_BYTES < round.launch.slice_bytes;
    const bool sends = has_bit(is_first_hop ? roles.senders : roles.owners, sender) &&
                       has_bit(is_first_hop ? roles.owners : roles.receivers, round.rank());
    if (place >= ll_packets_used || (!sends && sender != round.rank()))
        store_ll_packet(round.arrivals(place) + sender * LL_BUFFER_ROW, round.wrap(0));
}

/* Tells the host that `desc` waits for those of the ranks from `first` on; with a sequence of 0, no
 * longer. */
RARELY void report_awaiting(gpu_signals *signals, int first, uint64_t peers, struct op_desc desc)
{
    if (desc.sequence) {
        store_relaxed(&signals->awaiting_count, desc.count);
        store_relaxed(&signals->awaiting_call, desc.call);
    }
#pragma unroll 1
    for (int i = 0; i < GPU_MAX_RANKS; i++) {
        if (has_bit(peers, i))
            store_release(&signals->awaiting[first + i], desc.sequence);
    }
}

/* With up to GPU_MAX_RANKS ranks from `first` on, but for those of them that have `matched`.
 * Returns false if this thread gave up. */
RARELY bool compare_descs(Round round, int first, uint64_t matched)
{
    constexpr unsigned TURNS_TO_SPILL = 16 * SpinWait::TURNS_BETWEEN_CHECKS;
    const int end = first + GPU_MAX_RANKS < round.size() ? first + GPU_MAX_RANKS : round.size();
    uint64_t reported = 0;
    for (SpinWait spin{};;) {
        uint64_t missing = 0;
        int late = -1;
        for (int peer = first + int(threadIdx.x); peer < end; peer += blockDim.x) {
            uint64_t words[2];
            if (has_bit(matched, peer - first))
                continue;
            if (round.launch.posts &&
                load_relaxed(&round.launch.posts[peer].high) >= round.sequence) {
                matched |= bit_of(peer - first);
            } else if (!read_desc(round, peer, WORD_COUNT, words)) {
                missing |= bit_of(peer - first);
                late = late < 0 ? peer : late;
            } else if (words[0] == round.launch.count && words[1] == round.launch.call) {
                matched |= bit_of(peer - first);
            } else {
                give_up(round, ABORT_REASON_MISMATCH, peer, words[0], words[1]);
                return false;
            }
        }
        if (reported & matched)
            report_awaiting(round.route().signals, first, reported & matched, {});
        reported &= missing;
        if (!missing || !spin.lasts(round, late))
            return !missing;
        if (spin.turns == TURNS_TO_SPILL)
            spill_timings_alone(round.route(), TRAFFIC_COLLECTIVES, round.sequence - 1);
        if (!reported && spin.turns >= SpinWait::TURNS_BETWEEN_CHECKS)
            report_awaiting(round.route().signals, first, reported = missing, round.desc());
    }
}

/* The usual case, with no call in its loop. False says only that it is not that case. */
DEVICE bool descs_soon_match(const Round &round)
{
#pragma unroll 1
    for (int peer = threadIdx.x; peer < round.size(); peer += blockDim.x) {
        uint64_t words[2] = {round.launch.count, round.launch.call};
        for (SpinWait spin{}; peer != round.rank() && !read_desc(round, peer, WORD_COUNT, words);) {
            if (spin.is_due())
                return false;
        }
        if (words[0] != round.launch.count || words[1] != round.launch.call)
            return false;
    }
    return true;
}

DEVICE void publish_to_all(const Round &round)
{
    for (int peer = threadIdx.x; peer < round.size(); peer += blockDim.x) {
        if (!is_proxied(round.route(), peer))
            publish_desc(
                round, round.header(peer).descs[round.parity()][round.geometry().fifo_rank], peer);
    }
}

/* For a whole block: with the ranks of the P2P domain, or else with all the others. */
DEVICE bool compare_part(const Round &round, bool proxied)
{
    bool ok = true;
    for (int first = 0; first < round.size() && ok; first += GPU_MAX_RANKS) {
        uint64_t others = 0;
        for (int i = threadIdx.x; i < GPU_MAX_RANKS && first + i < round.size(); i += blockDim.x) {
            if (first + i == round.rank() || is_proxied(round.route(), first + i) != proxied)
                others |= bit_of(i);
        }
        ok = compare_descs(round, first, others);
    }
    return !__syncthreads_or(!ok);
}

/* Once the P2P domain agrees, one descriptor speaks for it; see core/device/proxy_descs.h. */
RARELY bool compare_across_hosts(Round round)
{
    const bool is_publisher = threadIdx.x == blockDim.x - 1;
    if (is_publisher)
        publish_desc(round, round.proxy().entered[round.parity()], round.rank());
    if (!compare_part(round, false))
        return false;
    if (is_publisher)
        publish_desc(round, round.proxy().agreed[round.parity()], round.rank());
    return compare_part(round, true);
}

/* Only kernels with FIFOs run where there is a proxy. The others are spared its code. */
enum Reach {
    P2P_DOMAIN,
    ALL_HOSTS
};

template <Reach REACH>
DEVICE bool exchange_descs(const Round &round, uint64_t ll_packets_used)
{
    publish_to_all(round);
    if (REACH == ALL_HOSTS && round.geometry().proxied)
        return compare_across_hosts(round);
    /* By other threads, where there are enough. */
    for (int peer = blockDim.x - 1 - threadIdx.x; peer < round.size(); peer += blockDim.x)
        scrub_ll_buffer(round, peer,
                        peer == round.rank() ? round.launch.kept_ll_packets : ll_packets_used);
    return (!round.launch.posts && descs_soon_match(round)) ||
           compare_descs(round, 0, bit_of(round.rank()));
}

/* A short kernel lets the next one in, but only once the descriptors have come. Any sooner, and
 * that one could take the room that a peer needs on a GPU that it shares. */
DEVICE void admit_if_short(const gpu_launch &launch, uint64_t ll_packets_used)
{
    if (ll_packets_used > 0 && launch.route.geometry.admits_next)
        admit_next_kernel();
}

/* The first block's whole work. Its last thread keeps the timing, while the next kernel is on its
 * way. */
template <Reach REACH>
DEVICE void sync_round(const Round &round, uint64_t ll_packets_used)
{
    const gpu_launch &launch = round.launch;
    const DeviceRing device_ring{launch.route, TRAFFIC_COLLECTIVES};
    const bool keeps_timing = threadIdx.x == blockDim.x - 1;
    __shared__ uint64_t started;
    __shared__ ll_packet spilled;
    if (keeps_timing) {
        spilled = load_ll_packet(&device_ring.ring().spilled);
        started = nanoseconds();
    }
    const bool gave_up = __syncthreads_or(!exchange_descs<REACH>(round, ll_packets_used));
    admit_if_short(launch, ll_packets_used);
    if (keeps_timing) {
        device_ring.begin(round.sequence, launch.call, launch.bytes_in, launch.bytes_out, 0,
                          launch.label, started);
        device_ring.write(round.sequence, TIMING_ENDED, nanoseconds());
    }
    /* A collective that has been given up is over. */
    if (gave_up)
        await_abort_reason(launch.route.signals, (round.sequence - 1) << ROUND_SHIFT);
    if (gave_up || DeviceRing::is_due(spilled, round.sequence - 1, started))
        spill_timings(device_ring, round.sequence - !gave_up);
}

/* By rank, during a scaled sum. */
DEVICE uint64_t *scales()
{
    __shared__ uint64_t of_rank[GPU_MAX_COMM_RANKS];
    return of_rank;
}

DEVICE bool fetch_scales(const Round &round)
{
    SpinWait spin{};
    bool gave_up = false;
    for (int rank = threadIdx.x; rank < round.size() && !gave_up; rank += blockDim.x) {
        uint64_t words[1] = {};
        gave_up = !await_desc(round, spin, rank, WORD_SCALE, words);
        scales()[rank] = words[0];
    }
    return !__syncthreads_or(gave_up);
}

/* A block's entry in the round counter. Loads that come between this and run_simple_round overlap
 * it. */
struct Entrance {
    uint64_t ll_packets_used;
    uint64_t answer = 0; /* to the first thread */

    DEVICE Entrance(const gpu_launch &launch, uint64_t ll_packets_used)
        : ll_packets_used(ll_packets_used)
    {
        /* At an address that all lanes share, ptxas would pool their additions, and wait here. */
        uint64_t *round_counter = right_now(&launch.route.control->round_counter + threadIdx.x % 2);
        if (threadIdx.x == 0)
            answer = fetch_add(round_counter, share() << ENTERED_SHIFT | share() << RUNNING_SHIFT);
        if (moves_data())
            admit_if_short(launch, ll_packets_used);
    }

    /* For the whole block. */
    static DEVICE void leave(const gpu_launch &launch)
    {
        __syncthreads();
        if (threadIdx.x == 0)
            add(&launch.route.control->round_counter, -(share() << RUNNING_SHIFT));
    }

    static DEVICE uint64_t share()
    {
        return blockIdx.x == 0 ? SHARES - data_blocks() : 1;
    }
};

/* Runs `move_data(round)` in the data blocks; or `abstain()` in any block, if the communicator has
 * failed. This is enough where there are no scales. */
template <Reach REACH = P2P_DOMAIN, typename MoveData, typename Abstain>
DEVICE void run_simple_round(const gpu_launch &launch, Entrance entrance, MoveData move_data,
                             Abstain abstain, Receives receives = {})
{
    Round round{launch, 0};
    __shared__ uint64_t seen;
    __syncwarp(); /* or the caller's loads might be put after the wait for the answer */
    if (threadIdx.x == 0) {
        *met_failure() = 0;
        seen = entrance.answer;
    }
    __syncthreads();
    round.sequence = (seen >> ROUND_SHIFT) + 1;
    /* Then some belong to the round before. */
    const bool overlaps =
        uint32_t(round_counter_running(seen)) > uint32_t(seen >> ENTERED_SHIFT) % SHARES;
    if (seen & GAVE_UP || overlaps) {
        if (!(seen & GAVE_UP))
            give_up(round, ABORT_REASON_OVERLAP, round.rank());
        abstain(); /* only now, as it may wait for blocks that only the giving up releases */
        Entrance::leave(launch);
        return fail_round(launch, round.sequence, receives);
    }

    if (moves_data())
        move_data(round);
    else
        sync_round<REACH>(round, entrance.ll_packets_used);
    Entrance::leave(launch);
    /* The last to write it wins. A short kernel's data comes with the descriptors. */
    if (threadIdx.x == 0 && entrance.ll_packets_used == 0)
        DeviceRing{launch.route, TRAFFIC_COLLECTIVES}.write(round.sequence, TIMING_ENDED,
                                                            nanoseconds());
    if (__builtin_expect(*met_failure(), false))
        fail_round(launch, (seen >> ROUND_SHIFT) + 1, receives);
}

template <Reach REACH = P2P_DOMAIN, typename MoveData>
DEVICE void run_round(const gpu_launch &launch, uint64_t ll_packets_used, MoveData move_data,
                      Receives receives = {})
{
    auto prepare_and_move = [&](const Round &round) {
        if (launch.op != OP_SCALED_SUM || fetch_scales(round))
            move_data(round);
    };
    run_simple_round<REACH>(
        launch, Entrance(launch, ll_packets_used), prepare_and_move, [] {}, receives);
}
