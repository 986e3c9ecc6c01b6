#include "bench/buffers.h"

#include "base/dtype.h"
#include "base/util.h"
#include "bench/cells.h"
#include "bench/data.h"
#include "bench/kernels.h"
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

void buffers_spoil(const struct buffers *buffers, void *operand, size_t bytes)
{
    if (!buffers->rank->stream)
        memset(operand, 0xff, bytes);
    else if (bytes)
        device_set(buffers->rank->stream, operand, 0xff, bytes);
}

size_t buffers_period(const struct buffers *buffers, const struct call *call)
{
    const struct operands *operands = operands_of[call->kind];
    if (!buffers->rank->stream || (operands && !operands->period_rows))
        return call->count;
    return least(call->count, operands ? operands->period_rows * call->shape.width : DATA_PERIOD);
}

static struct periodic periodic_at(const struct buffers *buffers, const struct call *call,
                                   void *block)
{
    return (struct periodic){block, dtype_bytes(call->dtype), buffers_period(buffers, call),
                             call->count};
}

void buffers_write_block(const struct buffers *buffers, const struct call *call, void *block,
                         const void *period)
{
    struct periodic periodic = periodic_at(buffers, call, block);
    buffers_write(buffers, block, period, periodic.period * periodic.element_bytes);
    if (periodic.period < periodic.count)
        kernels_repeat(buffers->rank->kernels, periodic);
}

uint64_t buffers_count_wrong_repeats(const struct buffers *buffers, const struct call *call,
                                     void *block)
{
    struct periodic periodic = periodic_at(buffers, call, block);
    if (periodic.period == periodic.count)
        return 0;
    return kernels_count_wrong(buffers->rank->kernels, periodic);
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

size_t buffers_round(size_t bytes)
{
    return round_up(greatest(bytes, 1), 2 * MIB);
}

struct buffers buffers_create(struct rank *rank)
{
    size_t bytes = cells_most_bytes(rank->options, rank->size, MODE_COUNT);
    bytes = rank->stream ? buffers_round(bytes) : round_up(greatest(bytes, 1), PAGE);
    struct buffers buffers = {.rank = rank};
    buffers.in = allocate(&buffers, bytes);
    buffers.out = allocate(&buffers, bytes);
    if (rank->stream) {
        size_t chained = buffers_round(cells_most_bytes(rank->options, rank->size, MODE_CHAIN));
        buffers.source = device_allocate(chained);
        buffers.sink = device_allocate(chained);
    }
    buffers.staging = buffers_allocate_on_host(bytes);
    buffers.expected = buffers_allocate_on_host(bytes);
    return buffers;
}

void buffers_destroy(struct buffers *buffers)
{
    free(buffers->expected);
    free(buffers->staging);
    buffers_free(buffers, buffers->sink);
    buffers_free(buffers, buffers->source);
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

struct call buffers_chain_ends(const struct buffers *buffers, const struct call *call)
{
    struct call ends = *call;
    ends.in = operations[call->kind].in_place ? buffers->sink : buffers->source;
    ends.out = buffers->sink;
    return ends;
}

/* The call as the host sees it, with blocks of one period. */
static struct call shorten(const struct buffers *buffers, const struct call *call)
{
    struct call shortened = *call;
    shortened.count = buffers_period(buffers, call);
    return shortened;
}

void buffers_fill(struct buffers *buffers, const struct call *call, uint64_t seed)
{
    void *stream = buffers->rank->stream;
    struct call shortened = shorten(buffers, call);

    /* The input comes second, since it may be in the same place. */
    buffers_spoil(buffers, call->out, call_output_blocks(call) * call_block_bytes(call));
    call_make_input(&shortened, seed, stream ? buffers->staging : call->in);
    for (size_t i = 0; stream && call->count && i < call_input_blocks(call); i++)
        buffers_write_block(buffers, call, call_block_at(call, call->in, i),
                            call_block_at(&shortened, buffers->staging, i));

    call_make_expected(&shortened, seed, buffers->expected);
    if (operands_of[call->kind])
        operands_of[call->kind]->fill(buffers, call, seed);
    if (stream)
        device_wait(stream);
}

uint64_t buffers_count_wrong(struct buffers *buffers, const struct call *call)
{
    void *stream = buffers->rank->stream;
    if (buffers->rank->driver->is_floor)
        return 0;
    struct call shortened = shorten(buffers, call);
    uint64_t wrong = 0;
    for (size_t i = 0; stream && call->count && i < call_output_blocks(call); i++) {
        void *block = call_block_at(call, call->out, i);
        device_read(stream, call_block_at(&shortened, buffers->staging, i), block,
                    call_block_bytes(&shortened));
        wrong += buffers_count_wrong_repeats(buffers, call, block);
    }
    const void *out = stream ? buffers->staging : call->out;
    if (operands_of[call->kind])
        return wrong + operands_of[call->kind]->count_wrong(buffers, call, out);
    shortened.count *= call_output_blocks(call);
    return wrong + data_count_wrong(&shortened, out, buffers->expected);
}
