/* An operation from its submission to its one completion, by whichever way the caller chose. The
 * fields are grouped by who owns them; an engine is the runner. */
#pragma once

#include "core/op/comm_state.h"
#include "core/plan/call.h"

enum {
    REQUEST_STATE_WORDS = 47 /* the largest is a message's */
};

struct request_kind {
    /* On a thread that waits or tests: does what it can for the request. It may go on while that is
     * better than sleeping, until `end`, which is from wait_end. May be NULL. */
    void (*help)(gyre_request *request, uint64_t end);
    /* These may be NULL too. */
    void (*on_cancel)(gyre_request *request);
    /* In the collective queue, after its call: does a bounded part of some local work, or gives
     * false. */
    bool (*wind_up)(gyre_request *request);
    /* After that: makes `call` a further one, or gives false. */
    bool (*go_on)(gyre_request *request);
    void (*on_finish)(gyre_request *request, bool succeeded); /* before anybody hears of it */
    void (*describe)(const gyre_request *request, struct entry *entry); /* what `call` lacks */

    bool binding;   /* cancelling it fails the communicator, as the ranks would be out of step */
    bool in_groups; /* a group that is open on the submitting thread takes it in */
};

struct gyre_request {
    struct loop_task task; /* its place with whoever runs it, and then on its way to the callback */

    /* Fixed by submission. */
    const struct request_kind *kind;
    struct loop *loop;
    struct comm_state *cstate; /* held until the request is freed; NULL for a group's own */
    struct group *group;
    void *runner; /* for the kind's functions */
    gyre_callback callback;
    void *user;
    gyre_queue *queue;
    gyre_result *copy_to;
    bool on_stack;      /* of a blocking call */
    bool has_waiter;    /* that, or opts.will_wait: the submitting thread is about to help */
    bool is_background; /* the loop counts it; see loop_count_background */
    uint64_t deadline;
    struct comm_state *
        *others; /* held and allocated: more communicators whose failure it reports */
    size_t other_count;
    gyre_memory memory;

    /* The runner's. */
    struct call call;   /* its `bytes` become the result's */
    uint64_t submitted; /* in ticks; 0 if the recorder is not to hear of it */
    uint64_t
        started; /* in ticks, by the collective queue alone; 0 for as soon as it was submitted */
    int sender;
    struct request_queue *pending_in; /* from when it begins there until it finishes */
    struct tree_node by_deadline;
    struct loop_task cancellation;
    void *owned; /* freed with the request */

    /* Shared. */
    atomic_int holds;
    atomic_bool cancelled;
    atomic_bool finished;   /* the result is known */
    _Atomic uint32_t state; /* for waiters */
    gyre_result result;     /* holds its message, if it is a failure */

    gyre_request *handle; /* its latest; the slot stays with the memory, from request to request */

    uint64_t engine_state[REQUEST_STATE_WORDS]; /* not initialised by request_open */
};

/* The engine's own part of a request, which does not compile unless it fits; and the way back. */
#define request_state(request, type)                                                               \
    ((void)sizeof(char[sizeof(type) <= sizeof((request)->engine_state) ? 1 : -1]),                 \
     (type *)(void *)(request)->engine_state)
#define request_of_state(state) container_of((void *)(state), gyre_request, engine_state)

static inline bool opts_are_async(const gyre_opts *opts)
{
    return opts->callback || opts->request;
}

/* Makes a request: in `stack` for a blocking call, which the progress thread may not make. Without
 * a `stack`, or in a group, no call blocks. */
gyre_request *request_open(gyre_request *stack, const struct request_kind *kind,
                           struct comm_state *cstate, const gyre_opts *opts, struct error *error);

/* The same for a request that belongs to no communicator. */
gyre_request *request_open_alone(gyre_request *stack, const struct request_kind *kind,
                                 struct loop *loop, const gyre_opts *opts, struct error *error);

/* Copies a result to the caller's struct, which may be an older and shorter one. */
void result_copy(gyre_result *theirs, gyre_result result);

/* Then this, which gives the caller the handle and is the promise to finish; or request_drop. */
void request_accept(gyre_request *request, const gyre_opts *opts);

/* Any thread, once. `error` is NULL on success. The request may be gone afterwards. */
void request_finish(gyre_request *request, const struct error *error);

/* What the recorder would keep of it now, with no end. */
struct entry request_entry(const gyre_request *request);

bool request_is_done(const gyre_request *request);

/* Sleeps until it is done, or until the moment `end`. Another thread must be driving it. */
void request_sleep(gyre_request *request, uint64_t end);

/* Blocks until it is done, gives it up, and returns its status. */
gyre_status request_await(gyre_request *request, struct error *error);

/* The last step of a submission: waits if the call blocks. Otherwise the request may be gone. */
static inline gyre_status request_conclude(gyre_request *request, const gyre_request *stack,
                                           struct error *error)
{
    return request == stack ? request_await(request, error) : GYRE_OK;
}

/* GYRE_PENDING if it is not done within `timeout`, which is 0 on the loop's thread. */
gyre_status request_wait_for(gyre_request *request, uint64_t timeout, struct error *error);

void request_cancel(gyre_request *request);
void request_release(gyre_request *request); /* drops the caller's hold, and ends the handle */
void request_drop(gyre_request *request);

/* From `timeout_ms`, or `fallback` where that is 0. */
static inline uint64_t opts_timeout(const gyre_opts *opts, uint64_t fallback)
{
    return opts->timeout_ms ? clock_from_ms(opts->timeout_ms) : fallback;
}

static inline uint64_t deadline_after(const struct loop *loop, uint64_t timeout)
{
    return timeout == NEVER ? NEVER : clock_after(loop_now(loop), timeout);
}
