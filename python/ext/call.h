/* The course of every method that submits an operation: take its buffers, submit it, and then wait
 * for it, return a Request, or just return. */
#pragma once

#include "request.h"

enum completion {
    WAITED,   /* the call blocks */
    RETURNED, /* the call returns a Request */
    ENQUEUED, /* on a stream, whose library keeps the buffers until then */
    DETACHED, /* on a stream, and a Request that nobody sees keeps the buffers */
    GROUPED   /* the group keeps them */
};

struct call {
    const char *name;
    struct communicator *comm; /* NULL for a creation, a deregistration and a group's end */
    struct region *region;     /* for a deregistration */
    struct moe *moe;           /* whose method it is */
    bool async;
    bool waits;         /* even if it follows a stream */
    bool has_no_stream; /* even on the GPU */
    gyre_opts opts;
    struct operation *operation; /* SUBMIT may move it; its old buffers stay readable */

    PyTypeObject *first_type; /* of the buffer that gave the stream */
    bool other_stream;        /* the stream is not known to be the buffers' current one */
    double scale;
    void *arrays[4]; /* freed at the end of the call */

    /* From SUBMIT on. */
    gyre_comm *handle;
    enum completion completion;
    struct request *request;
    PyObject *output; /* the operation's, which a completion on another thread may take away */
    PyThreadState *thread;

    struct arguments given;
    struct operation local;
};

/* Hands a block from PyMem to the call, which frees it. */
static inline void *call_keep(struct call *call, void *array)
{
    size_t slot = 0;
    while (call->arrays[slot])
        slot++;
    return call->arrays[slot] = array;
}

/* Reads the arguments, and ends with SUBMIT or with call_complete_now. */
typedef bool (*submitter)(struct call *call);

/* Returns what the method does. */
PyObject *call_run(struct call *call, submitter submit);

/* These come first. */
void call_init(struct call *call, const char *name, struct communicator *comm, bool async);
PyObject *call_method(PyObject *comm, const struct signature *signature, bool async,
                      submitter submit, FAST_PARAMETERS);

/* Evaluates a call of gyre.h on call->handle and &call->opts, without the GIL. */
#define SUBMIT(call, submission) (call_enter(call) && call_leave(call, submission))
bool call_enter(struct call *call);
bool call_leave(struct call *call, gyre_status status);

/* For an operation whose `result` has been filled in without Gyre. */
bool call_complete_now(struct call *call);
