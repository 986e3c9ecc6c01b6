/* One collective's arguments, and where each rank's share of its buffers lies. Pure. */
#pragma once

#include "base/dtype.h"
#include "base/extent.h"
#include "base/op_desc.h"

struct call {
    struct op_desc desc;
    const char *in;
    char *out;
    size_t bytes; /* of the output */
    /* With CALL_VARIED, by rank: its block of `in` and of `out`. NULL where there is one block. */
    const struct extent *in_blocks, *out_blocks;
};

static inline bool call_flows(const struct op_desc *desc, int from, int to)
{
    return (!op_desc_has(desc, OP_FROM_ROOT) || from == op_desc_root(desc)) &&
           (!op_desc_has(desc, OP_TO_ROOT) || to == op_desc_root(desc));
}

static inline struct extent call_regular_block(const struct op_desc *desc, int index)
{
    size_t bytes = desc->count * dtype_bytes(op_desc_dtype(desc));
    return (struct extent){(size_t)index * bytes, bytes};
}

/* What of `from`'s input goes to, or counts towards, `to`; and where that lands in `to`'s output.
 * With CALL_VARIED they hold only on the rank whose buffer it is. */
static inline struct extent call_source(const struct call *call, int from, int to)
{
    if (call->desc.call & CALL_VARIED)
        return call->in_blocks ? call->in_blocks[to]
                               : (struct extent){0, call->out_blocks[from].bytes};
    if (!call_flows(&call->desc, from, to))
        return (struct extent){0, 0};
    return call_regular_block(&call->desc, op_desc_has(&call->desc, OP_IN_BLOCKS) ? to : 0);
}

static inline struct extent call_target(const struct call *call, int from, int to)
{
    if (call->desc.call & CALL_VARIED)
        return call->out_blocks ? call->out_blocks[from]
                                : (struct extent){0, call->in_blocks[to].bytes};
    if (!call_flows(&call->desc, from, to))
        return (struct extent){0, 0};
    return call_regular_block(&call->desc, op_desc_has(&call->desc, OP_OUT_BLOCKS) ? from : 0);
}

/* The extents of `rank`'s input and output that the call uses, from their first byte to the last.
 */
struct extent call_input(const struct call *call, int rank, int size);
struct extent call_output(const struct call *call, int rank, int size);
