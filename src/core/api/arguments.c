#include "core/api/arguments.h"

#include "base/dtype.h"
#include "core/reduce/reduce.h"

#include <stdlib.h>

/* ---- Varied blocks ---- */

static gyre_status read_blocks(const struct arguments *given, const struct given_blocks *blocks,
                               int size, struct extent *extents)
{
    if (!blocks->counts)
        return api_fail(GYRE_ERR_INVALID, "%s: `%s` is NULL", given->function, blocks->name);
    size_t next = 0;
    for (int rank = 0; rank < size; rank++) {
        size_t count = blocks->counts[rank], end = 0, ignored = 0;
        size_t offset = blocks->offsets ? blocks->offsets[rank] : next;
        if (count == 0) { /* its offset does not matter */
            extents[rank] = (struct extent){0, 0};
            continue;
        }
        if (api_measure(given->function,
                        __builtin_add_overflow(offset, count, &end) ? SIZE_MAX : end, 1,
                        given->dtype, &ignored) != GYRE_OK)
            return error_last()->status;
        extents[rank] =
            (struct extent){offset * dtype_bytes(given->dtype), count * dtype_bytes(given->dtype)};
        next = end;
    }
    return GYRE_OK;
}

static bool extents_overlap(struct extent a, struct extent b)
{
    return a.bytes > 0 && b.bytes > 0 && a.offset < b.offset + b.bytes &&
           b.offset < a.offset + a.bytes;
}

/* Quick where the blocks ascend, as they mostly do. */
static bool are_disjoint(const struct extent *blocks, int size)
{
    size_t end = 0;
    for (int rank = 0; rank < size; rank++) {
        for (int earlier = 0; blocks[rank].offset < end && blocks[rank].bytes > 0 && earlier < rank;
             earlier++) {
            if (extents_overlap(blocks[rank], blocks[earlier]))
                return false;
        }
        end = greatest(end, blocks[rank].offset + blocks[rank].bytes);
    }
    return true;
}

static uint64_t hash_lengths(const struct extent *blocks, int size)
{
    uint64_t hash = 0;
    for (int rank = 0; rank < size; rank++)
        hash = api_hash(hash, blocks[rank].bytes);
    return hash;
}

static gyre_status take_blocks(const struct arguments *given, const struct comm_state *cstate,
                               struct call *call, void **owned)
{
    struct extent *in = *owned = calloc(2 * (size_t)cstate->size, sizeof *in);
    if (!in)
        return error_no_memory(error_last());
    struct extent *out = in + cstate->size;
    call->in_blocks = given->in_blocks.name ? in : NULL;
    call->out_blocks = given->out_blocks.name ? out : NULL;
    if ((call->in_blocks && read_blocks(given, &given->in_blocks, cstate->size, in) != GYRE_OK) ||
        (call->out_blocks && read_blocks(given, &given->out_blocks, cstate->size, out) != GYRE_OK))
        return error_last()->status;

    if (!are_disjoint(out, cstate->size))
        return api_fail(GYRE_ERR_INVALID, "%s: blocks of `out` overlap", given->function);

    call->desc.call |= CALL_VARIED;
    if (given->kind != KIND_ALLTOALL)
        call->desc.count = hash_lengths(call->in_blocks ? in : out, cstate->size);
    else if (in[cstate->rank].bytes != out[cstate->rank].bytes)
        return api_fail(GYRE_ERR_INVALID,
                        "%s: in_counts[%d] and out_counts[%d] differ on that rank", given->function,
                        cstate->rank, cstate->rank);
    call->bytes = call->out_blocks ? 0 : in[cstate->rank].bytes;
    for (int rank = 0; rank < cstate->size; rank++)
        call->bytes += out[rank].bytes;
    return GYRE_OK;
}

/* ---- Buffers ---- */

static bool overlap(const struct call *call, struct extent in, struct extent out)
{
    in.offset += (uintptr_t)call->in;
    out.offset += (uintptr_t)call->out;
    return extents_overlap(in, out);
}

/* For buffers whose hulls overlap. Varied blocks may lie in each other's gaps. */
static bool may_overlap(const struct call *call, const struct comm_state *cstate,
                        struct extent input, struct extent output)
{
    int self = cstate->rank;
    if (op_desc_pattern(&call->desc) != KIND_ALLTOALL &&
        call->in + call_source(call, self, self).offset ==
            call->out + call_target(call, self, self).offset)
        return !call->in_blocks || are_disjoint(call->in_blocks, cstate->size); /* in place */
    for (int i = 0; i < (call->in_blocks ? cstate->size : 1); i++) {
        for (int j = 0; j < (call->out_blocks ? cstate->size : 1); j++) {
            if (overlap(call, call->in_blocks ? call->in_blocks[i] : input,
                        call->out_blocks ? call->out_blocks[j] : output))
                return false;
        }
    }
    return true;
}

static gyre_status check_buffers(const struct arguments *given, const struct comm_state *cstate,
                                 struct call *call, size_t bytes)
{
    /* A short cut for the commonest. */
    bool is_whole = op_desc_pattern(&call->desc) == KIND_ALLREDUCE;
    struct extent input =
        is_whole ? (struct extent){0, bytes} : call_input(call, cstate->rank, cstate->size);
    struct extent output = is_whole ? input : call_output(call, cstate->rank, cstate->size);
    if (!(call->desc.call & CALL_VARIED))
        call->bytes = output.bytes;
    if (api_check_buffer(given->function, "in", call->in, input.bytes, given->dtype) != GYRE_OK ||
        api_check_buffer(given->function, "out", call->out, output.bytes, given->dtype) != GYRE_OK)
        return error_last()->status;
    if (!given->swaps && overlap(call, input, output) && !may_overlap(call, cstate, input, output))
        return api_fail(GYRE_ERR_INVALID,
                        "%s: `in` and `out` overlap, but not in a way that works in place",
                        given->function);
    return GYRE_OK;
}

/* ---- The rest ---- */

static gyre_status take_scale(const struct arguments *given, const gyre_opts *opts,
                              struct op_desc *desc)
{
    if (!op_desc_reduces(desc) || given->op != GYRE_SUM)
        return api_fail(GYRE_ERR_INVALID, "%s: opts.scale is only for a reduction with GYRE_SUM",
                        given->function);
    if (given->dtype == GYRE_BOOL)
        return api_fail(GYRE_ERR_INVALID, "%s: a sum of bool takes no scale", given->function);
    desc->call |= CALL_SCALED;
    if (opts->gpu_scale)
        return api_check_buffer(given->function, "opts.gpu_scale", opts->gpu_scale, 1,
                                given->dtype);
    double scale = *opts->scale;
    bool whole = scale >= -0x1p63 && scale < 0x1p63 && (double)(int64_t)scale == scale;
    if (!dtype_is_float(given->dtype) && !whole)
        return api_fail(GYRE_ERR_INVALID,
                        "%s: opts.scale is %g, but for %s it must be a whole number of 64 bits",
                        given->function, scale, dtype_name(given->dtype));
    desc->scale = reduce_scale_bits(given->dtype, scale);
    return GYRE_OK;
}

/* Plans write a block while others are still to be sent. Kernels need no copy. */
static gyre_status copy_input(struct call *call, void **owned)
{
    if (call->bytes == 0)
        return GYRE_OK;
    if (!(*owned = malloc(call->bytes)))
        return error_no_memory(error_last());
    call->in = memcpy(*owned, call->in, call->bytes);
    return GYRE_OK;
}

gyre_status arguments_make_call(const struct arguments *given, const gyre_comm *comm,
                                const gyre_opts *opts, struct call *call, void **owned)
{
    const struct comm_state *cstate = &comm->cstate;
    bool has_blocks = given->kind != KIND_ALLREDUCE && op_has(given->kind, OP_BLOCKS);
    size_t copies = has_blocks ? (size_t)cstate->size : 1, bytes = 0;
    if (api_measure(given->function, given->count, copies, given->dtype, &bytes) != GYRE_OK ||
        api_check_rank(given->function, comm, "root", given->root) != GYRE_OK)
        return error_last()->status;
    if ((unsigned)given->op >= OP_COUNT)
        return api_fail(GYRE_ERR_INVALID, "%s: op %d is an unknown reduction", given->function,
                        (int)given->op);
    if (!dtype_takes(given->dtype, given->op))
        return api_fail(GYRE_ERR_INVALID, "%s: the reduction \"%s\" is for %s, not for %s",
                        given->function, op_name(given->op),
                        given->op == GYRE_AVG ? "numbers" : "integers and bool",
                        dtype_name(given->dtype));
    *call = (struct call){
        .desc = {.count = given->count,
                 .call = op_desc_call(given->kind, given->dtype, given->op, given->root)},
        .in = given->in,
        .out = given->out};
    bool varied = given->in_blocks.name || given->out_blocks.name;
    if (((opts->scale || opts->gpu_scale) && take_scale(given, opts, &call->desc) != GYRE_OK) ||
        (varied && take_blocks(given, cstate, call, owned) != GYRE_OK))
        return error_last()->status;
    if (check_buffers(given, cstate, call, bytes) != GYRE_OK)
        return error_last()->status;
    return given->swaps && opts->memory == GYRE_HOST ? copy_input(call, owned) : GYRE_OK;
}
