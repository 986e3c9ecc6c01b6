/* The Request object: an operation that outlives its call. */
#pragma once

#include "operation.h"

struct request {
    PyObject base;
    bool queued;    /* its callback has yet to come from the queue, so its memory must stay */
    bool dropped;   /* Python is done with it meanwhile */
    bool detached;  /* nobody was given it, so only the communicator can tell of a failure */
    bool abandoned; /* nobody wants its result any more */
    bool claimed;   /* somebody has had its result */
    bool concluding, concluded;
    PyObject *value;     /* after success */
    PyObject *exception; /* if making the value raised one */
    PyObject *callbacks; /* a list; while there is one, the request holds a reference to itself */
    struct request *next_completed;
    struct operation operation;
};

/* How many are dropped, and so hold buffers that only a drain lets go of. */
extern size_t requests_dropped;

bool request_set_up(PyObject *module);

/* Takes the operation over. */
struct request *request_create(struct operation *operation);

/* The operation has completed: makes the result, lets go of the buffers and runs the callbacks,
 * unless that has been done. No exception may be set. */
void request_conclude(struct request *request);

void request_on_dequeued(struct request *request);

/* As Request.wait. */
PyObject *request_wait(struct request *request, uint64_t timeout_us);
