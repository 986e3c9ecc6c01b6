#include "request.h"

#include "messages.h"
#include "queue.h"
#include "waiting.h"

#include <sched.h>

static PyTypeObject *request_type;
size_t requests_dropped;

struct request *request_create(struct operation *operation)
{
    struct request *request = (struct request *)PyType_GenericAlloc(request_type, 0);
    if (request)
        operation_move(&request->operation, operation);
    return request;
}

/* Callbacks run on behalf of whoever drains, who has no use for their exceptions. Ctrl-C is raised
 * again. */
static void run_callback(struct request *request, PyObject *callback)
{
    PyObject *result = PyObject_CallFunctionObjArgs(callback, request, NULL);
    if (!result && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        PyErr_Clear();
        PyErr_SetInterrupt();
    } else if (!result) {
        PyErr_WriteUnraisable(callback);
    }
    Py_XDECREF(result);
}

static PyObject *take_exception(void)
{
    PyObject *type, *value, *trace;
    PyErr_Fetch(&type, &value, &trace);
    PyErr_NormalizeException(&type, &value, &trace);
    Py_XDECREF(type);
    Py_XDECREF(trace);
    return value;
}

/* A message that came just as its receive was given up is for the next receive. */
static void put_message_back(struct request *request)
{
    struct operation *operation = &request->operation;
    if (!request->value || !(operation->flags & IS_RECEIVE))
        return;
    messages_put_back(operation, request->value);
    Py_CLEAR(request->value);
    operation->result.status = GYRE_ERR_CANCELLED;
    operation->result.peer = -1;
    operation->result.message = "the receive was cancelled";
}

void request_conclude(struct request *request)
{
    struct operation *operation = &request->operation;
    if (request->concluding)
        return;
    request->concluding = true;
    request->value = operation_make_result(operation);
    if (PyErr_Occurred())
        request->exception = take_exception();
    if (request->abandoned)
        put_message_back(request);
    if (request->detached && operation->result.status == GYRE_ERR_TRUNCATED)
        operation_fail_communicators(operation);
    request->concluded = true;
    /* A receive's stays, in case its message is put back. */
    if (!(operation->flags & IS_RECEIVE))
        operation_release_buffers(operation);

    PyObject *callbacks = request->callbacks;
    request->callbacks = NULL;
    if (!callbacks)
        return;
    for (Py_ssize_t i = 0; i < PyList_Size(callbacks); i++)
        run_callback(request, PyList_GetItem(callbacks, i));
    Py_DECREF(callbacks);
    Py_DECREF(&request->base);
}

/* Making a result can let go of the GIL, and so let a second thread find the completion. */
static void conclude_or_wait(struct request *request)
{
    request_conclude(request);
    while (!request->concluded)
        WITHOUT_GIL(sched_yield());
}

static void abandon(struct request *request)
{
    if (request->abandoned)
        return;
    request->abandoned = true;
    if (request->concluded)
        put_message_back(request);
    else if (request->operation.handle)
        gyre_cancel(request->operation.handle);
}

/* The next receive must find the message that this one may have taken. */
static void abandon_now(struct request *request)
{
    struct operation *operation = &request->operation;
    PyObject *type, *error, *trace;
    PyErr_Fetch(&type, &error, &trace);
    abandon(request);
    if (request->queued && !request->concluding && waiting_cancel(operation) &&
        operation->result.status != GYRE_PENDING)
        request_conclude(request);
    PyErr_Restore(type, error, trace);
}

static void request_dealloc(struct request *request)
{
    struct operation *operation = &request->operation;
    /* With no buffer and nobody to take its result, a receive would only swallow a message. */
    if (operation->flags & ENDS_ALONE && operation->buffer_count == 0 && !request->claimed &&
        !request->abandoned)
        abandon_now(request);
    if (request->queued) {
        request->dropped = true;
        requests_dropped++;
        return;
    }
    operation_clear(operation);
    Py_XDECREF(request->value);
    Py_XDECREF(request->exception);
    object_free(request);
}

/* It counts as queued until the end, so that nothing on the way frees it. */
void request_on_dequeued(struct request *request)
{
    request_conclude(request);
    request->queued = false;
    if (request->dropped) {
        requests_dropped--;
        request_dealloc(request);
    }
}

/* Not in a drain: unpickling runs any code, and its exceptions are for the caller. */
static PyObject *unpickle_once(struct request *request)
{
    PyObject *bytes = Py_NewRef(request->value), *object = messages_unpickle(bytes);
    if (object && request->operation.flags & IS_PICKLED) { /* another thread may have been first */
        request->operation.flags &= ~IS_PICKLED;
        request->value = Py_NewRef(object);
        Py_DECREF(bytes);
    }
    Py_DECREF(bytes);
    return object;
}

static PyObject *result_of(struct request *request)
{
    struct operation *operation = &request->operation;
    request->claimed = true;
    if (operation->flags & IS_RECEIVE)
        operation_release_buffers(operation);
    if (request->exception)
        error_raise_object(Py_NewRef(request->exception));
    else if (!request->value)
        operation_raise(operation);
    else if (operation->flags & IS_PICKLED)
        return unpickle_once(request);
    return Py_XNewRef(request->value);
}

PyObject *request_wait(struct request *request, uint64_t timeout_us)
{
    if (!request->concluding) {
        operation_release_streams(&request->operation);
        if (!waiting_for(&request->operation, timeout_us, NULL))
            return NULL;
    }
    conclude_or_wait(request);
    if (request->queued)
        queue_drain();
    return result_of(request);
}

static PyObject *wait_method(struct request *request, FAST_PARAMETERS)
{
    MATCH_ARGUMENTS(Request_wait);
    uint64_t timeout_us = GYRE_FOREVER;
    return argument_time(&given, ARG_timeout, 1e6, &timeout_us) ? request_wait(request, timeout_us)
                                                                : NULL;
}

static PyObject *done(struct request *request, PyObject *Py_UNUSED(unused))
{
    struct operation *operation = &request->operation;
    if (!request->concluding) {
        operation_release_streams(operation);
        gyre_status status = waiting_once(operation, 0, NULL);
        if (status == GYRE_PENDING)
            return PyBool_FromLong(false);
        if (status != operation->result.status && !succeeded(status))
            return NULL;
    }
    conclude_or_wait(request);
    return PyBool_FromLong(true);
}

static PyObject *cancel(struct request *request, PyObject *Py_UNUSED(unused))
{
    return request->concluding || succeeded(gyre_cancel(request->operation.handle)) ? none() : NULL;
}

static PyObject *add_done_callback(struct request *request, PyObject *callback)
{
    if (!PyCallable_Check(callback))
        return PyErr_Format(PyExc_TypeError, "%R is not callable", callback);
    PyObject *fresh = PyList_New(0); /* first, as a collection here may let go of the GIL */
    if (!fresh)
        return NULL;
    if (!request->concluded && !request->callbacks) {
        request->callbacks = Py_NewRef(fresh);
        Py_INCREF(&request->base);
    }
    Py_DECREF(fresh);
    if (request->concluded)
        run_callback(request, callback);
    else if (PyList_Append(request->callbacks, callback) < 0 || !queue_attach_to_loop())
        return NULL;
    return none();
}

static PyObject *abandon_method(struct request *request, PyObject *Py_UNUSED(unused))
{
    bool ends_alone = request->operation.flags & ENDS_ALONE;
    if (ends_alone && !request->claimed)
        abandon(request);
    return PyBool_FromLong(ends_alone);
}

static PyObject *request_await(struct request *request)
{
    bool polls = request->operation.flags & FOLLOWS_STREAM;
    return call_python("gyre._asyncio", "wait", "(ON)", request, PyBool_FromLong(polls));
}

static PyObject *get_peer(struct request *request, void *Py_UNUSED(closure))
{
    return int_or_none(request->concluded ? request->operation.result.peer : -1);
}

bool request_set_up(PyObject *module)
{
    static PyMethodDef methods[] = {
        METHOD_ROW("wait", wait_method, FAST, DOC_Request_wait),
        METHOD_ROW("done", done, METH_NOARGS, DOC_Request_done),
        METHOD_ROW("cancel", cancel, METH_NOARGS, DOC_Request_cancel),
        METHOD_ROW("add_done_callback", add_done_callback, METH_O, DOC_Request_add_done_callback),
        METHOD_ROW("_abandon", abandon_method, METH_NOARGS, DOC_Request__abandon),
        METHOD_ROW("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
        {0}};
    static PyGetSetDef attributes[] = {{"peer", (getter)get_peer, NULL, DOC_Request_peer, NULL},
                                       {0}};
    static PyType_Slot slots[] = {{Py_tp_doc, DOC_Request},     {Py_tp_dealloc, request_dealloc},
                                  {Py_am_await, request_await}, {Py_tp_methods, methods},
                                  {Py_tp_getset, attributes},   {0}};
    static PyType_Spec spec = {"gyre.Request", sizeof(struct request), 0, SEALED_TYPE, slots};
    return (request_type = add_type(module, &spec));
}
