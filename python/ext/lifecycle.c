/* The operations on a communicator as a whole: forming, suspending, watching, synchronising. */
#include "device.h"
#include "library.h"
#include "methods.h"
#include "operands.h"

enum {
    DEFAULT_HOLD_MS = 10000,
    MAX_SYNCHRONIZED = 16
};

static PyObject *make_communicator(struct operation *operation)
{
    return operation->formed ? communicator_wrap(operation->formed, operation->gpu) : none();
}

static void begin_forming(struct call *call)
{
    call->operation->flags |= STANDS_ALONE;
    call->operation->make_result = make_communicator;
    if (call->comm)
        call->operation->gpu = call->comm->gpu;
}

/* What a creation and a growth share. */
static bool read_bootstrap(const struct arguments *given, gyre_comm_spec *spec)
{
    if (!argument_int(given, ARG_size, &spec->size))
        return false;
    if (given->of[ARG_size] && spec->size < 1)
        return refuse(PyExc_ValueError, "size is %d, but needs 1 or more", spec->size);
    return argument_text(given, ARG_address, &spec->address) &&
           argument_bytes(given, ARG_id, sizeof(gyre_id), (const void **)&spec->id) &&
           argument_text(given, ARG_key, &spec->key) &&
           argument_text(given, ARG_listen, &spec->listen) &&
           argument_text(given, ARG_name, &spec->name);
}

static bool read_spec(const struct arguments *given, gyre_comm_spec *spec)
{
    if (!given->of[ARG_rank] != !given->of[ARG_size])
        return refuse(PyExc_TypeError, "give both rank and size, or neither for the launcher's");
    spec->hold_ms = DEFAULT_HOLD_MS;
    return read_bootstrap(given, spec) && argument_int(given, ARG_rank, &spec->rank) &&
           argument_time(given, ARG_hold, 1e3, &spec->hold_ms) &&
           argument_milliseconds(given, ARG_liveness, &spec->liveness_ms) &&
           argument_u64(given, ARG_scratch_bytes, &spec->scratch_bytes) &&
           argument_u64(given, ARG_max_blocks, &spec->max_blocks) &&
           argument_u64(given, ARG_fingerprint, &spec->fingerprint);
}

/* A program that has none of these gets no CUDA context, which costs time and GPU memory. */
static bool may_have_gpu_buffers(void)
{
    return imported_module("torch") || imported_module("cupy") || device_driver_is_loaded();
}

/* If that gives it a device, it is current until device_leave. */
static bool choose_gpu(const struct arguments *given, int rank, struct gpu_choice *gpu)
{
    PyObject *wish = given->of[ARG_gpu];
    int device = CURRENT_DEVICE, local_rank = gyre_local_rank();
    uint64_t number;
    gpu->device = ON_HOST;
    if (wish == Py_False || (!wish && !may_have_gpu_buffers())) {
        gpu->refusal = wish ? "it was created with gpu=False"
                            : "it was created before PyTorch or CuPy was imported; give gpu=True";
        return true;
    }
    if (wish && wish != Py_True) {
        if (!read_unsigned(wish, ARG_gpu, INT_MAX, &number))
            return false;
        device = (int)number;
    }
    if (local_rank < 0)
        local_rank = rank < 0 ? 0 : rank;
    WITHOUT_GIL(gpu->refusal = device_enter(&device, local_rank));
    if (!gpu->refusal)
        gpu->device = device;
    if (!gpu->refusal || !wish)
        return true;
    char message[256];
    (void)snprintf(message, sizeof message, "cannot use the GPU: %s", gpu->refusal);
    return error_raise(GYRE_ERR_UNSUPPORTED, -1, message);
}

/* A GPU that was not asked for must not keep a communicator from forming. */
static gyre_status create(struct call *call, gyre_comm_spec *spec)
{
    struct operation *operation = call->operation;
    gyre_status status = gyre_comm_create(spec, &operation->formed, &call->opts);
    if (!spec->use_gpu || call->given.of[ARG_gpu] ||
        (status != GYRE_ERR_UNSUPPORTED && status != GYRE_ERR_CUDA && status != GYRE_ERR_NO_MEMORY))
        return status;
    gyre_log(GYRE_LOG_WARN, gyre_last_error());
    operation->gpu = (struct gpu_choice){ON_HOST, "the GPU was refused; gpu=True says why", false};
    spec->use_gpu = false;
    return gyre_comm_create(spec, &operation->formed, &call->opts);
}

bool submit_create(struct call *call)
{
    gyre_comm_spec spec = GYRE_COMM_SPEC_INIT;
    struct gpu_choice *gpu = &call->operation->gpu;
    begin_forming(call);
    communicators_collect();
    if (!read_spec(&call->given, &spec) || !library_start() ||
        !choose_gpu(&call->given, spec.rank, gpu))
        return false;
    bool entered = gpu->device != ON_HOST;
    spec.use_gpu = entered;
    gpu->holds = entered && spec.hold_ms;
    bool submitted = SUBMIT(call, create(call, &spec));
    if (entered)
        device_leave();
    return submitted;
}

bool submit_split(struct call *call)
{
    int color = GYRE_NO_COLOR, key = 0;
    const char *name = NULL;
    begin_forming(call);
    return argument_int(&call->given, ARG_color, &color) &&
           argument_int(&call->given, ARG_key, &key) &&
           argument_text(&call->given, ARG_name, &name) &&
           SUBMIT(call, gyre_comm_split(call->handle, color, key, name, &call->operation->formed,
                                        &call->opts));
}

bool submit_shrink(struct call *call)
{
    gyre_shrink_spec spec = GYRE_SHRINK_SPEC_INIT;
    PyObject *exclude = call->given.of[ARG_exclude];
    begin_forming(call);
    if (!argument_int(&call->given, ARG_quorum, &spec.quorum) ||
        !argument_text(&call->given, ARG_name, &spec.name))
        return false;
    if (exclude) {
        size_t *wide = call->arrays[0] =
            read_sizes(exclude, ARG_exclude, (uint64_t)call->comm->size - 1, &spec.exclude_count);
        if (!wide)
            return false;
        int *ranks = call->arrays[1] = PyMem_Malloc(spec.exclude_count * sizeof *ranks);
        if (!ranks)
            return no_memory();
        for (size_t i = 0; i < spec.exclude_count; i++)
            ranks[i] = (int)wide[i];
        spec.exclude = ranks;
    }
    communicator_tell(call->comm); /* whoever shrinks knows of the failure */
    return SUBMIT(call,
                  gyre_comm_shrink(call->handle, &spec, &call->operation->formed, &call->opts));
}

bool submit_grow(struct call *call)
{
    gyre_comm_spec spec = GYRE_COMM_SPEC_INIT;
    begin_forming(call);
    return read_bootstrap(&call->given, &spec) &&
           SUBMIT(call, gyre_comm_grow(call->handle, &spec, &call->operation->formed, &call->opts));
}

bool submit_suspend(struct call *call)
{
    call->operation->flags |= STANDS_ALONE;
    return SUBMIT(call, gyre_comm_suspend(call->handle, &call->opts));
}

bool submit_resume(struct call *call)
{
    call->operation->flags |= STANDS_ALONE;
    return SUBMIT(call, gyre_comm_resume(call->handle, &call->opts));
}

bool submit_watch(struct call *call)
{
    call->operation->flags |= STANDS_ALONE | ENDS_ALONE;
    return SUBMIT(call, gyre_comm_watch(call->handle, &call->opts));
}

/* Fills `comms` with the call's communicator and its `others`. Returns their number, or 0. */
static size_t take_others(struct call *call, struct communicator **comms)
{
    PyObject *given = call->given.of[ARG_others];
    size_t count = 0;
    comms[count++] = call->comm;
    if (given && !(call->operation->others = PySequence_List(given)))
        return 0;
    for (Py_ssize_t i = 0; given && i < PyList_Size(call->operation->others); i++) {
        PyObject *other = PyList_GetItem(call->operation->others, i);
        if (Py_TYPE(other) != communicator_type)
            return refuse(PyExc_TypeError, "others has a %R among its communicators",
                          Py_TYPE(other));
        if (count == MAX_SYNCHRONIZED)
            return refuse(PyExc_ValueError, "others has more than %zu communicators", count - 1);
        comms[count] = (struct communicator *)other;
        if (!communicator_is_open(comms[count++]))
            return 0;
    }
    return count;
}

static bool await_idle(struct call *call, struct communicator **comms, size_t count)
{
    uint64_t timeout_us = GYRE_FOREVER;
    if (!argument_time(&call->given, ARG_timeout, 1e6, &timeout_us) ||
        !communicators_await_idle(comms, count, timeout_us))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!communicator_is_open(comms[i]) || !communicator_check(comms[i]))
            return false;
    call->operation->result.status = GYRE_OK;
    return call_complete_now(call);
}

bool submit_synchronize(struct call *call)
{
    struct communicator *comms[MAX_SYNCHRONIZED];
    gyre_comm *handles[MAX_SYNCHRONIZED];
    size_t count = take_others(call, comms);
    if (count == 0)
        return false;
    if (!call->given.of[ARG_stream] && !call->async)
        return await_idle(call, comms, count);
    if (!argument_needed(&call->given, ARG_stream) || !call_use_gpu(call))
        return false;
    call->operation->flags |= STANDS_ALONE | ENDS_ALONE | FOLLOWS_STREAM;
    for (size_t i = 0; i < count; i++)
        handles[i] = communicator_pin(comms[i]);
    bool submitted =
        SUBMIT(call, gyre_stream_notify(call->opts.stream, handles, count, &call->opts));
    for (size_t i = 0; i < count; i++)
        communicator_unpin(comms[i]);
    return submitted;
}
