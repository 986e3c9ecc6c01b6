/* The Communicator object: its attributes, its failure and its end. */
#pragma once

#include "arguments.h"

#include <stdatomic.h>

/* What splits, shrinks and growths inherit. */
struct gpu_choice {
    int device;          /* or ON_HOST */
    const char *refusal; /* then why; static */
    bool holds;          /* a failed operation holds its stream */
};

struct communicator {
    PyObject base;
    gyre_comm *handle; /* NULL once it is closed */
    int rank, size;
    struct gpu_choice gpu;
    unsigned generation;
    atomic_int pins;     /* calls that have taken `handle`, and have let go of the GIL */
    bool told;           /* the application knows of the failure, or caused it */
    bool dropped;        /* Python is done with it, but the GPU is not */
    PyObject *unclaimed; /* see messages.h */
    struct communicator *next, **link; /* among those that are open */
};

extern PyTypeObject *communicator_type;

bool communicator_set_up(PyObject *module);

/* Takes over a handle that has formed, also if it fails. */
PyObject *communicator_wrap(gyre_comm *handle, struct gpu_choice gpu);

/* Raises if it is closed. */
bool communicator_is_open(const struct communicator *comm);

/* Keeps another thread's `close` from destroying the handle. The second needs no GIL. */
static inline gyre_comm *communicator_pin(struct communicator *comm)
{
    atomic_fetch_add(&comm->pins, 1);
    return comm->handle;
}

static inline void communicator_unpin(struct communicator *comm)
{
    atomic_fetch_sub(&comm->pins, 1);
}

static inline bool communicator_has_failed(const struct communicator *comm)
{
    return comm->handle && gyre_comm_status(comm->handle) != GYRE_OK;
}

/* If it has failed, notes that an exception is about to say so, and releases its streams. */
void communicator_tell(struct communicator *comm);

/* Raises its failure, if it has one. */
bool communicator_check(struct communicator *comm);

/* Aborts it with an exception's text, or with no cause. It keeps an exception that is set. */
void communicator_abort_for(struct communicator *comm, PyObject *error);

/* Waits for the streams to pass their operations, or for one of them to fail. Raises after
 * `timeout_us` or a signal. */
bool communicators_await_idle(struct communicator *const *comms, size_t count, uint64_t timeout_us);

/* Whether streams have passed the operations of all that are open. */
bool communicators_are_idle(void);

/* Destroys the dropped communicators whose GPU operations have ended. */
void communicators_collect(void);

/* The rest of the type's tables, from methods.c. */
extern PyMethodDef communicator_methods[];
PyObject *communicator_new(PyTypeObject *type, PyObject *positional, PyObject *named);

PyObject *communicator_close(struct communicator *comm, PyObject *unused);
PyObject *communicator_exit(struct communicator *comm, FAST_PARAMETERS);
PyObject *communicator_abort(struct communicator *comm, FAST_PARAMETERS);
