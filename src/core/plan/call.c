#include "core/plan/call.h"

#include "base/dtype.h"
#include "base/util.h"

static bool flows(const struct op_desc *desc, int from, int to)
{
    switch (op_desc_kind(desc)) {
    case KIND_BROADCAST:
    case KIND_SCATTER:
        return from == op_desc_root(desc);
    case KIND_REDUCE:
    case KIND_GATHER:
        return to == op_desc_root(desc);
    default:
        return true;
    }
}

static bool input_has_blocks(const struct op_desc *desc)
{
    enum op_kind kind = op_desc_kind(desc);
    return kind == KIND_REDUCESCATTER || kind == KIND_SCATTER || kind == KIND_ALLTOALL;
}

static bool output_has_blocks(const struct op_desc *desc)
{
    enum op_kind kind = op_desc_kind(desc);
    return kind == KIND_ALLGATHER || kind == KIND_GATHER || kind == KIND_ALLTOALL;
}

static struct extent regular_block(const struct op_desc *desc, int index)
{
    size_t bytes = desc->count * dtype_bytes(op_desc_dtype(desc));
    return (struct extent){(size_t)index * bytes, bytes};
}

struct extent call_source(const struct call *call, int from, int to)
{
    if (call->desc.call & CALL_VARIED)
        return call->in_blocks ? call->in_blocks[to]
                               : (struct extent){0, call->out_blocks[from].bytes};
    if (!flows(&call->desc, from, to))
        return (struct extent){0, 0};
    return regular_block(&call->desc, input_has_blocks(&call->desc) ? to : 0);
}

struct extent call_target(const struct call *call, int from, int to)
{
    if (call->desc.call & CALL_VARIED)
        return call->out_blocks ? call->out_blocks[from]
                                : (struct extent){0, call->in_blocks[to].bytes};
    if (!flows(&call->desc, from, to))
        return (struct extent){0, 0};
    return regular_block(&call->desc, output_has_blocks(&call->desc) ? from : 0);
}

static struct extent hull(const struct extent *blocks, int size)
{
    size_t start = SIZE_MAX, end = 0;
    for (int rank = 0; rank < size; rank++) {
        if (blocks[rank].bytes > 0) {
            start = least(start, blocks[rank].offset);
            end = greatest(end, blocks[rank].offset + blocks[rank].bytes);
        }
    }
    return end > 0 ? (struct extent){start, end - start} : (struct extent){0, 0};
}

struct extent call_input(const struct call *call, int rank, int size)
{
    if (call->in_blocks)
        return hull(call->in_blocks, size);
    /* Every rank that has an input at all sends to the root, which is 0 where there is none. */
    size_t block = call_source(call, rank, op_desc_root(&call->desc)).bytes;
    return (struct extent){0, input_has_blocks(&call->desc) ? block * (size_t)size : block};
}

struct extent call_output(const struct call *call, int rank, int size)
{
    if (call->out_blocks)
        return hull(call->out_blocks, size);
    size_t block = call_target(call, op_desc_root(&call->desc), rank).bytes;
    return (struct extent){0, output_has_blocks(&call->desc) ? block * (size_t)size : block};
}
