#include "core/plan/call.h"

#include "base/util.h"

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
    return (struct extent){0,
                           op_desc_has(&call->desc, OP_IN_BLOCKS) ? block * (size_t)size : block};
}

struct extent call_output(const struct call *call, int rank, int size)
{
    if (call->out_blocks)
        return hull(call->out_blocks, size);
    size_t block = call_target(call, op_desc_root(&call->desc), rank).bytes;
    return (struct extent){0,
                           op_desc_has(&call->desc, OP_OUT_BLOCKS) ? block * (size_t)size : block};
}
