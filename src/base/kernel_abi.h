/* The memory that the host and the kernels agree on: a rank's region, its relay and its signals.
 * C and CUDA C++ both read this. */
#pragma once

#include "base/record.h"

#include <stdalign.h>

#ifdef __CUDACC__
#define ON_BOTH static inline __host__ __device__
#else
#define ON_BOTH static inline
#endif

enum {
    GPU_MAX_RANKS = 64,  /* sets of ranks are 64-bit masks */
    GPU_MAX_BLOCKS = 64, /* that move data; few, to leave the GPU to the model */
    GPU_MAX_STRANDS = 32,
    GPU_MAX_CONTROLS = 4096, /* and so communicators, in one CUDA context */
    BLOCK_THREADS = 512,     /* at most; two such blocks fit on a multiprocessor */
    INBOX_ROW = 32,          /* packets of one sender that lie together */
    CELL_SETS = 3,
    GPU_LINE = 128,
    PACKET_DATA_BYTES = 8,
    VECTOR_BYTES = 16
};

/* Eight bytes of data, each half beside the round's number in one 64-bit word. A word arrives whole
 * or not at all, so a packet announces itself, whatever its data. */
struct packet {
    alignas(16) uint64_t low;
    uint64_t high;
};

struct gpu_flag {
    alignas(GPU_LINE) uint64_t value;
};

enum record_word {
    WORD_COUNT,
    WORD_CALL,
    WORD_SCALE,
    WORD_IN, /* where the buffers lie, if peers can reach them; see struct gpu_open_buffer */
    WORD_OUT,
    RECORD_WORDS
};

struct record_box {
    alignas(GPU_LINE) struct packet words[RECORD_WORDS];
};

/* ---- Pipes ----
 *
 * A pipe carries slots of bytes from one rank to another, in order. Each pair has one for each lane
 * and strand; a strand is served by one block. A rank has a port for each pipe's far end, which
 * only that peer writes. For a peer out of reach both ports are in the pinned relay, and the loop
 * mirrors the far one across the network. So kernels need not know which kind of peer they have. */

enum gpu_lane {
    LANE_COLLECTIVES,
    LANE_MESSAGES,
    GPU_LANES
};

enum {
    PORT_SLOTS = 2,
    PORT_HEADS = 64,   /* so many eager messages can wait for their receives */
    CHUNK_GRAIN = 1024 /* a strand takes no less of a message at a time */
};

struct slot_head {
    alignas(16) uint64_t length; /* of the whole message */
    uint32_t bytes;              /* in this slot */
    uint32_t tag;
};

/* PORT_SLOTS of `slot_bytes` follow. An eager message is so short that strand 0 has all of it, and
 * takes an eager slot, of which there is one for each head. */
struct port {
    struct gpu_flag filled; /* slots that the peer has written here */
    struct gpu_flag freed;  /* slots of ours that it has finished with */
    struct slot_head heads[PORT_HEADS];
};

struct pipe_counts {
    uint64_t sent, received;
};

/* ---- Notes ----
 *
 * Each operation leaves a note for the recorder, in packets that carry its number within its lane.
 * A kernel that writes to the host takes longer to end, so notes go into a notebook on the GPU, and
 * now and then a kernel spills the new ones into the pinned logbook. A collective spills only those
 * before its own, as none of its blocks knows when the others have ended. */

enum note_word {
    NOTE_CALL, /* a record's, with a message's peer as its root */
    NOTE_IN,
    NOTE_OUT,
    NOTE_TAG, /* and above it a message's outcome */
    NOTE_GROUP,
    NOTE_SUBMITTED,
    NOTE_STARTED, /* these two are on the GPU's clock */
    NOTE_ENDED,
    NOTE_WORDS
};

enum note_outcome {
    OUTCOME_DONE,
    OUTCOME_TRUNCATED,
    OUTCOME_GIVEN_UP
};

enum {
    GPU_NOTES = 512,
    SPILL_BATCH = 256,
    USUAL_NOTES = 2048, /* these two are of the logbook */
    TRACED_NOTES = 32768
};

struct gpu_note {
    alignas(GPU_LINE) struct packet words[NOTE_WORDS];
};

struct gpu_notebook {
    struct packet spilled; /* the last note that was spilled, and when */
    uint64_t written;      /* by messages; a collective's number is its sequence */
    struct gpu_note notes[GPU_NOTES];
};

/* What the host tells a kernel only for its notes. */
struct gpu_label {
    uint64_t submitted; /* in the host's ticks; 0 in a graph */
    uint64_t group;
};

/* ---- A rank's memory ---- */

/* The gate is one word, so that a block learns all that it needs from one atomic addition:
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

ON_BOTH uint64_t gate_running(uint64_t gate)
{
    return gate % (1 << ENTERED_SHIFT) >> RUNNING_SHIFT;
}

ON_BOTH uint64_t gate_rounds_over(uint64_t gate)
{
    return ((gate >> ENTERED_SHIFT) - gate_running(gate)) / SHARES;
}

enum {
    RECEIVES_CLOSED = 1,
    ONE_RECEIVER = 2
};

/* All the GPU memory that a kernel touches once the gate shows GAVE_UP. It lies in the module, so
 * the regions can be unmapped while graphs remain. This rank's alone. */
struct gpu_control {
    alignas(GPU_LINE) uint64_t gate;
    uint64_t poisoned; /* the first round that failed, or 0 */
    /* By peer: the blocks that may write what it sends, and whether no more may begin to. */
    alignas(GPU_LINE) uint32_t receivers[GPU_MAX_RANKS];
};

/* The start of each rank's region. Peers write here; a rank waits only on its own. */
struct gpu_header {
    struct gpu_flag gave_up;        /* for peers to read */
    uint64_t steps[GPU_MAX_BLOCKS]; /* this rank's alone: the flags that each block has raised */
    struct pipe_counts counts[GPU_LANES][GPU_MAX_STRANDS][GPU_MAX_RANKS]; /* likewise */
    struct gpu_notebook notebooks[GPU_LANES];                             /* likewise */
    uint64_t probes[GPU_MAX_RANKS];
    struct record_box records[2][GPU_MAX_RANKS];          /* by the round's parity and the sender */
    struct gpu_flag flags[GPU_MAX_BLOCKS][GPU_MAX_RANKS]; /* by block and sender */
};

/* The start of the relay. Our own ports follow, then the stand-ins for the peers'. */
struct relay_header {
    struct record_box outgoing[2]; /* by parity: the kernel's doorbell to the loop */
    struct record_box incoming[2][GPU_MAX_RANKS];
    /* Fixed by set-up, if there is a depot. */
    char *depot;
    uint64_t direct; /* the ranks whose slots have their bytes there */
};

/* After its header a region has packet inboxes by parity, row and sender, staging cells by set,
 * block and sender, ports, and eager slots by sender. Where there is a relay it has only the last
 * two. */
struct gpu_geometry {
    uint64_t region_bytes, staging_offset, ports_offset;
    uint64_t island; /* the ranks whose regions this one has mapped, itself included */
    uint32_t inbox_packets, cell_vectors, blocks;
    uint32_t strands, slot_bytes, eager_bytes;
    int rank, size;
    bool relayed;     /* some rank is on another island */
    bool admits_next; /* a short kernel lets the next in its stream start before it has ended */
    bool has_depot;
};

ON_BOTH size_t port_bytes(const struct gpu_geometry *geometry)
{
    return sizeof(struct port) + PORT_SLOTS * (size_t)geometry->slot_bytes;
}

/* From the first port. */
ON_BOTH size_t eager_slot_offset(const struct gpu_geometry *geometry, int peer, uint64_t number)
{
    return GPU_LANES * (size_t)geometry->size * geometry->strands * port_bytes(geometry) +
           ((size_t)peer * PORT_HEADS + number % PORT_HEADS) * geometry->eager_bytes;
}

/* With the eager slots. */
ON_BOTH size_t all_ports_bytes(const struct gpu_geometry *geometry)
{
    return eager_slot_offset(geometry, geometry->size, 0);
}

ON_BOTH bool is_eager(const struct gpu_geometry *geometry, unsigned lane, uint64_t length)
{
    return lane == LANE_MESSAGES && length <= geometry->eager_bytes;
}

/* How many slots of a pipe may be in use, counting one for a message of that length. */
ON_BOTH unsigned pipe_depth(const struct gpu_geometry *geometry, unsigned lane, uint64_t length)
{
    return is_eager(geometry, lane, length) ? PORT_HEADS : PORT_SLOTS;
}

ON_BOTH struct port *port_at(const struct gpu_geometry *geometry, char *ports, unsigned lane,
                             int peer, unsigned strand)
{
    size_t index = (lane * (size_t)geometry->size + (size_t)peer) * geometry->strands + strand;
    return (struct port *)(ports + index * port_bytes(geometry));
}

ON_BOTH char *relay_ports(const struct gpu_geometry *geometry, char *relay, bool stand_ins)
{
    return relay + sizeof(struct relay_header) + (stand_ins ? all_ports_bytes(geometry) : 0);
}

ON_BOTH struct slot_head *port_head(struct port *port, uint64_t number)
{
    return &port->heads[number % PORT_HEADS];
}

ON_BOTH char *port_slot(const struct gpu_geometry *geometry, struct port *port, uint64_t number)
{
    return (char *)(port + 1) + number % PORT_SLOTS * geometry->slot_bytes;
}

/* With GPUDirect a slot's head stays in the relay, and its bytes lie in the depot, which is GPU
 * memory that the NIC reaches. Each rank has a share of it: incoming slots, then outgoing ones. */
enum {
    DEPOT_GRAIN = 64 * 1024 /* a GPU's page, as a NIC sees it */
};

/* Within the peer's share. */
ON_BOTH size_t depot_offset(const struct gpu_geometry *geometry, bool outgoing, unsigned lane,
                            unsigned strand, uint64_t number)
{
    size_t pipe = ((size_t)outgoing * GPU_LANES + lane) * geometry->strands + strand;
    return (pipe * PORT_SLOTS + number % PORT_SLOTS) * geometry->slot_bytes;
}

ON_BOTH size_t depot_share_bytes(const struct gpu_geometry *geometry)
{
    size_t bytes = 2 * depot_offset(geometry, true, 0, 0, 0);
    return (bytes + DEPOT_GRAIN - 1) / DEPOT_GRAIN * DEPOT_GRAIN;
}

/* ---- Signals ---- */

enum gpu_verdict {
    VERDICT_NONE,
    VERDICT_ABORTED,
    VERDICT_MISMATCH,
    VERDICT_TIMEOUT,
    VERDICT_DEPARTED,
    VERDICT_OVERLAP,
    VERDICT_DETACHED, /* a graph was launched while the regions were not there */
    /* For these `theirs` holds what came as its count, and what was expected as its call. */
    VERDICT_LENGTH,
    VERDICT_TRUNCATED,
    VERDICT_TAG,
    VERDICT_CAPACITY /* and `peer` is whom that count was for */
};

/* What a kernel that has failed does about its stream. */
enum gpu_hold {
    HOLD_OFF,
    HOLD_ON,
    HOLD_EXPIRED /* it traps */
};

/* In pinned host memory. Each word has one writer. */
struct gpu_signals {
    /* The host's. */
    alignas(GPU_LINE) uint64_t departed; /* the ranks that will send no more */
    uint32_t abort;
    uint32_t detached; /* the host has had GAVE_UP set, with no verdict; the regions may be gone */
    uint32_t hold;
    uint32_t logbook_notes;   /* of each lane; a power of two */
    struct gpu_note *logbook; /* by lane and number, at the GPU's address */
    uint64_t hold_time;       /* nanoseconds; 0 if it never holds */

    /* Written once, by the first thread to give up; `verdict` comes last. */
    alignas(GPU_LINE) uint32_t verdict;
    int peer;
    uint64_t ticket; /* of its launch */
    uint64_t gate;   /* as it was then */
    struct record ours, theirs;

    /* By peer: the collective that has waited a while for it to enter; else a sequence of 0. */
    alignas(GPU_LINE) struct record awaiting[GPU_MAX_RANKS];
    /* By peer and `sending`: the tag, plus one, of a message that has waited a while; else 0. */
    uint64_t stalled[GPU_MAX_RANKS][2];

    /* As a notebook's `spilled`. The notes may come later than this. */
    alignas(GPU_LINE) struct packet spills[GPU_LANES];
};

enum {
    GPU_LENGTHS = 4096 /* pinned words after the signals, in which receives report */
};
