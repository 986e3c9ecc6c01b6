/* The collectives on buffers: their sizes, and the counts that follow from them. */
#include "methods.h"
#include "operands.h"

/* In gyre.h's elements, of which a complex number has two. */
static size_t count_of(const struct buffer *buffer)
{
    return buffer_elements(buffer) * buffer->dtype.parts;
}

static bool check_elements(const struct buffer *buffer, size_t elements, const char *why)
{
    return buffer_elements(buffer) == elements ||
           refuse(PyExc_ValueError, "%s has %zu elements, but needs %zu: %s",
                  parameter_name(buffer->which), buffer_elements(buffer), elements, why);
}

static bool check_same_size(const struct buffer *buffer, const struct buffer *x)
{
    return buffer->bytes == x->bytes ||
           check_elements(buffer, buffer_elements(x),
                          x->which == ARG_x ? "as many as x" : "as many as residual");
}

static bool check_blocks(const struct call *call, const struct buffer *whole,
                         const struct buffer *block)
{
    return check_elements(whole, buffer_elements(block) * (size_t)call->comm->size,
                          "a block for each rank");
}

/* Takes `which` as an output of the size of `x`, or else `in_place`. */
static struct buffer *take_output(struct call *call, enum parameter which, struct buffer *in_place,
                                  const struct buffer *x)
{
    if (!call->given.of[which])
        return call_check_writable(in_place) ? in_place : NULL;
    struct buffer *out = call_operand(call, which, WRITE, x);
    return out && check_same_size(out, x) ? out : NULL;
}

static bool take_root(struct call *call, int *root)
{
    *root = 0;
    return argument_int(&call->given, ARG_root, root) &&
           ((*root >= 0 && *root < call->comm->size) ||
            refuse(PyExc_ValueError, "root is %d, but there are %d ranks", *root,
                   call->comm->size));
}

static bool take_scale(struct call *call, const struct buffer *x)
{
    PyObject *scale = call->given.of[ARG_scale];
    if (!scale)
        return true;
    if (x->device == ON_HOST || PyFloat_Check(scale) || PyLong_Check(scale) ||
        !PyObject_HasAttrString(scale, "__dlpack__")) {
        call->opts.scale = &call->scale;
        return argument_double(&call->given, ARG_scale, &call->scale);
    }
    const struct buffer *buffer = call_operand(call, ARG_scale, READ, x);
    if (!buffer || !check_elements(buffer, 1, "it is one factor"))
        return false;
    call->opts.gpu_scale = buffer->data;
    return x->dtype.parts == 1 || refuse(PyExc_TypeError, "scale cannot be complex");
}

static bool check_reducible(const struct buffer *x)
{
    return x->dtype.code != DLPACK_OPAQUE ||
           refuse(PyExc_TypeError,
                  "x has elements of %zu bytes that Gyre can move but not reduce; it needs "
                  "integers, floats or bools, in this machine's byte order",
                  x->dtype.size);
}

static bool take_reduction(struct call *call, const struct buffer *x, gyre_op *op)
{
    static const char *const names[] = {
        [GYRE_SUM] = "sum", [GYRE_PROD] = "prod", [GYRE_MAX] = "max",
        [GYRE_MIN] = "min", [GYRE_AVG] = "avg",   [GYRE_AND] = "and",
        [GYRE_OR] = "or",   [GYRE_XOR] = "xor",   NULL};
    int index = GYRE_SUM;
    if (!argument_choice(&call->given, ARG_op, names, &index) || !check_reducible(x))
        return false;
    *op = index;
    if (x->dtype.code == DLPACK_COMPLEX && *op != GYRE_SUM && *op != GYRE_AVG)
        return refuse(PyExc_TypeError, "complex numbers have only 'sum' and 'avg'");
    return take_scale(call, x);
}

/* A size for each rank, in gyre.h's elements; NULL if it is not given. */
static bool take_sizes(struct call *call, enum parameter which, const struct buffer *buffer,
                       size_t **sizes)
{
    size_t count = 0;
    *sizes = NULL;
    if (!call->given.of[which])
        return true;
    *sizes =
        call_keep(call, read_sizes(call->given.of[which], which, buffer_elements(buffer), &count));
    if (!*sizes)
        return false;
    for (size_t i = 0; i < count; i++)
        (*sizes)[i] *= buffer->dtype.parts;
    return count == (size_t)call->comm->size ||
           refuse(PyExc_ValueError, "%s has %zu entries, but there are %d ranks",
                  parameter_name(which), count, call->comm->size);
}

/* A buffer's unequal blocks. `counts` is NULL if they are equal. */
struct blocks {
    size_t *counts, *offsets;
};

static bool measure_list(struct call *call, const struct buffer *span, struct blocks *blocks)
{
    size_t unit = span->dtype.size / span->dtype.parts;
    if (!(blocks->counts = call_keep(call, PyMem_Calloc(2 * span->block_count, sizeof(size_t)))))
        return no_memory();
    blocks->offsets = blocks->counts + span->block_count;
    for (size_t i = 0; i < span->block_count; i++) {
        if ((blocks->counts[i] = span->blocks[i].bytes / unit))
            blocks->offsets[i] = ((uintptr_t)span->blocks[i].data - (uintptr_t)span->data) / unit;
    }
    return true;
}

static bool take_blocks(struct call *call, enum parameter counts, enum parameter offsets,
                        const struct buffer *buffer, struct blocks *blocks)
{
    if (buffer->blocks && (call->given.of[counts] || call->given.of[offsets]))
        return refuse(PyExc_TypeError, "%s is a list of blocks, so it takes neither %s nor %s",
                      parameter_name(buffer->which), parameter_name(counts),
                      parameter_name(offsets));
    if (buffer->blocks)
        return measure_list(call, buffer, blocks);
    if (!take_sizes(call, counts, buffer, &blocks->counts) ||
        !take_sizes(call, offsets, buffer, &blocks->offsets))
        return false;
    if (!blocks->counts)
        return !blocks->offsets || refuse(PyExc_TypeError, "%s needs %s too",
                                          parameter_name(offsets), parameter_name(counts));
    size_t end = 0;
    for (int rank = 0; rank < call->comm->size; rank++) {
        end = (blocks->offsets ? blocks->offsets[rank] : end) + blocks->counts[rank];
        if (end > count_of(buffer))
            return refuse(PyExc_ValueError, "%s has %zu elements, but rank %d's block ends at %zu",
                          parameter_name(buffer->which), buffer_elements(buffer), rank,
                          end / buffer->dtype.parts);
    }
    return true;
}

/* For the two collectives in which `own` is this rank's block of `whole`. */
static bool take_division(struct call *call, const struct buffer *whole, const struct buffer *own,
                          struct blocks *blocks)
{
    if (!take_blocks(call, ARG_counts, ARG_offsets, whole, blocks))
        return false;
    return blocks->counts ? check_elements(own, blocks->counts[call->comm->rank] / own->dtype.parts,
                                           "this rank's count")
                          : check_blocks(call, whole, own);
}

bool submit_allreduce(struct call *call)
{
    struct buffer *x = call_operand(call, ARG_x, READ, NULL);
    struct buffer *out = x ? take_output(call, ARG_out, x, x) : NULL;
    gyre_op op;
    if (!out || !take_reduction(call, x, &op))
        return false;
    call_return(call, out);
    return SUBMIT(call, gyre_allreduce(call->handle, x->data, out->data, count_of(x), x->dtype.type,
                                       op, &call->opts));
}

bool submit_reduce(struct call *call)
{
    struct buffer *x = call_operand(call, ARG_x, READ, NULL), *out = NULL;
    gyre_op op;
    int root;
    if (!x || !take_root(call, &root) || !take_reduction(call, x, &op) ||
        (root == call->comm->rank && !(out = take_output(call, ARG_out, x, x))))
        return false;
    call_return(call, out);
    return SUBMIT(call, gyre_reduce(call->handle, x->data, out ? out->data : NULL, count_of(x),
                                    x->dtype.type, op, root, &call->opts));
}

bool submit_reducescatter(struct call *call)
{
    struct buffer *out = call_operand(call, ARG_out, WRITE, NULL);
    struct buffer *x = out ? call_blocks(call, ARG_x, READ, out) : NULL;
    struct blocks blocks;
    gyre_op op;
    if (!x || !take_division(call, x, out, &blocks) || !take_reduction(call, x, &op))
        return false;
    call_return(call, out);
    if (blocks.counts)
        return SUBMIT(call, gyre_reducescatterv(call->handle, x->data, out->data, blocks.counts,
                                                blocks.offsets, x->dtype.type, op, &call->opts));
    return SUBMIT(call, gyre_reducescatter(call->handle, x->data, out->data, count_of(out),
                                           x->dtype.type, op, &call->opts));
}

bool submit_broadcast(struct call *call)
{
    int root;
    if (!take_root(call, &root))
        return false;
    bool sends = root == call->comm->rank, in_place = !call->given.of[ARG_out];
    struct buffer *x = call_operand(call, sends || in_place ? ARG_x : ARG_out, READ, NULL);
    if (!x)
        return false;
    /* In place the root only reads, except that a failure on the GPU fills the buffer. */
    struct buffer *out = x;
    if (sends && !(in_place && x->device == ON_HOST))
        out = take_output(call, ARG_out, x, x);
    if (!out || (!sends && !call_check_writable(out)))
        return false;
    call_return(call, out);
    return SUBMIT(call, gyre_broadcast(call->handle, x->data, out->data, count_of(x), x->dtype.type,
                                       root, &call->opts));
}

bool submit_allgather(struct call *call)
{
    struct buffer *x = call_operand(call, ARG_x, READ, NULL);
    struct buffer *out = x ? call_blocks(call, ARG_out, WRITE, x) : NULL;
    struct blocks blocks;
    if (!out || !take_division(call, out, x, &blocks))
        return false;
    call_return(call, out);
    if (blocks.counts)
        return SUBMIT(call, gyre_allgatherv(call->handle, x->data, out->data, blocks.counts,
                                            blocks.offsets, x->dtype.type, &call->opts));
    return SUBMIT(call, gyre_allgather(call->handle, x->data, out->data, count_of(x), x->dtype.type,
                                       &call->opts));
}

bool submit_gather(struct call *call)
{
    struct buffer *x = call_operand(call, ARG_x, READ, NULL), *out = NULL;
    int root;
    if (!x || !take_root(call, &root))
        return false;
    if (root == call->comm->rank &&
        !((out = call_operand(call, ARG_out, WRITE, x)) && check_blocks(call, out, x)))
        return false;
    call_return(call, out);
    return SUBMIT(call, gyre_gather(call->handle, x->data, out ? out->data : NULL, count_of(x),
                                    x->dtype.type, root, &call->opts));
}

bool submit_scatter(struct call *call)
{
    struct buffer *out = call_operand(call, ARG_out, WRITE, NULL), *x = NULL;
    int root;
    if (!out || !take_root(call, &root))
        return false;
    if (root == call->comm->rank &&
        !((x = call_operand(call, ARG_x, READ, out)) && check_blocks(call, x, out)))
        return false;
    call_return(call, out);
    return SUBMIT(call, gyre_scatter(call->handle, x ? x->data : NULL, out->data, count_of(out),
                                     out->dtype.type, root, &call->opts));
}

static bool submit_alltoallv(struct call *call, const struct buffer *x)
{
    struct buffer *out = call_blocks(call, ARG_out, WRITE, x);
    struct blocks sent, received;
    if (!out || !take_blocks(call, ARG_counts, ARG_offsets, x, &sent) ||
        !take_blocks(call, ARG_out_counts, ARG_out_offsets, out, &received))
        return false;
    if (!sent.counts || !received.counts)
        return refuse(PyExc_TypeError, "x and out both need counts, or to be lists, if one does");
    call_return(call, out);
    return SUBMIT(call,
                  gyre_alltoallv(call->handle, x->data, sent.counts, sent.offsets, out->data,
                                 received.counts, received.offsets, x->dtype.type, &call->opts));
}

bool submit_alltoall(struct call *call)
{
    PyObject *const *given = call->given.of;
    struct buffer *x = call_blocks(call, ARG_x, READ, NULL);
    size_t ranks = (size_t)call->comm->size;
    if (!x)
        return false;
    if (x->blocks || given[ARG_counts] || given[ARG_offsets] || given[ARG_out_counts] ||
        given[ARG_out_offsets])
        return submit_alltoallv(call, x);
    if (buffer_elements(x) % ranks)
        return refuse(PyExc_ValueError, "x has %zu elements, which %zu ranks cannot share equally",
                      buffer_elements(x), ranks);
    struct buffer *out = take_output(call, ARG_out, x, x);
    if (!out)
        return false;
    call_return(call, out);
    return SUBMIT(call, gyre_alltoall(call->handle, x->data, out->data, count_of(x) / ranks,
                                      x->dtype.type, &call->opts));
}

bool submit_barrier(struct call *call)
{
    return (!call->given.of[ARG_stream] || call_use_gpu(call)) &&
           SUBMIT(call, gyre_barrier(call->handle, &call->opts));
}

static bool return_both(struct call *call, const struct buffer *one, const struct buffer *other)
{
    return (call->operation->output = PyTuple_Pack(2, one->object, other->object));
}

/* The number of scales says how many values share one. */
static bool take_cast(struct call *call, gyre_rmsnorm *norm)
{
    const size_t values = norm->tokens * norm->hidden;
    struct buffer *out, *scales;
    if (!call->given.of[ARG_fp8_out] && !call->given.of[ARG_fp8_scales])
        return true;
    if (!(out = call_buffer(call, ARG_fp8_out, WRITE)) ||
        !(scales = call_buffer(call, ARG_fp8_scales, WRITE)))
        return false;
    if (!dtype_holds_fp8(&out->dtype) || strcmp(scales->dtype.name, "float32") != 0)
        return refuse(PyExc_TypeError,
                      "fp8_out needs float8_e4m3fn or uint8, and fp8_scales float32");
    norm->fp8_out = out->data;
    norm->fp8_scales = scales->data;
    norm->fp8_group = buffer_elements(scales) == norm->tokens ? norm->hidden : GYRE_FP8_GROUP;
    return check_elements(out, values, "as many as out") &&
           check_elements(scales, values / norm->fp8_group,
                          "one for each 128 values, or else each row");
}

static bool take_norm(struct call *call, bool scatters, gyre_rmsnorm *norm)
{
    struct buffer *x, *residual, *weight, *out, *new_residual;
    double epsilon = 0;
    *norm = (gyre_rmsnorm)GYRE_RMSNORM_INIT;
    if (!(x = call_operand(call, ARG_x, READ, NULL)) ||
        !(residual = call_operand(call, ARG_residual, READ, x)) ||
        !(scatters ? check_blocks(call, x, residual) && argument_needed(&call->given, ARG_out)
                   : check_same_size(residual, x)) ||
        !(weight = call_operand(call, ARG_weight, READ, x)) ||
        !(out = take_output(call, ARG_out, x, residual)) ||
        !(new_residual = take_output(call, ARG_new_residual, residual, residual)) ||
        !argument_needed(&call->given, ARG_epsilon) ||
        !argument_double(&call->given, ARG_epsilon, &epsilon) ||
        !argument_double(&call->given, ARG_weight_offset, &norm->weight_offset))
        return false;
    if (x->dtype.parts != 1 || (x->dtype.code != DLPACK_FLOAT && x->dtype.code != DLPACK_BFLOAT))
        return refuse(PyExc_TypeError, "x is %s, but an RMSNorm needs floats", x->dtype.name);
    size_t hidden = buffer_elements(weight);
    if (hidden == 0 || buffer_elements(out) % hidden ||
        (x->ndim > 1 && x->row_bytes != weight->bytes))
        return refuse(PyExc_ValueError, "weight has %zu elements, but the rows of x do not",
                      hidden);
    *norm = *GYRE_RMSNORM(.in = x->data, .residual = residual->data, .weight = weight->data,
                          .out = out->data, .new_residual = new_residual->data,
                          .tokens = buffer_elements(out) / hidden, .hidden = hidden,
                          .dtype = x->dtype.type, .epsilon = (float)epsilon,
                          .weight_offset = norm->weight_offset);
    return take_cast(call, norm) && return_both(call, out, new_residual);
}

bool submit_allreduce_rmsnorm(struct call *call)
{
    gyre_rmsnorm norm;
    return take_norm(call, false, &norm) &&
           SUBMIT(call, gyre_allreduce_rmsnorm_with(call->handle, &norm, &call->opts));
}

bool submit_reducescatter_rmsnorm(struct call *call)
{
    gyre_rmsnorm norm;
    return take_norm(call, true, &norm) &&
           SUBMIT(call, gyre_reducescatter_rmsnorm(call->handle, &norm, &call->opts));
}

static struct buffer *take_row_counts(struct call *call, enum parameter which, enum access access)
{
    struct buffer *counts = call_buffer(call, which, access);
    if (counts && counts->dtype.type != GYRE_I32) {
        refuse(PyExc_TypeError, "%s is %s, but needs int32", parameter_name(which),
               counts->dtype.name);
        return NULL;
    }
    return counts && check_elements(counts, (size_t)call->comm->size, "one for each rank") ? counts
                                                                                           : NULL;
}

bool submit_dispatch(struct call *call)
{
    struct buffer *x, *out, *counts, *out_counts;
    size_t ranks = (size_t)call->comm->size;
    if (!(x = call_operand(call, ARG_x, READ, NULL)) ||
        !(out = call_operand(call, ARG_out, WRITE, x)) || !check_same_size(out, x) ||
        !(counts = take_row_counts(call, ARG_counts, READ)) ||
        !(out_counts = take_row_counts(call, ARG_out_counts, WRITE)))
        return false;
    size_t capacity = x->shape[1], rows = ranks * capacity;
    if (x->ndim < 2 || x->shape[0] != ranks || (rows && buffer_elements(x) % rows))
        return refuse(PyExc_ValueError, "x needs the shape [%zu, capacity, ...]", ranks);
    return return_both(call, out, out_counts) &&
           SUBMIT(call, gyre_dispatch(call->handle, x->data, counts->data, out->data,
                                      out_counts->data, capacity, rows ? count_of(x) / rows : 1,
                                      x->dtype.type, &call->opts));
}
