#include "region.h"

#include "library.h"
#include "methods.h"
#include "operands.h"
#include "queue.h"

struct region {
    PyObject base;
    gyre_region *handle; /* NULL once it is closed */
    unsigned generation;
    bool served; /* counts in queue_served_regions */
    struct buffer buffer;
};

static PyTypeObject *region_type;

static PyObject *make_region(struct operation *operation)
{
    ((struct region *)operation->output)->buffer = operation->buffers[--operation->buffer_count];
    return Py_NewRef(operation->output);
}

bool submit_register(struct call *call)
{
    call->operation->flags |= STANDS_ALONE;
    call->has_no_stream = true;
    const struct buffer *x = call_buffer(call, ARG_x, READ);
    struct region *region = x ? (struct region *)PyType_GenericAlloc(region_type, 0) : NULL;
    if (!(call->operation->output = (PyObject *)region))
        return false;
    region->generation = library_generation;
    call->operation->make_result = make_region;
    return SUBMIT(call,
                  gyre_register(call->handle, x->data, x->bytes, &region->handle, &call->opts));
}

static PyObject *export(struct region *region, PyObject *Py_UNUSED(unused))
{
    bool on_gpu = region->buffer.device != ON_HOST;
    gyre_queue *queue = NULL;
    gyre_region_id id;
    if (on_gpu && !((queue = queue_get()) && queue_attach_to_loop()))
        return NULL;
    if (!(region->handle || error_raise(GYRE_ERR_USAGE, -1, "the region is closed")) ||
        !call_check_writable(&region->buffer) ||
        !succeeded(gyre_region_export(region->handle, queue, &id)))
        return NULL;
    if (on_gpu && !region->served)
        atomic_fetch_add(&queue_served_regions, 1);
    region->served = on_gpu;
    return PyBytes_FromStringAndSize((char *)id.bytes, sizeof id);
}

static bool submit_deregister(struct call *call)
{
    struct region *region = call->region;
    struct operation *operation = call->operation;
    gyre_region *handle = region->generation == library_generation ? region->handle : NULL;
    region->handle = NULL;
    operation->buffers[operation->buffer_count++] = region->buffer;
    region->buffer = (struct buffer){.device = ON_HOST};
    if (!handle) {
        operation->result.status = GYRE_OK;
        return call_complete_now(call);
    }
    if (region->served)
        atomic_fetch_sub(&queue_served_regions, 1);
    operation->flags |= STANDS_ALONE | SLOW_TO_CANCEL | OPEN_AFTER_FAILURE;
    if (SUBMIT(call, gyre_deregister(handle, &call->opts)))
        return true;
    call->operation->buffer_count = 0; /* it is still registered, so it must never be freed */
    return false;
}

static PyObject *close_with(struct region *region, bool async)
{
    struct call call;
    call_init(&call, "close", NULL, async);
    call.given = (struct arguments){0};
    call.region = region;
    return call_run(&call, submit_deregister);
}

static PyObject *close_method(struct region *region, PyObject *Py_UNUSED(unused))
{
    return close_with(region, false);
}

static PyObject *close_async(struct region *region, PyObject *Py_UNUSED(unused))
{
    return close_with(region, true);
}

/* The request that ends the registration keeps the buffer meanwhile. */
static void region_dealloc(struct region *region)
{
    PyObject *type, *error, *trace;
    PyErr_Fetch(&type, &error, &trace);
    Py_XDECREF(close_with(region, true));
    PyErr_Restore(type, error, trace);
    object_free(region);
}

bool region_set_up(PyObject *module)
{
    static PyMethodDef methods[] = {
        METHOD_ROW("export", export, METH_NOARGS, DOC_Region_export),
        METHOD_ROW("close", close_method, METH_NOARGS, DOC_Region_close),
        METHOD_ROW("close_async", close_async, METH_NOARGS, DOC_Region_close_async),
        METHOD_ROW("__enter__", enter_self, METH_NOARGS, DOC_Region___enter__),
        METHOD_ROW("__exit__", close_method, METH_VARARGS, DOC_Region___exit__),
        {0}};
    static PyType_Slot slots[] = {
        {Py_tp_doc, DOC_Region}, {Py_tp_dealloc, region_dealloc}, {Py_tp_methods, methods}, {0}};
    static PyType_Spec spec = {"gyre.Region", sizeof(struct region), 0, SEALED_TYPE, slots};
    return (region_type = add_type(module, &spec));
}
