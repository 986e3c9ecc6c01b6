/* The ways in which an operation can report, behind one shape:
 *
 *     struct submission pending;
 *     gyre_opts opts = pending_begin(&pending, memory, way);
 *     pending_submitted(&pending, gyre_barrier(memory->comm, &opts));
 *     gyre_status status = pending_await(&pending);
 */
#pragma once

#include "conformance/memory.h"

#include <semaphore.h>

enum way {
    WAY_PLAIN, /* blocks on the host, and is just enqueued on the GPU */
    WAY_WAIT,
    WAY_TEST,
    WAY_CALLBACK,
    WAY_QUEUE,
    WAY_CALLBACK_AND_WAIT,
    WAY_GROUP,
    WAYS
};

struct submission {
    struct memory *memory;
    enum way way;
    gyre_status submitted;
    gyre_request *request;
    gyre_queue *queue;
    sem_t called;
    _Atomic int calls;

    bool has_result; /* which an operation that is just enqueued has not */
    gyre_result result;
};

/* Options that name the memory and its stream, and no completion. */
gyre_opts way_plain_opts(const struct memory *memory);

gyre_opts pending_begin(struct submission *pending, struct memory *memory, enum way way);
void pending_submitted(struct submission *pending, gyre_status status);

/* The status of the submission if that failed, and else of the operation. */
gyre_status pending_await(struct submission *pending);
