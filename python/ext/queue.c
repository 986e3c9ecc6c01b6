#include "queue.h"

#include "group.h"

atomic_int queue_served_regions;
static gyre_queue *queue;

/* Callbacks run without the GIL, so they only put their requests here. */
static __thread struct request **completed_tail;

gyre_queue *queue_get(void)
{
    return queue || succeeded(gyre_queue_create(&queue)) ? queue : NULL;
}

void queue_on_completion(const gyre_result *Py_UNUSED(result), void *request)
{
    *completed_tail = request;
    completed_tail = &(*completed_tail)->next_completed;
}

size_t queue_drain(void)
{
    if (!queue || group_is_open())
        return 0;
    struct request *completed = NULL;
    size_t count = 0;
    completed_tail = &completed;
    WITHOUT_GIL(gyre_queue_drain(queue, &count));
    completed_tail = NULL;
    while (completed) {
        struct request *request = completed;
        completed = request->next_completed;
        request_on_dequeued(request);
    }
    return count;
}

bool queue_attach_to_loop(void)
{
    if (!imported_module("asyncio"))
        return true;
    PyObject *result = call_python("gyre._asyncio", "attach_if_running", "()");
    Py_XDECREF(result);
    return result;
}

void queue_forget(void)
{
    queue = NULL;
    queue_served_regions = 0;
}

static PyObject *drain(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    if (group_is_open()) {
        error_raise(GYRE_ERR_USAGE, -1, "a group is open on this thread; do not await inside one");
        return NULL;
    }
    return PyLong_FromSize_t(queue_drain());
}

static PyObject *get_descriptor(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return queue_get() ? PyLong_FromLong(gyre_queue_fd(queue)) : NULL;
}

bool queue_set_up(PyObject *module)
{
    static PyMethodDef functions[] = {METHOD_ROW("drain", drain, METH_NOARGS, DOC_drain),
                                      METHOD_ROW("fileno", get_descriptor, METH_NOARGS, DOC_fileno),
                                      {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
