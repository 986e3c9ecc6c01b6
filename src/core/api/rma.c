/* Puts and gets, and the regions that they use. */
#include "core/api/api.h"
#include "core/comm/paths/paths.h"
#include "core/op/completion_queue.h"

#include <sodium.h>
#include <stdlib.h>

/* ---- Regions ---- */

/* An id holds this plus the region's kind of memory, its length and its token. */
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
    const struct runtime *runtime = api_runtime("gyre_region_export");
    if (runtime) /* after gyre_finalize no peer is left */
        paths_expose_memory(region, runtime->config);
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
        write_u64(&writer, ID_MARK + (region->memory == GYRE_GPU));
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
    bool region_on_gpu;
    uint8_t token[TOKEN_BYTES];
    size_t rows;
    size_t total, count; /* of the rows that are not empty */
};

static gyre_status check_shape(struct order *order)
{
    const gyre_transfer *transfer = &order->transfer;
    const char *function = order->function;
    size_t count = transfer->block_count, indices = transfer->prepared ? count : 0;
    order->rows = greatest(transfer->rows, 1);
    if (transfer->prepared ? transfer->blocks != NULL
                           : count > 0 && (transfer->local_indices || transfer->remote_indices))
        return api_fail(GYRE_ERR_INVALID, "%s takes `transfer.blocks`, or `prepared` with indices",
                        function);
    if (api_check_buffer(function, "transfer.blocks", transfer->blocks, count - indices, GYRE_U8) !=
            GYRE_OK ||
        api_check_buffer(function, "transfer.local_indices", transfer->local_indices, indices,
                         GYRE_U8) != GYRE_OK ||
        api_check_buffer(function, "transfer.remote_indices", transfer->remote_indices, indices,
                         GYRE_U8) != GYRE_OK)
        return error_last()->status;
    if (count > GYRE_MAX_BLOCKS / order->rows)
        return api_fail(GYRE_ERR_INVALID, "%s takes at most %d blocks, and each row counts as one",
                        function, GYRE_MAX_BLOCKS);
    if (transfer->rows == 0 && (transfer->local_stride || transfer->remote_stride))
        return api_fail(GYRE_ERR_INVALID, "%s: a stride needs `transfer.rows`", function);
    return GYRE_OK;
}

static gyre_status check_transfer(struct order *order, const gyre_comm *comm)
{
    const gyre_transfer *transfer = &order->transfer;
    const char *function = order->function;
    if (api_check_rank(function, comm, "peer", transfer->peer) != GYRE_OK ||
        api_check_pointer(function, transfer->region, "transfer.region") != GYRE_OK ||
        api_check_buffer(function, "transfer.notice", transfer->notice, transfer->notice_bytes,
                         GYRE_U8) != GYRE_OK)
        return error_last()->status;
    if (check_shape(order) != GYRE_OK)
        return error_last()->status;
    if (transfer->notice_bytes > GYRE_MAX_NOTICE)
        return api_fail(GYRE_ERR_INVALID, "%s takes a notice of at most %d bytes", function,
                        GYRE_MAX_NOTICE);
    if (transfer->notice_tag < 0)
        return api_fail(GYRE_ERR_INVALID, "%s: notice_tag %d is negative", function,
                        transfer->notice_tag);
    struct reader id = reader_on(transfer->region->bytes, sizeof transfer->region->bytes);
    uint64_t mark = read_u64(&id);
    order->region_on_gpu = mark == ID_MARK + 1;
    if (mark != ID_MARK && !order->region_on_gpu)
        return api_fail(GYRE_ERR_INVALID, "%s: `transfer.region` is not from gyre_region_export",
                        function);
    order->region_bytes = read_u64(&id);
    read_bytes(&id, order->token, TOKEN_BYTES);
    return GYRE_OK;
}

/* The first row of the transfer's block number `i`, whose indices are known to be good. */
static gyre_block block_at(const gyre_transfer *transfer, size_t i)
{
    if (!transfer->prepared)
        return transfer->blocks[i];
    gyre_block block = transfer->prepared[transfer->local_indices[i]];
    block.remote = transfer->prepared[transfer->remote_indices[i]].remote;
    return block;
}

static gyre_status check_indices(const struct order *order, size_t i)
{
    const gyre_transfer *transfer = &order->transfer;
    size_t local = transfer->local_indices[i], remote = transfer->remote_indices[i];
    if (greatest(local, remote) >= transfer->prepared_count)
        return api_fail(GYRE_ERR_INVALID, "%s: %s index %zu is %zu, but the list has %zu blocks",
                        order->function, local > remote ? "local" : "remote", i,
                        (size_t)greatest(local, remote), transfer->prepared_count);
    if (transfer->prepared[local].bytes != transfer->prepared[remote].bytes)
        return api_fail(GYRE_ERR_INVALID, "%s: index %zu pairs blocks of %zu and %zu bytes",
                        order->function, i, transfer->prepared[local].bytes,
                        transfer->prepared[remote].bytes);
    return GYRE_OK;
}

static gyre_status check_end(const struct order *order, size_t i, gyre_block block, bool is_local)
{
    const gyre_transfer *transfer = &order->transfer;
    size_t offset = is_local ? block.local : block.remote, reach;
    size_t stride = is_local ? transfer->local_stride : transfer->remote_stride;
    size_t room = is_local ? order->bytes : order->region_bytes;
    const char *name = is_local ? "buffer" : "region";
    if (order->rows > 1 && stride < block.bytes)
        return api_fail(GYRE_ERR_INVALID,
                        "%s: block %zu has rows of %zu bytes, but the stride in the %s is %zu",
                        order->function, i, block.bytes, name, stride);
    if (!__builtin_mul_overflow(order->rows - 1, stride, &reach) &&
        !__builtin_add_overflow(reach, block.bytes, &reach) && reach <= room &&
        offset <= room - reach)
        return GYRE_OK;
    struct phrase rows = {""};
    if (order->rows > 1)
        rows = phrase_of(" in each of %zu rows, %zu apart", order->rows, stride);
    return api_fail(GYRE_ERR_INVALID, "%s: block %zu has %zu bytes at %zu%s, but the %s has %zu",
                    order->function, i, block.bytes, offset, rows.text, name, room);
}

static gyre_status check_blocks(struct order *order)
{
    const gyre_transfer *transfer = &order->transfer;
    for (size_t i = 0; i < transfer->block_count; i++) {
        if (transfer->prepared && check_indices(order, i) != GYRE_OK)
            return error_last()->status;
        gyre_block block = block_at(transfer, i);
        if (check_end(order, i, block, true) != GYRE_OK ||
            check_end(order, i, block, false) != GYRE_OK)
            return error_last()->status;
        if (__builtin_add_overflow(order->total, block.bytes * order->rows, &order->total))
            return api_fail(GYRE_ERR_INVALID, "%s: the blocks' lengths overflow a size",
                            order->function);
        order->count += block.bytes > 0 ? order->rows : 0;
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

static bool ends_at(const struct extent *extent, size_t offset)
{
    return extent->offset + extent->bytes == offset;
}

/* Rows that follow each other at both ends become one. */
static void list_rows(struct rma_op *op, const struct order *order)
{
    const gyre_transfer *transfer = &order->transfer;
    struct extent *near = op->blocks, *far = near + order->count;
    size_t count = 0, start = SIZE_MAX, end = 0;
    for (size_t i = 0; i < transfer->block_count; i++) {
        gyre_block row = block_at(transfer, i);
        for (size_t left = row.bytes > 0 ? order->rows : 0; left > 0; left--) {
            if (count > 0 && ends_at(&near[count - 1], row.local) &&
                ends_at(&far[count - 1], row.remote)) {
                far[count - 1].bytes = near[count - 1].bytes += row.bytes;
            } else {
                near[count] = (struct extent){row.local, row.bytes};
                far[count++] = (struct extent){row.remote, row.bytes};
            }
            start = least(start, row.local);
            end = greatest(end, row.local + row.bytes);
            op->far_end = greatest(op->far_end, row.remote + row.bytes);
            row.local += transfer->local_stride;
            row.remote += transfer->remote_stride;
        }
    }
    memmove(near + count, far, count * sizeof *far);
    op->count = count;
    op->span = count > 0 ? (struct extent){start, end - start} : (struct extent){0};
}

static struct rma_op *make_op(const struct order *order)
{
    const gyre_transfer *transfer = &order->transfer;
    struct rma_op *op = rma_op_create(order->count, transfer->notice_bytes);
    if (!op)
        return NULL;
    op->peer = transfer->peer;
    op->order_key = transfer->order_key;
    op->on_gpu = order->opts.memory == GYRE_GPU;
    op->region_on_gpu = order->region_on_gpu;
    op->notice_bytes = transfer->notice_bytes;
    op->notice_tag = transfer->notice_tag;
    memcpy(op->token, order->token, TOKEN_BYTES);
    list_rows(op, order);
    if (transfer->notice)
        op->notice = memcpy(op->blocks + 2 * op->count, transfer->notice, transfer->notice_bytes);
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
                             &call, NULL, &order->opts);
    else
        error_no_memory(error_last());
    if (!request) {
        gpu_event_drop(ready);
        if (op)
            rma_op_free(op);
        return error_last()->status;
    }
    op->ready = ready;
    rma_submit(&comm->rma, request, op);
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
