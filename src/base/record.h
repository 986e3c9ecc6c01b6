/* The operation record: what a rank says that it is doing. A collective succeeds only after all
 * ranks' records have matched. Plain words, shared with the kernels. */
#pragma once

#include "gyre.h"

#include <stdbool.h>

enum record_kind {
    KIND_ALLREDUCE = 1,
    KIND_REDUCE = 2,
    KIND_REDUCESCATTER = 3,
    KIND_BROADCAST = 4,
    KIND_ALLGATHER = 5,
    KIND_GATHER = 6,
    KIND_SCATTER = 7,
    KIND_ALLTOALL = 8,
    KIND_BARRIER = 9,
    /* Not collectives: their records only name them. */
    KIND_SEND = 10,
    KIND_RECEIVE = 11,
    KIND_PUT = 14,
    KIND_GET = 15
};

/* Flags in a record's `call`. */
enum {
    CALL_VARIED = 1 << 24, /* blocks differ in length; `count` is a hash of those that all know */
    CALL_SCALED = 1 << 25,
    CALL_LENGTH = 1 << 26, /* the broadcast that announces the length of the next */
    CALL_SETUP = 1 << 27,  /* of a set-up call, whose setup_name takes the reduction's place */
    CALL_NORMED = 1 << 28, /* an all-reduce that an RMSNorm follows; see record_hidden */
    CALL_ROUTED = 1 << 29  /* a dispatch; `count` is its capacity, and above that its width */
};

enum setup_name {
    SETUP_SPLIT,
    SETUP_ALLOC,
    SETUP_SUSPEND,
    SETUP_RESUME
};

struct record {
    uint64_t sequence; /* the first collective of a lane is 1 */
    uint64_t count;
    uint64_t call;  /* kind, dtype, reduction, flags and root; see record_call */
    uint64_t scale; /* from reduce_scale_bits; each rank's own, and so not compared */
};

static inline uint64_t record_call(enum record_kind kind, gyre_dtype dtype, gyre_op op, int root)
{
    return (uint64_t)kind | (uint64_t)dtype << 8 | (uint64_t)op << 16 | (uint64_t)root << 32;
}

static inline enum record_kind record_kind(const struct record *record)
{
    return (enum record_kind)(record->call & 0xff);
}

static inline gyre_dtype record_dtype(const struct record *record)
{
    return (gyre_dtype)(record->call >> 8 & 0xff);
}

static inline gyre_op record_op(const struct record *record)
{
    return (gyre_op)(record->call >> 16 & 0xff);
}

static inline int record_root(const struct record *record)
{
    return (uint16_t)(record->call >> 32);
}

#define RECORD_HIDDEN_SHIFT 48

static inline unsigned record_hidden(const struct record *record)
{
    return (unsigned)(record->call >> RECORD_HIDDEN_SHIFT);
}

static inline bool record_reduces(const struct record *record)
{
    return record_kind(record) <= KIND_REDUCESCATTER;
}

static inline bool record_matches(const struct record *a, const struct record *b)
{
    return a->sequence == b->sequence && a->count == b->count && a->call == b->call;
}

/* Returned by value, so that it can be an argument to a format. */
struct phrase {
    char text[192];
};

/* "allreduce #118", and "allreduce #118 (1024 bf16, sum)". */
struct phrase record_name(const struct record *record);
struct phrase record_describe(const struct record *record);
