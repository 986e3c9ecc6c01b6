/* The arithmetic that lays out a GPU's scratch, and cuts a message to fit it. Each
 * requirement is one that a kernel in src/gpu/kernels takes for granted. */
#include "config/config.h"
#include "core/device/gpu_tuning.h"
#include "core/msg/peer.h"
#include "core/plan/plan.h"
#include "core/plan/tuning.h"
#include "net/shm/ring.h"

#include <criterion/criterion.h>
#include <string.h>

/* An assertion that passes costs more than the arithmetic. */
#define REQUIRE(condition)                                                                         \
    if (!(condition))                                                                              \
    cr_assert_fail("%s: %d ranks, %u blocks, %u channels of %u bytes", #condition, geometry->size, \
                   geometry->blocks, geometry->channels, geometry->slot_bytes)

static void check_staging(const struct gpu_geometry *geometry)
{
    size_t ranks = (size_t)geometry->size, cell = (size_t)geometry->cell_vectors * VECTOR_BYTES;
    size_t ll_buffer = geometry->ll_buffer_packets * sizeof(struct ll_packet);
    REQUIRE(ll_buffer > 0 && cell > 0);
    REQUIRE(geometry->ll_buffer_packets % LL_BUFFER_ROW == 0 && cell % GPU_LINE == 0);
    REQUIRE(geometry->staging_offset % GPU_LINE == 0);
    REQUIRE(sizeof(struct gpu_header) + 2 * ranks * ll_buffer <= geometry->staging_offset);
    REQUIRE(geometry->staging_offset + CELL_SETS * ranks * geometry->blocks * cell <=
            geometry->fifo_ends_offset);
}

static void check_fifo_ends(const struct gpu_geometry *geometry, size_t scratch_bytes)
{
    size_t fifo_end = sizeof(struct fifo_end) + FIFO_END_SLOTS * (size_t)geometry->slot_bytes;
    size_t fifo_ends =
        (size_t)geometry->size * (GPU_TRAFFIC_CLASSES * fifo_end * geometry->channels +
                                  FIFO_END_HEADS * (size_t)geometry->eager_bytes);
    REQUIRE(geometry->eager_bytes >= VECTOR_BYTES && geometry->eager_bytes <= CHUNK_GRAIN);
    REQUIRE(geometry->eager_bytes % VECTOR_BYTES == 0);
    REQUIRE(geometry->channels > 0 &&
            geometry->channels <= least(geometry->blocks, GPU_MAX_CHANNELS));
    REQUIRE(geometry->slot_bytes >= GPU_MAX_RANKS * VECTOR_BYTES);
    REQUIRE(geometry->slot_bytes % GPU_LINE == 0 && geometry->fifo_ends_offset % GPU_LINE == 0);
    REQUIRE(geometry->fifo_ends_offset >= sizeof(struct gpu_header));
    REQUIRE(geometry->fifo_ends_offset + fifo_ends <= geometry->region_bytes);
    REQUIRE(geometry->region_bytes <= scratch_bytes);
}

static void check_shape(const struct gpu_geometry *geometry, enum op_kind kind, size_t bytes)
{
    struct gpu_shape shape = gpu_shape_for(geometry, kind, bytes);
    size_t slices = shape.method == SHAPE_ONE_SHOT ? 1 : (size_t)geometry->size;
    size_t hops = shape.method == SHAPE_SMALL && kind == KIND_ALLREDUCE ? 2 : 1;
    REQUIRE(shape.blocks <= geometry->blocks && (shape.blocks > 0 || bytes == 0));
    REQUIRE(shape.threads > 0 && shape.threads % 32 == 0 && shape.threads <= BLOCK_THREADS);
    REQUIRE(kind == KIND_ALLREDUCE ? slices * shape.slice_bytes >= bytes
                                   : slices * shape.slice_bytes == bytes);
    if (shape.method != SHAPE_LARGE) {
        REQUIRE(hops * divide_up(shape.slice_bytes, LL_PACKET_DATA_BYTES) <=
                geometry->ll_buffer_packets);
        return;
    }
    REQUIRE(shape.piece_vectors > 0 && shape.piece_vectors <= geometry->cell_vectors);
    REQUIRE((size_t)(shape.blocks - 1) * shape.piece_vectors * VECTOR_BYTES < shape.slice_bytes);
}

static void check_dispatch(const struct gpu_geometry *geometry, size_t block_bytes)
{
    struct gpu_shape shape = gpu_dispatch_shape_for(geometry, block_bytes);
    bool fits = 1 + divide_up(block_bytes, LL_PACKET_DATA_BYTES) <= geometry->ll_buffer_packets;
    REQUIRE(shape.method == (fits ? SHAPE_SMALL : SHAPE_LARGE));
    REQUIRE(shape.blocks > 0 && shape.blocks <= (fits ? geometry->blocks : geometry->channels));
    REQUIRE(shape.threads > 0 && shape.threads % 32 == 0 && shape.threads <= BLOCK_THREADS);
}

/* At the last multiple of the divisor that a kernel can meet, and just below it. */
static void check_divisor(const struct gpu_geometry *geometry, struct gpu_divisor divisor)
{
    const uint64_t threads = (GPU_MAX_BLOCKS + MOST_PIECES) * (uint64_t)BLOCK_THREADS;
    const uint64_t multiple = round_down(threads, divisor.value);
    for (uint64_t dividend = multiple - 1; dividend <= multiple; dividend++)
        REQUIRE(dividend * divisor.inverse >> GPU_INVERSE_SHIFT == dividend / divisor.value);
}

/* Returns how many threads a row needs. */
static size_t check_reg_tiles(const struct gpu_geometry *geometry, struct gpu_reg_tiles reg_tiles,
                              struct gpu_shape shape, struct gpu_rows rows)
{
    const size_t span = reg_tiles.tiling.span.value, ranks = (size_t)geometry->size;
    const size_t spans = reg_tiles.way == GPU_TWO_SHOT ? ranks : gpu_way_depth(reg_tiles.way);
    const size_t row_threads = divide_up(spans, REG_TILE_DEPTH) * span;
    REQUIRE(reg_tiles.blocks > 0 && reg_tiles.blocks <= geometry->blocks);
    REQUIRE(reg_tiles.threads > 0 && reg_tiles.threads % 32 == 0 &&
            reg_tiles.threads <= BLOCK_THREADS);
    REQUIRE(reg_tiles.tiling.row_words == rows.words && spans * span >= rows.words);
    REQUIRE(rows.count * row_threads <= (size_t)reg_tiles.blocks * reg_tiles.threads);
    REQUIRE(reg_tiles.way != GPU_ONE_SHOT_PAIR || geometry->size == 2);
    REQUIRE(shape.method == (reg_tiles.way == GPU_TWO_SHOT ? SHAPE_SMALL : SHAPE_ONE_SHOT));
    check_divisor(geometry, reg_tiles.tiling.span);
    if (reg_tiles.way == GPU_TWO_SHOT) {
        REQUIRE(span % 32 == 0 && rows.count * span * LL_PACKET_DATA_BYTES == shape.slice_bytes);
        REQUIRE(2 * rows.count * span <= geometry->ll_buffer_packets);
    }
    return row_threads;
}

static void check_columns(const struct gpu_geometry *geometry, struct gpu_reg_tiles reg_tiles,
                          struct gpu_shape shape, struct gpu_rows rows)
{
    const size_t row_threads = check_reg_tiles(geometry, reg_tiles, shape, rows);
    const size_t parts = gpu_way_depth(reg_tiles.way) * row_threads / 32;
    REQUIRE(reg_tiles.tiling.row_threads.value == row_threads &&
            reg_tiles.tiling.span.value % 32 == 0);
    REQUIRE(parts <= MOST_PARTS);
    REQUIRE(reg_tiles.way != GPU_TWO_SHOT ||
            (size_t)geometry->size * reg_tiles.tiling.span.value <= 2 * rows.words);
    check_divisor(geometry, reg_tiles.tiling.row_threads);
    if (row_threads <= reg_tiles.threads) {
        REQUIRE(reg_tiles.threads % row_threads == 0);
        return;
    }
    REQUIRE(row_threads % reg_tiles.threads == 0 && row_threads / reg_tiles.threads <= MOST_PIECES);
    REQUIRE(rows.count * row_threads == (size_t)reg_tiles.blocks * reg_tiles.threads);
    REQUIRE(rows.count * parts <= geometry->ll_buffer_packets);
}

/* Returns the ways of the plain and the fused all-reduce, as bits. */
static unsigned check_rows(const struct gpu_geometry *geometry, size_t tokens, size_t row_words)
{
    const struct gpu_limits limits = {32, BLOCK_THREADS};
    const struct gpu_rows rows = {tokens, row_words};
    const size_t words = tokens * row_words;
    struct gpu_shape shape = gpu_shape_for(geometry, KIND_ALLREDUCE, words * LL_PACKET_DATA_BYTES);
    if (shape.method == SHAPE_LARGE)
        return 0;
    const struct gpu_reg_tiles plain = gpu_reg_tiles_for(geometry, shape, words, limits);
    if (plain.way)
        check_reg_tiles(geometry, plain, shape, (struct gpu_rows){1, words});
    const struct gpu_reg_tiles fused = gpu_columns_for(geometry, &shape, rows, limits);
    if (fused.way)
        check_columns(geometry, fused, shape, rows);
    return 1U << plain.way | 16U << fused.way;
}

static void check_one_p2p_domain(int size, uint32_t blocks, size_t scratch_bytes)
{
    const struct gpu_geometry own = gpu_geometry_for(size - 1, size, blocks, scratch_bytes);
    const struct gpu_geometry *geometry = &own;
    REQUIRE(!geometry->proxied);
    check_staging(geometry);
    check_fifo_ends(geometry, scratch_bytes);
    size_t all_cells = (size_t)geometry->cell_vectors * VECTOR_BYTES * blocks * (size_t)size;
    const size_t edges[] = {1,         (size_t)geometry->ll_buffer_packets * LL_PACKET_DATA_BYTES,
                            all_cells, 2 * all_cells,
                            MIB << 12, MIB << 20};
    for (size_t i = 0; i < 3 * COUNT_OF(edges); i++) {
        check_shape(geometry, KIND_ALLREDUCE, edges[i / 3] - 1 + i % 3);
        check_shape(geometry, KIND_ALLREDUCE, (edges[i / 3] / 2 + i % 3) * (size_t)size);
        check_shape(geometry, KIND_ALLTOALL, (edges[i / 3] - 1 + i % 3) * (size_t)size);
    }
    for (size_t spare = 0; spare <= LL_PACKET_DATA_BYTES + 1; spare++)
        check_dispatch(geometry, edges[1] - spare);
    check_dispatch(geometry, 0);
}

Test(geometry, regions_fit_the_scratch_and_pieces_fit_their_cells)
{
    for (int size = 1; size <= GPU_MAX_RANKS; size++) {
        for (uint32_t blocks = 1; blocks <= GPU_MAX_BLOCKS; blocks++) {
            for (size_t scratch = 4 * MIB; scratch < 1024 * MIB; scratch += scratch / 3 + 1)
                check_one_p2p_domain(size, blocks, scratch);
            check_one_p2p_domain(size, blocks, 48 * MIB);
            check_one_p2p_domain(size, blocks, 1024 * MIB);
        }
    }
}

Test(geometry, reg_tiles_cover_a_message_and_fit_the_blocks_and_the_ll_buffer)
{
    static const int sizes[] = {1, 2, 3, 4, 5, 8, GPU_MAX_RANKS};
    unsigned ways = 0;
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        for (uint32_t blocks = GPU_MAX_BLOCKS; blocks > 0; blocks -= 1 + blocks / 8) {
            const struct gpu_geometry geometry =
                gpu_geometry_for(0, sizes[i / 2], blocks, i % 2 ? 4 * MIB : 48 * MIB);
            for (size_t tokens = 1; tokens <= 4 * blocks + 1; tokens += 1 + tokens / 8) {
                for (size_t words = 64; words <= 5120; words += 64)
                    ways |= check_rows(&geometry, tokens, words - 63) |
                            check_rows(&geometry, tokens, words);
            }
        }
    }
    cr_assert_eq(ways, 0xff, "only the ways %#x came up", ways);
}

Test(geometry, rows_of_16_kib_take_clusters_among_8_ranks_on_an_h100_but_not_among_16)
{
    const size_t threads = 16 * KIB / LL_PACKET_DATA_BYTES;
    cr_assert(gpu_cluster_fits(&(struct gpu_geometry){.blocks = gpu_blocks_for(132, 8)}, threads));
    cr_assert_not(
        gpu_cluster_fits(&(struct gpu_geometry){.blocks = gpu_blocks_for(132, 16)}, threads));
}

Test(geometry,
     eight_ranks_of_a_host_take_at_most_64_mib_of_gpu_and_16_mib_of_host_memory_by_default)
{
    const struct config *config = NULL;
    struct error error = {0};
    cr_assert_eq(config_load((char *[]){NULL}, NULL, &config, &error), GYRE_OK, "%s", error.text);
    size_t signals = sizeof(struct gpu_signals) + GPU_LENGTHS * sizeof(uint64_t) +
                     GPU_TRAFFIC_CLASSES * (sizeof(struct gpu_device_ring) +
                                            USUAL_TIMINGS * sizeof(struct gpu_timing));
    size_t shm_coll = 2 * SHM_COLL_SLOT_BYTES + 8 * SHM_COLL_DEPTH * shm_coll_cell_bytes(8);
    size_t rings = 7 * sizeof(struct ring);
    for (uint32_t blocks = 1; blocks <= GPU_MAX_BLOCKS; blocks++) {
        const struct gpu_geometry own = gpu_geometry_for(0, 8, blocks, config->gpu_scratch);
        const struct gpu_geometry *geometry = &own;
        size_t plans = greatest(config->scratch, ROUNDS_IN_FLIGHT * plan_least_scratch(8));
        size_t early = 7 * CREDIT_WINDOW * MSG_CLASS_COUNT;
        REQUIRE(geometry->region_bytes <= 64 * MIB);
        REQUIRE(plans + signals + shm_coll + rings + early <= 16 * MIB);
    }
    config_free(config);
}

Test(geometry, the_kernels_that_share_a_gpu_leave_half_of_it_free)
{
    /* A multiprocessor holds two blocks, and each kernel has one more for the records. */
    for (uint32_t processors = 2; processors <= 256; processors++) {
        for (uint32_t sharers = 1; sharers <= least(processors / 2, GPU_MAX_RANKS); sharers++) {
            uint32_t blocks = gpu_blocks_for(processors, sharers);
            if (blocks < 1 || blocks > GPU_MAX_BLOCKS || sharers * (blocks + 1) > processors)
                cr_assert_fail("%u blocks for each of %u on %u", blocks, sharers, processors);
        }
    }
}
