/* The blocks of a put or a get. They fill both ends' buffers, as a contiguous message does, but the
 * list visits each end in a random order of its own. */
#include "bench/data.h"
#include "bench/operands.h"

#include <stdlib.h>

static void create(struct buffers *buffers, struct call *call)
{
    (void)buffers;
    call->blocks = buffers_allocate_on_host(call->shape.rows * sizeof *call->blocks);
}

static void destroy(struct buffers *buffers, const struct call *call)
{
    (void)buffers;
    free(call->blocks);
}

static void swap(size_t *a, size_t *b)
{
    size_t first = *a;
    *a = *b;
    *b = first;
}

static void fill(struct buffers *buffers, const struct call *call, uint64_t seed)
{
    (void)buffers;
    gyre_block *blocks = call->blocks;
    size_t bytes = call->shape.width;
    for (size_t i = 0; i < call->shape.rows; i++) {
        seed = data_next_seed(seed);
        blocks[i] = (gyre_block){i * bytes, i * bytes, bytes};
        swap(&blocks[i].local, &blocks[(uint32_t)seed % (i + 1)].local);
        swap(&blocks[i].remote, &blocks[(seed >> 32) % (i + 1)].remote);
    }
}

static uint64_t count_wrong(struct buffers *buffers, const struct call *call, const char *out)
{
    const struct call each = {.dtype = GYRE_U8, .count = call->shape.width};
    const char *source = buffers->expected;
    uint64_t wrong = 0;
    for (size_t i = 0; call_output_blocks(call) && i < call->shape.rows; i++) {
        gyre_block block = call->blocks[i];
        if (call->kind == OPERATION_PUT)
            wrong += data_count_wrong(&each, out + block.remote, source + block.local);
        else
            wrong += data_count_wrong(&each, out + block.local, source + block.remote);
    }
    return wrong;
}

const struct operands cache_operands = {create, destroy, fill, count_wrong, .period_rows = 0};
