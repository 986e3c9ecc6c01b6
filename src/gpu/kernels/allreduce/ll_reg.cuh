/* All-reduce sums of a few words for each thread, which stay in registers. The packets are those of
 * ll.cuh, but a thread has all of its own in flight at once.
 *
 * Each algorithm (a Way) has a DEPTH, and a sum(round, spin, words, meanwhile) that replaces the
 * words with their sums, or gives false. It calls meanwhile() before its last wait, whatever
 * happens. Construct one early, as that is work that needs no memory. */
#pragma once

#include "gpu/kernels/allreduce/ll.cuh"
#include "gpu/kernels/prims/ll_warp.cuh"

/* A thread's words of a buffer: every `stride`th from `first` on, up to `end`. */
struct RegTile {
    uint32_t first, stride, end;

    DEVICE uint32_t at(int i) const
    {
        return first + i * stride;
    }

    DEVICE bool has(int i) const
    {
        return at(i) < end;
    }

    /* Those beyond the end are zeros. */
    template <int DEPTH>
    DEVICE void load(const char *buffer, uint64_t (&words)[DEPTH]) const
    {
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            const uint64_t *word = right_now(reinterpret_cast<const uint64_t *>(buffer) + at(i));
            words[i] = has(i) ? *word : 0;
        }
    }

    template <int DEPTH>
    DEVICE void store(char *buffer, const uint64_t (&words)[DEPTH]) const
    {
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            uint64_t *word = right_now(reinterpret_cast<uint64_t *>(buffer) + at(i));
            if (has(i))
                *word = words[i];
        }
    }
};

/* A thread's place among those of a row; see struct gpu_tiling. */
struct ThreadPos {
    uint32_t row, thread;
    bool has_row;

    /* The rows' blocks follow the first `skipped` of the grid. */
    static DEVICE ThreadPos of(const gpu_tiling &tiling, uint32_t rows, uint32_t skipped)
    {
        const uint32_t thread = (blockIdx.x - skipped) * blockDim.x + threadIdx.x;
        const uint32_t row = quotient(thread, tiling.row_threads);
        return {row, thread - row * tiling.row_threads.value, blockIdx.x >= skipped && row < rows};
    }
};

/* What all the algorithms have: the thread's words of the message, of which the first is in that
 * column. */
struct ThreadWords {
    uint32_t column;
    RegTile reg_tile;

    DEVICE ThreadWords(const gpu_tiling &tiling, uint32_t row, uint32_t column, bool is_used)
        : column(column), reg_tile{row * tiling.row_words + column, tiling.span.value,
                                   is_used ? (row + 1) * tiling.row_words : 0}
    {
    }

    DEVICE ThreadWords(const gpu_tiling &tiling, ThreadPos pos)
        : ThreadWords(tiling, pos.row, pos.thread, pos.has_row && pos.thread < tiling.span.value)
    {
    }
};

/* A place in the LL buffers, worked out before the round is known. */
struct Place {
    uint32_t even_index;

    static DEVICE Place of(const gpu_launch &launch, uint32_t place)
    {
        return {Round{launch, 0}.ll_buffer_index(place)};
    }

    /* The sender's packet there. */
    DEVICE const ll_packet *from(const Round &round, uint32_t sender) const
    {
        const uint32_t index = round.ll_buffer_index(0) + even_index + sender * LL_BUFFER_ROW;
        return right_now(round.launch.ll_buffers.arrivals + index);
    }

    /* Ours, at the receiver. */
    DEVICE ll_packet *to(const Round &round, uint32_t receiver) const
    {
        const uint32_t index = round.ll_buffer_index(0) + even_index;
        return right_now(round.further(round.launch.ll_buffers.ll_send_buffer, receiver) + index);
    }
};

/* In one hop, among any number of ranks. */
template <typename Format>
struct OneShot : ThreadWords {
    static constexpr int DEPTH = 1, HOPS = 1;

    Place place;

    DEVICE OneShot(const gpu_launch &launch, ThreadPos pos)
        : ThreadWords(launch.tiling, pos), place(Place::of(launch, reg_tile.first))
    {
    }

    template <typename Meanwhile>
    DEVICE bool sum(const Round &round, WarpSpinWait &spin, uint64_t (&words)[DEPTH],
                    Meanwhile meanwhile) const
    {
        if (reg_tile.has(0))
            push_to_all(round, place.to(round, 0), words[0]);
        meanwhile();
        return gather_sum<Format>(round, spin, place.from(round, 0), words[0], reg_tile.has(0));
    }
};

/* In one hop, between two ranks. */
template <typename Format>
struct OneShotPair : ThreadWords {
    static constexpr int DEPTH = REG_TILE_DEPTH, HOPS = 1;

    Place places[DEPTH];

    DEVICE OneShotPair(const gpu_launch &launch, ThreadPos pos) : ThreadWords(launch.tiling, pos)
    {
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            places[i] = Place::of(launch, reg_tile.at(i));
    }

    template <typename Meanwhile>
    DEVICE bool sum(const Round &round, WarpSpinWait &spin, uint64_t (&words)[DEPTH],
                    Meanwhile meanwhile) const
    {
        const int peer = round.rank() ^ 1;
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            ll_packet *to = places[i].to(round, peer);
            if (reg_tile.has(i))
                store_ll_packet(to, round.wrap(words[i]));
        }
        meanwhile();
        uint64_t theirs[DEPTH] = {};
        const bool arrived = await_ll_packets(
            round, spin, theirs, [&](int i) { return reg_tile.has(i); },
            [&](int i) { return places[i].from(round, peer); }, [&](int) { return peer; });
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            words[i] = add_words<Format>(words[i], theirs[i]);
        return arrived;
    }
};

/* In two hops. A thread has one word each of a batch of owners, and reduces if this rank is one.
 * That must be alike for all of a warp, which waits as one, so a span is whole warps. */
template <typename Format>
struct TwoShot : ThreadWords {
    static constexpr int DEPTH = REG_TILE_DEPTH, HOPS = 2;
    static_assert(DEPTH == LL_PACKET_BATCH, "the words go and come as one batch");
    static_assert(LL_BUFFER_ROW % WARP == 0,
                  "a plain sum's slices are whole rows of the LL buffer");

    int first_owner; /* not below the size, if the thread has none */
    Place terms, sums;

    DEVICE TwoShot(const gpu_launch &launch, ThreadPos pos)
        : TwoShot(launch, pos, quotient(pos.thread, launch.tiling.span), launch.tiling.span.value)
    {
    }

    DEVICE TwoShot(const gpu_launch &launch, ThreadPos pos, uint32_t batch, uint32_t span)
        : ThreadWords(launch.tiling, pos.row, pos.thread + (DEPTH - 1) * batch * span, pos.has_row),
          first_owner(pos.has_row ? int(DEPTH * batch) : GPU_MAX_RANKS)
    {
        const uint32_t place = pos.row * span + pos.thread - batch * span;
        terms = Place::of(launch, place);
        sums = Place::of(launch, place + ll_packets_in(launch.slice_bytes));
    }

    template <typename Meanwhile>
    DEVICE bool sum(const Round &round, WarpSpinWait &spin, uint64_t (&words)[DEPTH],
                    Meanwhile meanwhile) const
    {
        push_batch(round, terms.to(round, first_owner), first_owner,
                   [&](int i) { return words[i]; });
        const int ours = round.rank() - first_owner;
        uint64_t own = 0;
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            own = i == ours ? words[i] : own;
            words[i] = 0; /* which frees its registers */
        }
        const bool is_reducing = unsigned(ours) < DEPTH;
        const bool reduced =
            is_reducing && gather_sum<Format>(round, spin, terms.from(round, 0), own);
        if (reduced)
            push_to_all(round, sums.to(round, 0), own);
        meanwhile();
        const Observer observer{round, is_reducing ? Observer::ON_TIME : Observer::AFTERWARDS};
        return reduced == is_reducing &&
               gather_ranks(observer, spin, sums.from(round, first_owner), first_owner, own, words);
    }
};

/* The plain all-reduce, if the threads suffice for it. The message is one row. */
template <typename Way>
DEVICE void sum_reg_tiles(const gpu_launch &launch)
{
    warm_up(launch);
    const Way way(launch, {0, data_block() * blockDim.x + threadIdx.x, moves_data()});
    await_previous_kernel();

    const Entrance entrance(launch, Way::HOPS * ll_packets_in(launch.slice_bytes));
    uint64_t words[Way::DEPTH];
    way.reg_tile.load(launch.in, words);
    auto sum = [&](const Round &round) {
        WarpSpinWait spin{};
        if (way.sum(round, spin, words, [] {}))
            way.reg_tile.store(launch.out, words);
    };
    run_simple_round(launch, entrance, sum, [] {});
}

/* For a message that ends within a word, or a rank whose buffers are not aligned while its peers'
 * may be: the sum of this file or of rmsnorm/fused_reg.cuh, with the same words in each block. */
template <typename Way>
DEVICE void sum_unaligned(const gpu_launch &launch)
{
    warm_up(launch);
    const uint32_t rows = launch.norm.tokens > 0 ? uint32_t(launch.norm.tokens) : 1;
    const Way way(launch, ThreadPos::of(launch.tiling, rows, 1));
    const RegTile &reg_tile = way.reg_tile;
    auto at = [&](int i) { return reg_tile.at(i) * LL_PACKET_DATA_BYTES; };
    auto bytes = [&](int i) { return reg_tile.has(i) ? int(launch.bytes) - int(at(i)) : 0; };
    await_previous_kernel();

    const Entrance entrance(launch, Way::HOPS * ll_packets_in(launch.slice_bytes));
    uint64_t words[Way::DEPTH];
#pragma unroll
    for (int i = 0; i < Way::DEPTH; i++)
        words[i] = load_part(launch.in + at(i), bytes(i));
    auto sum = [&](const Round &round) {
        WarpSpinWait spin{};
        if (!way.sum(round, spin, words, [] {}))
            return;
#pragma unroll
        for (int i = 0; i < Way::DEPTH; i++)
            store_part(launch.out + at(i), bytes(i), words[i]);
    };
    run_simple_round(launch, entrance, sum, [] {});
}
