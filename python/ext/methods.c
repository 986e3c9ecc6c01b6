/* The Communicator's table of methods, and those of them that only ask. */
#include "methods.h"

#include "library.h"

#define DEFINE_FORM(method, async, submit)                                                         \
    static PyObject *method##_method(PyObject *comm, FAST_PARAMETERS)                              \
    {                                                                                              \
        static const struct signature signature = SIGNATURE_Communicator_##method;                 \
        return call_method(comm, &signature, async, submit, FAST_ARGUMENTS);                       \
    }
#define DEFINE(name)                                                                               \
    DEFINE_FORM(name, false, submit_##name) DEFINE_FORM(name##_async, true, submit_##name)
OPERATIONS(DEFINE)
DEFINE_FORM(create_async, true, submit_create) /* static, so `comm` is NULL */

PyObject *communicator_new(PyTypeObject *Py_UNUSED(type), PyObject *positional, PyObject *named)
{
    static const struct signature signature = SIGNATURE_Communicator_Communicator;
    struct call call;
    call_init(&call, signature.name, NULL, false);
    return arguments_match_tuple(&call.given, &signature, positional, named)
               ? call_run(&call, submit_create)
               : NULL;
}

static PyObject *check(struct communicator *comm, PyObject *Py_UNUSED(unused))
{
    return communicator_is_open(comm) && communicator_check(comm) ? none() : NULL;
}

static PyObject *idle(struct communicator *comm, PyObject *Py_UNUSED(unused))
{
    if (!communicator_is_open(comm))
        return NULL;
    gyre_status status = gyre_comm_idle(comm->handle);
    return status == GYRE_PENDING || succeeded(status) ? PyBool_FromLong(status == GYRE_OK) : NULL;
}

/* Reads `gpu`, and `peer` unless that is NULL. */
static bool read_query(const struct communicator *comm, const struct arguments *given,
                       gyre_memory *memory, int *peer)
{
    bool gpu = false;
    if (!argument_flag(given, ARG_gpu, &gpu) ||
        (peer && !(argument_needed(given, ARG_peer) && argument_int(given, ARG_peer, peer))))
        return false;
    *memory = gpu ? GYRE_GPU : GYRE_HOST;
    return communicator_is_open(comm);
}

static PyObject *resume_point(struct communicator *comm, FAST_PARAMETERS)
{
    MATCH_ARGUMENTS(Communicator_resume_point);
    gyre_memory memory;
    uint64_t point;
    return read_query(comm, &given, &memory, NULL) &&
                   succeeded(gyre_comm_resume_point(comm->handle, memory, &point))
               ? PyLong_FromUnsignedLongLong(point)
               : NULL;
}

static PyObject *gpu_memory(struct communicator *comm, PyObject *Py_UNUSED(unused))
{
    gyre_gpu_memory memory = GYRE_GPU_MEMORY_INIT;
    if (!communicator_is_open(comm) || !succeeded(gyre_comm_gpu_memory(comm->handle, &memory)))
        return NULL;
    return call_python("gyre._records", "GpuMemory", "(KKN)", memory.scratch_bytes,
                       memory.persistent_bytes, PyBool_FromLong(memory.suspended));
}

static PyObject *counters(struct communicator *comm, FAST_PARAMETERS)
{
    MATCH_ARGUMENTS(Communicator_counters);
    gyre_memory memory;
    gyre_counters read = GYRE_COUNTERS_INIT;
    gyre_status status;
    if (!read_query(comm, &given, &memory, NULL))
        return NULL;
    gyre_comm *handle = communicator_pin(comm);
    WITHOUT_GIL(status = gyre_comm_counters(handle, memory, &read));
    communicator_unpin(comm);
    PyObject *latency = succeeded(status) ? PyTuple_New(GYRE_LATENCY_BUCKETS) : NULL;
    for (int i = 0; latency && i < GYRE_LATENCY_BUCKETS; i++) {
        PyObject *bucket = PyLong_FromUnsignedLongLong(read.latency[i]);
        if (!bucket || PyTuple_SetItem(latency, i, bucket) < 0)
            Py_CLEAR(latency);
    }
    return latency ? call_python("gyre._records", "Counters", "(KKKKKKN)", read.operations,
                                 read.errors, read.bytes_in, read.bytes_out, read.nanoseconds,
                                 read.unrecorded, latency)
                   : NULL;
}

static PyObject *path(struct communicator *comm, FAST_PARAMETERS)
{
    MATCH_ARGUMENTS(Communicator_path);
    gyre_memory memory;
    int peer = 0;
    const char *name;
    return read_query(comm, &given, &memory, &peer) &&
                   succeeded(gyre_comm_path(comm->handle, peer, memory, &name))
               ? PyUnicode_FromString(name)
               : NULL;
}

static PyObject *survey(struct communicator *comm, FAST_PARAMETERS)
{
    MATCH_ARGUMENTS(Communicator_survey);
    gyre_memory memory;
    int peer = 0;
    if (!read_query(comm, &given, &memory, &peer))
        return NULL;
    PyObject *facts = library_survey(communicator_pin(comm), peer, memory);
    communicator_unpin(comm);
    return facts;
}

#define ROW(name, function, flags) METHOD_ROW(#name, function, flags, DOC_Communicator_##name),
#define BOTH_FORMS(name) ROW(name, name##_method, FAST) ROW(name##_async, name##_async_method, FAST)

/* clang-format off */
PyMethodDef communicator_methods[] = {
    OPERATIONS(BOTH_FORMS)
    ROW(create_async, create_async_method, FAST | METH_STATIC)
    ROW(__enter__, enter_self, METH_NOARGS)
    ROW(__exit__, communicator_exit, FAST)
    ROW(close, communicator_close, METH_NOARGS)
    ROW(abort, communicator_abort, FAST)
    ROW(check, check, METH_NOARGS)
    ROW(idle, idle, METH_NOARGS)
    ROW(resume_point, resume_point, FAST)
    ROW(gpu_memory, gpu_memory, METH_NOARGS)
    ROW(counters, counters, FAST)
    ROW(path, path, FAST)
    ROW(survey, survey, FAST)
    {0}};
/* clang-format on */
