/* Puts and gets. */
#include "methods.h"
#include "operands.h"

static bool is_sequence(PyObject *given)
{
    return PyList_Check(given) || PyTuple_Check(given) || Py_IS_TYPE(given, &PyRange_Type);
}

static bool has_wide_integers(const struct buffer *array)
{
    return array->dtype.type == GYRE_I64 || array->dtype.type == GYRE_U64;
}

static bool take_block_list(struct call *call, gyre_transfer *transfer)
{
    PyObject *list = PySequence_Tuple(call->given.of[ARG_blocks]);
    if (!list)
        return false;
    transfer->block_count = (size_t)PyTuple_Size(list);
    gyre_block *blocks = call_keep(call, PyMem_Malloc(transfer->block_count * sizeof *blocks));
    bool good = blocks || no_memory();
    for (size_t i = 0; good && i < transfer->block_count; i++) {
        size_t count = 0;
        size_t *block =
            read_sizes(PyTuple_GetItem(list, (Py_ssize_t)i), ARG_blocks, SIZE_MAX, &count);
        good = block && (count == 3 || refuse(PyExc_ValueError, "a block needs three numbers"));
        if (good)
            blocks[i] = (gyre_block){block[0], block[1], block[2]};
        PyMem_Free(block);
    }
    Py_DECREF(list);
    transfer->blocks = blocks;
    return good;
}

static bool take_blocks(struct call *call, gyre_transfer *transfer)
{
    PyObject *given = call->given.of[ARG_blocks];
    if (!given)
        return true;
    if (is_sequence(given))
        return take_block_list(call, transfer);
    const struct buffer *array = call_host_buffer(call, ARG_blocks);
    if (!array)
        return false;
    transfer->blocks = array->data;
    transfer->block_count = array->shape[0];
    return (has_wide_integers(array) && array->ndim == 2 && array->shape[1] == 3) ||
           refuse(PyExc_TypeError, "an array of blocks needs 64-bit integers in the shape [n, 3]");
}

static bool take_indices(struct call *call, enum parameter which, const size_t **indices,
                         size_t *count)
{
    if (call->given.of[which] && is_sequence(call->given.of[which]))
        return (*indices =
                    call_keep(call, read_sizes(call->given.of[which], which, SIZE_MAX, count)));
    const struct buffer *array = call_host_buffer(call, which);
    if (!array)
        return false;
    *indices = array->data;
    *count = array->bytes / sizeof(size_t);
    return (has_wide_integers(array) && array->ndim == 1) ||
           refuse(PyExc_TypeError, "an array of %s needs 64-bit integers in one dimension",
                  parameter_name(which));
}

/* With indices, the blocks are a prepared list. */
static bool take_selection(struct call *call, gyre_transfer *transfer)
{
    const struct arguments *given = &call->given;
    size_t count = 0;
    if (!given->of[ARG_local_indices] && !given->of[ARG_remote_indices])
        return true;
    transfer->prepared = transfer->blocks;
    transfer->prepared_count = transfer->block_count;
    transfer->blocks = NULL;
    return argument_needed(given, ARG_blocks) &&
           take_indices(call, ARG_local_indices, &transfer->local_indices, &count) &&
           take_indices(call, ARG_remote_indices, &transfer->remote_indices,
                        &transfer->block_count) &&
           (count == transfer->block_count ||
            refuse(PyExc_ValueError, "local_indices has %zu entries, but remote_indices has %zu",
                   count, transfer->block_count));
}

static bool take_rows(const struct arguments *given, gyre_transfer *transfer)
{
    uint64_t rows = 0, local_stride = 0, remote_stride = 0;
    if (!argument_u64(given, ARG_rows, &rows) ||
        !argument_u64(given, ARG_local_stride, &local_stride) ||
        !argument_u64(given, ARG_remote_stride, &remote_stride))
        return false;
    transfer->rows = rows;
    transfer->local_stride = local_stride;
    transfer->remote_stride = remote_stride;
    return rows > 0 || !given->of[ARG_rows] || refuse(PyExc_ValueError, "rows must be 1 or more");
}

/* Takes the arguments of a put or a get. `whole` is room for the default block. */
static const struct buffer *take_transfer(struct call *call, enum parameter which,
                                          gyre_transfer *transfer, gyre_block *whole)
{
    const struct arguments *given = &call->given;
    call->operation->flags |= STANDS_ALONE | ENDS_ALONE;
    const struct buffer *buffer = call_buffer(call, which, which == ARG_x ? READ : WRITE);
    if (!buffer)
        return NULL;
    if (buffer->device != ON_HOST)
        call->operation->flags |= FOLLOWS_STREAM;
    *whole = (gyre_block){.bytes = buffer->bytes};
    *transfer = (gyre_transfer){.struct_size = sizeof *transfer, .blocks = whole, .block_count = 1};
    if (given->of[ARG_notice]) {
        const struct buffer *notice = call_host_buffer(call, ARG_notice);
        if (!notice)
            return NULL;
        transfer->notice = notice->data ? notice->data : "";
        transfer->notice_bytes = notice->bytes;
    }
    bool good =
        argument_needed(given, ARG_peer) && argument_int(given, ARG_peer, &transfer->peer) &&
        argument_bytes(given, ARG_region, sizeof(gyre_region_id),
                       (const void **)&transfer->region) &&
        argument_int(given, ARG_notice_tag, &transfer->notice_tag) &&
        argument_u64(given, ARG_order_key, &transfer->order_key) && take_blocks(call, transfer) &&
        take_selection(call, transfer) && take_rows(given, transfer);
    return good ? buffer : NULL;
}

bool submit_put(struct call *call)
{
    gyre_transfer transfer;
    gyre_block whole;
    const struct buffer *x = take_transfer(call, ARG_x, &transfer, &whole);
    return x && SUBMIT(call, gyre_put(call->handle, x->data, x->bytes, &transfer, &call->opts));
}

bool submit_get(struct call *call)
{
    gyre_transfer transfer;
    gyre_block whole;
    const struct buffer *out = take_transfer(call, ARG_out, &transfer, &whole);
    call_return(call, out);
    return out &&
           SUBMIT(call, gyre_get(call->handle, out->data, out->bytes, &transfer, &call->opts));
}
