#include "buffer.h"

#define STORAGE "untyped_storage"

/* How a type's objects give their memory. */
struct producer {
    PyObject *type;
    get_buffer_slot get_buffer;
    const struct dlpack_exchange *exchange;
    bool has_storage;
};

static const struct dlpack_exchange *find_exchange(PyObject *type)
{
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const struct dlpack_exchange *exchange =
        capsule ? PyCapsule_GetPointer(capsule, DLPACK_EXCHANGE_CAPSULE) : NULL;
    PyErr_Clear();
    Py_XDECREF(capsule);
    while (exchange && exchange->major != DLPACK_MAJOR)
        exchange = exchange->older;
    return exchange;
}

static struct producer producer_of(PyObject *object)
{
    static struct producer recent[8];
    static size_t next;
    PyObject *type = (PyObject *)Py_TYPE(object);
    for (size_t i = 0; i < COUNT_OF(recent); i++)
        if (recent[i].type == type)
            return recent[i];
    struct producer found = {Py_NewRef(type),
                             (get_buffer_slot)PyType_GetSlot(Py_TYPE(object), SLOT_GET_BUFFER),
                             find_exchange(type), PyObject_HasAttrString(type, STORAGE)};
    struct producer *place = &recent[next++ % COUNT_OF(recent)];
    PyObject *evicted = place->type;
    *place = found;
    Py_XDECREF(evicted);
    return found;
}

static const char *name_of(const struct buffer *buffer)
{
    return parameter_name(buffer->which);
}

/* Takes the extents, and checks that the elements lie in row-major order with no gaps. `unit` is
 * the stride of neighbouring elements. */
static bool read_layout(struct buffer *buffer, int ndim, const int64_t *shape,
                        const int64_t *strides, int64_t unit)
{
    size_t elements = 1;
    bool contiguous = true;
    for (int i = ndim - 1; i >= 0; i--) {
        contiguous &= !strides || shape[i] == 1 || strides[i] == (int64_t)elements * unit;
        elements *= (size_t)shape[i];
    }
    buffer->ndim = (size_t)ndim;
    for (int i = 0; i < 2; i++)
        buffer->shape[i] = i < ndim ? (size_t)shape[i] : 1;
    buffer->bytes = elements * buffer->dtype.size;
    buffer->row_bytes = (ndim ? (size_t)shape[ndim - 1] : 1) * buffer->dtype.size;
    if (buffer->dtype.size == 0)
        return refuse(PyExc_TypeError, "the elements of %s are not whole bytes", name_of(buffer));
    if (elements > 0 && !contiguous)
        return refuse(PyExc_ValueError,
                      "%s is not contiguous in row-major order; .contiguous() or "
                      "ascontiguousarray() makes a copy that is",
                      name_of(buffer));
    return elements == 0 || buffer->data ||
           refuse(PyExc_TypeError, "%s, a %R, has no memory of its own", name_of(buffer),
                  Py_TYPE(buffer->object));
}

static bool has_flag(const struct buffer *buffer, const char *method)
{
    PyObject *answer = PyObject_CallMethod(buffer->object, method, NULL);
    bool is_set = answer == Py_True;
    Py_XDECREF(answer);
    PyErr_Clear();
    return is_set;
}

/* PyTorch conjugates by setting a flag, which DLPack does not carry. The imaginary part of such a
 * view is negated by another flag, and is contiguous only if it has one element. */
static bool check_resolved(const struct buffer *buffer, enum dlpack_code code)
{
    if (code == DLPACK_COMPLEX && has_flag(buffer, "is_conj"))
        return refuse(PyExc_ValueError, "%s is a conjugate view; use resolve_conj()",
                      name_of(buffer));
    if (code == DLPACK_FLOAT && buffer->bytes == buffer->dtype.size && has_flag(buffer, "is_neg"))
        return refuse(PyExc_ValueError, "%s is a negated view; use resolve_neg()", name_of(buffer));
    return true;
}

static bool read_tensor(struct buffer *buffer, const struct dlpack_tensor *tensor)
{
    if (tensor->device_type == DLPACK_CUDA || tensor->device_type == DLPACK_CUDA_MANAGED)
        buffer->device = tensor->device_id;
    else if (tensor->device_type != DLPACK_CPU && tensor->device_type != DLPACK_CUDA_HOST)
        return refuse(PyExc_ValueError, "%s is neither in host memory nor on a CUDA device",
                      name_of(buffer));
    buffer->data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    buffer->dtype = dtype_from_dlpack(tensor);
    return read_layout(buffer, tensor->ndim, tensor->shape, tensor->strides, 1) &&
           check_resolved(buffer, tensor->code);
}

static bool read_managed(struct buffer *buffer, const struct dlpack_managed *managed)
{
    if (managed->major != DLPACK_MAJOR)
        return refuse(PyExc_TypeError, "%s uses DLPack %u", name_of(buffer), managed->major);
    buffer->read_only = managed->flags & (DLPACK_READ_ONLY | DLPACK_COPIED);
    return read_tensor(buffer, &managed->tensor);
}

/* The capsule stays unconsumed, so that releasing it releases the tensor. */
static bool acquire_by_capsule(struct buffer *buffer)
{
    buffer->owner = call_python("gyre._buffers", "export", "(Os)", buffer->object, name_of(buffer));
    if (!buffer->owner)
        return false;
    if (PyCapsule_IsValid(buffer->owner, DLPACK_CAPSULE))
        return read_managed(buffer, PyCapsule_GetPointer(buffer->owner, DLPACK_CAPSULE));
    const struct dlpack_legacy *legacy = PyCapsule_GetPointer(buffer->owner, DLPACK_LEGACY_CAPSULE);
    return legacy && read_tensor(buffer, &legacy->tensor);
}

/* In a struct's format the fields' names stand between colons. */
static bool holds_objects(const char *format)
{
    for (bool in_name = false; format && *format; format++) {
        in_name ^= *format == ':';
        if (*format == 'O' && !in_name)
            return true;
    }
    return false;
}

static bool read_view(struct buffer *buffer, bool has_objects)
{
    const struct view *view = &buffer->view;
    buffer->data = view->data;
    buffer->read_only = view->read_only;
    if (has_objects)
        return refuse(PyExc_TypeError, "%s holds Python objects, not numbers", name_of(buffer));
    return read_layout(buffer, view->ndim, view->shape, view->strides, view->item_size);
}

/* NumPy has no format for dates and durations, nor for the types that others add to it, such as
 * bfloat16. */
static bool view_without_format(struct buffer *buffer, get_buffer_slot get_buffer,
                                bool *has_objects)
{
    PyObject *type = PyObject_GetAttrString(buffer->object, "dtype");
    PyObject *flag = type ? PyObject_GetAttrString(type, "hasobject") : NULL;
    bool viewed = flag && get_buffer(buffer->object, &buffer->view, VIEW_STRIDES) == 0;
    if (viewed && !dtype_from_object(type, &buffer->dtype))
        buffer->dtype = dtype_opaque((size_t)buffer->view.item_size);
    *has_objects = flag != Py_False;
    Py_XDECREF(flag);
    Py_XDECREF(type);
    PyErr_Clear();
    return viewed;
}

static bool acquire(struct buffer *buffer, bool lasting)
{
    struct producer producer = producer_of(buffer->object);
    if (producer.get_buffer) {
        struct view *view = &buffer->view;
        if (producer.get_buffer(buffer->object, view, VIEW_STRIDES | VIEW_FORMAT) == 0) {
            buffer->dtype = dtype_from_format(view->format, (size_t)view->item_size);
            return read_view(buffer, holds_objects(view->format));
        }
        bool lacks_format = PyErr_ExceptionMatches(PyExc_ValueError), has_objects;
        PyErr_Clear(); /* CuPy has the slot too, but refuses memory on the GPU */
        if (lacks_format && view_without_format(buffer, producer.get_buffer, &has_objects))
            return read_view(buffer, has_objects);
        view->owner = NULL;
    }
    if (!producer.exchange)
        return acquire_by_capsule(buffer);
    if (!producer.has_storage || !producer.exchange->export_view)
        return producer.exchange->export_managed(buffer->object, &buffer->managed) == 0 &&
               read_managed(buffer, buffer->managed);
    /* PyTorch's memory is never read-only, and is its storage's rather than its tensor's. */
    struct dlpack_tensor tensor;
    return producer.exchange->export_view(buffer->object, &tensor) == 0 &&
           read_tensor(buffer, &tensor) &&
           (!lasting || (buffer->owner = PyObject_CallMethod(buffer->object, STORAGE, NULL)));
}

bool buffer_acquire(struct buffer *buffer, PyObject *object, enum parameter which, bool lasting)
{
    *buffer = (struct buffer){.device = ON_HOST, .which = which, .object = Py_NewRef(object)};
    if (acquire(buffer, lasting))
        return true;
    buffer_release(buffer);
    return false;
}

static void release_one(struct buffer *buffer)
{
    PyObject *owner = buffer->view.owner;
    if (owner) {
        release_buffer_slot release =
            (release_buffer_slot)PyType_GetSlot(Py_TYPE(owner), SLOT_RELEASE_BUFFER);
        if (release)
            release(owner, &buffer->view);
        Py_CLEAR(buffer->view.owner);
    }
    if (buffer->managed && buffer->managed->deleter)
        buffer->managed->deleter(buffer->managed);
    buffer->managed = NULL;
    Py_CLEAR(buffer->owner);
    Py_CLEAR(buffer->object);
}

void buffer_release(struct buffer *buffer)
{
    if (buffer->blocks) {
        for (size_t i = 0; i < buffer->block_count; i++)
            release_one(&buffer->blocks[i]);
        PyMem_Free(buffer->blocks);
        buffer->blocks = NULL;
    }
    release_one(buffer);
}

/* Consumes `address`. The legacy default stream has two names, 0 and 1. */
static bool read_stream(PyObject *address, void **stream)
{
    uint64_t value = 0;
    bool good = address && read_unsigned(address, ARG_stream, UINTPTR_MAX, &value);
    Py_XDECREF(address);
    *stream = value == 1 ? NULL : (void *)value;
    return good;
}

bool buffer_current_stream(const struct buffer *buffer, void **stream, bool *known)
{
    const struct dlpack_exchange *exchange = producer_of(buffer->object).exchange;
    *known = true;
    if (exchange)
        return exchange->current_stream(DLPACK_CUDA, buffer->device, stream) == 0;
    PyObject *address = call_python("gyre._buffers", "current_stream", "(O)", buffer->object);
    if (address != Py_None)
        return read_stream(address, stream);
    *known = false;
    Py_DECREF(address);
    return true;
}

bool stream_from_object(PyObject *object, void **stream)
{
    if (PyLong_Check(object))
        return read_stream(Py_NewRef(object), stream);
    if (!producer_of(object).exchange)
        return read_stream(call_python("gyre._buffers", "stream_address", "(O)", object), stream);
    struct buffer buffer;
    bool known;
    if (!buffer_acquire(&buffer, object, ARG_stream, false))
        return false;
    bool good = buffer.device == ON_HOST
                    ? refuse(PyExc_ValueError, "stream is a tensor in host memory, which has none")
                    : buffer_current_stream(&buffer, stream, &known);
    buffer_release(&buffer);
    return good;
}
