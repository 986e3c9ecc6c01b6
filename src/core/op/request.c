#include "core/op/request.h"

#include "base/fork.h"
#include "base/handle.h"
#include "base/wait.h"
#include "core/op/completion_queue.h"
#include "core/op/group.h"

#include <stdlib.h>
#include <string.h>

enum state {
    RUNNING,
    SLEPT_ON,
    DONE
};

enum {
    MAX_REQUESTS = 1 << 20, /* of one communicator */
    MAX_SPARES = 1024
};

/* ---- Memory: a steady stream of operations allocates nothing ---- */

static RESET_AT_FORK pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static gyre_request *spares[MAX_SPARES];
static RESET_AT_FORK size_t spare_count;

static gyre_request *allocate(void)
{
    gyre_request *request = malloc(sizeof *request);
    if (request && (request->handle = handle_open(HANDLE_REQUEST, request)))
        return request;
    free(request);
    return NULL;
}

static gyre_request *take_memory(void)
{
    pthread_mutex_lock(&pool_lock);
    gyre_request *request = spare_count > 0 ? spares[--spare_count] : NULL;
    pthread_mutex_unlock(&pool_lock);
    return request ? request : allocate();
}

static void return_memory(gyre_request *request)
{
    pthread_mutex_lock(&pool_lock);
    bool kept = spare_count < MAX_SPARES;
    if (kept)
        spares[spare_count++] = request;
    pthread_mutex_unlock(&pool_lock);
    if (!kept) {
        handle_close(request->handle);
        free(request);
    }
}

void request_drop(gyre_request *request)
{
    if (!request->on_stack && atomic_fetch_sub(&request->holds, 1) > 1)
        return;
    if (request->others) {
        for (size_t i = 0; i < request->other_count; i++)
            comm_state_drop(request->others[i]);
        free((void *)request->others);
    }
    if (request->result.status != GYRE_OK)
        error_release(request->result.message);
    if (request->owned)
        free(request->owned);
    if (request->cstate)
        comm_state_drop(request->cstate);
    if (!request->on_stack)
        return_memory(request);
}

void request_release(gyre_request *request)
{
    if (!request->on_stack)
        handle_revoke(request->handle);
    if (request->has_waiter && !request_is_done(request))
        loop_wake(request->loop);
    request_drop(request);
}

/* ---- Submission ---- */

gyre_request *request_open_alone(gyre_request *stack, const struct request_kind *kind,
                                 struct loop *loop, const gyre_opts *opts, struct error *error)
{
    bool blocking = stack && !opts_are_async(opts);
    if (blocking && loop_is_current()) {
        error_set(error, GYRE_ERR_USAGE,
                  "a callback on the progress thread cannot make a blocking call; use a queue, or "
                  "give this call a callback too");
        return NULL;
    }
    gyre_request *request = blocking ? stack : take_memory();
    if (!request) {
        error_no_memory(error);
        return NULL;
    }
    memset(request, 0, offsetof(gyre_request, handle));
    request->kind = kind;
    request->loop = loop;
    request->callback = opts->callback;
    request->user = opts->user;
    request->queue = opts->queue;
    request->copy_to = opts->result;
    request->on_stack = blocking;
    request->deadline = NEVER;
    request->sender = NO_PEER;
    atomic_init(&request->holds, 1);
    return request;
}

gyre_request *request_open(gyre_request *stack, const struct request_kind *kind,
                           struct comm_state *cstate, const gyre_opts *opts, struct error *error)
{
    struct group *group = kind->in_groups ? group_current() : NULL;
    bool blocks = stack && !group && !opts_are_async(opts);
    if (!blocks && atomic_load(&cstate->holds) > MAX_REQUESTS) {
        error_set(error, GYRE_ERR_BUSY,
                  "\"%s\" has %d operations pending or unreleased; wait for some", cstate->name,
                  MAX_REQUESTS);
        return NULL;
    }
    gyre_request *request =
        request_open_alone(group ? NULL : stack, kind, cstate->loop, opts, error);
    if (request) {
        comm_state_hold(cstate);
        request->cstate = cstate;
        request->group = group;
        request->has_waiter = request->on_stack || (opts->will_wait && !group);
    }
    return request;
}

void request_accept(gyre_request *request, const gyre_opts *opts)
{
    if (request->group)
        group_expect(request->group);
    if (request->queue)
        queue_expect(request->queue);
    if (opts->request) {
        atomic_fetch_add(&request->holds, 1);
        *opts->request = request->handle = handle_renew(request->handle);
    }
}

/* ---- Completion ---- */

static void wake_waiter(struct loop_task *task)
{
    _Atomic uint32_t *state = &container_of(task, gyre_request, task)->state;
    if (atomic_exchange(state, DONE) == SLEPT_ON)
        word_wake(state);
}

static void mark_done(gyre_request *request)
{
    bool on_stack = request->on_stack;
    wake_waiter(&request->task);
    if (!on_stack)
        request_drop(request);
}

/* A group hears of a member last, when the request and its hold on the message may be gone. */
static gyre_result result_for_group(const gyre_request *request)
{
    gyre_result result = request->result;
    if (request->group && result.status != GYRE_OK)
        result.message = error_keep(result.message);
    return result;
}

static void notify_group(struct group *group, const gyre_result *result)
{
    if (!group)
        return;
    group_on_finished(group, result);
    if (result->status != GYRE_OK)
        error_release(result->message);
}

static void call_back_from_loop(struct loop_task *task)
{
    gyre_request *request = container_of(task, gyre_request, task);
    struct group *group = request->group;
    gyre_result result = result_for_group(request);
    request->callback(&request->result, request->user);
    mark_done(request);
    notify_group(group, &result);
}

static void call_back_from_queue(struct loop_task *task)
{
    gyre_request *request = container_of(task, gyre_request, task);
    request->callback(&request->result, request->user);
    request_drop(request);
}

struct entry request_entry(const gyre_request *request)
{
    struct entry entry = entry_for(&request->call, request->cstate->rank, request->cstate->size);
    entry.submitted = request->submitted;
    entry.started = entry.ended = greatest(request->started, request->submitted);
    entry.group = group_number(request->group);
    entry.memory = (uint8_t)request->memory;
    if (request->kind->describe)
        request->kind->describe(request, &entry);
    return entry;
}

static void record_end(const gyre_request *request, const struct error *error)
{
    if (request->started && !error && !request->kind->go_on) { /* its draft still holds */
        recorder_succeed(request->cstate->recorder, request->submitted, ticks_now());
        return;
    }
    struct entry entry = request_entry(request);
    entry.status = (uint8_t)(error ? error->status : GYRE_OK);
    entry.ended = ticks_now();
    recorder_add(request->cstate->recorder, &entry);
}

void result_copy(gyre_result *theirs, gyre_result result)
{
    result.struct_size = least(theirs->struct_size, sizeof result);
    memcpy(theirs, &result, result.struct_size);
}

void request_finish(gyre_request *request, const struct error *error)
{
    if (request->is_background)
        loop_count_background(request->loop, -1);
    if (request->submitted)
        record_end(request, error);
    if (request->kind->on_finish)
        request->kind->on_finish(request, !error);
    struct group *group = request->group;
    gyre_result result = {sizeof result, GYRE_OK, request->sender, request->call.bytes, ""};
    if (error) {
        bool has_length = error->status == GYRE_ERR_TRUNCATED && request->sender != NO_PEER;
        result = (gyre_result){sizeof result, error->status, error->peer,
                               has_length ? result.bytes : 0, error_keep(error->text)};
    }
    request->result = result;
    if (request->copy_to)
        result_copy(request->copy_to, result);
    /* Pairs with the load in request_cancel. */
    atomic_store_explicit(&request->finished, true, memory_order_release);

    if (request->callback && !request->queue) {
        loop_post(request->loop, &request->task, call_back_from_loop);
        return;
    }
    result = result_for_group(request);
    if (request->queue)
        queue_post(request->queue, &request->task, call_back_from_queue, wake_waiter);
    else
        mark_done(request);
    notify_group(group, &result);
}

/* ---- The caller's side ---- */

bool request_is_done(const gyre_request *request)
{
    return atomic_load(&request->state) == DONE;
}

static gyre_status outcome(const gyre_request *request, struct error *error)
{
    const gyre_result *result = &request->result;
    if (result->status != GYRE_OK)
        error_blame(error, result->status, result->peer, "%s", result->message);
    return result->status;
}

void request_sleep(gyre_request *request, uint64_t end)
{
    while (!request_is_done(request) && !wait_is_over(end)) {
        uint32_t running = RUNNING;
        atomic_compare_exchange_strong(&request->state, &running, SLEPT_ON);
        word_sleep(&request->state, SLEPT_ON, end);
    }
}

static void wait_until(gyre_request *request, uint64_t end)
{
    const struct comm_state *cstate = request->cstate;
    if (request->kind->help && !loop_is_current())
        request->kind->help(request, end);
    if (!request_is_done(request) && !wait_is_over(end) && cstate && cstate->spare_core) {
        struct spin spin = {.budget = cstate->config->spin, .until = end};
        while (!request_is_done(request) && spin_again(&spin))
            continue;
    }
    request_sleep(request, end);
}

gyre_status request_wait_for(gyre_request *request, uint64_t timeout, struct error *error)
{
    if (!request_is_done(request))
        wait_until(request, wait_end(timeout));
    return request_is_done(request) ? outcome(request, error) : GYRE_PENDING;
}

gyre_status request_await(gyre_request *request, struct error *error)
{
    gyre_status status = request_wait_for(request, NEVER, error);
    request_release(request);
    return status;
}

void request_cancel(gyre_request *request)
{
    if (atomic_load(&request->finished) || atomic_exchange(&request->cancelled, true))
        return;
    if (request->kind->on_cancel)
        request->kind->on_cancel(request);
    if (request->kind->binding)
        comm_state_blame_self(request->cstate, GYRE_ERR_CANCELLED, "cancelled an operation");
    else
        loop_wake(request->loop);
}
