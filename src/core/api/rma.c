/* Puts and gets, and the regions that they use. */
#include "core/api/api.h"
#include "core/op/completion_queue.h"

#include <sodium.h>
#include <stdlib.h>

/* ---- Regions ---- */

/* An id holds this, the region's length and its token. */
#define ID_MARK UINT64_C(0x3172676572797267)

static void export(gyre_region *region, gyre_queue *queue)
{
    struct exposure exposure = {.queue = region->memory == GYRE_GPU ? queue : NULL};
    uint64_t random = 0;
    randombytes_buf(exposure.token, TOKEN_BYTES);
    randombytes_buf(&random, sizeof random);
    if (region->memory == GYRE_GPU)
        gpu_ipc_export(region->device, region->base, region->bytes, random | 1, &exposure.ipc);
    if (exposure.queue)
        queue_expect(exposure.queue);
    if (!region_export(region, &exposure) && exposure.queue)
        queue_forget(exposure.queue);
}

gyre_status gyre_region_export(gyre_region *region, gyre_queue *queue, gyre_region_id *id)
{
    if (api_check_thread(__func__) != GYRE_OK || api_check_pointer(__func__, id, "id") != GYRE_OK ||
        (queue && !(queue = api_queue(__func__, queue))) ||
        !(region = api_hold_region(__func__, region)))
        return error_last()->status;
    if (!region->exported)
        export(region, queue);
    bool same_queue = region->memory == GYRE_HOST || !queue || queue == region->exposure.queue;
    if (same_queue) {
        struct writer writer = writer_on(id->bytes, sizeof id->bytes);
        write_u64(&writer, ID_MARK);
        write_u64(&writer, region->bytes);
        write_bytes(&writer, region->exposure.token, TOKEN_BYTES);
    }
    region_drop(region);
    return same_queue
               ? GYRE_OK
               : api_fail(GYRE_ERR_USAGE,
                          "%s: the region was exported before, and not with that queue", __func__);
}

/* ---- Transfers ---- */

struct order {
    const char *function;
    enum op_kind kind;
    char *buffer;
    size_t bytes;

    gyre_transfer transfer;
    gyre_opts opts;
    size_t region_bytes;
    uint8_t token[TOKEN_BYTES];
    size_t total, count; /* of the blocks that are not empty */
};

static gyre_status check_transfer(struct order *order, const gyre_comm *comm)
{
    const gyre_transfer *transfer = &order->transfer;
    const char *function = order->function;
    if (api_check_rank(function, comm, "peer", transfer->peer) != GYRE_OK ||
        api_check_pointer(function, transfer->region, "transfer.region") != GYRE_OK ||
        api_check_buffer(function, "transfer.blocks", transfer->blocks, transfer->block_count,
                         GYRE_U8) != GYRE_OK ||
        api_check_buffer(function, "transfer.notice", transfer->notice, transfer->notice_bytes,
                         GYRE_U8) != GYRE_OK)
        return error_last()->status;
    if (transfer->block_count > GYRE_MAX_BLOCKS || transfer->notice_bytes > GYRE_MAX_NOTICE)
        return api_fail(GYRE_ERR_INVALID, "%s takes at most %d blocks, and a notice of %d bytes",
                        function, GYRE_MAX_BLOCKS, GYRE_MAX_NOTICE);
    if (transfer->notice_tag < 0)
        return api_fail(GYRE_ERR_INVALID, "%s: notice_tag %d is negative", function,
                        transfer->notice_tag);
    struct reader id = reader_on(transfer->region->bytes, sizeof transfer->region->bytes);
    if (read_u64(&id) != ID_MARK)
        return api_fail(GYRE_ERR_INVALID, "%s: `transfer.region` is not from gyre_region_export",
                        function);
    order->region_bytes = read_u64(&id);
    read_bytes(&id, order->token, TOKEN_BYTES);
    return GYRE_OK;
}

static bool fits(size_t offset, size_t bytes, size_t room)
{
    return bytes <= room && offset <= room - bytes;
}

static gyre_status check_blocks(struct order *order)
{
    for (size_t i = 0; i < order->transfer.block_count; i++) {
        gyre_block block = order->transfer.blocks[i];
        bool fits_here = fits(block.local, block.bytes, order->bytes);
        if (!fits_here || !fits(block.remote, block.bytes, order->region_bytes))
            return api_fail(
                GYRE_ERR_INVALID, "%s: block %zu has %zu bytes at %zu, but the %s has %zu",
                order->function, i, block.bytes, fits_here ? block.remote : block.local,
                fits_here ? "region" : "buffer", fits_here ? order->region_bytes : order->bytes);
        if (__builtin_add_overflow(order->total, block.bytes, &order->total))
            return api_fail(GYRE_ERR_INVALID, "%s: the blocks' lengths overflow a size",
                            order->function);
        order->count += block.bytes > 0;
    }
    return api_check_buffer(order->function, "buffer", order->buffer, order->total, GYRE_U8);
}

static gyre_status check_gpu(const struct order *order, const gyre_comm *comm)
{
    struct extent used = {0, order->total > 0 ? order->bytes : 0};
    bool capturing = false;
    if (api_check_gpu_paths(comm) != GYRE_OK ||
        api_check_setup_opts(order->function, &order->opts) != GYRE_OK ||
        gpu_is_capturing(comm->cstate.gpu, order->opts.stream, &capturing, error_last()) != GYRE_OK)
        return error_last()->status;
    if (capturing)
        return api_fail(GYRE_ERR_USAGE,
                        "a graph cannot capture %s; call it after launching the graph",
                        order->function);
    return api_check_gpu_buffer(comm, &order->opts, "buffer", order->buffer, used);
}

static struct rma_op *make_op(const struct order *order)
{
    const gyre_transfer *transfer = &order->transfer;
    struct rma_op *op =
        malloc(sizeof *op + 2 * order->count * sizeof(struct extent) + transfer->notice_bytes);
    if (!op)
        return NULL;
    *op = (struct rma_op){.peer = transfer->peer,
                          .on_gpu = order->opts.memory == GYRE_GPU,
                          .notice_bytes = transfer->notice_bytes,
                          .notice_tag = transfer->notice_tag,
                          .count = order->count};
    memcpy(op->token, order->token, TOKEN_BYTES);
    struct extent *near = op->blocks, *far = near + order->count;
    for (size_t i = 0; i < transfer->block_count; i++) {
        gyre_block block = transfer->blocks[i];
        if (block.bytes > 0) {
            *near++ = (struct extent){block.local, block.bytes};
            *far++ = (struct extent){block.remote, block.bytes};
        }
    }
    if (transfer->notice)
        op->notice = memcpy(far, transfer->notice, transfer->notice_bytes);
    return op;
}

static gyre_status mark_stream(const gyre_comm *comm, void *stream, struct gpu_event **event)
{
    struct gpu_job job = {.stream = stream, .kernel = KERNEL_NONE, .gpus = {comm->cstate.gpu}};
    gyre_status status = gpu_submit(&job, 1, &(bool){false}, error_last());
    if (status == GYRE_OK)
        *event = job.events[0];
    else
        gpu_event_drop(job.events[0]);
    return status;
}

static gyre_status submit(gyre_comm *comm, struct order *order, const gyre_transfer *transfer,
                          const gyre_opts *opts)
{
    if (!(comm = api_comm(order->function, comm)) ||
        api_check_pointer(order->function, transfer, "transfer") != GYRE_OK ||
        api_read_struct(&order->transfer, sizeof order->transfer, transfer, "gyre_transfer") !=
            GYRE_OK ||
        api_read_opts(&order->opts, opts) != GYRE_OK || api_check_working(comm) != GYRE_OK ||
        check_transfer(order, comm) != GYRE_OK || check_blocks(order) != GYRE_OK)
        return error_last()->status;
    bool on_gpu = order->opts.memory == GYRE_GPU;
    struct gpu_event *ready = NULL;
    if (on_gpu && (check_gpu(order, comm) != GYRE_OK ||
                   mark_stream(comm, order->opts.stream, &ready) != GYRE_OK))
        return error_last()->status;

    struct call call = {
        .desc = {.call = op_desc_call(order->kind, GYRE_U8, GYRE_SUM, order->transfer.peer)},
        .out = order->buffer,
        .bytes = order->total};
    struct rma_op *op = make_op(order);
    gyre_request stack, *request = NULL;
    if (op)
        request =
            api_open_request(comm, &stack, comm->cstate.gpu ? &app_work_rma_kind : &plain_rma_kind,
                             &call, op, &order->opts);
    else
        error_no_memory(error_last());
    if (!request) {
        gpu_event_drop(ready);
        return error_last()->status;
    }
    op->ready = ready;
    rma_submit(&comm->rma, request);
    return request_conclude(request, &stack, error_last());
}

gyre_status gyre_put(gyre_comm *comm, const void *buffer, size_t bytes,
                     const gyre_transfer *transfer, const gyre_opts *opts)
{
    struct order order = {
        .function = __func__, .kind = KIND_PUT, .buffer = (char *)buffer, .bytes = bytes};
    return submit(comm, &order, transfer, opts);
}

gyre_status gyre_get(gyre_comm *comm, void *buffer, size_t bytes, const gyre_transfer *transfer,
                     const gyre_opts *opts)
{
    struct order order = {.function = __func__, .kind = KIND_GET, .buffer = buffer, .bytes = bytes};
    return submit(comm, &order, transfer, opts);
}
