/* The counts of a dispatch. Each rank sends each of its tokens to a rank at random, and every burst
 * takes the next of many such routings. Any rank can work out what another sends. */
#include "base/dtype.h"
#include "bench/data.h"
#include "bench/operands.h"
#include "cli/common/device.h"
#include "config/config.h"

#include <stdlib.h>
#include <string.h>

enum {
    ROUTINGS = 64
};

struct routing {
    int32_t *table; /* in the operation's memory: the counts of each routing */
    uint64_t seed;
    size_t turn; /* the one in force */
};

static size_t counts_bytes(const struct call *call)
{
    return (size_t)call->ranks * sizeof(int32_t);
}

static void route(const struct call *call, int giver, size_t turn, int32_t *counts)
{
    uint64_t random = data_next_seed(call->routing->seed + (uint64_t)giver * ROUTINGS + turn);
    memset(counts, 0, counts_bytes(call));
    for (size_t token = 0; token < call->shape.rows; token++) {
        random = data_next_seed(random);
        counts[random % (uint64_t)call->ranks]++;
    }
}

static void create(struct buffers *buffers, struct call *call)
{
    call->in_counts = buffers_allocate(buffers, counts_bytes(call));
    call->out_counts = buffers_allocate(buffers, counts_bytes(call));
    call->routing = buffers_allocate_on_host(sizeof *call->routing);
    *call->routing =
        (struct routing){.table = buffers_allocate(buffers, ROUTINGS * counts_bytes(call))};
    /* The call that precedes a capture comes before any fill. */
    static const int32_t none[MAX_RANKS];
    buffers_write(buffers, call->in_counts, none, counts_bytes(call));
}

static void destroy(struct buffers *buffers, const struct call *call)
{
    buffers_free(buffers, call->routing->table);
    free(call->routing);
    buffers_free(buffers, call->out_counts);
    buffers_free(buffers, call->in_counts);
}

void routing_advance(const struct rank *rank, const struct call *call)
{
    struct routing *routing = call->routing;
    if (!routing)
        return;
    routing->turn = (routing->turn + 1) % ROUTINGS;
    const int32_t *counts = routing->table + routing->turn * (size_t)call->ranks;
    if (rank->stream)
        device_copy(rank->stream, call->in_counts, counts, counts_bytes(call));
    else
        memcpy(call->in_counts, counts, counts_bytes(call));
}

static void fill(struct buffers *buffers, const struct call *call, uint64_t seed)
{
    int32_t *table = buffers_allocate_on_host(ROUTINGS * counts_bytes(call));
    call->routing->seed = ~seed;
    for (size_t turn = 0; turn < ROUTINGS; turn++)
        route(call, call->rank, turn, table + turn * (size_t)call->ranks);
    buffers_write(buffers, call->routing->table, table, ROUTINGS * counts_bytes(call));
    /* The driver may load a kernel for its first copy, which it cannot while another one waits. */
    routing_advance(buffers->rank, call);

    memset(table, 0xff, counts_bytes(call));
    buffers_write(buffers, call->out_counts, table, counts_bytes(call));
    free(table);
}

/* Rows beyond a count may be left from an earlier routing. */
static uint64_t count_wrong(struct buffers *buffers, const struct call *call, const char *out)
{
    int32_t *received = buffers_fetch(buffers, call->out_counts, counts_bytes(call));
    int32_t *sent = buffers_allocate_on_host(counts_bytes(call));
    uint64_t wrong = 0;
    for (int giver = 0; giver < call->ranks; giver++) {
        route(call, giver, call->routing->turn, sent);
        size_t at = (size_t)giver * call->count * dtype_bytes(call->dtype);
        struct call rows = {.dtype = call->dtype, .count = sent[call->rank] * call->shape.width};
        wrong += received[giver] != sent[call->rank];
        wrong += data_count_wrong(&rows, out + at, (const char *)buffers->expected + at);
    }
    free(sent);
    free(received);
    return wrong;
}

const struct operands routing_operands = {create, destroy, fill, count_wrong, .period_rows = 0};
