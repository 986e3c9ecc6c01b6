#include "bench/buffers.h"

#include "base/dtype.h"
#include "base/util.h"
#include "bench/data.h"
#include "bench/operands.h"
#include "cli/common/device.h"
#include "cli/common/say.h"

#include <stdlib.h>
#include <string.h>

#define PAGE (4 * KIB)

static const struct operands *const operands_of[OPERATION_KINDS] = {
    [OPERATION_RMSNORM] = &norm_operands, [OPERATION_UNFUSED] = &norm_operands,
    [OPERATION_MOE] = &routing_operands,  [OPERATION_PUT] = &cache_operands,
    [OPERATION_GET] = &cache_operands,
};

void *buffers_allocate_on_host(size_t bytes)
{
    void *buffer = aligned_alloc(PAGE, round_up(bytes, PAGE));
    if (!buffer)
        say_fatal("no memory for a buffer of %zu bytes; try smaller --sizes", bytes);
    return buffer;
}

void *buffers_allocate(const struct buffers *buffers, size_t bytes)
{
    return buffers->rank->stream ? device_allocate(bytes) : buffers_allocate_on_host(bytes);
}

void buffers_free(const struct buffers *buffers, void *operand)
{
    if (buffers->rank->stream)
        device_free(operand);
    else
        free(operand);
}

void buffers_write(const struct buffers *buffers, void *operand, const void *from, size_t bytes)
{
    if (buffers->rank->stream)
        device_write(buffers->rank->stream, operand, from, bytes);
    else
        memcpy(operand, from, bytes);
}

void *buffers_fetch(const struct buffers *buffers, const void *operand, size_t bytes)
{
    void *copy = buffers_allocate_on_host(bytes);
    if (buffers->rank->stream)
        device_read(buffers->rank->stream, copy, operand, bytes);
    else
        memcpy(copy, operand, bytes);
    return copy;
}

static void *allocate(const struct buffers *buffers, size_t bytes)
{
    struct rank *rank = buffers->rank;
    if (rank->options->buffers == BUFFERS_ALLOC)
        return rank->driver->allocate(rank, bytes);
    return buffers_allocate(buffers, bytes);
}

static void release(const struct buffers *buffers, void *buffer)
{
    struct rank *rank = buffers->rank;
    if (rank->options->buffers == BUFFERS_ALLOC)
        rank->driver->release(rank, buffer);
    else
        buffers_free(buffers, buffer);
}

struct buffers buffers_create(struct rank *rank, size_t bytes)
{
    bytes = round_up(greatest(bytes, 1), PAGE);
    struct buffers buffers = {.rank = rank};
    buffers.in = allocate(&buffers, bytes);
    buffers.out = allocate(&buffers, bytes);
    buffers.staging = buffers_allocate_on_host(bytes);
    buffers.expected = buffers_allocate_on_host(bytes);
    return buffers;
}

void buffers_destroy(struct buffers *buffers)
{
    free(buffers->expected);
    free(buffers->staging);
    release(buffers, buffers->out);
    release(buffers, buffers->in);
}

void buffers_attach(struct buffers *buffers, struct call *call)
{
    call->in = operations[call->kind].in_place ? buffers->out : buffers->in;
    call->out = buffers->out;
    if (operands_of[call->kind])
        operands_of[call->kind]->create(buffers, call);
}

void buffers_detach(struct buffers *buffers, const struct call *call)
{
    if (operands_of[call->kind])
        operands_of[call->kind]->destroy(buffers, call);
}

void buffers_fill(struct buffers *buffers, const struct call *call, uint64_t seed)
{
    void *stream = buffers->rank->stream;
    size_t block_bytes = call->count * dtype_bytes(call->dtype);
    size_t in_bytes = call_input_blocks(call) * block_bytes;
    size_t out_bytes = call_output_blocks(call) * block_bytes;

    /* A NaN in every float type. The input comes second, since it may be in the same place. */
    memset(stream ? buffers->staging : call->out, 0xff, out_bytes);
    if (stream && out_bytes)
        device_write(stream, call->out, buffers->staging, out_bytes);

    call_make_input(call, seed, stream ? buffers->staging : call->in);
    if (stream && in_bytes)
        device_write(stream, call->in, buffers->staging, in_bytes);

    call_make_expected(call, seed, buffers->expected);
    if (operands_of[call->kind])
        operands_of[call->kind]->fill(buffers, call, seed);
}

uint64_t buffers_count_wrong(struct buffers *buffers, const struct call *call)
{
    void *stream = buffers->rank->stream;
    if (buffers->rank->driver->is_floor)
        return 0;
    struct call whole = *call;
    whole.count *= call_output_blocks(call);
    if (stream && whole.count)
        device_read(stream, buffers->staging, call->out, whole.count * dtype_bytes(call->dtype));
    const void *out = stream ? buffers->staging : call->out;
    if (operands_of[call->kind])
        return operands_of[call->kind]->count_wrong(buffers, call, out);
    return data_count_wrong(&whole, out, buffers->expected);
}
