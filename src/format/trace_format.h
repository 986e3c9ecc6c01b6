/* The files that GYRE_TRACE writes; docs/trace-format.md defines them. Pure. A number here never
 * changes its meaning, and a record only ever gains fields at its end. */
#pragma once

#include "base/bytes.h"
#include "base/op_table.h"

#define TRACE_SUFFIX ".gtrace"

enum {
    TRACE_MAJOR = 1, /* a reader refuses another */
    TRACE_MINOR = 1, /* a reader takes any */
    TRACE_HEADER_BYTES = 12,
    TRACE_PREFIX_BYTES = 8,
    TRACE_OPERATION_BYTES = 80, /* these two as this version writes them, with the prefix */
    TRACE_REPEAT_BYTES = 20,
    TRACE_BODY_LIMIT = 1 << 20,
    TRACE_MEMBER_LIMIT = 1 << 16,
    TRACE_NAME_BYTES = 256, /* these two count the terminator, which is not stored */
    TRACE_CAUSE_BYTES = 1024,
    TRACE_NO_RANK = -1
};

enum trace_type {
    TRACE_RANK = 1,
    TRACE_CLOCK = 2,
    TRACE_COMMUNICATOR = 3,
    TRACE_OPERATION = 4,
    TRACE_DROPPED = 5,
    TRACE_FAILURE = 6,
    TRACE_END = 7,
    TRACE_REPEAT = 8
};

enum trace_kind {
#define ROW(id, number, ...) TRACE_##id = (number),
    OP_TABLE(ROW)
#undef ROW
    TRACE_KINDS
};

enum trace_path {
    TRACE_PATH_UNKNOWN = 0,
    TRACE_PATH_SELF = 1,
    TRACE_PATH_SHM = 2,
    TRACE_PATH_RDMA = 3,
    TRACE_PATH_TCP = 4,
    TRACE_PATH_PEER = 5,
    TRACE_PATH_DIRECT = 6,
    TRACE_PATH_PROXY = 7,
    TRACE_PATH_PINNED = 8,
    TRACE_PATHS
};

enum trace_flag {
    TRACE_REPLAYED = 1, /* a CUDA graph ran it */
    TRACE_VARIED = 2,   /* a "v" form: the blocks differ in length */
    TRACE_SCALED = 4,
    TRACE_INTERNAL = 8 /* a split's all-gather, or the barrier that opens a set-up call */
};

enum trace_origin {
    TRACE_CREATED = 0,
    TRACE_SPLIT = 1,
    TRACE_SHRUNK = 2,
    TRACE_GROWN = 3
};

/* Whose file this is. The world is the first communicator that the rank formed. */
struct trace_rank {
    uint64_t job;    /* the world's token */
    uint64_t host;   /* equal for ranks that Gyre takes to share a host */
    uint64_t kernel; /* equal for ranks that share a monotonic clock */
    int32_t rank, size;
    uint32_t pid;
    char hostname[TRACE_NAME_BYTES];
    char version[TRACE_NAME_BYTES];
};

/* One moment on two clocks. All other times are on the first. Nanoseconds. */
struct trace_clock {
    uint64_t monotonic, realtime;
};

struct trace_communicator {
    uint32_t number; /* in this file: 1, 2, 3 ... */
    uint32_t parent; /* its number, or 0 */
    uint64_t token;  /* the same in all members' files */
    uint64_t formed;
    int32_t rank, size;
    uint8_t origin;
    char name[TRACE_NAME_BYTES];
    const uint8_t *members; /* `size` of them, as stored; see trace_member */
};

struct trace_operation {
    uint32_t communicator; /* its number */
    uint8_t kind;
    uint8_t memory;    /* a gyre_memory */
    uint8_t dtype;     /* a gyre_dtype */
    uint8_t reduction; /* a gyre_op */
    uint8_t path;
    uint8_t status; /* a gyre_status */
    uint16_t flags;
    int32_t peer; /* the root or the other end, as a rank of the communicator; or TRACE_NO_RANK */
    uint32_t tag;
    uint32_t group;    /* or 0 */
    uint64_t sequence; /* of a collective, counted apart for host and GPU; else 0 */
    uint64_t bytes_in, bytes_out;
    uint64_t submitted, started, ended;
};

/* The last operation again, as the next collective in sequence. Nanoseconds. */
struct trace_repeat {
    uint32_t after;  /* from that one's submission to this one's */
    uint32_t queued; /* from there to its start */
    uint32_t took;   /* and on to its end */
};

struct trace_dropped {
    uint64_t time;
    uint64_t count; /* of operations, since the last such record */
};

struct trace_failure {
    uint32_t communicator;
    int32_t peer; /* the rank at fault, or TRACE_NO_RANK */
    uint64_t time;
    uint8_t status;
    char cause[TRACE_CAUSE_BYTES];
};

struct trace_end {
    uint64_t time;
};

struct trace_record {
    uint16_t type; /* for one that this version does not know, nothing else is set */
    union {
        struct trace_rank rank;
        struct trace_clock clock;
        struct trace_communicator communicator;
        struct trace_operation operation;
        struct trace_repeat repeat;
        struct trace_dropped dropped;
        struct trace_failure failure;
        struct trace_end end;
    };
};

/* A member's rank in the world, or TRACE_NO_RANK. `members` has four bytes for each. */
int32_t trace_member(const struct trace_communicator *communicator, int32_t rank);
void trace_set_member(uint8_t *members, int32_t rank, int32_t world_rank);

void trace_write_header(struct writer *writer);
void trace_write(struct writer *writer, const struct trace_record *record);

/* The same for a repeat, which is quicker without a record around it. */
void trace_write_repeat(struct writer *writer, uint32_t after, uint32_t queued, uint32_t took);

enum trace_reading {
    TRACE_WHOLE,     /* the reader has moved past it; after the others it has not moved */
    TRACE_CUT,       /* the bytes end before it does */
    TRACE_DAMAGED,   /* not a trace, or a record that breaks the format */
    TRACE_OVERSIZED, /* known from its prefix alone */
    TRACE_NEWER      /* another major version */
};

enum trace_reading trace_read_header(struct reader *reader);

/* Checks what one record can show: its lengths, and a communicator's or rank's place and size. A
 * communicator's `members` points into the reader's bytes. */
enum trace_reading trace_read(struct reader *reader, struct trace_record *record);

/* Call it on a file's records in order, with a `last` that begins as all zero. It turns a repeat
 * into the operation that it stands for, or returns false if there is no collective to repeat. */
bool trace_expand(struct trace_operation *last, struct trace_record *record);

/* "allreduce", "shm"; "unknown" for other numbers. */
const char *trace_kind_name(unsigned kind);
const char *trace_path_name(unsigned path);

/* For an operation with TRACE_INTERNAL. */
static inline const char *trace_internal_name(unsigned kind)
{
    return kind == TRACE_ALLGATHER ? "split" : "set-up";
}

static inline bool trace_is_collective(unsigned kind)
{
    return op_has(kind, OP_COLLECTIVE);
}

static inline bool trace_has_root(unsigned kind)
{
    return op_has(kind, OP_ROOTED);
}

static inline bool trace_reduces(unsigned kind)
{
    return op_has(kind, OP_REDUCES);
}
