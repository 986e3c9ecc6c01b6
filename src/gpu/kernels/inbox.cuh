/* Packets, which carry their own flags, so that a hop needs no fence. A thread has a place in every
 * rank's inbox. Each instruction here adds to a small collective's time, so the senders' packets
 * for one place lie a constant apart. */
#pragma once

#include "gpu/kernels/round.cuh"

constexpr int PACKET_BATCH = 4; /* in flight for one thread; more would spill registers */

/* Of the `BATCH` ranks from `first` on, those that exist and are neither this one nor `skipped`. */
template <int BATCH>
DEVICE unsigned peers_in_batch(const Round &round, int first, uint64_t skipped)
{
    int ranks = round.size() - first < BATCH ? round.size() - first : BATCH;
    unsigned self = unsigned(round.rank() - first);
    return ((1U << ranks) - 1) & ~(self < BATCH ? 1U << self : 0) & ~unsigned(skipped >> first);
}

/* Gives each peer word(peer), with the reads of a batch in flight at once. */
template <int BATCH, typename Word>
DEVICE void push_each(const Round &round, uint32_t place, Word word, uint64_t skipped = 0)
{
    char *to = reinterpret_cast<char *>(round.outbox(place));
    for (int first = 0; first < round.size(); first += BATCH) {
        unsigned peers = peers_in_batch<BATCH>(round, first, skipped);
        uint64_t words[BATCH] = {};
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (peers >> i & 1)
                words[i] = word(first + i);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++, to += round.geometry().region_bytes) {
            if (peers >> i & 1)
                store_packet(reinterpret_cast<packet *>(to), round.wrap(words[i]));
        }
    }
}

DEVICE void push_to_all(const Round &round, packet *outbox, uint64_t word)
{
    char *to = reinterpret_cast<char *>(outbox);
#pragma unroll 1
    for (int peer = 0; peer < round.size(); peer++, to += round.geometry().region_bytes) {
        if (peer != round.rank())
            store_packet(reinterpret_cast<packet *>(to), round.wrap(word));
    }
}

/* For each bit i of `wanted`, waits for the packet at where(i) from sender(i). The other `packets`
 * must count as arrived. */
template <int BATCH, typename Waiter, typename Where, typename Sender>
DEVICE bool await_packets(const Round &round, Waiter &patience, unsigned wanted,
                          packet (&packets)[BATCH], Where where, Sender sender)
{
    for (;;) {
        unsigned missing = 0;
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (wanted >> i & 1)
                packets[i] = load_packet(where(i));
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            missing |= round.has_arrived(packets[i]) ? 0 : 1U << i;
        if (!missing)
            return true;
        if (!patience.lasts(round, sender(lowest_bit(missing))))
            return false;
        wanted = missing;
    }
}

/* Waits for one place's packets of the ranks from `first` on, whose own is at `from`. Ours is
 * `own`, and so are those of the `skipped`. */
template <int BATCH, typename Waiter>
DEVICE bool await_senders(const Round &round, Waiter &patience, const packet *from, int first,
                          uint64_t own, packet (&packets)[BATCH], uint64_t skipped = 0)
{
#pragma unroll
    for (int i = 0; i < BATCH; i++)
        packets[i] = round.wrap(own);
    return await_packets(
        round, patience, peers_in_batch<BATCH>(round, first, skipped), packets,
        [&](int i) { return from + i * INBOX_ROW; }, [&](int i) { return first + i; });
}

/* The same for all ranks, with take(sender, word) in rank order. */
template <int BATCH, typename Waiter, typename Take>
DEVICE bool collect(const Round &round, Waiter &patience, const packet *from, uint64_t own,
                    Take take, uint64_t skipped = 0)
{
    for (int first = 0; first < round.size(); first += BATCH, from += BATCH * INBOX_ROW) {
        packet packets[BATCH];
        if (!await_senders(round, patience, from, first, own, packets, skipped))
            return false;
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (first + i < round.size())
                take(first + i, unwrap(packets[i]));
        }
    }
    return true;
}
