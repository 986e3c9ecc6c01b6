#include "core/op/comm_watch.h"

static void finish(gyre_request *request, const struct error *error)
{
    list_remove(&request->task.node);
    expiry_remove(request);
    request_finish(request, error);
}

/* Fills `error` and returns true if the communicator has ended for some rank. */
static bool has_ended(const struct watches *watches, struct error *error)
{
    const struct comm_state *cstate = watches->cstate;
    bool failed = comm_state_has_failed(cstate);
    int rank = failed && watches->departed == NO_PEER ? cstate->rank : watches->departed;
    if (failed && !cstate->left_cleanly)
        *error = cstate->cause;
    else if (rank != NO_PEER)
        error_blame(error, GYRE_ERR_CLOSED, rank, "%s destroyed \"%s\"",
                    comm_state_who(cstate, rank).text, cstate->name);
    return rank != NO_PEER;
}

static void finish_batch(struct loop_task *task)
{
    struct watches *watches = container_of(task, struct watches, finishing);
    struct error error;
    has_ended(watches, &error);
    for (int i = 0; i < LOOP_BATCH && !list_empty(&watches->requests); i++)
        finish(list_take(&watches->requests, gyre_request, task.node), &error);
    watches->is_finishing = !list_empty(&watches->requests);
    if (watches->is_finishing)
        loop_post(watches->cstate->loop, task, finish_batch);
}

static void finish_all(struct watches *watches)
{
    if (!watches->is_finishing)
        finish_batch(&watches->finishing);
}

void watches_on_failure(struct watches *watches)
{
    finish_all(watches);
}

void watches_on_departure(struct watches *watches, int rank)
{
    if (watches->departed == NO_PEER)
        watches->departed = atomic_load(&watches->cstate->leavers[rank]);
    finish_all(watches);
}

bool watches_are_quiet(const struct watches *watches)
{
    return !watches->is_finishing;
}

static void expire(gyre_request *request, bool cancelled)
{
    struct error error;
    if (!has_ended(request->runner, &error))
        error_set(&error, cancelled ? GYRE_ERR_CANCELLED : GYRE_ERR_TIMEOUT, "a wait on \"%s\" %s",
                  request->cstate->name, cancelled ? "was cancelled" : "timed out");
    finish(request, &error);
}

/* A failure that came first is reported like any other, so that a watcher has one path. */
static void begin(struct loop_task *task)
{
    gyre_request *request = container_of(task, gyre_request, task);
    struct watches *watches = request->runner;
    struct error error;
    list_append(&watches->requests, &task->node);
    expiry_add(&watches->expiry, request);
    if (has_ended(watches, &error))
        finish(request, &error);
    else if (atomic_load(&request->cancelled))
        expire(request, true);
}

gyre_status watches_submit(struct watches *watches, const gyre_opts *opts, struct error *error)
{
    static const struct request_kind kind = {.on_cancel = expiry_on_cancel};

    struct loop *loop = watches->cstate->loop;
    gyre_request stack, *request = request_open(&stack, &kind, watches->cstate, opts, error);
    if (!request)
        return error->status;
    request->runner = watches;
    request->deadline = deadline_after(loop, opts_timeout(opts, NEVER));
    request_accept(request, opts);
    loop_post(loop, &request->task, begin);
    return request_conclude(request, &stack, error);
}

void watches_init(struct watches *watches, struct comm_state *cstate)
{
    *watches = (struct watches){.cstate = cstate, .expiry.expire = expire, .departed = NO_PEER};
    list_init(&watches->requests);
}
