/* The all-reduce with RMSNorm, for few tokens. It exchanges the same packets as the plain one, so
 * the ranks need not take the same way from there. What one block has for another goes as packets
 * too, in the rank's own column of its inbox, and so there is no barrier among the blocks. */
#pragma once

#include "gpu/kernels/norm.cuh"
#include "gpu/kernels/packets.cuh"

DEVICE packet *own_packet(const Round &round, uint32_t place)
{
    return round.inbox(round.rank(), place) + round.rank() * INBOX_ROW;
}

DEVICE bool has_one_hop(const gpu_launch &launch)
{
    return launch.in_stride == 0;
}

/* ---- In one hop, a block for each piece of a row, which stays in registers ---- */

constexpr int MOST_WARPS = BLOCK_THREADS / 32;

/* By warp; 0 for those that the block lacks. */
struct alignas(VECTOR_BYTES) PieceSquares {
    float of_warp[MOST_WARPS];

    template <int COUNT = MOST_WARPS>
    DEVICE float sum(int first = 0) const
    {
        if constexpr (COUNT == 1)
            return of_warp[first];
        else
            return sum<COUNT / 2>(first) + sum<COUNT / 2>(first + COUNT / 2);
    }
};

/* For a block's first warp, whose lane 0 gets the whole row's squares for those of its piece.
 * `posted` has a packet for each piece, and a lane looks after two. */
DEVICE float swap_squares(const Round &round, packet *posted, float squares)
{
    const uint32_t pieces = 1U << round.launch.piece_bits;
    if (threadIdx.x == 0)
        store_packet(posted + blockIdx.x % pieces, round.wrap(bits_as<uint32_t>(squares)));
    squares = 0;
    for (Patience patience{}; 2 * threadIdx.x < pieces;) {
        packet a = load_packet(posted + 2 * threadIdx.x),
               b = load_packet(posted + 2 * threadIdx.x + 1);
        squares = bits_as<float>(uint32_t(a.low)) + bits_as<float>(uint32_t(b.low));
        if ((round.has_arrived(a) && round.has_arrived(b)) ||
            !patience.lasts(Onlooker{round, false}, round.rank()))
            break;
    }
    return sum_over_warp<MOST_ROW_PIECES / 2>(squares);
}

/* A thread has WORDS words, WARP apart. A block's size is a power of two, for the squares' tree.
 * One that gives up goes on with what it has, so that all meet at the barriers. */
template <typename Format, int WORDS>
DEVICE void normalise_piece(const gpu_launch &launch)
{
    auto words_of = [](const char *buffer) { return reinterpret_cast<const uint64_t *>(buffer); };
    const struct norm &norm = launch.norm;
    const uint32_t row_words = norm.hidden * uint32_t(sizeof(typename Format::Stored)) / 8;
    const uint32_t token = blockIdx.x >> launch.piece_bits, first = token << launch.piece_bits;
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t column = ((blockIdx.x - first) * blockDim.x + threadIdx.x - lane) * WORDS + lane;
    const uint32_t start = token * row_words + column;
    const uint32_t end = blockIdx.x < data_blocks() ? (token + 1) * row_words : 0;
    auto each_word = [&](auto act) {
#pragma unroll
        for (int i = 0; i < WORDS; i++) {
            if (start + i * WARP < end)
                act(i, start + i * WARP);
        }
    };

    __shared__ PieceSquares piece;
    __shared__ float factor;
    uint64_t sums[WORDS] = {}, values[WORDS] = {}, weights[WORDS] = {};
    each_word([&](int i, uint32_t place) { sums[i] = words_of(launch.in)[place]; });
    if (threadIdx.x < MOST_WARPS)
        piece.of_warp[threadIdx.x] = 0;
    run_round(launch, packets_in(launch.bytes), [&](const Round &round) {
        each_word([&](int i, uint32_t place) { push_to_all(round, place, sums[i]); });
        each_word([&](int i, uint32_t place) {
            values[i] = words_of(norm.residual)[place];
            prefetch(words_of(norm.weight) + column + i * WARP); /* as registers are short */
        });
        packet *posted = right_now(own_packet(round, first));
        Patience patience{};
        each_word([&](int i, uint32_t place) {
            fold_packets<Format, true>(round, patience, place, sums[i]);
        });
        float squares = add_and_square<Format>(values[0], sums[0]);
        if constexpr (WORDS == 2)
            squares += add_and_square<Format>(values[1], sums[1]);
        if (lane == 0)
            piece.of_warp[threadIdx.x / WARP] = squares;
        __syncthreads();
        each_word([&](int i, uint32_t place) {
            weights[i] = words_of(norm.weight)[column + i * WARP];
            reinterpret_cast<uint64_t *>(norm.new_residual)[place] = values[i];
        });
        if (threadIdx.x < WARP) {
            squares = launch.piece_bits ? swap_squares(round, posted, piece.sum()) : piece.sum();
            if (threadIdx.x == 0)
                factor = factor_for(norm, squares);
        }
        __syncthreads();
        each_word([&](int i, uint32_t place) {
            reinterpret_cast<uint64_t *>(launch.out)[place] =
                weighted<Format>(values[i], factor, weights[i]);
        });
    });
}

/* ---- A block for each row, which takes the sums straight from the inbox ---- */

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
        store_packet(own_packet(round, place), round.wrap(word));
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

DEVICE bool fetch_sums(const Round &round, Row<true> row, uint32_t first, Batch &sums)
{
    const packet *inbox = round.inbox(round.rank(), 0);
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
        if (late == UINT32_MAX) {
#pragma unroll
            for (int i = 0; i < ROW_BATCH; i++)
                sums[i] = unwrap(seen[i]);
            return true;
        }
        auto owner = [&] { return int(late / INBOX_ROW % round.size()); };
        if (patience.is_due() && !patience.check(Onlooker{round, owner() != round.rank()}, owner()))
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
        normalise_rows<Format, true>(launch, [&](Row<true> row, uint32_t first, Batch &sums) {
            return fetch_sums(round, row, first, sums);
        });
    });
}

/* ---- Buffers whose words are not whole ---- */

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
            fold_slices<Format>(round, words, packets, true);
        normalise_output<Format>(round);
    });
}
