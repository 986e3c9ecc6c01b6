#include "core/device/gpu_tuning.h"

/* Packets double the bytes, so they carry only so much of a rank's data in one hop. A second hop is
 * worth it sooner, if it saves traffic: that is, for more than two ranks. */
#define LL_PACKET_TRAFFIC (768 * KIB)
#define ONE_SHOT_TRAFFIC (256 * KIB)
#define TWO_SHOT_TRAFFIC (480 * KIB)

/* Two ranks send the same either way, so they take one hop for all that register tiles can hold. */
#define PAIR_TRAFFIC                                                                               \
    ((size_t)GPU_MAX_BLOCKS * BLOCK_THREADS * REG_TILE_DEPTH * LL_PACKET_DATA_BYTES)

/* A word for each lane of a warp, so that no warp has two slices. */
#define SLICE_GRAIN ((size_t)LL_BUFFER_ROW * LL_PACKET_DATA_BYTES)

/* What a block scatters in one step: a segment for each warp that copies. That hides a flag's trip,
 * yet is read again while it is in a cache. A shorter piece would leave most of a reduction's warps
 * idle. */
#define SEGMENT (4 * KIB)
#define STEP_BYTES (15 * SEGMENT)
#define USEFUL_PIECE (4 * SEGMENT)
#define LONGEST_PIECE (64 * MIB) /* where no cell takes it; kernels count its bytes in 32 bits */

#define LONGEST_SLOT (256 * KIB)
#define LONGEST_LL_SLOT (16 * KIB)
#define USEFUL_SLOT (8 * KIB)
#define SHORTEST_SLOT ((size_t)CHUNK_GRAIN)

enum {
    FEWEST_THREADS = 128,
    REG_TILE_THREADS = 256, /* unless that takes too many blocks */
    FEW_PIECES = 4,
    EAGER_SHARE = 8,  /* the eager slots take at most so small a part of the FIFOs' room */
    LL_FIFO_SHARE = 4 /* and the LL FIFO ends so small a part */
};

uint32_t gpu_blocks_for(uint32_t processors, uint32_t sharers)
{
    /* The ranks of one GPU wait for each other, so their kernels must fit together. With the block
     * that compares the descriptors they take half of the room, and leave the rest to another
     * communicator. */
    return (uint32_t)least(greatest(processors / sharers, 2) - 1, GPU_MAX_BLOCKS);
}

/* The longest slots with which all the FIFO ends fit in `bytes`. */
static size_t slot_bytes_for(const struct gpu_geometry *geometry, size_t bytes)
{
    size_t fifo_ends = GPU_TRAFFIC_CLASSES * (size_t)geometry->size * geometry->channels;
    size_t eager = (size_t)geometry->size * FIFO_END_HEADS * geometry->eager_bytes;
    size_t each = greatest((bytes - least(eager, bytes)) / fifo_ends, sizeof(struct fifo_end)) -
                  sizeof(struct fifo_end);
    return least(round_down(each / FIFO_END_SLOTS, GPU_LINE), LONGEST_SLOT);
}

/* As many channels as can have slots of a useful length. */
static void lay_out_fifos(struct gpu_geometry *geometry, uint32_t channels, size_t room)
{
    size_t slot = 0, eager_room = room;
    eager_room /= (size_t)EAGER_SHARE * FIFO_END_HEADS * (size_t)geometry->size;
    geometry->eager_bytes =
        (uint32_t)least(greatest(round_down(eager_room, VECTOR_BYTES), VECTOR_BYTES), CHUNK_GRAIN);
    const size_t ll_room = room / LL_FIFO_SHARE;
    for (geometry->channels = channels;; geometry->channels /= 2) {
        slot = slot_bytes_for(geometry, room - ll_room);
        if (slot >= USEFUL_SLOT || geometry->channels == 1)
            break;
    }
    geometry->slot_bytes = (uint32_t)greatest(slot, SHORTEST_SLOT);
    const size_t ll_end = ll_room / (size_t)geometry->size / geometry->channels;
    const size_t ll_slot =
        (ll_end - least(ll_end, sizeof(struct ll_fifo_end))) / FIFO_END_SLOTS / 2;
    geometry->ll_slot_bytes = (uint32_t)least(round_down(ll_slot, CHUNK_GRAIN), LONGEST_LL_SLOT);
}

static size_t peers_of(const struct gpu_geometry *geometry)
{
    return greatest((size_t)geometry->size - 1, 1);
}

static void lay_out_staging(struct gpu_geometry *geometry, size_t room)
{
    size_t ranks = (size_t)geometry->size, ll_buffers = 2 * ranks;
    size_t cells = CELL_SETS * ranks * geometry->blocks;
    size_t ll_packets = least(2 * LL_PACKET_TRAFFIC / peers_of(geometry) / LL_PACKET_DATA_BYTES,
                              room / 3 / ll_buffers / sizeof(struct ll_packet));
    geometry->ll_buffer_packets = (uint32_t)round_down(ll_packets, LL_BUFFER_ROW);
    size_t ll_buffer_bytes = ll_buffers * geometry->ll_buffer_packets * sizeof(struct ll_packet);
    size_t cell_bytes =
        least(greatest(round_down((room - ll_buffer_bytes) / cells, GPU_LINE), GPU_LINE),
              greatest(round_down(STEP_BYTES / peers_of(geometry), SEGMENT), USEFUL_PIECE));
    geometry->cell_vectors = (uint32_t)(cell_bytes / VECTOR_BYTES);
    geometry->staging_offset += (uint32_t)ll_buffer_bytes;
    geometry->fifo_ends_offset += (uint32_t)(ll_buffer_bytes + cells * cell_bytes);
}

struct gpu_geometry gpu_geometry_for(int rank, int size, uint32_t blocks, size_t scratch_bytes)
{
    struct gpu_geometry geometry = {.staging_offset = sizeof(struct gpu_header),
                                    .fifo_ends_offset = sizeof(struct gpu_header),
                                    .blocks = blocks,
                                    .rank = rank,
                                    .size = size,
                                    .fifo_rank = (uint8_t)rank,
                                    .fifo_ranks = (uint8_t)size};
    size_t room = scratch_bytes - sizeof(struct gpu_header);
    /* Half of the blocks, so that messages and a collective together take no more room. */
    lay_out_fifos(&geometry, (uint32_t)least(greatest(blocks / 2, 1), GPU_MAX_CHANNELS), room / 3);
    lay_out_staging(&geometry, room - room / 3);
    geometry.ll_fifo_ends_offset =
        (uint32_t)round_up(geometry.fifo_ends_offset + all_fifo_ends_bytes(&geometry), GPU_LINE);
    geometry.region_bytes = geometry.ll_fifo_ends_offset +
                            (size_t)size * geometry.channels * ll_fifo_end_bytes(&geometry);
    return geometry;
}

/* A thread for each packet, spread over many multiprocessors before any gets many. */
static struct gpu_shape spread_ll_packets(const struct gpu_geometry *geometry,
                                          struct gpu_shape shape)
{
    size_t ll_packets = divide_up(shape.slice_bytes, LL_PACKET_DATA_BYTES);
    size_t each = greatest(divide_up(ll_packets, geometry->blocks), 1);
    shape.threads = (uint32_t)least(round_up(each, FEWEST_THREADS), BLOCK_THREADS);
    shape.blocks = (uint32_t)least(divide_up(ll_packets, shape.threads), geometry->blocks);
    return shape;
}

/* Equal chunks, as few as pieces of up to `most` bytes allow, spread over all the blocks. */
static size_t piece_bytes_for(size_t slice_bytes, size_t most, uint32_t blocks)
{
    size_t chunks = round_up(divide_up(slice_bytes, most), blocks);
    return least(round_up(divide_up(slice_bytes, chunks), KIB), most);
}

static struct gpu_shape spread_chunks(const struct gpu_geometry *geometry, struct gpu_shape shape)
{
    size_t piece = piece_bytes_for(shape.slice_bytes, (size_t)geometry->cell_vectors * VECTOR_BYTES,
                                   geometry->blocks);
    shape.threads = BLOCK_THREADS;
    shape.blocks = (uint32_t)least(divide_up(shape.slice_bytes, piece), geometry->blocks);
    shape.piece_vectors = (uint32_t)(piece / VECTOR_BYTES);
    return shape;
}

struct gpu_offer gpu_offer_for(const struct gpu_geometry *geometry, struct gpu_shape shape)
{
    const size_t cells = (size_t)geometry->size * geometry->cell_vectors * VECTOR_BYTES;
    const size_t piece = piece_bytes_for(shape.slice_bytes, least(cells, STEP_BYTES), shape.blocks);
    const size_t block = piece_bytes_for(shape.slice_bytes, LONGEST_PIECE, shape.blocks);
    return (struct gpu_offer){.piece_vectors = (uint32_t)(piece / VECTOR_BYTES),
                              .block_vectors = (uint32_t)(block / VECTOR_BYTES)};
}

/* What a rank may send in one hop of packets: so much over NVLink, and less over a slower link. */
static size_t over_link(const struct gpu_geometry *geometry, size_t traffic)
{
    static const size_t slowness[] = {
        [GPU_LINK_NVLINK] = 1, [GPU_LINK_PCIE] = 4, [GPU_LINK_HOST] = 8};
    return traffic / slowness[geometry->link] / peers_of(geometry);
}

static size_t slice_bytes_for(size_t bytes, size_t owners)
{
    return round_up(divide_up(bytes, owners), SLICE_GRAIN);
}

/* An all-reduce, a reduce or a broadcast, whose buffers have no blocks. */
static struct gpu_shape shape_whole(const struct gpu_geometry *geometry, bool rooted, size_t bytes)
{
    const size_t ranks = (size_t)geometry->size, peers = peers_of(geometry);
    const size_t ll_buffer = (size_t)geometry->ll_buffer_packets * LL_PACKET_DATA_BYTES;
    const size_t slice = slice_bytes_for(bytes, ranks);
    if (bytes <= least(ll_buffer, over_link(geometry, peers > 1 ? ONE_SHOT_TRAFFIC : PAIR_TRAFFIC)))
        return (struct gpu_shape){SHAPE_ONE_SHOT, .slice_bytes = bytes};
    if (rooted && peers == 1)
        return (struct gpu_shape){SHAPE_LARGE, .slice_bytes = bytes};
    if (slice <= least(ll_buffer / 2, over_link(geometry, TWO_SHOT_TRAFFIC)))
        return (struct gpu_shape){SHAPE_SMALL, .slice_bytes = slice, .has_two_hops = true};
    return (struct gpu_shape){SHAPE_LARGE, .slice_bytes = slice_bytes_for(bytes, ranks - rooted),
                              .has_two_hops = true};
}

struct gpu_shape gpu_shape_for(const struct gpu_geometry *geometry, enum op_kind kind, size_t bytes)
{
    const size_t longest_small = least((size_t)geometry->ll_buffer_packets * LL_PACKET_DATA_BYTES,
                                       over_link(geometry, LL_PACKET_TRAFFIC));
    const size_t slice = bytes / (size_t)geometry->size;
    struct gpu_shape shape = {slice <= longest_small ? SHAPE_SMALL : SHAPE_LARGE,
                              .slice_bytes = slice};
    if (!op_has(kind, OP_BLOCKS))
        shape = shape_whole(geometry, op_has(kind, OP_ROOTED), bytes);
    return shape.method == SHAPE_LARGE ? spread_chunks(geometry, shape)
                                       : spread_ll_packets(geometry, shape);
}

/* The root of a large message in two hops owns no slice. Then each rank sends and receives the
 * message at most once, which is the least that the root can. */
struct gpu_roles gpu_roles_for(const struct gpu_geometry *geometry, enum op_kind kind, int root,
                               struct gpu_shape shape)
{
    const uint64_t all = gpu_all_ranks(geometry), the_root = UINT64_C(1) << root;
    const uint64_t senders = op_has(kind, OP_FROM_ROOT) ? the_root : all;
    const uint64_t receivers = op_has(kind, OP_TO_ROOT) ? the_root : all;
    if (!shape.has_two_hops)
        return (struct gpu_roles){senders, receivers, 0};
    const bool spares_root = shape.method == SHAPE_LARGE && op_has(kind, OP_ROOTED);
    return (struct gpu_roles){senders, spares_root ? all & ~the_root : all, receivers};
}

static struct gpu_divisor divisor_of(size_t value)
{
    return (struct gpu_divisor){(uint32_t)value,
                                (uint32_t)divide_up((size_t)1 << GPU_INVERSE_SHIFT, value)};
}

/* How many threads of a row have the same offset in their spans. */
static size_t batches_of(const struct gpu_geometry *geometry, enum gpu_way way)
{
    return way == GPU_TWO_SHOT ? divide_up((size_t)geometry->size, REG_TILE_DEPTH) : 1;
}

static enum gpu_way way_for(const struct gpu_geometry *geometry, struct gpu_shape shape)
{
    if (shape.method == SHAPE_SMALL)
        return GPU_TWO_SHOT;
    return geometry->size == 2 ? GPU_ONE_SHOT_PAIR : GPU_ONE_SHOT;
}

struct gpu_reg_tiles gpu_reg_tiles_for(const struct gpu_geometry *geometry, struct gpu_shape shape,
                                       size_t words, struct gpu_limits limits)
{
    if (words == 0)
        return (struct gpu_reg_tiles){0};
    struct gpu_reg_tiles reg_tiles = {
        way_for(geometry, shape),
        .tiling = {.row_words = (uint32_t)words,
                   .span = divisor_of(divide_up(shape.slice_bytes, LL_PACKET_DATA_BYTES))}};
    if (reg_tiles.way == GPU_ONE_SHOT_PAIR)
        reg_tiles.tiling.span =
            divisor_of(round_up(divide_up(words, REG_TILE_DEPTH), limits.lanes));
    const size_t threads = batches_of(geometry, reg_tiles.way) * reg_tiles.tiling.span.value;
    if (threads > (size_t)geometry->blocks * limits.threads)
        return (struct gpu_reg_tiles){0};
    size_t each = round_up(divide_up(threads, geometry->blocks), REG_TILE_THREADS);
    reg_tiles.threads = (uint32_t)least(each, limits.threads);
    reg_tiles.blocks = (uint32_t)divide_up(threads, reg_tiles.threads);
    reg_tiles.tiling.row_threads = divisor_of((size_t)reg_tiles.blocks * reg_tiles.threads);
    return reg_tiles;
}

/* Gives each row `pieces` blocks, or with 1 a share of one, if that can be done. */
static struct gpu_reg_tiles tile_rows(const struct gpu_geometry *geometry, enum gpu_way way,
                                      struct gpu_rows rows, size_t pieces, struct gpu_limits limits)
{
    const size_t spans = way == GPU_TWO_SHOT ? (size_t)geometry->size : gpu_way_depth(way);
    const size_t batches = batches_of(geometry, way);
    size_t span = round_up(divide_up(rows.words, spans), limits.lanes);
    while (batches * span % (pieces * limits.lanes) != 0) /* so that pieces are whole warps */
        span += limits.lanes;

    const size_t row_threads = batches * span, fewest = least(FEWEST_THREADS, limits.threads);
    const size_t together = greatest(fewest / row_threads, divide_up(rows.count, geometry->blocks));
    const size_t threads = pieces > 1 ? row_threads / pieces : together * row_threads;
    const size_t blocks = divide_up(rows.count * row_threads, threads);
    if (threads > limits.threads || blocks > geometry->blocks ||
        gpu_way_depth(way) * row_threads > MOST_PARTS * (size_t)limits.lanes)
        return (struct gpu_reg_tiles){0};
    /* Owners are sent their spans whole, padding and all. */
    if (way == GPU_TWO_SHOT &&
        (spans * span > 2 * rows.words || 2 * rows.count * span > geometry->ll_buffer_packets))
        return (struct gpu_reg_tiles){0};
    return (struct gpu_reg_tiles){
        way,
        (uint32_t)blocks,
        (uint32_t)threads,
        {(uint32_t)rows.words, divisor_of(span), divisor_of(row_threads)}};
}

/* Short blocks are quicker, unless that makes them many. */
static bool is_short_enough(const struct gpu_geometry *geometry, struct gpu_reg_tiles reg_tiles)
{
    bool are_few = reg_tiles.blocks <= geometry->blocks / 4;
    return reg_tiles.threads <= (are_few ? FEWEST_THREADS : REG_TILE_THREADS);
}

static struct gpu_reg_tiles cut_rows(const struct gpu_geometry *geometry, enum gpu_way way,
                                     struct gpu_rows rows, struct gpu_limits limits)
{
    struct gpu_reg_tiles best = {0};
    for (size_t pieces = 1; pieces <= (best.way ? FEW_PIECES : MOST_PIECES); pieces *= 2) {
        struct gpu_reg_tiles reg_tiles = tile_rows(geometry, way, rows, pieces, limits);
        best = reg_tiles.way ? reg_tiles : best;
        if (best.way && is_short_enough(geometry, best))
            break;
    }
    return best;
}

struct gpu_reg_tiles gpu_columns_for(const struct gpu_geometry *geometry, struct gpu_shape *shape,
                                     struct gpu_rows rows, struct gpu_limits limits)
{
    struct gpu_reg_tiles reg_tiles = {0};
    if (shape->method == SHAPE_ONE_SHOT)
        reg_tiles = cut_rows(geometry, way_for(geometry, *shape), rows, limits);
    if (reg_tiles.way)
        return reg_tiles;
    reg_tiles = cut_rows(geometry, GPU_TWO_SHOT, rows, limits);
    size_t slice = rows.count * reg_tiles.tiling.span.value * LL_PACKET_DATA_BYTES;
    if (reg_tiles.way)
        *shape = spread_ll_packets(
            geometry, (struct gpu_shape){SHAPE_SMALL, .slice_bytes = slice, .has_two_hops = true});
    return reg_tiles;
}

/* A cluster must find its room within one of a GPU's eight or so parts. While two communicators
 * each wait for a rank, the room of two kernels is free; see gpu_blocks_for. Beside a kernel that
 * leaves 16 multiprocessors, some part has two. */
bool gpu_cluster_fits(const struct gpu_geometry *geometry, size_t threads)
{
    return threads <= least((size_t)geometry->blocks + 1, 16) * 2 * BLOCK_THREADS / 8;
}

/* The capacity is only a bound, which few blocks come near. So packets serve while they fit. */
struct gpu_shape gpu_dispatch_shape_for(const struct gpu_geometry *geometry, size_t block_bytes)
{
    struct gpu_shape shape = {SHAPE_SMALL, .slice_bytes = LL_PACKET_DATA_BYTES + block_bytes};
    if (shape.slice_bytes > (size_t)geometry->ll_buffer_packets * LL_PACKET_DATA_BYTES) {
        uint32_t blocks = (uint32_t)least(block_bytes / CHUNK_GRAIN + 1, geometry->channels);
        return (struct gpu_shape){SHAPE_LARGE, blocks, BLOCK_THREADS, .slice_bytes = block_bytes};
    }
    shape = spread_ll_packets(geometry, shape);
    shape.blocks = (uint32_t)least(shape.blocks + 1, geometry->blocks); /* see handles_counts */
    return shape;
}
