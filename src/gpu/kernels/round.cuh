/* One collective's life inside a kernel: taking its number and exchanging records. The grid's first
 * block looks after the records; the others move data. No kernel assumes a block size.
 *
 * Nor does one count on room for its whole grid. Blocks start in order, and each waits only for
 * earlier ones and for those of its own number, here or at a peer; or, in a fused RMSNorm, for the
 * few others of its row. So all ranks must deal the data out to their blocks alike. */
#pragma once

#include "gpu/kernels/fold.cuh"
#include "gpu/kernels/notes.cuh"
#include "gpu/kernels/poison.cuh"

struct Round {
    const gpu_launch &launch;
    uint64_t sequence;

    DEVICE const gpu_route &route() const
    {
        return launch.route;
    }

    DEVICE struct record record() const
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

    /* Two inboxes alternate. A peer can be one round ahead but not two, because finishing a round
     * takes our record of it. */
    DEVICE unsigned parity() const
    {
        return sequence & 1;
    }

    /* From the first place of an even round to that one. */
    DEVICE uint32_t inbox_index(uint32_t place) const
    {
        return parity() * launch.inboxes.to_odd + place / INBOX_ROW * INBOX_ROW * size() +
               place % INBOX_ROW;
    }

    /* Rank 0's packet at a place of ours; those of the others follow, INBOX_ROW apart. */
    DEVICE packet *arrivals(uint32_t place) const
    {
        return launch.inboxes.arrivals + inbox_index(place);
    }

    /* Our packet at a place of rank 0's. */
    DEVICE packet *outbox(uint32_t place) const
    {
        return launch.inboxes.outbox + inbox_index(place);
    }

    /* The same packet in the inbox so many ranks on. */
    DEVICE packet *further(packet *in_inbox, uint32_t ranks) const
    {
        return reinterpret_cast<packet *>(reinterpret_cast<char *>(in_inbox) +
                                          ranks * geometry().region_bytes);
    }

    /* Our packet in our own inbox, by which one of our blocks can reach another. */
    DEVICE packet *kept(uint32_t place) const
    {
        return arrivals(place) + rank() * INBOX_ROW;
    }

    DEVICE relay_header &relay() const
    {
        return *reinterpret_cast<relay_header *>(route().relay);
    }

    DEVICE const record_box &record_from(int sender) const
    {
        return has_bit(geometry().island, sender) ? header(rank()).records[parity()][sender]
                                                  : relay().incoming[parity()][sender];
    }

    DEVICE packet wrap(uint64_t data) const
    {
        return {sequence << 32 | uint32_t(data), sequence << 32 | data >> 32};
    }

    DEVICE bool has_arrived(packet p) const
    {
        return uint32_t(p.low >> 32) == uint32_t(sequence) &&
               uint32_t(p.high >> 32) == uint32_t(sequence);
    }
};

/* A round, for a wait that may be another thread's to time first: the one that waits for a rank's
 * input knows whom to blame. */
struct Onlooker : Round {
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

DEVICE uint64_t unwrap(packet p)
{
    return p.high << 32 | uint32_t(p.low);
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

/* Reads WORDS words of a rank's record, from `first` on, and says whether they have arrived. */
template <int WORDS>
DEVICE bool read_record(const Round &round, int sender, record_word first, uint64_t (&words)[WORDS])
{
    bool arrived = true;
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
        packet p = load_packet(&round.record_from(sender).words[first + i]);
        arrived &= round.has_arrived(p);
        words[i] = unwrap(p);
    }
    return arrived;
}

template <int WORDS>
DEVICE bool await_record(const Round &round, Patience &patience, int sender, record_word first,
                         uint64_t (&words)[WORDS])
{
    while (!read_record(round, sender, first, words)) {
        if (!patience.lasts(round, sender))
            return false;
    }
    return true;
}

DEVICE void publish_record(const Round &round, record_box &box)
{
    const gpu_launch &launch = round.launch;
    uint64_t scale =
        launch.scale_at ? load_scale(launch.scale_at, uint8_t(launch.call >> 8)) : launch.scale;
    const uint64_t words[RECORD_WORDS] = {launch.count, launch.call, scale, launch.open_in.place,
                                          launch.open_out.place};
#pragma unroll
    for (int i = 0; i < RECORD_WORDS; i++)
        store_packet(&box.words[i], round.wrap(words[i]));
}

/* A packet holds 32 bits of its round's number, so one that lay untouched for 2^32 rounds would
 * seem new. Each round therefore freshens one place that it does not use itself. */
DEVICE void scrub_inbox(const Round &round, int sender, uint64_t packets_used)
{
    uint32_t place = uint32_t(round.sequence / 2) % round.geometry().inbox_packets;
    if (place >= packets_used)
        store_packet(round.arrivals(place) + sender * INBOX_ROW, round.wrap(0));
}

/* Tells the host whom `record` waits for; with a sequence of 0, no longer. */
RARELY void report_awaiting(gpu_signals *signals, uint64_t peers, struct record record)
{
#pragma unroll 1
    for (int peer = 0; peer < GPU_MAX_RANKS; peer++) {
        if (has_bit(peers, peer)) {
            store_release(&signals->awaiting[peer].count, record.count);
            store_release(&signals->awaiting[peer].call, record.call);
            store_release(&signals->awaiting[peer].sequence, record.sequence);
        }
    }
}

/* Returns false if this thread gave up. */
RARELY bool compare_records(Round round)
{
    constexpr unsigned TURNS_TO_SPILL = 16 * Patience::TURNS_BETWEEN_CHECKS;
    uint64_t matched = bit_of(round.rank()), reported = 0;
    for (Patience patience{};;) {
        uint64_t missing = 0;
        int late = -1;
        for (int peer = threadIdx.x; peer < round.size(); peer += blockDim.x) {
            uint64_t words[2];
            if (has_bit(matched, peer))
                continue;
            if (!read_record(round, peer, WORD_COUNT, words)) {
                missing |= bit_of(peer);
                late = late < 0 ? peer : late;
            } else if (words[0] == round.launch.count && words[1] == round.launch.call) {
                matched |= bit_of(peer);
            } else {
                give_up(round, VERDICT_MISMATCH, peer, words[0], words[1]);
                return false;
            }
        }
        if (reported & matched)
            report_awaiting(round.route().signals, reported & matched, {});
        reported &= missing;
        if (!missing || !patience.lasts(round, late))
            return !missing;
        if (patience.turns == TURNS_TO_SPILL)
            spill_notes_alone(round.route(), LANE_COLLECTIVES, round.sequence - 1);
        if (!reported && patience.turns >= Patience::TURNS_BETWEEN_CHECKS)
            report_awaiting(round.route().signals, reported = missing, round.record());
    }
}

/* The usual case, with no call in its loop. False says only that it is not that case. */
DEVICE bool records_soon_match(const Round &round)
{
#pragma unroll 1
    for (int peer = threadIdx.x; peer < round.size(); peer += blockDim.x) {
        uint64_t words[2] = {round.launch.count, round.launch.call};
        for (Patience patience{};
             peer != round.rank() && !read_record(round, peer, WORD_COUNT, words);) {
            if (patience.is_due())
                return false;
        }
        if (words[0] != round.launch.count || words[1] != round.launch.call)
            return false;
    }
    return true;
}

DEVICE void publish_to_all(const Round &round)
{
    const gpu_geometry &geometry = round.geometry();
    for (int peer = threadIdx.x; peer < round.size(); peer += blockDim.x) {
        if (has_bit(geometry.island, peer))
            publish_record(round, round.header(peer).records[round.parity()][round.rank()]);
        if (geometry.relayed && peer == round.rank())
            publish_record(round, round.relay().outgoing[round.parity()]);
    }
}

DEVICE bool exchange_records(const Round &round, uint64_t packets_used)
{
    const gpu_geometry &geometry = round.geometry();
    publish_to_all(round);
    /* By other threads, where there are enough. */
    for (int peer = blockDim.x - 1 - threadIdx.x; peer < round.size() && !geometry.relayed;
         peer += blockDim.x)
        scrub_inbox(round, peer, peer == round.rank() ? round.launch.kept_packets : packets_used);
    return records_soon_match(round) || compare_records(round);
}

/* A short kernel lets the next one in, but only once the records have come. Any sooner, and that
 * one could take the room that a peer needs on a GPU that it shares. */
DEVICE void admit_if_short(const gpu_launch &launch, uint64_t packets_used)
{
    if (packets_used > 0 && launch.route.geometry.admits_next)
        admit_next_kernel();
}

/* The first block's whole work. Its last thread keeps the note, while the next kernel is on its
 * way.
 */
DEVICE void mind_round(const Round &round, uint64_t packets_used)
{
    const gpu_launch &launch = round.launch;
    const Notebook notebook{launch.route, LANE_COLLECTIVES};
    const bool keeps_note = threadIdx.x == blockDim.x - 1;
    __shared__ uint64_t started;
    __shared__ packet spilled;
    if (keeps_note) {
        spilled = load_packet(&notebook.book().spilled);
        started = nanoseconds();
    }
    const bool gave_up = __syncthreads_or(!exchange_records(round, packets_used));
    admit_if_short(launch, packets_used);
    if (keeps_note) {
        notebook.begin(round.sequence, launch.call, launch.bytes_in, launch.bytes_out, 0,
                       launch.label, started);
        notebook.write(round.sequence, NOTE_ENDED, nanoseconds());
    }
    /* A collective that has been given up is over. */
    if (gave_up)
        await_verdict(launch.route.signals, (round.sequence - 1) << ROUND_SHIFT);
    if (gave_up || Notebook::is_due(spilled, round.sequence - 1, started))
        spill_notes(notebook, round.sequence - !gave_up);
}

/* By rank, during a scaled sum. */
DEVICE uint64_t *scales()
{
    __shared__ uint64_t of_rank[GPU_MAX_RANKS];
    return of_rank;
}

DEVICE bool fetch_scales(const Round &round)
{
    Patience patience{};
    bool gave_up = false;
    for (int rank = threadIdx.x; rank < round.size() && !gave_up; rank += blockDim.x) {
        uint64_t words[1];
        gave_up = !await_record(round, patience, rank, WORD_SCALE, words);
        scales()[rank] = words[0];
    }
    return !__syncthreads_or(gave_up);
}

/* A block's entering of the gate. Loads that come between this and run_simple_round overlap it. */
struct Entrance {
    uint64_t packets_used;
    uint64_t answer = 0; /* to the first thread */

    DEVICE Entrance(const gpu_launch &launch, uint64_t packets_used) : packets_used(packets_used)
    {
        /* At an address that all lanes share, ptxas would pool their additions, and wait here. */
        uint64_t *gate = right_now(&launch.route.control->gate + threadIdx.x % 2);
        if (threadIdx.x == 0)
            answer = fetch_add(gate, share() << ENTERED_SHIFT | share() << RUNNING_SHIFT);
        if (moves_data())
            admit_if_short(launch, packets_used);
    }

    /* For the whole block. */
    static DEVICE void leave(const gpu_launch &launch)
    {
        __syncthreads();
        if (threadIdx.x == 0)
            add(&launch.route.control->gate, -(share() << RUNNING_SHIFT));
    }

    static DEVICE uint64_t share()
    {
        return blockIdx.x == 0 ? SHARES - data_blocks() : 1;
    }
};

/* Runs `move_data(round)` in the data blocks; or `abstain()` in any block, if the communicator has
 * failed. This is enough where there are no scales and no open buffers. */
template <typename MoveData, typename Abstain>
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
    const bool overlaps = uint32_t(gate_running(seen)) > uint32_t(seen >> ENTERED_SHIFT) % SHARES;
    if (seen & GAVE_UP || overlaps) {
        if (!(seen & GAVE_UP))
            give_up(round, VERDICT_OVERLAP, round.rank());
        abstain(); /* only now, as it may wait for blocks that only the giving up releases */
        Entrance::leave(launch);
        return fail_round(launch, round.sequence, receives);
    }

    if (moves_data())
        move_data(round);
    else
        mind_round(round, entrance.packets_used);
    Entrance::leave(launch);
    /* The last to write it wins. A short kernel's data comes with the records. */
    if (threadIdx.x == 0 && entrance.packets_used == 0)
        Notebook{launch.route, LANE_COLLECTIVES}.write(round.sequence, NOTE_ENDED, nanoseconds());
    if (__builtin_expect(*met_failure(), false))
        fail_round(launch, (seen >> ROUND_SHIFT) + 1, receives);
}

template <typename MoveData>
DEVICE void run_round(const gpu_launch &launch, uint64_t packets_used, MoveData move_data,
                      Receives receives = {})
{
    auto prepare_and_move = [&](const Round &round) {
        if (launch.op != OP_SCALED_SUM || fetch_scales(round))
            move_data(round);
    };
    run_simple_round(
        launch, Entrance(launch, packets_used), prepare_and_move, [] {}, receives);
}
