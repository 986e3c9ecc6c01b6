#include "waiting.h"

#include "queue.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

enum {
    SLICE_US = 40000,
    SERVING_SLICE_US = 200,
    CANCEL_WAIT_US = 20000,
    /* Only a receive whose message has begun to arrive takes more than a moment. */
    LONE_CANCEL_WAIT_US = 1000000
};

uint64_t waiting_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

uint64_t waiting_slice(void)
{
    return atomic_load(&queue_served_regions) > 0 ? SERVING_SLICE_US : SLICE_US;
}

bool waiting_poll(void)
{
    queue_drain();
    return PyErr_CheckSignals() == 0;
}

static void sleep_for_ever(void *Py_UNUSED(unused))
{
    for (;;)
        pause();
}

/* While Python shuts down it ends a daemon thread that asks for the GIL. That would free the stack,
 * where Gyre has yet to write the operation's result. */
static void restore_thread_keeping_stack(PyThreadState *thread)
{
    pthread_cleanup_push(sleep_for_ever, NULL);
    PyEval_RestoreThread(thread);
    pthread_cleanup_pop(0);
}

gyre_status waiting_once(struct operation *operation, uint64_t timeout_us, PyThreadState *thread)
{
    if (!thread)
        thread = PyEval_SaveThread();
    gyre_status status = gyre_wait_for(operation->handle, timeout_us);
    if (status == GYRE_PENDING)
        restore_thread_keeping_stack(thread);
    else
        PyEval_RestoreThread(thread);
    return status;
}

bool waiting_for(struct operation *operation, uint64_t timeout_us, PyThreadState *thread)
{
    const uint64_t end = timeout_us == GYRE_FOREVER ? GYRE_FOREVER : waiting_clock() + timeout_us;
    for (uint64_t left = timeout_us;; thread = NULL) {
        uint64_t slice = waiting_slice();
        gyre_status status = waiting_once(operation, left < slice ? left : slice, thread);
        if (status != GYRE_PENDING)
            return status == operation->result.status || succeeded(status);
        operation_release_streams(operation);
        if (!waiting_poll())
            return false;
        uint64_t now = waiting_clock();
        if (now >= end)
            return refuse(PyExc_TimeoutError, "the operation has not completed yet");
        left = end - now;
    }
}

bool waiting_cancel(struct operation *operation)
{
    gyre_cancel(operation->handle);
    uint64_t limit = operation->flags & ENDS_ALONE ? LONE_CANCEL_WAIT_US : CANCEL_WAIT_US;
    return waiting_once(operation, limit, NULL) != GYRE_PENDING;
}

void waiting_give_up(struct operation *operation)
{
    if (waiting_cancel(operation))
        return;
    operation_abort(operation, NULL);
    if (!(operation->flags & SLOW_TO_CANCEL))
        waiting_once(operation, GYRE_FOREVER, NULL);
}
