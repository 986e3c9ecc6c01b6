#include "operation.h"

void operation_init(struct operation *operation, struct communicator *comm)
{
    memset(operation, 0, offsetof(struct operation, buffers));
    operation->comm = (struct communicator *)Py_XNewRef((PyObject *)comm);
    operation->result = (gyre_result)GYRE_RESULT_INIT;
}

void operation_move(struct operation *to, struct operation *from)
{
    memcpy(to, from,
           offsetof(struct operation, buffers) +
               (size_t)from->buffer_count * sizeof(struct buffer));
    operation_init(from, NULL);
}

/* The communicators that it concerns, until NULL. */
static struct communicator *concerned(const struct operation *operation, Py_ssize_t index)
{
    if (operation->comm && index-- == 0)
        return operation->comm;
    return operation->others && index < PyList_Size(operation->others)
               ? (struct communicator *)PyList_GetItem(operation->others, index)
               : NULL;
}

#define for_each_communicator(comm, operation)                                                     \
    struct communicator *(comm);                                                                   \
    for (Py_ssize_t index = 0; ((comm) = concerned(operation, index)); index++)

PyObject *operation_make_result(struct operation *operation)
{
    if (operation->result.status != GYRE_OK || operation->released_streams) {
        if (operation->flags & OPEN_AFTER_FAILURE)
            operation->buffer_count = 0;
        gyre_comm *formed = operation->formed;
        operation->formed = NULL;
        if (formed)
            WITHOUT_GIL(gyre_comm_destroy(formed));
        return NULL;
    }
    if (operation->make_result)
        return operation->make_result(operation);
    return operation->output ? Py_NewRef(operation->output) : none();
}

bool operation_raise(struct operation *operation)
{
    const gyre_result *result = &operation->result;
    for_each_communicator (comm, operation) {
        if (result->status == GYRE_OK && !communicator_check(comm))
            return false;
        if (comm->handle && gyre_comm_status(comm->handle) == result->status)
            communicator_tell(comm);
    }
    return result->status == GYRE_OK /* and the one that failed has been closed since */
               ? error_raise(GYRE_ERR_CANCELLED, -1, "the communicator failed, and is closed")
               : error_raise(result->status, result->peer, result->message);
}

bool operation_raise_refusal(struct operation *operation, gyre_status status)
{
    PyObject *error = error_create(status, -1, gyre_last_error());
    for_each_communicator (comm, operation) {
        /* The refusal of a communicator that has failed lacks the rank at fault. */
        if (error && comm->handle && gyre_comm_status(comm->handle) == status) {
            Py_DECREF(error);
            return communicator_check(comm);
        }
    }
    return error_raise_object(error);
}

void operation_release_streams(struct operation *operation)
{
    if (!(operation->flags & FOLLOWS_STREAM))
        return;
    for_each_communicator (comm, operation) {
        if (comm->gpu.holds && !comm->told && communicator_has_failed(comm)) {
            operation->released_streams = true;
            communicator_tell(comm);
        }
    }
}

void operation_abort(struct operation *operation, PyObject *error)
{
    for_each_communicator (comm, operation)
        communicator_abort_for(comm, error);
}

void operation_fail_communicators(struct operation *operation)
{
    for_each_communicator (comm, operation)
        if (comm->handle)
            gyre_comm_abort_with(comm->handle, operation->result.message);
}

void operation_release_buffers(struct operation *operation)
{
    while (operation->buffer_count > 0)
        buffer_release(&operation->buffers[--operation->buffer_count]);
    Py_CLEAR(operation->output);
}

void operation_clear(struct operation *operation)
{
    if (operation->handle)
        gyre_request_release(operation->handle);
    operation->handle = NULL;
    operation_release_buffers(operation);
    Py_CLEAR(operation->others);
    Py_CLEAR(operation->comm);
}
