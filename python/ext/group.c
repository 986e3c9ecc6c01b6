#include "group.h"

#include "library.h"

struct group {
    unsigned depth, generation;
    PyObject *requests, *comms; /* lists */
    bool has_host, has_gpu;
    bool other_stream; /* see struct call */
    void *stream;      /* that one */
};

static __thread struct group group;

bool group_is_open(void)
{
    return group.depth > 0 && group.generation == library_generation;
}

bool group_add(const struct call *call)
{
    PyObject *comm = &call->comm->base;
    *(call->opts.memory == GYRE_GPU ? &group.has_gpu : &group.has_host) = true;
    if (call->other_stream) {
        group.other_stream = true;
        group.stream = call->opts.stream;
    }
    if (PyList_Append(group.requests, &call->request->base) < 0) {
        Py_INCREF(&call->request->base); /* Gyre has its buffers */
        return false;
    }
    return PySequence_Contains(group.comms, comm) > 0 || PyList_Append(group.comms, comm) == 0;
}

static PyObject *begin(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    if (!library_start() || !succeeded(gyre_group_begin()))
        return NULL;
    if (!group_is_open())
        group = (struct group){
            .generation = library_generation, .requests = PyList_New(0), .comms = PyList_New(0)};
    if (!group.requests || !group.comms) {
        Py_CLEAR(group.requests);
        Py_CLEAR(group.comms);
        gyre_group_end(NULL);
        return NULL;
    }
    group.depth++;
    return none();
}

static PyObject *make_none(struct operation *Py_UNUSED(operation))
{
    return none();
}

static bool submit_end(struct call *call)
{
    struct operation *operation = call->operation;
    if (!group_is_open())
        return error_raise(GYRE_ERR_USAGE, -1, "this thread has no open group");
    if (group.depth > 1 && call->async)
        return error_raise(GYRE_ERR_USAGE, -1, "only the outermost group has a request");
    if (group.depth > 1 || PyList_Size(group.requests) == 0) {
        if (--group.depth == 0) {
            Py_CLEAR(group.requests);
            Py_CLEAR(group.comms);
        }
        operation->result.status = GYRE_OK;
        return succeeded(gyre_group_end(NULL)) && call_complete_now(call);
    }
    operation->output = Py_NewRef(group.requests);
    operation->others = Py_NewRef(group.comms);
    operation->make_result = make_none;
    operation->flags |= SLOW_TO_CANCEL | (group.has_gpu ? FOLLOWS_STREAM : 0);
    call->waits = group.has_host;
    call->other_stream = group.other_stream;
    call->opts.stream = group.stream; /* only to be asked whether it is capturing */
    if (!call_enter(call))
        return false;
    struct group ended = group;
    call->opts.stream = NULL;
    group = (struct group){0};
    bool submitted = call_leave(call, gyre_group_end(call->opts.request ? &call->opts : NULL));
    Py_DECREF(ended.requests);
    Py_DECREF(ended.comms);
    return submitted;
}

static PyObject *end_with(bool async)
{
    struct call call;
    call_init(&call, "group_end", NULL, async);
    call.given = (struct arguments){0};
    return call_run(&call, submit_end);
}

static PyObject *end(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return end_with(false);
}

static PyObject *end_async(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return end_with(true);
}

static PyObject *abandon(PyObject *Py_UNUSED(module), PyObject *error)
{
    for (Py_ssize_t i = 0; group_is_open() && i < PyList_Size(group.comms); i++)
        communicator_abort_for((struct communicator *)PyList_GetItem(group.comms, i), error);
    PyObject *result = end_with(false);
    if (!result && !PyErr_ExceptionMatches(PyExc_Exception))
        return NULL;
    Py_XDECREF(result);
    PyErr_Clear(); /* the abort's, which would hide its cause */
    return none();
}

bool group_set_up(PyObject *module)
{
    static PyMethodDef functions[] = {
        METHOD_ROW("group_begin", begin, METH_NOARGS, DOC_group_begin),
        METHOD_ROW("group_end", end, METH_NOARGS, DOC_group_end),
        METHOD_ROW("group_end_async", end_async, METH_NOARGS, DOC_group_end_async),
        METHOD_ROW("_group_abandon", abandon, METH_O, DOC__group_abandon),
        {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
