#include "call.h"

#include "device.h"
#include "group.h"
#include "messages.h"
#include "queue.h"
#include "waiting.h"

void call_init(struct call *call, const char *name, struct communicator *comm, bool async)
{
    memset(call, 0, offsetof(struct call, given));
    call->name = name;
    call->comm = comm;
    call->async = async;
    call->opts.struct_size = sizeof call->opts;
    call->operation = &call->local;
}

static enum completion choose_completion(const struct call *call)
{
    unsigned flags = call->operation->flags;
    if (call->async)
        return RETURNED;
    if (flags & STANDS_ALONE)
        return WAITED;
    if (call->comm && group_is_open())
        return GROUPED;
    if (!(flags & FOLLOWS_STREAM) || call->waits)
        return WAITED;
    /* What a graph uses is its owner's to keep. */
    return call->other_stream && !device_stream_is_capturing(call->opts.stream) ? DETACHED
                                                                                : ENQUEUED;
}

/* An operation moves into a Request if it may outlive the call. */
static bool prepare_completion(struct call *call)
{
    enum completion completion = call->completion;
    gyre_opts *opts = &call->opts;
    bool queued = completion == RETURNED || completion == DETACHED ||
                  (completion == WAITED && call->operation->flags & SLOW_TO_CANCEL);
    if (queued && requests_dropped > 0)
        queue_drain();
    if (queued && !(opts->queue = queue_get()))
        return false;
    if (queued || completion == GROUPED) {
        if (!(call->request = request_create(call->operation)))
            return false;
        call->operation = &call->request->operation;
        call->request->detached = completion == DETACHED;
    }
    if (queued) {
        opts->callback = queue_on_completion;
        opts->user = call->request;
    }
    if (queued || completion == WAITED) {
        opts->request = &call->operation->handle;
        opts->result = &call->operation->result;
        opts->will_wait = !queued;
    }
    return true;
}

bool call_enter(struct call *call)
{
    unsigned *flags = &call->operation->flags;
    if (call->opts.memory == GYRE_GPU && !(*flags & STANDS_ALONE))
        *flags |= FOLLOWS_STREAM;
    if (*flags & FOLLOWS_STREAM)
        *flags |= SLOW_TO_CANCEL;
    call->completion = choose_completion(call);
    if (call->completion == GROUPED && *flags & HAS_RESULT)
        return error_raise(GYRE_ERR_USAGE, -1,
                           "inside a group this call has no result yet; use its _async form");
    if (call->comm) /* a group's is a list of its members */
        call->output = Py_XNewRef(call->operation->output);
    if (!prepare_completion(call))
        return false;
    /* Only now, as another thread may have closed it whenever Python code ran. */
    if (call->comm) {
        if (!communicator_is_open(call->comm))
            return false;
        call->handle = communicator_pin(call->comm);
    }
    if (call->opts.callback)
        call->request->queued = true;
    call->thread = PyEval_SaveThread();
    return true;
}

bool call_leave(struct call *call, gyre_status status)
{
    if (call->comm)
        communicator_unpin(call->comm);
    if (status == GYRE_OK && call->opts.will_wait && call->operation->handle)
        return true; /* the wait takes the GIL back */
    PyEval_RestoreThread(call->thread);
    call->thread = NULL;
    if (status == GYRE_OK)
        return true;
    if (call->request)
        call->request->queued = false;
    return operation_raise_refusal(call->operation, status);
}

bool call_complete_now(struct call *call)
{
    call->completion = call->async ? RETURNED : WAITED;
    if (!call->async)
        return true;
    if (!(call->request = request_create(call->operation)))
        return false;
    request_conclude(call->request);
    return true;
}

/* What came of an interrupted operation all the same is dropped, but for a message. */
static void discard_result(struct operation *operation)
{
    PyObject *type, *error, *trace;
    PyErr_Fetch(&type, &error, &trace);
    PyObject *value = operation_make_result(operation);
    if (value && operation->flags & IS_RECEIVE)
        messages_put_back(operation, value);
    Py_XDECREF(value);
    PyErr_Restore(type, error, trace);
}

static PyObject *wait_on_stack(struct call *call)
{
    struct operation *operation = call->operation;
    if (operation->handle && !waiting_for(operation, GYRE_FOREVER, call->thread)) {
        waiting_give_up(operation);
        discard_result(operation);
        return NULL;
    }
    PyObject *value = operation_make_result(operation);
    if (!value && !PyErr_Occurred())
        operation_raise(operation);
    if (!value || !(operation->flags & IS_PICKLED))
        return value;
    PyObject *object = messages_unpickle(value);
    Py_DECREF(value);
    return object;
}

static PyObject *wait_in_request(struct request *request)
{
    PyObject *value = request_wait(request, GYRE_FOREVER);
    if (!value && !request->concluding)
        waiting_give_up(&request->operation);
    return value;
}

static PyObject *output_of(const struct call *call)
{
    return call->output ? Py_NewRef(call->output) : none();
}

static PyObject *conclude(struct call *call)
{
    struct request *request = call->request;
    if (call->completion == WAITED)
        return request ? wait_in_request(request) : wait_on_stack(call);
    if (!request)
        return output_of(call);
    bool alone = call->operation->flags & STANDS_ALONE;
    if (call->comm && !alone && group_is_open() && !group_add(call))
        return NULL;
    if (call->completion != RETURNED)
        return output_of(call);
    /* A set-up call advances only while the queue is drained, awaited or not. */
    return !alone || queue_attach_to_loop() ? Py_NewRef(&request->base) : NULL;
}

static bool read_options(struct call *call)
{
    PyObject *stream = call->given.of[ARG_stream];
    return (!call->comm || communicator_is_open(call->comm)) &&
           argument_milliseconds(&call->given, ARG_timeout, &call->opts.timeout_ms) &&
           (!stream || stream_from_object(stream, &call->opts.stream));
}

PyObject *call_run(struct call *call, submitter submit)
{
    operation_init(&call->local, call->comm);
    PyObject *result = read_options(call) && submit(call) ? conclude(call) : NULL;
    for (size_t i = 0; i < COUNT_OF(call->arrays) && call->arrays[i]; i++)
        PyMem_Free(call->arrays[i]);
    Py_XDECREF(call->output);
    Py_XDECREF((PyObject *)call->request);
    operation_clear(&call->local);
    return result;
}

PyObject *call_method(PyObject *comm, const struct signature *signature, bool async,
                      submitter submit, FAST_PARAMETERS)
{
    struct call call;
    call_init(&call, signature->name, (struct communicator *)comm, async);
    return arguments_match(&call.given, signature, FAST_ARGUMENTS) ? call_run(&call, submit) : NULL;
}
