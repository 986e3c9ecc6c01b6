/* What the recorder keeps of one operation. Plain data. */
#pragma once

#include "core/plan/call.h"
#include "core/trace/ticks.h"
#include "format/trace_format.h"

struct entry {
    uint64_t call;     /* a descriptor's, with a message's peer as its root */
    uint64_t sequence; /* or a message's tag */
    uint64_t bytes_in, bytes_out;
    uint64_t submitted, started, ended;
    union {
        struct {
            uint32_t group;
            uint8_t status;
            uint8_t memory;
            bool replayed;
            bool timed; /* its times are nanoseconds already, not ticks */
        };
        uint64_t marks; /* equal to `group` while the others are 0 */
    };
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && GYRE_HOST == 0, "see marks");

static inline unsigned entry_kind(const struct entry *entry)
{
    return entry->call & 0xff;
}

struct volume {
    uint64_t in, out;
};

/* The part of entry_volume for kinds whose input and output differ in length. */
struct volume entry_measure(const struct call *call, int rank, int size);

static inline struct volume entry_volume(const struct call *call, int rank, int size)
{
    if (op_desc_pattern(&call->desc) == KIND_ALLREDUCE)
        return (struct volume){call->bytes, call->bytes};
    return entry_measure(call, rank, size);
}

/* An entry for `rank`'s part in a call, with no times. */
static inline struct entry entry_for(const struct call *call, int rank, int size)
{
    struct volume bytes = entry_volume(call, rank, size);
    return (struct entry){.call = call->desc.call,
                          .sequence = call->desc.sequence,
                          .bytes_in = bytes.in,
                          .bytes_out = bytes.out};
}

/* Leaves the communicator and the path at 0. */
void entry_spell_out(const struct entry *entry, struct instant near, struct trace_operation *op);
