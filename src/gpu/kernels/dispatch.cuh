/* The all-to-all whose counts are in GPU memory. The capacity picks the algorithm, as it is all
 * that the ranks know alike: packets, of which the first is the count, or FIFOs, whose slots have
 * lengths. */
#pragma once

#include "gpu/kernels/allreduce/ll.cuh"
#include "gpu/kernels/move_fifo.cuh"

/* By rank, in shared memory. */
using Counts = uint32_t[GPU_MAX_COMM_RANKS];

DEVICE Slice block_of(const gpu_launch &launch, int rank)
{
    const gpu_block *blocks = launch.routing.blocks;
    return blocks ? Slice{blocks[rank].in, blocks[rank].out, blocks[rank].bytes}
                  : slice_of(launch, rank);
}

/* The last threads handle the ranks' counts, as the first one updates the round counter. */
DEVICE int first_counted_rank()
{
    return blockDim.x - 1 - threadIdx.x;
}

/* Before run_round, whose barrier publishes them. */
DEVICE void load_counts(const gpu_launch &launch, Counts &counts)
{
    for (int rank = first_counted_rank(); rank < launch.route.geometry.size; rank += blockDim.x)
        counts[rank] = launch.routing.in_counts[rank];
}

DEVICE bool counts_fit(const Round &round, const Counts &counts)
{
    const uint32_t capacity = round.launch.routing.capacity;
    for (int rank = 0; rank < round.size(); rank++) {
        if (counts[rank] > capacity) {
            if (threadIdx.x == 0)
                give_up(round, ABORT_REASON_CAPACITY, rank, counts[rank], capacity);
            return false;
        }
    }
    return true;
}

DEVICE void report_count(const Round &round, int sender, uint32_t count)
{
    store_relaxed(&round.launch.routing.out_counts[sender], int32_t(count));
}

/* All wait for the counts, so the first data block sends them; and it is the last to get rows. */
DEVICE bool handles_counts()
{
    return data_block() == 0;
}

/* ---- By LL packets ---- */

/* Does visit(place, the ranks whose blocks end before it) for this thread's places. */
template <typename Visit>
DEVICE void for_each_place(const Round &round, const Counts &counts, Visit visit)
{
    const uint32_t row_bytes = uint32_t(round.launch.routing.row_bytes);
    const uint32_t turn = (handles_counts() ? data_blocks() : data_block()) - 1;
    for (uint32_t place = turn * blockDim.x + threadIdx.x;; place += place_stride()) {
        uint64_t ended = 0;
        bool any = false;
        for (int rank = 0; rank < round.size(); rank++) {
            bool has_word = place * LL_PACKET_DATA_BYTES < counts[rank] * row_bytes;
            ended |= has_word ? 0 : bit_of(rank);
            any |= has_word;
        }
        if (!any || !visit(place, ended))
            return;
    }
}

/* A count above the capacity comes only with another descriptor, which fails the round. */
DEVICE bool await_counts(const Round &round, SpinWait &spin, const Counts &sent, Counts &received)
{
    bool failed = false;
    for (int rank = first_counted_rank(); rank < round.size() && !failed; rank += blockDim.x) {
        uint64_t count[1] = {sent[rank]};
        failed = !await_ll_packets(
            round, spin, count, [&](int) { return rank != round.rank(); },
            [&](int) { return round.arrivals(0) + rank * LL_BUFFER_ROW; },
            [&](int) { return rank; });
        failed |= count[0] > round.launch.routing.capacity ||
                  count[0] * round.launch.routing.row_bytes > block_of(round.launch, rank).bytes;
        received[rank] = uint32_t(count[0]);
    }
    return !__syncthreads_or(failed);
}

DEVICE uint64_t load_sent(const gpu_launch &launch, const Counts &sent, int owner, uint32_t place)
{
    return load_word(block_of(launch, owner).in, sent[owner] * launch.routing.row_bytes, place);
}

DEVICE void push_rows(const Round &round, const Counts &sent)
{
    for (int rank = first_counted_rank(); rank < round.size() && handles_counts();
         rank += blockDim.x) {
        if (rank != round.rank())
            store_ll_packet(round.further(round.ll_send_buffer(0), rank), round.wrap(sent[rank]));
    }
    for_each_place(round, sent, [&](uint32_t place, uint64_t ended) {
        auto load = [&](int owner) { return load_sent(round.launch, sent, owner, place); };
        push_each<LL_PACKET_BATCH>(round, 1 + place, load, ended);
        return true;
    });
}

DEVICE void collect_rows(const Round &round, const Counts &sent, Counts &received)
{
    const gpu_launch &launch = round.launch;
    const uint64_t row_bytes = launch.routing.row_bytes;
    SpinWait spin{};
    if (!await_counts(round, spin, sent, received))
        return;
    for (int rank = first_counted_rank(); rank < round.size() && handles_counts();
         rank += blockDim.x) {
        if (rank != round.rank())
            scrub_ll_buffer(round, rank, 1 + ll_packets_in(received[rank] * row_bytes));
        report_count(round, rank, received[rank]);
    }
    for_each_place(round, received, [&](uint32_t place, uint64_t ended) {
        auto store = [&](int sender, uint64_t word) {
            if (!has_bit(ended, sender))
                store_word(block_of(launch, sender).out, received[sender] * row_bytes, place, word);
        };
        uint64_t own =
            has_bit(ended, round.rank()) ? 0 : load_sent(launch, sent, round.rank(), place);
        return collect<LL_PACKET_BATCH>(round, spin, round.arrivals(1 + place), own, store, ended);
    });
}

DEVICE void dispatch_ll_packets(const gpu_launch &launch)
{
    __shared__ Counts sent, received;
    load_counts(launch, sent);
    /* Which of the peers' places are idle is known only with their counts. */
    run_round(launch, launch.route.geometry.ll_buffer_packets, [&](const Round &round) {
        if (!counts_fit(round, sent))
            return;
        push_rows(round, sent);
        collect_rows(round, sent, received);
    });
}

/* ---- Through FIFOs ---- */

struct DispatchBlocks : Blocks {
    static constexpr bool EXACT = false;

    DEVICE void report(const gpu_task &task, uint64_t length) const
    {
        if (handles_counts())
            report_count(round, task.peer, uint32_t(length / round.launch.routing.row_bytes));
    }
};

DEVICE void make_tasks(const Round &round, const Counts &sent, gpu_task *tasks)
{
    const gpu_launch &launch = round.launch;
    for (int peer = threadIdx.x; peer < round.size(); peer += blockDim.x) {
        if (peer == round.rank())
            continue;
        Slice block = block_of(launch, peer);
        const int turn = pair_turn(round.rank(), peer, round.size());
        gpu_task *pair =
            tasks + 2 * (turn - (turn > pair_turn(round.rank(), round.rank(), round.size())));
        pair[0] = pair[1] = {};
        pair[0].peer = pair[1].peer = uint8_t(peer);
        pair[0].buffer = block.out;
        pair[0].bytes = block.bytes;
        pair[1].buffer = const_cast<char *>(block.in);
        pair[1].bytes = sent[peer] * launch.routing.row_bytes;
        pair[1].sending = 1;
    }
    __syncthreads();
}

DEVICE void dispatch_slots(const gpu_launch &launch)
{
    __shared__ Counts sent;
    __shared__ gpu_task tasks[2 * GPU_MAX_COMM_RANKS];
    load_counts(launch, sent);
    run_round<ALL_HOSTS>(launch, 0, [&](const Round &round) {
        if (!counts_fit(round, sent))
            return;
        const Slice own = block_of(launch, round.rank());
        make_tasks(round, sent, tasks);
        serve_in_turns(DispatchBlocks{{round, tasks, 2 * uint32_t(round.size() - 1)}});
        if (handles_counts() && first_counted_rank() == 0)
            report_count(round, round.rank(), sent[round.rank()]);
        copy_bytes<THROUGH>(own.out, own.in, sent[round.rank()] * launch.routing.row_bytes,
                            WarpGroup::of_block().across(data_block(), data_blocks()));
    });
}
