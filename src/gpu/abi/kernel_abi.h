/* The memory that the host and the kernels agree on: a rank's region and its signals.
 * C and CUDA C++ both read this. */
#pragma once

#include "base/op_desc.h"

#include <stdalign.h>

#ifdef __CUDACC__
#define ON_BOTH static inline __host__ __device__
#else
#define ON_BOTH static inline
#endif

enum {
    GPU_MAX_RANKS = 64, /* on a host, where sets of ranks are 64-bit masks */
    GPU_MAX_COMM_RANKS = 256,
    GPU_MAX_BLOCKS = 64, /* that move data; few, to leave the GPU to the model */
    GPU_MAX_CHANNELS = 32,
    GPU_MAX_CONTROLS = 4096, /* and so communicators, in one CUDA context */
    BLOCK_THREADS = 512,     /* at most; two such blocks fit on a multiprocessor */
    LL_BUFFER_ROW = 32,      /* packets of one sender that lie together */
    CELL_SETS = 3,
    GPU_LINE = 128,
    LL_PACKET_DATA_BYTES = 8,
    VECTOR_BYTES = 16
};

/* Eight bytes of data, each half beside the round's number in one 64-bit word. A word arrives whole
 * or not at all, so a packet announces itself, whatever its data. */
struct ll_packet {
    alignas(16) uint64_t low;
    uint64_t high;
};

struct gpu_flag {
    alignas(GPU_LINE) uint64_t value;
};

/* What a block of a large collective tells the same block of a peer. */
struct gpu_step_flag {
    alignas(GPU_LINE) uint64_t value;
    struct ll_packet fingerprints[2]; /* of its input, by the round's parity */
};

/* A dispatch's block for a rank, and the `bytes` of room for what comes from it. */
struct gpu_block {
    const char *in;
    char *out;
    uint64_t bytes;
};

enum op_desc_word {
    WORD_COUNT,
    WORD_CALL,
    WORD_SCALE,
    WORD_IN, /* where the buffers lie, if peers can reach them; see struct gpu_offer */
    WORD_OUT,
    OP_DESC_WORDS
};

struct op_desc_box {
    alignas(GPU_LINE) struct ll_packet words[OP_DESC_WORDS];
};

/* ---- FIFOs ----
 *
 * A FIFO carries slots of bytes from one rank to another, in order. Each pair has one for each
 * traffic class and channel; a channel is served by one block. A rank holds the receiving end of
 * each FIFO, which only the sender writes. For a peer outside the P2P domain see
 * proxy_abi.h. */

enum gpu_traffic_class {
    TRAFFIC_COLLECTIVES,
    TRAFFIC_MESSAGES,
    GPU_TRAFFIC_CLASSES
};

enum {
    FIFO_END_SLOTS = 2,
    FIFO_END_HEADS = 64, /* so many eager messages can wait for their receives */
    CHUNK_GRAIN = 1024   /* a channel takes no less of a message at a time */
};

struct slot_head {
    alignas(16) uint64_t length; /* of the whole message */
    uint32_t bytes;              /* in this slot */
    uint32_t tag;
};

/* FIFO_END_SLOTS of `slot_bytes` follow. An eager message is so short that channel 0 has all of it,
 * and takes an eager slot, of which there is one for each head. */
struct fifo_end {
    struct gpu_flag filled; /* slots that the peer has written here */
    struct gpu_flag freed;  /* slots of ours that it has finished with */
    struct slot_head heads[FIFO_END_HEADS];
};

/* A FIFO of messages within one P2P domain has this end too; see kernels/prims/fifo_ll.cuh.
 * FIFO_END_SLOTS of LL packets follow, which each carry `ll_slot_bytes`. */
struct ll_fifo_end {
    struct gpu_flag freed;
    struct ll_packet heads[FIFO_END_HEADS][3];
};

struct fifo_counts {
    uint64_t sent, received;
    uint64_t ll_uses; /* of the LL slots, by the sender */
};

struct proxy_counts {
    uint64_t sent, received;
};

enum {
    PROXY_MAX_FIFOS = 4096,
    PLACE_PROXIED = 0x8000
};

/* ---- Timings ----
 *
 * Each operation leaves its timing for the recorder, in LL packets that carry its number within its
 * traffic class. A kernel that writes to the host takes longer to end, so timings go into a ring on
 * the device, and now and then a kernel spills the new ones into a pinned ring on the host. A
 * collective spills only those before its own, as none of its blocks knows when the others have
 * ended. */

enum timing_word {
    TIMING_CALL, /* a descriptor's, with a message's peer as its root */
    TIMING_IN,
    TIMING_OUT,
    TIMING_TAG, /* and above it a message's outcome */
    TIMING_GROUP,
    TIMING_SUBMITTED,
    TIMING_STARTED, /* these two are on the GPU's clock */
    TIMING_ENDED,
    TIMING_WORDS
};

enum timing_outcome {
    OUTCOME_DONE,
    OUTCOME_TRUNCATED,
    OUTCOME_GIVEN_UP
};

enum {
    GPU_TIMINGS = 512,
    SPILL_BATCH = 256,
    USUAL_TIMINGS = 2048, /* these two are of the host ring */
    TRACED_TIMINGS = 32768
};

struct gpu_timing {
    alignas(GPU_LINE) struct ll_packet words[TIMING_WORDS];
};

struct gpu_device_ring {
    struct ll_packet spilled; /* the last timing that was spilled, and when */
    uint64_t written;         /* by messages; a collective's number is its sequence */
    struct gpu_timing timings[GPU_TIMINGS];
};

/* What the host tells a kernel only for its timings. */
struct gpu_label {
    uint64_t submitted; /* in the host's ticks; 0 in a graph */
    uint64_t group;
};

/* ---- A rank's memory ---- */

/* The round counter is one word, so that a block learns all that it needs from one atomic addition:
 *
 *   bits 23-63  rounds entered    \  every kernel adds SHARES in all to these two,
 *   bits 13-22  shares entered    /  whatever its grid
 *   bits  1-12  shares still running
 *   bit      0  GAVE_UP: sticky, so later kernels leave at once */
enum {
    GAVE_UP = 1,
    SHARES = 1024,
    RUNNING_SHIFT = 1,
    ENTERED_SHIFT = 13,
    ROUND_SHIFT = 23
};

ON_BOTH uint64_t round_counter_running(uint64_t round_counter)
{
    return round_counter % (1 << ENTERED_SHIFT) >> RUNNING_SHIFT;
}

ON_BOTH uint64_t round_counter_completed(uint64_t round_counter)
{
    return ((round_counter >> ENTERED_SHIFT) - round_counter_running(round_counter)) / SHARES;
}

enum {
    RECEIVES_CLOSED = 1,
    ONE_RECEIVER = 2
};

/* All the GPU memory that a kernel touches once the round counter shows GAVE_UP. It lies in the
 * module, so the regions can be unmapped while graphs remain. This rank's alone. */
struct gpu_control {
    alignas(GPU_LINE) uint64_t round_counter;
    uint64_t poisoned; /* the first round that failed, or 0 */
    /* By peer, modulo their number: the blocks that may write what it sends, and whether no more
     * may begin to. */
    alignas(GPU_LINE) uint32_t receivers[GPU_MAX_RANKS];
};

/* The start of each rank's region. Peers write here; a rank waits only on its own. What is the
 * rank's alone takes atomics, so where regions are on the host it has a second header for that. */
struct gpu_header {
    struct gpu_flag gave_up; /* for peers to read: the first round that may fail, or 0 */
    struct gpu_flag stopped_writing, send_gave_up; /* likewise */
    uint64_t steps[GPU_MAX_BLOCKS]; /* this rank's alone: the flags that each block has raised */
    struct fifo_counts counts[GPU_TRAFFIC_CLASSES][GPU_MAX_CHANNELS][GPU_MAX_RANKS]; /* likewise */
    struct gpu_device_ring device_rings[GPU_TRAFFIC_CLASSES];                        /* likewise */
    /* Likewise, if there is a proxy. By rank: its place among the P2P domain's ranks, or
     * PLACE_PROXIED plus that among the others. */
    uint16_t places[GPU_MAX_COMM_RANKS];
    uint64_t probes[GPU_MAX_COMM_RANKS];
    struct op_desc_box descs[2][GPU_MAX_RANKS]; /* by the round's parity and the sender's place */
    union {
        struct gpu_step_flag flags[GPU_MAX_BLOCKS][GPU_MAX_RANKS]; /* by block and sender */
        struct proxy_counts proxy_counts[PROXY_MAX_FIFOS]; /* with a proxy; this rank's alone */
    };
};

/* What the ranks of a P2P domain meet over; the slowest last. */
enum gpu_link {
    GPU_LINK_NVLINK, /* or a GPU that they share */
    GPU_LINK_PCIE,
    GPU_LINK_HOST /* the regions are in pinned host memory */
};

/* After its header a region has LL buffers by parity, row and sender, staging cells by set, block
 * and sender, FIFO ends, eager slots by sender, and LL FIFO ends. Where there is a proxy it has
 * no LL buffers or LL FIFO ends, and its staging memory is as rail_slot_bytes says. */
struct gpu_geometry {
    uint64_t region_bytes;
    uint32_t staging_offset, fifo_ends_offset, ll_fifo_ends_offset;
    uint32_t ll_buffer_packets, cell_vectors, blocks;
    uint32_t channels, slot_bytes, eager_bytes, ll_slot_bytes;
    uint32_t proxy_slot_bytes, ring_slot_bytes;
    int rank, size;
    uint8_t fifo_rank, fifo_ranks; /* the same within the P2P domain */
    uint8_t proxy_channels;        /* of a pair that the proxy joins */
    bool proxied;                  /* some rank is in another P2P domain */
    bool is_alone;                 /* its own is not its host, but itself */
    bool admits_next; /* a short kernel lets the next in its stream start before it has ended */
    uint8_t link;
};

/* As a set, where they are one P2P domain. */
ON_BOTH uint64_t gpu_all_ranks(const struct gpu_geometry *geometry)
{
    return UINT64_MAX >> (GPU_MAX_RANKS - geometry->size);
}

/* Whether kernels can reach all other ranks' GPU memory. */
ON_BOTH bool gpu_reaches_all_peers(const struct gpu_geometry *geometry)
{
    return !geometry->proxied && geometry->link != GPU_LINK_HOST;
}

ON_BOTH size_t fifo_end_bytes(const struct gpu_geometry *geometry)
{
    return sizeof(struct fifo_end) + FIFO_END_SLOTS * (size_t)geometry->slot_bytes;
}

/* From the first FIFO end. */
ON_BOTH size_t eager_slot_offset(const struct gpu_geometry *geometry, int peer, uint64_t number)
{
    return GPU_TRAFFIC_CLASSES * (size_t)geometry->fifo_ranks * geometry->channels *
               fifo_end_bytes(geometry) +
           ((size_t)peer * FIFO_END_HEADS + number % FIFO_END_HEADS) * geometry->eager_bytes;
}

/* With the eager slots. */
ON_BOTH size_t all_fifo_ends_bytes(const struct gpu_geometry *geometry)
{
    return eager_slot_offset(geometry, geometry->fifo_ranks, 0);
}

ON_BOTH uint32_t ll_fifo_end_bytes(const struct gpu_geometry *geometry)
{
    return sizeof(struct ll_fifo_end) + FIFO_END_SLOTS * 2 * geometry->ll_slot_bytes;
}

ON_BOTH struct ll_fifo_end *ll_fifo_end_at(const struct gpu_geometry *geometry, char *region,
                                           int peer, unsigned channel)
{
    uint32_t index = (uint32_t)peer * geometry->channels + channel;
    uint32_t offset = geometry->ll_fifo_ends_offset + index * ll_fifo_end_bytes(geometry);
    return (struct ll_fifo_end *)(region + offset);
}

ON_BOTH bool is_eager(const struct gpu_geometry *geometry, unsigned traffic, uint64_t length)
{
    return traffic == TRAFFIC_MESSAGES && length <= geometry->eager_bytes;
}

/* How many slots of a FIFO may be in use, counting one for a message of that length. */
ON_BOTH unsigned fifo_depth(const struct gpu_geometry *geometry, unsigned traffic, uint64_t length)
{
    return is_eager(geometry, traffic, length) ? FIFO_END_HEADS : FIFO_END_SLOTS;
}

ON_BOTH struct fifo_end *fifo_end_at(const struct gpu_geometry *geometry, char *fifo_ends,
                                     unsigned traffic, int peer, unsigned channel)
{
    size_t index =
        (traffic * (size_t)geometry->fifo_ranks + (size_t)peer) * geometry->channels + channel;
    return (struct fifo_end *)(fifo_ends + index * fifo_end_bytes(geometry));
}

ON_BOTH struct slot_head *fifo_end_head(struct fifo_end *fifo_end, uint64_t number)
{
    return &fifo_end->heads[number % FIFO_END_HEADS];
}

ON_BOTH char *fifo_end_slot(const struct gpu_geometry *geometry, struct fifo_end *fifo_end,
                            uint64_t number)
{
    return (char *)(fifo_end + 1) + number % FIFO_END_SLOTS * geometry->slot_bytes;
}

/* ---- Signals ---- */

enum gpu_abort_reason {
    ABORT_REASON_NONE,
    ABORT_REASON_ABORTED,
    ABORT_REASON_MISMATCH,
    ABORT_REASON_TIMEOUT,
    ABORT_REASON_DEPARTED,
    ABORT_REASON_OVERLAP,
    ABORT_REASON_DETACHED,    /* a graph was launched while the regions were not there */
    ABORT_REASON_FREED_INPUT, /* or after `peer` had freed its input */
    ABORT_REASON_MOE,         /* `theirs` holds a struct moe_fault */
    /* For these `theirs` holds what came as its count, and what was expected as its call. */
    ABORT_REASON_LENGTH,
    ABORT_REASON_TRUNCATED,
    ABORT_REASON_TAG,
    ABORT_REASON_CAPACITY /* and `peer` is whom that count was for */
};

/* What a kernel that has failed does about its stream. */
enum gpu_hold {
    HOLD_OFF,
    HOLD_ON,
    HOLD_EXPIRED /* it traps */
};

/* In pinned host memory. Each word has one writer. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): writers keep to their own lines */
struct gpu_signals {
    /* The host's. */
    alignas(GPU_LINE) uint32_t departed[GPU_MAX_COMM_RANKS]; /* by rank: it will send no more */
    uint32_t abort;
    uint32_t detached; /* the host had GAVE_UP set, with no abort reason; regions may be gone */
    uint32_t hold;
    uint32_t host_ring_entries;   /* of each traffic class; a power of two */
    struct gpu_timing *host_ring; /* by traffic class and number, at the GPU's address */
    uint64_t hold_time;           /* nanoseconds; 0 if it never holds */

    /* Written once, by the first thread to give up; `abort_reason` comes last. */
    alignas(GPU_LINE) uint32_t abort_reason;
    int peer;
    uint64_t ticket;        /* of its launch */
    uint64_t round_counter; /* as it was then */
    struct op_desc ours, theirs;

    /* By peer: the sequence of the collective that has waited a while for it to enter; else 0. */
    alignas(GPU_LINE) uint64_t awaiting[GPU_MAX_COMM_RANKS];
    uint64_t awaiting_count, awaiting_call; /* the rest of its descriptor */
    /* By peer and `sending`: the tag, plus one, of a message that has waited a while; else 0. */
    uint32_t stalled[GPU_MAX_COMM_RANKS][2];

    /* As a device ring's `spilled`. The timings may come later than this. */
    alignas(GPU_LINE) struct ll_packet spills[GPU_TRAFFIC_CLASSES];
};

enum {
    GPU_LENGTHS = 4096 /* pinned words after the signals, in which receives report */
};
