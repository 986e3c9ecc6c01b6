/* LL (low-latency) packets, which carry their own flags, so that a hop needs no fence. A thread has
 * a place in every rank's LL buffer. Each instruction here adds to a small collective's time, so
 * the senders' packets for one place lie a constant apart. */
#pragma once

#include "gpu/kernels/prims/op_sync.cuh"

constexpr int LL_PACKET_BATCH = 4; /* in flight for one thread; more would spill registers */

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
    ll_packet *to = round.ll_send_buffer(place);
    for (int first = 0; first < round.size(); first += BATCH) {
        unsigned peers = peers_in_batch<BATCH>(round, first, skipped);
        uint64_t words[BATCH] = {};
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (peers >> i & 1)
                words[i] = word(first + i);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++, to = round.further(to, 1)) {
            if (peers >> i & 1)
                store_ll_packet(to, round.wrap(words[i]));
        }
    }
}

/* Gives word(i) to each peer among the LL_PACKET_BATCH ranks from `first` on, whose own is at `to`.
 */
template <typename Word>
DEVICE void push_batch(const Round &round, ll_packet *to, int first, Word word)
{
#pragma unroll
    for (int i = 0; i < LL_PACKET_BATCH; i++, to = round.further(to, 1)) {
        if (round.is_peer(first + i))
            store_ll_packet(to, round.wrap(word(i)));
    }
}

DEVICE void push_to_all(const Round &round, ll_packet *to, uint64_t word)
{
    int first = 0;
#pragma unroll 1
    do {
        push_batch(round, to, first, [&](int) { return word; });
        to = round.further(to, LL_PACKET_BATCH);
        first += LL_PACKET_BATCH;
    } while (first < round.size());
}

/* Waits for one place's packets, of which rank 0's is at `from`, and does take(sender, word) in
 * rank order. Our word is `own`, and so are those of the `skipped`. */
template <int BATCH, typename Take>
DEVICE bool collect(const Round &round, SpinWait &spin, const ll_packet *from, uint64_t own,
                    Take take, uint64_t skipped = 0)
{
    for (int first = 0; first < round.size(); first += BATCH, from += BATCH * LL_BUFFER_ROW) {
        const unsigned peers = peers_in_batch<BATCH>(round, first, skipped);
        uint64_t words[BATCH];
#pragma unroll
        for (uint64_t &word : words)
            word = own;
        if (!await_ll_packets(
                round, spin, words, [&](int i) { return peers >> i & 1; },
                [&](int i) { return from + i * LL_BUFFER_ROW; }, [&](int i) { return first + i; }))
            return false;
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (first + i < round.size())
                take(first + i, words[i]);
        }
    }
    return true;
}
