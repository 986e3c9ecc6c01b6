#include "communicator.h"

#include "buffer.h"
#include "library.h"
#include "memory.h"
#include "queue.h"
#include "waiting.h"

#include <unistd.h>

enum {
    EXIT_WAIT_US = 10000000 /* for GPU operations, which peers may be counting on */
};

PyTypeObject *communicator_type;
static struct communicator *open_communicators;

static bool is_ours(const struct communicator *comm)
{
    return comm->handle && comm->generation == library_generation;
}

PyObject *communicator_wrap(gyre_comm *handle, struct gpu_choice gpu)
{
    PyObject *unclaimed = PyList_New(0);
    struct communicator *comm =
        unclaimed ? (struct communicator *)PyType_GenericAlloc(communicator_type, 0) : NULL;
    if (!comm) {
        Py_XDECREF(unclaimed);
        WITHOUT_GIL(gyre_comm_destroy(handle));
        return NULL;
    }
    comm->handle = handle;
    comm->unclaimed = unclaimed;
    comm->rank = gyre_comm_rank(handle);
    comm->size = gyre_comm_size(handle);
    comm->gpu = gpu;
    comm->generation = library_generation;
    comm->link = &open_communicators;
    if ((comm->next = open_communicators))
        comm->next->link = &comm->next;
    open_communicators = comm;
    return &comm->base;
}

bool communicator_is_open(const struct communicator *comm)
{
    return comm->handle || error_raise(GYRE_ERR_USAGE, -1, "the communicator is closed");
}

void communicator_tell(struct communicator *comm)
{
    if (!comm->told && communicator_has_failed(comm)) {
        comm->told = true;
        gyre_comm_abort(comm->handle);
    }
}

/* The failure as an exception, or None. Only a watch gives the rank at fault, and on a communicator
 * that has failed it ends at once. */
static PyObject *get_error(struct communicator *comm, void *Py_UNUSED(closure))
{
    gyre_status status = comm->handle ? gyre_comm_status(comm->handle) : GYRE_OK;
    if (status == GYRE_OK)
        return none();
    gyre_result cause = GYRE_RESULT_INIT;
    gyre_comm_watch(comm->handle, GYRE_OPTS(.result = &cause));
    gyre_comm_status(comm->handle); /* for its text */
    return error_create(status, cause.peer, gyre_last_error());
}

bool communicator_check(struct communicator *comm)
{
    if (!communicator_has_failed(comm))
        return true;
    communicator_tell(comm);
    return error_raise_object(get_error(comm, NULL));
}

void communicator_abort_for(struct communicator *comm, PyObject *error)
{
    PyObject *type, *value, *trace;
    PyErr_Fetch(&type, &value, &trace);
    PyObject *cause = error ? call_python("gyre._errors", "describe", "(O)", error) : NULL;
    if (comm->handle)
        gyre_comm_abort_with(comm->handle, cause ? PyBytes_AsString(cause) : NULL);
    comm->told = true;
    Py_XDECREF(cause);
    PyErr_Restore(type, value, trace);
}

PyObject *communicator_abort(struct communicator *comm, FAST_PARAMETERS)
{
    MATCH_ARGUMENTS(Communicator_abort);
    const char *cause = NULL;
    if (!argument_text(&given, ARG_cause, &cause))
        return NULL;
    comm->told = true;
    return !comm->handle || succeeded(gyre_comm_abort_with(comm->handle, cause)) ? none() : NULL;
}

/* Whether streams have yet to pass operations that may still succeed. It needs no GIL. */
static bool are_working(struct communicator *const *comms, size_t count)
{
    bool working = false;
    for (size_t i = 0; i < count; i++) {
        if (!is_ours(comms[i]) || communicator_has_failed(comms[i]))
            return false;
        working |= gyre_comm_idle(comms[i]->handle) == GYRE_PENDING;
    }
    return working;
}

bool communicators_await_idle(struct communicator *const *comms, size_t count, uint64_t timeout_us)
{
    const uint64_t start = waiting_clock();
    while (are_working(comms, count)) {
        uint64_t waited = waiting_clock() - start;
        if (waited >= timeout_us)
            return error_raise(GYRE_ERR_TIMEOUT, -1, "the GPU's operations have not ended in time");
        WITHOUT_GIL(usleep(waited < 10000 ? (useconds_t)waited / 10 : 1000));
        if (!waiting_poll())
            return false;
    }
    queue_drain(); /* lets go of their buffers */
    return true;
}

/* Takes it off the list, and returns the handle. */
static gyre_comm *take_handle(struct communicator *comm)
{
    gyre_comm *handle = comm->handle;
    comm->handle = NULL;
    if ((*comm->link = comm->next))
        comm->next->link = comm->link;
    return handle;
}

static void destroy(struct communicator *comm)
{
    bool ours = is_ours(comm);
    gyre_comm *handle = comm->handle ? take_handle(comm) : NULL;
    if (!ours)
        return;
    PyThreadState *thread = PyEval_SaveThread();
    /* A launch that blocks for long is waiting for a peer, which the abort ends. */
    for (int naps = 0; atomic_load(&comm->pins) > 0; naps++) {
        if (naps == 1000)
            gyre_comm_abort(handle);
        usleep(1000);
    }
    gyre_comm_destroy(handle);
    PyEval_RestoreThread(thread);
}

/* A failure that came after the last GPU operation had ended has spoilt nothing. */
static bool may_have_spoilt_outputs(const struct communicator *comm)
{
    gyre_counters counters = GYRE_COUNTERS_INIT;
    if (comm->gpu.device == ON_HOST || comm->told || !communicator_has_failed(comm))
        return false;
    return gyre_comm_idle(comm->handle) == GYRE_PENDING ||
           gyre_comm_counters(comm->handle, GYRE_GPU, &counters) != GYRE_OK ||
           counters.errors > 0 || (counters.unrecorded > 0 && !comm->gpu.holds);
}

PyObject *communicator_close(struct communicator *comm, PyObject *Py_UNUSED(unused))
{
    bool good = !is_ours(comm) || (communicators_await_idle(&comm, 1, GYRE_FOREVER) &&
                                   (!may_have_spoilt_outputs(comm) || communicator_check(comm)));
    if (!good)
        communicator_abort_for(comm, NULL);
    destroy(comm);
    if (!good)
        return NULL;
    queue_drain(); /* lets go of the buffers of what was cancelled */
    memory_collect();
    return none();
}

/* sys.exit(0), and the closing of a generator, are clean ends. */
static bool is_failure(PyObject *error)
{
    if (!error || PyErr_GivenExceptionMatches(error, PyExc_GeneratorExit))
        return false;
    if (!PyErr_GivenExceptionMatches(error, PyExc_SystemExit))
        return true;
    PyObject *code = PyObject_GetAttrString(error, "code");
    bool failure = !code || PyObject_IsTrue(code) != 0;
    Py_XDECREF(code);
    PyErr_Clear();
    return failure;
}

PyObject *communicator_exit(struct communicator *comm, FAST_PARAMETERS)
{
    MATCH_ARGUMENTS(Communicator___exit__);
    if (is_failure(given.of[ARG_error]))
        communicator_abort_for(comm, given.of[ARG_error]);
    return communicator_close(comm, NULL);
}

/* To destroy it under its kernels would spoil their outputs with nobody told. */
static void communicator_dealloc(struct communicator *comm)
{
    Py_CLEAR(comm->unclaimed);
    comm->dropped = is_ours(comm) && gyre_comm_idle(comm->handle) == GYRE_PENDING;
    if (comm->dropped)
        return;
    destroy(comm);
    object_free(comm);
}

bool communicators_are_idle(void)
{
    for (const struct communicator *comm = open_communicators; comm; comm = comm->next)
        if (is_ours(comm) && gyre_comm_idle(comm->handle) == GYRE_PENDING)
            return false;
    return true;
}

void communicators_collect(void)
{
    for (struct communicator *comm = open_communicators; comm;) {
        if (comm->dropped && gyre_comm_idle(comm->handle) != GYRE_PENDING) {
            communicator_dealloc(comm);
            comm = open_communicators; /* the GIL was released */
        } else {
            comm = comm->next;
        }
    }
}

/* After the interpreter has ended, and with it every other use of the list. It delivers what was
 * sent, and peers see a clean end. */
static void close_at_exit(void)
{
    const uint64_t end = waiting_clock() + EXIT_WAIT_US;
    for (struct communicator *comm = open_communicators; comm; comm = comm->next)
        while (are_working(&comm, 1) && waiting_clock() < end)
            usleep(1000);
    for (struct communicator *comm = open_communicators; comm; comm = comm->next)
        if (is_ours(comm) && atomic_load(&comm->pins) == 0)
            gyre_comm_destroy(comm->handle);
}

static PyObject *get_rank(struct communicator *comm, void *Py_UNUSED(closure))
{
    return PyLong_FromLong(comm->rank);
}

static PyObject *get_size(struct communicator *comm, void *Py_UNUSED(closure))
{
    return PyLong_FromLong(comm->size);
}

static PyObject *get_gpu(struct communicator *comm, void *Py_UNUSED(closure))
{
    const char *path;
    bool refused =
        comm->handle && gyre_comm_path(comm->handle, comm->rank, GYRE_GPU, &path) != GYRE_OK;
    return refused ? none() : int_or_none(comm->gpu.device);
}

static PyObject *get_closed(struct communicator *comm, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(!comm->handle);
}

static PyObject *get_former_ranks(struct communicator *comm, void *Py_UNUSED(closure))
{
    PyObject *ranks = communicator_is_open(comm) ? PyTuple_New(comm->size) : NULL;
    for (int rank = 0; ranks && rank < comm->size; rank++) {
        PyObject *former = int_or_none(gyre_comm_former_rank(comm->handle, rank));
        if (!former || PyTuple_SetItem(ranks, rank, former) < 0)
            Py_CLEAR(ranks);
    }
    return ranks;
}

static PyObject *communicator_repr(struct communicator *comm)
{
    const char *state = communicator_has_failed(comm) ? ", failed" : "";
    return PyUnicode_FromFormat("<gyre.Communicator, rank %d of %d%s>", comm->rank, comm->size,
                                comm->handle ? state : ", closed");
}

bool communicator_set_up(PyObject *module)
{
#define ATTRIBUTE(name)                                                                            \
    {                                                                                              \
#name, (getter)get_##name, NULL, DOC_Communicator_##name, NULL                             \
    }
    static PyGetSetDef attributes[] = {ATTRIBUTE(rank),
                                       ATTRIBUTE(size),
                                       ATTRIBUTE(gpu),
                                       ATTRIBUTE(closed),
                                       ATTRIBUTE(error),
                                       ATTRIBUTE(former_ranks),
                                       {0}};
    static PyType_Slot slots[] = {{Py_tp_doc, DOC_Communicator_Communicator},
                                  {Py_tp_new, communicator_new},
                                  {Py_tp_dealloc, communicator_dealloc},
                                  {Py_tp_repr, communicator_repr},
                                  {Py_tp_methods, communicator_methods},
                                  {Py_tp_getset, attributes},
                                  {0}};
    static PyType_Spec spec = {"gyre.Communicator", sizeof(struct communicator), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, slots};
    if (Py_AtExit(close_at_exit) < 0)
        return refuse(PyExc_ImportError, "Python has no room for Gyre's exit function");
    return (communicator_type = add_type(module, &spec));
}
