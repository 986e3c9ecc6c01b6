#include "operands.h"

#include "group.h"

bool call_use_gpu(struct call *call)
{
    const struct gpu_choice *gpu = &call->comm->gpu;
    call->opts.memory = GYRE_GPU;
    if (gpu->device != ON_HOST)
        return true;
    char message[256];
    (void)snprintf(message, sizeof message, "%s: the communicator carries no GPU buffers, as %s",
                   call->name, gpu->refusal);
    return error_raise(GYRE_ERR_UNSUPPORTED, -1, message);
}

/* Libraries such as PyTorch and CuPy hand freed memory only to later work on the stream that it was
 * allocated on. So on its current stream a buffer lasts as long as for any of their own kernels. */
static bool settle_stream(struct call *call, const struct buffer *buffer)
{
    PyTypeObject *type = Py_TYPE(buffer->object), *first = call->first_type;
    void *current = NULL;
    bool known;
    if (type == first || call->has_no_stream)
        return true;
    if (!buffer_current_stream(buffer, &current, &known))
        return false;
    if (!first)
        call->first_type = type;
    if (call->given.of[ARG_stream] || (first && !known)) {
        call->other_stream |= !known || current != call->opts.stream;
        return true;
    }
    if (!known)
        return refuse(PyExc_TypeError, "%s, a %R, does not say which stream it is on; give stream=",
                      parameter_name(buffer->which), type);
    if (first && current != call->opts.stream)
        return refuse(PyExc_ValueError,
                      "%R and %R have different current streams; give stream=", first, type);
    call->opts.stream = current;
    return true;
}

static bool settle_memory(struct call *call, const struct buffer *buffer)
{
    const struct buffer *first = call->operation->buffers;
    const char *name = parameter_name(buffer->which);
    bool on_host = buffer->device == ON_HOST;
    if (on_host != (first->device == ON_HOST))
        return refuse(PyExc_ValueError, "%s is in host memory, but %s is on a GPU",
                      on_host ? name : parameter_name(first->which),
                      on_host ? parameter_name(first->which) : name);
    if (on_host)
        return !call->given.of[ARG_stream] ||
               refuse(PyExc_ValueError, "%s is in host memory, which takes no stream", name);
    if (!call_use_gpu(call))
        return false;
    if (buffer->device != call->comm->gpu.device)
        return refuse(PyExc_ValueError,
                      "%s is on GPU %d, but the communicator is on GPU %d; gpu= chooses that", name,
                      buffer->device, call->comm->gpu.device);
    return settle_stream(call, buffer);
}

bool call_check_writable(const struct buffer *buffer)
{
    return !buffer->read_only ||
           refuse(PyExc_ValueError, "%s is read-only, but the operation writes to it",
                  parameter_name(buffer->which));
}

static bool is_lasting(const struct call *call)
{
    return call->async || call->given.of[ARG_stream] || call->operation->flags & STANDS_ALONE ||
           group_is_open();
}

static struct buffer *take(struct call *call, enum parameter which, enum access access)
{
    struct operation *operation = call->operation;
    struct buffer *buffer = &operation->buffers[operation->buffer_count];
    if (!argument_needed(&call->given, which) ||
        !buffer_acquire(buffer, call->given.of[which], which, is_lasting(call)))
        return NULL;
    operation->buffer_count++;
    return access == READ || call_check_writable(buffer) ? buffer : NULL;
}

struct buffer *call_buffer(struct call *call, enum parameter which, enum access access)
{
    struct buffer *buffer = take(call, which, access);
    return buffer && settle_memory(call, buffer) ? buffer : NULL;
}

struct buffer *call_host_buffer(struct call *call, enum parameter which)
{
    struct buffer *buffer = take(call, which, READ);
    if (!buffer || buffer->device == ON_HOST)
        return buffer;
    refuse(PyExc_ValueError, "%s must be in host memory", parameter_name(which));
    return NULL;
}

/* The `dtype` of its object, or of its first block's; or NULL, with no exception. */
static PyObject *own_dtype(const struct buffer *buffer)
{
    PyObject *object = buffer->object;
    for (size_t i = buffer->block_count; i-- > 0;)
        object = buffer->blocks[i].object ? buffer->blocks[i].object : object;
    PyObject *type = PyObject_GetAttrString(object, "dtype");
    PyErr_Clear();
    return type;
}

/* Gyre knows only the size of some types, in which days are like seconds. */
static bool check_opaque_types(const struct buffer *buffer, const struct buffer *like)
{
    PyObject *type = own_dtype(buffer), *other = own_dtype(like);
    int equal = type && other ? PyObject_RichCompareBool(type, other, Py_EQ) : 1;
    if (equal == 0)
        refuse(PyExc_TypeError, "%s is %S, but %s is %S", parameter_name(buffer->which), type,
               parameter_name(like->which), other);
    Py_XDECREF(type);
    Py_XDECREF(other);
    return equal > 0;
}

static bool settle_dtype(const struct call *call, struct buffer *buffer, const struct buffer *like)
{
    const char *name = parameter_name(buffer->which);
    if (!call->given.of[ARG_dtype] && like && like->dtype.code == DLPACK_OPAQUE &&
        !check_opaque_types(buffer, like))
        return false;
    if (!call->given.of[ARG_dtype])
        return !like || dtype_equal(&buffer->dtype, &like->dtype) ||
               refuse(PyExc_TypeError, "%s is %s, but %s is %s", name, buffer->dtype.name,
                      parameter_name(like->which), like->dtype.name);
    if (like)
        buffer->dtype = like->dtype;
    else if (!dtype_from_object(call->given.of[ARG_dtype], &buffer->dtype))
        return false;
    return buffer->bytes % buffer->dtype.size == 0 ||
           refuse(PyExc_ValueError, "the %zu bytes of %s are no whole number of %s", buffer->bytes,
                  name, buffer->dtype.name);
}

struct buffer *call_operand(struct call *call, enum parameter which, enum access access,
                            const struct buffer *like)
{
    struct buffer *buffer = call_buffer(call, which, access);
    return buffer && settle_dtype(call, buffer, like) ? buffer : NULL;
}

/* Widens `span` to take in a block. */
static void extend(struct buffer *span, const struct buffer *block)
{
    uintptr_t start = (uintptr_t)block->data, end = start + block->bytes;
    if (block->bytes == 0)
        return;
    if (span->data && (uintptr_t)span->data < start)
        start = (uintptr_t)span->data;
    if ((uintptr_t)span->data + span->bytes > end)
        end = (uintptr_t)span->data + span->bytes;
    span->data = (void *)start;
    span->bytes = end - start;
}

static bool take_each_block(struct call *call, struct buffer *span, PyObject *items,
                            enum access access, const struct buffer *like)
{
    for (size_t i = 0; i < span->block_count; i++) {
        struct buffer *block = &span->blocks[i];
        PyObject *item = PyTuple_GetItem(items, (Py_ssize_t)i);
        if (item == Py_None)
            continue;
        if (!buffer_acquire(block, item, span->which, is_lasting(call)))
            return false;
        if (!like)
            span->device = block->device;
        if ((access == WRITE && !call_check_writable(block)) || !settle_memory(call, block) ||
            !settle_dtype(call, block, like))
            return false;
        if (block->bytes > 0 && (uintptr_t)block->data % (block->dtype.size / block->dtype.parts))
            return refuse(PyExc_ValueError, "%s[%zu] is not aligned to an element",
                          parameter_name(span->which), i);
        like = like ? like : block;
        extend(span, block);
    }
    if (!like)
        return refuse(PyExc_ValueError, "%s needs a buffer, if only an empty one, to give the type",
                      parameter_name(span->which));
    span->device = like->device;
    span->dtype = like->dtype;
    return true;
}

struct buffer *call_blocks(struct call *call, enum parameter which, enum access access,
                           const struct buffer *like)
{
    PyObject *given = call->given.of[which];
    if (!given || !(PyList_CheckExact(given) || PyTuple_CheckExact(given)))
        return call_operand(call, which, access, like);
    size_t ranks = (size_t)call->comm->size;
    struct buffer *span = &call->operation->buffers[call->operation->buffer_count++];
    *span = (struct buffer){.which = which,
                            .object = Py_NewRef(given),
                            .blocks = PyMem_Calloc(ranks, sizeof *span),
                            .block_count = ranks};
    if (!span->blocks)
        return (struct buffer *)PyErr_NoMemory();
    PyObject *items = PySequence_Tuple(given);
    bool good = items &&
                ((size_t)PyTuple_Size(items) == ranks ||
                 refuse(PyExc_ValueError, "%s has %zd blocks, but there are %zu ranks",
                        parameter_name(which), PyTuple_Size(items), ranks)) &&
                take_each_block(call, span, items, access, like);
    Py_XDECREF(items);
    return good ? span : NULL;
}
