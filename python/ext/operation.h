/* What an operation needs until it completes. That is on the stack for a call that blocks or only
 * enqueues, and otherwise in a Request. */
#pragma once

#include "buffer.h"
#include "communicator.h"

enum operation_flag {
    /* Its result is more than its output buffer, so in a group it needs its _async form. */
    HAS_RESULT = 1 << 0,
    /* No group takes it in, and it is waited for on the GPU too. */
    STANDS_ALONE = 1 << 1,
    /* Cancelling it leaves the communicator working. */
    ENDS_ALONE = 1 << 2,
    /* It may take long to end after gyre_cancel. */
    SLOW_TO_CANCEL = 1 << 3,
    IS_RECEIVE = 1 << 4, /* on the host */
    IS_PICKLED = 1 << 5, /* its result is bytes, to be unpickled */
    /* It completes when a stream has passed it, which a failure may hold up. */
    FOLLOWS_STREAM = 1 << 6,
    /* After a failure a peer may still write to its buffer, which must then never be reused. */
    OPEN_AFTER_FAILURE = 1 << 7
};

enum {
    MAX_BUFFERS = 10 /* of a MoE's dispatch */
};

struct operation {
    unsigned flags;
    struct communicator *comm; /* may be NULL */
    PyObject *others;          /* NULL, or a list of further communicators that it concerns */
    PyObject *output;          /* the result, unless there is make_result; NULL for None */
    /* Called once, after success. It may use `output` as it likes. */
    PyObject *(*make_result)(struct operation *operation);

    /* Written by Gyre. */
    gyre_request *handle;
    gyre_result result;
    gyre_comm *formed;
    void *data;
    size_t bytes;

    struct gpu_choice gpu; /* of `formed` */
    int tag;               /* of a receive */
    bool released_streams; /* so it must raise, even if it succeeded itself */

    int buffer_count;
    struct buffer buffers[MAX_BUFFERS]; /* last: only the first buffer_count are ever set */
};

void operation_init(struct operation *operation, struct communicator *comm);
void operation_move(struct operation *to, struct operation *from);

/* After completion: returns the result, or NULL with no exception for a failure. */
PyObject *operation_make_result(struct operation *operation);

/* Raise what made it fail, or what this thread's last call refused it with. */
bool operation_raise(struct operation *operation);
bool operation_raise_refusal(struct operation *operation, gyre_status status);

/* While the application waits: if a communicator has failed, lets the streams go on. */
void operation_release_streams(struct operation *operation);

/* For an exception that leaves an operation which peers count on. */
void operation_abort(struct operation *operation, PyObject *error);

/* For a failure that ended the operation alone, and that nobody is there to hear of. */
void operation_fail_communicators(struct operation *operation);

/* The first lets go of the buffers, and the second of all. Both keep an exception that is set. */
void operation_release_buffers(struct operation *operation);
void operation_clear(struct operation *operation);
