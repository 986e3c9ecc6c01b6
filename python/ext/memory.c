#include "memory.h"

#include "device.h"
#include "library.h"
#include "methods.h"
#include "operands.h"

enum {
    MAX_AXES = 16
};

/* Shared by the object and its DLPack tensors, which are deleted on any thread, without the GIL. */
struct allocation {
    atomic_size_t references;
    unsigned generation;
    struct allocation *next_retired;
    gyre_moe *moe; /* whose buffer it is; or NULL */
    struct dlpack_tensor tensor;
    struct dtype dtype;
    size_t bytes;
    int64_t shape[MAX_AXES], strides[MAX_AXES], byte_strides[MAX_AXES];
};

struct memory {
    PyObject base;
    struct allocation *allocation;
};

static PyTypeObject *memory_type;

/* GPU memory that has no view left, but that kernels may still be using. */
static struct allocation *_Atomic retired;

static void allocation_free(struct allocation *allocation)
{
    const struct dlpack_tensor *tensor = &allocation->tensor;
    if (tensor->data && allocation->generation == library_generation) { /* not a parent's */
        if (tensor->device_type == DLPACK_CUDA)
            device_synchronize(tensor->device_id);
        if (allocation->moe)
            gyre_moe_destroy(allocation->moe);
        else
            gyre_free(tensor->data);
    }
    free(allocation);
}

/* A view may go at any moment, in a stream capture too, so this cannot wait for the GPU. */
static void allocation_drop(struct allocation *allocation)
{
    if (!allocation || atomic_fetch_sub(&allocation->references, 1) > 1)
        return;
    if (allocation->tensor.device_type != DLPACK_CUDA) {
        allocation_free(allocation);
        return;
    }
    allocation->next_retired = atomic_load(&retired);
    while (!atomic_compare_exchange_weak(&retired, &allocation->next_retired, allocation)) {
    }
}

void memory_collect(void)
{
    if (!atomic_load(&retired) || !communicators_are_idle())
        return;
    for (struct allocation *next, *each = atomic_exchange(&retired, NULL); each; each = next) {
        next = each->next_retired;
        WITHOUT_GIL(allocation_free(each));
    }
}

static void memory_dealloc(struct memory *memory)
{
    WITHOUT_GIL(allocation_drop(memory->allocation));
    object_free(memory);
}

PyObject *memory_create(struct dtype dtype, int device)
{
    struct memory *memory = (struct memory *)PyType_GenericAlloc(memory_type, 0);
    if (!memory)
        return NULL;
    struct allocation *allocation = memory->allocation = calloc(1, sizeof *allocation);
    if (!allocation) {
        Py_DECREF(&memory->base);
        return PyErr_NoMemory();
    }
    const bool gpu = device != ON_HOST;
    allocation->references = 1;
    allocation->generation = library_generation;
    allocation->dtype = dtype;
    allocation->tensor = (struct dlpack_tensor){.device_type = gpu ? DLPACK_CUDA : DLPACK_CPU,
                                                .device_id = gpu ? device : 0,
                                                .code = dtype.code,
                                                .bits = (uint8_t)(dtype.size * 8),
                                                .lanes = 1,
                                                .shape = allocation->shape,
                                                .strides = allocation->strides};
    if (gpu)
        memory_collect();
    return &memory->base;
}

/* False, with no exception, if its bytes overflow. */
static bool set_shape(struct allocation *allocation, const size_t *extents, size_t axes)
{
    size_t elements = 1;
    allocation->tensor.ndim = (int32_t)axes;
    allocation->bytes = allocation->dtype.size;
    while (axes-- > 0) {
        allocation->shape[axes] = (int64_t)extents[axes];
        allocation->strides[axes] = (int64_t)elements;
        allocation->byte_strides[axes] = (int64_t)allocation->bytes;
        elements *= extents[axes];
        if (__builtin_mul_overflow(allocation->bytes, extents[axes], &allocation->bytes))
            return false;
    }
    return true;
}

void memory_adopt_moe(PyObject *object, gyre_moe *moe, size_t rows, size_t width)
{
    struct allocation *allocation = ((struct memory *)object)->allocation;
    allocation->moe = moe;
    allocation->tensor.data = gyre_moe_buffer(moe);
    set_shape(allocation, (size_t[]){rows, width}, 2);
}

static bool read_shape(struct call *call, struct allocation *allocation)
{
    PyObject *given = call->given.of[ARG_shape];
    if (!argument_needed(&call->given, ARG_shape))
        return false;
    PyObject *shape = PySequence_Check(given) ? Py_NewRef(given) : PyTuple_Pack(1, given);
    size_t axes = 0;
    const size_t *extents = call->arrays[0] =
        shape ? read_sizes(shape, ARG_shape, INT64_MAX, &axes) : NULL;
    Py_XDECREF(shape);
    if (!extents)
        return false;
    if (axes > MAX_AXES)
        return refuse(PyExc_ValueError, "shape has more than %d axes", MAX_AXES);
    return set_shape(allocation, extents, axes) ||
           refuse(PyExc_ValueError, "shape is too large: %R", given);
}

static PyObject *make_memory(struct operation *operation)
{
    ((struct memory *)operation->output)->allocation->tensor.data = operation->data;
    return Py_NewRef(operation->output);
}

bool submit_alloc(struct call *call)
{
    PyObject *given = call->given.of[ARG_dtype];
    struct dtype dtype = dtype_from_format("B", 1);
    bool gpu = false;
    if ((given && !dtype_from_object(given, &dtype)) ||
        !argument_flag(&call->given, ARG_gpu, &gpu) || (gpu && !call_use_gpu(call)) ||
        !(call->operation->output = memory_create(dtype, gpu ? call->comm->gpu.device : ON_HOST)))
        return false;
    struct allocation *allocation = ((struct memory *)call->operation->output)->allocation;
    call->operation->flags |= STANDS_ALONE;
    call->operation->make_result = make_memory;
    return read_shape(call, allocation) &&
           SUBMIT(call,
                  gyre_alloc(call->handle, allocation->bytes, &call->operation->data, &call->opts));
}

static int get_buffer(struct memory *memory, struct view *view, int flags)
{
    struct allocation *allocation = memory->allocation;
    bool shaped = flags & VIEW_SHAPE;
    view->owner = NULL;
    if (allocation->tensor.device_type != DLPACK_CPU)
        return refuse(PyExc_BufferError, "this memory is on a GPU; use DLPack") - 1;
    if (flags & VIEW_FORMAT && !allocation->dtype.format)
        return refuse(PyExc_BufferError, "the buffer protocol has no %s; use DLPack",
                      allocation->dtype.name) -
               1;
    *view = (struct view){
        .data = allocation->tensor.data,
        .owner = Py_NewRef(&memory->base),
        .bytes = (Py_ssize_t)allocation->bytes,
        .item_size = (Py_ssize_t)allocation->dtype.size,
        .ndim = shaped ? allocation->tensor.ndim : 1,
        .format = flags & VIEW_FORMAT ? allocation->dtype.format : NULL,
        .shape = shaped ? allocation->shape : NULL,
        .strides = (flags & VIEW_STRIDES) == VIEW_STRIDES ? allocation->byte_strides : NULL};
    return 0;
}

static void delete_managed(struct dlpack_managed *managed)
{
    allocation_drop(managed->owner);
    free(managed);
}

static void delete_legacy(struct dlpack_legacy *legacy)
{
    allocation_drop(legacy->owner);
    free(legacy);
}

/* A consumer that takes the tensor over renames the capsule. */
static void delete_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE))
        delete_managed(PyCapsule_GetPointer(capsule, DLPACK_CAPSULE));
    else if (PyCapsule_IsValid(capsule, DLPACK_LEGACY_CAPSULE))
        delete_legacy(PyCapsule_GetPointer(capsule, DLPACK_LEGACY_CAPSULE));
}

static PyObject *make_capsule(struct allocation *allocation, bool versioned)
{
    union {
        struct dlpack_managed managed;
        struct dlpack_legacy legacy;
    } *either = malloc(sizeof *either);
    if (!either)
        return PyErr_NoMemory();
    if (versioned)
        either->managed = (struct dlpack_managed){
            DLPACK_MAJOR, DLPACK_MINOR, allocation, delete_managed, 0, allocation->tensor};
    else
        either->legacy = (struct dlpack_legacy){allocation->tensor, allocation, delete_legacy};
    PyObject *capsule =
        PyCapsule_New(either, versioned ? DLPACK_CAPSULE : DLPACK_LEGACY_CAPSULE, delete_capsule);
    if (capsule)
        atomic_fetch_add(&allocation->references, 1);
    else
        free(either);
    return capsule;
}

static PyObject *dlpack_device(struct memory *memory, PyObject *Py_UNUSED(unused))
{
    const struct dlpack_tensor *tensor = &memory->allocation->tensor;
    return Py_BuildValue("(ii)", tensor->device_type, tensor->device_id);
}

/* No stream has work on the memory that the object knows of, so `stream` asks for nothing. */
static PyObject *dlpack(struct memory *memory, FAST_PARAMETERS)
{
    MATCH_ARGUMENTS(Memory___dlpack__);
    const struct dlpack_tensor *tensor = &memory->allocation->tensor;
    PyObject *version = given.of[ARG_max_version], *device = given.of[ARG_dl_device];
    int major = 0, minor, type = tensor->device_type, id = tensor->device_id;
    bool copy = false;
    if ((version && !PyArg_Parse(version, "(ii)", &major, &minor)) ||
        (device && !PyArg_Parse(device, "(ii)", &type, &id)) ||
        !argument_flag(&given, ARG_copy, &copy))
        return NULL;
    if (copy || type != tensor->device_type || id != tensor->device_id)
        return PyErr_Format(PyExc_BufferError, "gyre.Memory gives views, not copies");
    return make_capsule(memory->allocation, major >= DLPACK_MAJOR);
}

static PyObject *get_address(struct memory *memory, void *Py_UNUSED(closure))
{
    return PyLong_FromVoidPtr(memory->allocation->tensor.data);
}

static PyObject *get_nbytes(struct memory *memory, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(memory->allocation->bytes);
}

bool memory_set_up(PyObject *module)
{
    static PyMethodDef methods[] = {
        METHOD_ROW("__dlpack__", dlpack, FAST, DOC_Memory___dlpack__),
        METHOD_ROW("__dlpack_device__", dlpack_device, METH_NOARGS, DOC_Memory___dlpack_device__),
        {0}};
    static PyGetSetDef attributes[] = {
        {"address", (getter)get_address, NULL, DOC_Memory_address, NULL},
        {"nbytes", (getter)get_nbytes, NULL, DOC_Memory_nbytes, NULL},
        {0}};
    static PyType_Slot slots[] = {{Py_tp_doc, DOC_Memory},       {Py_tp_dealloc, memory_dealloc},
                                  {SLOT_GET_BUFFER, get_buffer}, {Py_tp_methods, methods},
                                  {Py_tp_getset, attributes},    {0}};
    static PyType_Spec spec = {"gyre.Memory", sizeof(struct memory), 0, SEALED_TYPE, slots};
    return (memory_type = add_type(module, &spec));
}
