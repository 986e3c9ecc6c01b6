#include "bench/rma.h"

#include "cli/common/say.h"

#include <poll.h>

static gyre_opts opts_for(const struct transfer *transfer, gyre_callback done, void *user)
{
    return *GYRE_OPTS(.callback = done, .user = user, .queue = done ? transfer->queue : NULL,
                      .memory = transfer->stream ? GYRE_GPU : GYRE_HOST,
                      .stream = transfer->stream);
}

void rma_bench_open(struct transfer *transfer, gyre_comm *comm, void *stream,
                    const struct call *call)
{
    *transfer = (struct transfer){.comm = comm, .stream = stream};
    int target = call->ranks - 1;
    if (stream)
        require_ok(gyre_queue_create(&transfer->queue));
    if (!call_is_idle(call))
        require_ok(gyre_register(comm, call_input_blocks(call) ? call->in : call->out, call->count,
                                 &transfer->region,
                                 GYRE_OPTS(.memory = stream ? GYRE_GPU : GYRE_HOST)));
    if (call->rank == target)
        require_ok(gyre_region_export(transfer->region, transfer->queue, &transfer->id));
    require_ok(gyre_broadcast(comm, &transfer->id, &transfer->id, sizeof transfer->id, GYRE_U8,
                              target, NULL));
}

void rma_bench_close(struct transfer *transfer)
{
    require_ok(gyre_deregister(transfer->region, NULL));
    rma_bench_serve(transfer);
    require_ok(gyre_queue_destroy(transfer->queue));
    *transfer = (struct transfer){0};
}

void rma_bench_serve(const struct transfer *transfer)
{
    if (transfer->queue)
        require_ok(gyre_queue_drain(transfer->queue, NULL));
}

static void on_visit(const gyre_result *result, void *user)
{
    (void)result, (void)user;
}

void rma_bench_publish(const struct transfer *transfer)
{
    if (!transfer->comm || transfer->stream)
        return;
    gyre_request *request;
    require_ok(gyre_barrier(transfer->comm, GYRE_OPTS(.callback = on_visit, .request = &request)));
    require_ok(gyre_wait(request));
}

static void on_notice(const gyre_result *result, void *heard)
{
    if (result->status != GYRE_OK)
        say_fatal("%s", result->message);
    *(bool *)heard = true;
}

static gyre_status receive_notice(const struct transfer *transfer, gyre_callback done, void *user)
{
    return gyre_recv(
        transfer->comm, NULL, 0, GYRE_U8, ROOT, 0,
        GYRE_OPTS(.callback = done, .user = user, .queue = done ? transfer->queue : NULL));
}

/* An event loop, since without peer memory the region's copies are launched from its queue. */
static gyre_status serve_until_notice(const struct transfer *transfer)
{
    bool heard = false;
    gyre_status status = receive_notice(transfer, on_notice, &heard);
    while (status == GYRE_OK && !heard) {
        poll(&(struct pollfd){.fd = gyre_queue_fd(transfer->queue), .events = POLLIN}, 1, -1);
        rma_bench_serve(transfer);
    }
    return status;
}

gyre_status rma_bench_submit(const struct transfer *transfer, const struct call *call,
                             gyre_callback done, void *user)
{
    gyre_comm *comm = transfer->comm;
    gyre_opts opts = opts_for(transfer, done, user);
    int peer = call_partner(call);
    if (call->kind == OPERATION_SEND && call->rank == ROOT)
        return gyre_send(comm, call->in, call->count, GYRE_U8, peer, 0, &opts);
    if (call->kind == OPERATION_SEND)
        return gyre_recv(comm, call->out, call->count, GYRE_U8, peer, 0, &opts);
    if (call->rank != ROOT)
        return transfer->queue && !done ? serve_until_notice(transfer)
                                        : receive_notice(transfer, done, user);

    const gyre_transfer *list =
        GYRE_TRANSFER(.peer = peer, .region = &transfer->id, .blocks = call->blocks,
                      .block_count = call->shape.rows, .notice = "");
    if (call->kind == OPERATION_PUT)
        return gyre_put(comm, call->in, call->count, list, &opts);
    return gyre_get(comm, call->out, call->count, list, &opts);
}
