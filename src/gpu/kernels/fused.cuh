/* The all-reduce with RMSNorm for the rows that columns.cuh cannot take. All exchange the same
 * packets, so the ranks need not take the same way. */
#pragma once

#include "gpu/kernels/norm.cuh"
#include "gpu/kernels/packets.cuh"

DEVICE bool has_one_hop(const gpu_launch &launch)
{
    return launch.in_stride == 0;
}

/* ---- A block for each row, which takes the sums straight from the inbox ---- */

using ShortRow = Row<true, uint32_t>;

struct KeptWords : Words<true> {
    const Round &round;

    /* Blocks are large for the rows' sake, so each takes a warp's worth before any takes two. */
    static DEVICE uint32_t first_place()
    {
        return (threadIdx.x / WARP * data_blocks() + blockIdx.x) * WARP + threadIdx.x % WARP;
    }

    /* Another block may replace this word, once it has the sum. */
    DEVICE uint64_t load(int owner, uint32_t place) const
    {
        uint64_t word = Words::load(owner, place);
        follow_data();
        return word;
    }

    DEVICE void store(int, uint32_t place, uint64_t word) const
    {
        store_packet(round.kept(place), round.wrap(word));
    }
};

/* Where the sums of a batch are, in packets from the inbox's start. */
DEVICE void locate_sums(const Round &round, uint32_t first_word, uint32_t (&indices)[ROW_BATCH])
{
    const uint32_t packets = round.launch.kept_packets;
    const bool one_hop = has_one_hop(round.launch);
    int owner = one_hop ? round.rank() : int(first_word / packets);
    uint32_t place = one_hop ? first_word : first_word - owner * packets;
#pragma unroll
    for (int i = 0; i < ROW_BATCH; i++, place += WARP) {
        if (place >= packets) { /* a slice has a warp's worth at least */
            place -= packets;
            owner++;
        }
        uint32_t at = owner == round.rank() ? place : packets + place;
        indices[i] = (at / INBOX_ROW * round.size() + owner) * INBOX_ROW + at % INBOX_ROW;
    }
}

/* Whether to go on waiting for the sum at that index. */
DEVICE bool bears(const Round &round, Patience &patience, uint32_t index)
{
    const int owner = int(index / INBOX_ROW % round.size());
    return patience.check(
        Onlooker{round, owner == round.rank() ? Onlooker::NEVER : Onlooker::AFTERWARDS}, owner);
}

/* For whole warps. */
DEVICE bool fetch_sums(const Round &round, ShortRow row, uint32_t first, Batch &sums)
{
    const packet *inbox = round.arrivals(0);
    uint32_t indices[ROW_BATCH];
    locate_sums(round, row.offset / PACKET_DATA_BYTES + first, indices);
    for (Patience patience{};;) {
        packet seen[ROW_BATCH];
        uint32_t late = UINT32_MAX;
#pragma unroll
        for (int i = 0; i < ROW_BATCH; i++)
            seen[i] =
                first + i * WARP < row.words() ? load_packet(inbox + indices[i]) : round.wrap(0);
#pragma unroll
        for (int i = 0; i < ROW_BATCH; i++)
            late = round.has_arrived(seen[i]) ? late : indices[i];
        follow_data();
        if (!any_lane(late != UINT32_MAX)) {
#pragma unroll
            for (int i = 0; i < ROW_BATCH; i++)
                sums[i] = unwrap(seen[i]);
            return true;
        }
        if (patience.is_due() && any_lane(late != UINT32_MAX && !bears(round, patience, late)))
            return false;
    }
}

template <typename Format>
DEVICE void normalise_from_inbox(const gpu_launch &launch)
{
    const uint32_t packets = launch.kept_packets, start = KeptWords::first_place();
    const bool one_hop = has_one_hop(launch),
               has_word = blockIdx.x < data_blocks() && start < packets;
    const uint64_t first_word = one_hop && has_word ? Words<true>{launch}.load(0, start) : 0;
    follow_data();
    run_round(launch, one_hop ? packets : 2 * packets, [&](const Round &round) {
        const KeptWords words{{launch}, round};
        Patience patience{};
        bool folded = one_hop ? push_and_fold<Format>(round, words, packets, first_word)
                              : fold_slice<Format>(round, words, patience, packets, true);
        if (__syncthreads_or(!folded))
            return;
        normalise_rows<Format, ShortRow>(launch.norm, launch.out,
                                         [&](ShortRow row, uint32_t first, Batch &sums) {
                                             return fetch_sums(round, row, first, sums);
                                         });
    });
}

/* ---- Buffers whose words are not whole ---- */

/* The slices are those of the launch's deal, as the peers may go by columns. */
struct DealtWords : Words<false> {
    /* In the message; beyond it for a slice's padding. */
    DEVICE uint64_t index_of(int owner, uint32_t place) const
    {
        const uint32_t span = launch.deal.span.value, column = owner * span + place % span;
        return column < launch.deal.row_words ? place / span * launch.deal.row_words + column
                                              : packets_in(launch.bytes);
    }

    DEVICE uint64_t load(int owner, uint32_t place) const
    {
        return load_word(launch.in, launch.bytes, index_of(owner, place));
    }

    DEVICE void store(int owner, uint32_t place, uint64_t word) const
    {
        store_word(launch.out, launch.bytes, index_of(owner, place), word);
    }
};

template <typename Format>
DEVICE void normalise_ragged(const gpu_launch &launch)
{
    const Words<false> words{launch};
    const uint32_t packets = packets_in(launch.slice_bytes);
    run_round(launch, has_one_hop(launch) ? packets : 2 * packets, [&](const Round &round) {
        if (has_one_hop(launch))
            push_and_fold<Format>(round, words, packets,
                                  load_first_word(launch, words.first_place()));
        else
            fold_slices<Format>(round, DealtWords{words}, packets, true);
        normalise_output<Format>(round);
    });
}
