#include "core/op/comm_watch.h"

/* Fills `error` and returns true if the communicator has ended for some rank. */
static bool has_ended(const struct watches *watches, struct error *error)
{
    const struct comm_state *cstate = watches->queue.cstate;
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
    request_queue_flush(&watches->queue);
    watches->is_finishing = !list_empty(&watches->queue.active);
    if (watches->is_finishing)
        loop_post(watches->queue.cstate->loop, task, finish_batch);
}

void watches_on_failure(struct watches *watches)
{
    if (!watches->is_finishing)
        finish_batch(&watches->finishing);
}

void watches_on_departure(struct watches *watches, int rank)
{
    if (watches->departed == NO_PEER)
        watches->departed = atomic_load(&watches->queue.cstate->leavers[rank]);
    watches_on_failure(watches);
}

static void interrupt(gyre_request *request, enum interruption why)
{
    struct error error;
    if (has_ended(request->runner, &error))
        request_queue_finish(request, &error);
    else
        request_queue_give_up(request, "a wait", why);
}

/* A failure that came first is reported like any other, so that a watcher has one path. */
static void begin(gyre_request *request)
{
    struct error error;
    if (has_ended(request->runner, &error))
        request_queue_finish(request, &error);
}

static void take_in(struct loop_task *task)
{
    gyre_request *request = container_of(task, gyre_request, task);
    struct watches *watches = request->runner;
    request_queue_begin(&watches->queue, request);
}

gyre_status watches_submit(struct watches *watches, const gyre_opts *opts, struct error *error)
{
    static const struct request_kind kind = {.on_cancel = request_queue_on_cancel};

    struct loop *loop = watches->queue.cstate->loop;
    gyre_request stack, *request = request_open(&stack, &kind, watches->queue.cstate, opts, error);
    if (!request)
        return error->status;
    request->runner = watches;
    request->deadline = deadline_after(loop, opts_timeout(opts, NEVER));
    request_accept(request, opts);
    loop_post(loop, &request->task, take_in);
    return request_conclude(request, &stack, error);
}

void watches_init(struct watches *watches, struct comm_state *cstate)
{
    static const struct request_queue_ops ops = {.begin = begin, .interrupt = interrupt};
    *watches = (struct watches){.departed = NO_PEER};
    request_queue_init(&watches->queue, cstate, &ops);
}
