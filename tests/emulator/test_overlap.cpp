/* An order of blocks that no launch can force: on each of two ranks, another block of a cluster
 * enters the round before the previous kernel has left it. That block sends nothing, so the other
 * rank's waits for ever, unless its own rank gives up. A hang is this test's failure. */
#include "gpu/kernels/rmsnorm/fused_reg.cuh"

#include <cstdio>
#include <thread>
#include <vector>

constexpr int RANKS = 2;
constexpr unsigned PIECES = 2, BLOCKS = 2 * PIECES;
constexpr uint64_t ONE_RUNNING = 1 << RUNNING_SHIFT;

struct Region {
    gpu_header header;
    ll_packet ll_buffers[2][RANKS][LL_BUFFER_ROW];
};

struct Rank {
    gpu_launch launch;
    gpu_control control;
    gpu_signals signals;
    gpu_timing host_ring[GPU_TRAFFIC_CLASSES];
    Cluster clusters[BLOCKS / PIECES];
    uint64_t row[PIECES], residual[PIECES], weight[PIECES];
};

static Region regions[RANKS];
static Rank ranks[RANKS];

static void prepare(int index)
{
    auto bytes = [](auto *start) { return reinterpret_cast<char *>(start); };
    Rank &rank = ranks[index];
    gpu_launch &launch = rank.launch;
    launch.route = {0,
                    BLOCKS,
                    &rank.control,
                    bytes(regions),
                    nullptr,
                    reinterpret_cast<gpu_header *>(&regions[index]),
                    &rank.signals,
                    {}};
    launch.route.geometry.region_bytes = sizeof(Region);
    launch.route.geometry.ll_buffer_packets = LL_BUFFER_ROW;
    launch.route.geometry.rank = index;
    launch.route.geometry.fifo_rank = uint8_t(index);
    launch.route.geometry.size = RANKS;
    launch.ll_buffers = gpu_ll_buffers_of(&launch.route);
    launch.timeout = UINT64_MAX;
    launch.in = launch.out = bytes(rank.row);
    launch.bytes = launch.slice_bytes = sizeof rank.row;
    constexpr gpu_divisor WHOLE_ROW = {PIECES, (1U << GPU_INVERSE_SHIFT) / PIECES};
    launch.tiling = {PIECES, WHOLE_ROW, WHOLE_ROW};
    launch.norm = {bytes(rank.residual),
                   bytes(rank.weight),
                   bytes(rank.residual),
                   1,
                   2 * PIECES,
                   1,
                   -0.0F,
                   0,
                   nullptr,
                   nullptr};
    rank.signals.host_ring = rank.host_ring;
    rank.signals.host_ring_entries = 1;
    for (Cluster &each : rank.clusters)
        each.blocks = PIECES;
    rank.control.round_counter = uint64_t(SHARES) << ENTERED_SHIFT | ONE_RUNNING;
}

static void run_block(int rank, unsigned block)
{
    blockIdx.x = block;
    gridDim.x = BLOCKS;
    cluster = &ranks[rank].clusters[block / PIECES];
    normalise_in_clusters<format_f32, OneShot<format_f32>>(ranks[rank].launch);
}

int main()
{
    std::vector<std::thread> blocks;
    for (int rank = 0; rank < RANKS; rank++)
        prepare(rank);
    for (int rank = 0; rank < RANKS; rank++) {
        uint64_t *round_counter = &ranks[rank].control.round_counter;
        blocks.emplace_back(run_block, rank, PIECES + rank);
        while (load_relaxed(round_counter) >> ENTERED_SHIFT == SHARES)
            spin_pause();
        add(round_counter, -ONE_RUNNING);
        for (unsigned block = 0; block < BLOCKS; block++) {
            if (block != PIECES + rank)
                blocks.emplace_back(run_block, rank, block);
        }
    }
    for (std::thread &block : blocks)
        block.join();
    for (const Rank &rank : ranks) {
        if (rank.signals.abort_reason != ABORT_REASON_OVERLAP)
            return fprintf(stderr, "the abort reason is %u\n", rank.signals.abort_reason) != 0;
    }
    return 0;
}
