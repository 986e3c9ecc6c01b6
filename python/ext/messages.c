#include "messages.h"

#include "methods.h"
#include "operands.h"

static PyObject *dumps, *loads, *newest_protocol;

bool messages_set_up(void)
{
    PyObject *pickle = PyImport_ImportModule("pickle");
    bool found = pickle && (dumps = PyObject_GetAttrString(pickle, "dumps")) &&
                 (loads = PyObject_GetAttrString(pickle, "loads")) &&
                 (newest_protocol = PyLong_FromLong(5));
    Py_XDECREF(pickle);
    return found;
}

PyObject *messages_unpickle(PyObject *bytes)
{
    return PyObject_CallFunctionObjArgs(loads, bytes, NULL);
}

/* Takes `obj` as a buffer, pickled. */
static struct buffer *take_pickled(struct call *call)
{
    PyObject **given = &call->given.of[ARG_obj], *object = *given;
    *given = PyObject_CallFunctionObjArgs(dumps, object ? object : Py_None, newest_protocol, NULL);
    struct buffer *buffer = *given ? call_host_buffer(call, ARG_obj) : NULL;
    Py_XDECREF(*given);
    *given = object;
    return buffer;
}

/* Of the memory that Gyre allocated. */
static PyObject *make_bytes(struct operation *operation)
{
    PyObject *bytes = PyBytes_FromStringAndSize(operation->data, (Py_ssize_t)operation->bytes);
    free(operation->data);
    return bytes;
}

static PyObject *make_received(struct operation *operation)
{
    return call_python("gyre._records", "Received", "(iK)", operation->result.peer,
                       operation->result.bytes);
}

/* `data` is NULL except at the root. */
static bool broadcast_from(struct call *call, int root, const struct buffer *data)
{
    struct operation *operation = call->operation;
    if (data) {
        operation->data = data->data;
        operation->bytes = data->bytes;
    } else {
        operation->make_result = make_bytes;
    }
    operation->flags |= HAS_RESULT;
    return SUBMIT(call, gyre_broadcast_bytes(call->handle, &call->operation->data,
                                             &call->operation->bytes, root, &call->opts));
}

bool submit_broadcast_bytes(struct call *call)
{
    int root = 0;
    if (!argument_int(&call->given, ARG_root, &root))
        return false;
    if (root != call->comm->rank)
        return broadcast_from(call, root, NULL);
    const struct buffer *data = call_host_buffer(call, ARG_data);
    if (!data)
        return false;
    call->operation->output = PyBytes_CheckExact(data->object)
                                  ? Py_NewRef(data->object)
                                  : PyBytes_FromStringAndSize(data->data, (Py_ssize_t)data->bytes);
    return call->operation->output && broadcast_from(call, root, data);
}

bool submit_broadcast_object(struct call *call)
{
    int root = 0;
    if (!argument_int(&call->given, ARG_root, &root))
        return false;
    if (root != call->comm->rank) {
        call->operation->flags |= IS_PICKLED;
        return broadcast_from(call, root, NULL);
    }
    const struct buffer *data = take_pickled(call);
    call->operation->output = Py_XNewRef(call->given.of[ARG_obj]);
    return data && broadcast_from(call, root, data);
}

static bool send_buffer(struct call *call, const struct buffer *x)
{
    int peer = 0, tag = 0;
    return x && argument_needed(&call->given, ARG_peer) &&
           argument_int(&call->given, ARG_peer, &peer) &&
           argument_int(&call->given, ARG_tag, &tag) &&
           SUBMIT(call, gyre_send(call->handle, x->data, buffer_elements(x) * x->dtype.parts,
                                  x->dtype.type, peer, tag, &call->opts));
}

bool submit_send(struct call *call)
{
    return send_buffer(call, call_operand(call, ARG_x, READ, NULL));
}

bool submit_send_object(struct call *call)
{
    return send_buffer(call, take_pickled(call));
}

void messages_put_back(struct operation *operation, PyObject *value)
{
    struct communicator *comm = operation->comm;
    PyObject *entry =
        Py_BuildValue("(iiN)", operation->result.peer, operation->tag,
                      operation->buffer_count == 0
                          ? Py_NewRef(value)
                          : PyBytes_FromStringAndSize(operation->buffers->data,
                                                      (Py_ssize_t)operation->result.bytes));
    if (!entry || PyList_Append(comm->unclaimed, entry) < 0)
        PyErr_WriteUnraisable(&comm->base);
    Py_XDECREF(entry);
}

/* Removes and returns the first message that was put back and matches, if any. */
static PyObject *claim(struct operation *operation, int peer)
{
    PyObject *unclaimed = operation->comm->unclaimed;
    for (Py_ssize_t i = 0; i < PyList_Size(unclaimed); i++) {
        PyObject *entry = PyList_GetItem(unclaimed, i);
        int sender = (int)PyLong_AsLong(PyTuple_GetItem(entry, 0));
        if (PyLong_AsLong(PyTuple_GetItem(entry, 1)) != operation->tag ||
            (peer != GYRE_ANY_PEER && peer != sender))
            continue;
        PyObject *message = Py_NewRef(PyTuple_GetItem(entry, 2));
        PySequence_DelItem(unclaimed, i);
        operation->result.status = GYRE_OK;
        operation->result.peer = sender;
        operation->result.bytes = (size_t)PyBytes_Size(message);
        return message;
    }
    return NULL;
}

static bool take_source(struct call *call, int *peer)
{
    *peer = GYRE_ANY_PEER;
    if (call->opts.memory == GYRE_HOST)
        call->operation->flags |= IS_RECEIVE | ENDS_ALONE;
    return argument_int(&call->given, ARG_peer, peer) &&
           argument_int(&call->given, ARG_tag, &call->operation->tag);
}

/* Consumes `message`. */
static bool receive_claimed(struct call *call, const struct buffer *out, PyObject *message)
{
    gyre_result *result = &call->operation->result;
    bool fits = result->bytes <= out->bytes;
    if (out->bytes > 0)
        memcpy(out->data, PyBytes_AsString(message), fits ? result->bytes : out->bytes);
    Py_DECREF(message);
    if (!fits) {
        result->status = GYRE_ERR_TRUNCATED;
        result->message = "a message was longer than its receive";
    }
    return call_complete_now(call);
}

bool submit_recv(struct call *call)
{
    const struct buffer *out = call_operand(call, ARG_out, WRITE, NULL);
    int peer;
    if (!out || !take_source(call, &peer))
        return false;
    int tag = call->operation->tag;
    call->operation->make_result = make_received;
    PyObject *message = out->device == ON_HOST ? claim(call->operation, peer) : NULL;
    if (message)
        return receive_claimed(call, out, message);
    return SUBMIT(call, gyre_recv(call->handle, out->data, buffer_elements(out) * out->dtype.parts,
                                  out->dtype.type, peer, tag, &call->opts));
}

bool submit_recv_bytes(struct call *call)
{
    int peer;
    if (!take_source(call, &peer))
        return false;
    if ((call->operation->output = claim(call->operation, peer)))
        return call_complete_now(call);
    call->operation->flags |= HAS_RESULT;
    call->operation->make_result = make_bytes;
    return SUBMIT(call,
                  gyre_recv_bytes(call->handle, &call->operation->data, &call->operation->bytes,
                                  peer, call->operation->tag, &call->opts));
}

bool submit_recv_object(struct call *call)
{
    call->operation->flags |= IS_PICKLED;
    return submit_recv_bytes(call);
}
