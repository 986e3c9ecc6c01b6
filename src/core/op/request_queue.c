#include "core/op/request_queue.h"

void request_queue_init(struct request_queue *queue, struct comm_state *cstate,
                        const struct request_queue_ops *ops)
{
    *queue = (struct request_queue){.cstate = cstate, .ops = ops, .poller = ops->poller};
    list_init(&queue->fresh);
    list_init(&queue->active);
}

void request_queue_stop(struct request_queue *queue)
{
    queue->has_stopped = true;
}

bool request_queue_is_idle(const struct request_queue *queue)
{
    return inbox_empty(&queue->submitted) && list_empty(&queue->fresh) &&
           list_empty(&queue->active);
}

void request_queue_push(struct request_queue *queue, gyre_request *request)
{
    struct comm_state *cstate = queue->cstate;
    /* Once it is pushed it may complete, and its callback destroy the communicator. */
    bool may_outrun_us = (!request->has_waiter || request->callback) && !loop_is_current();
    if (may_outrun_us)
        comm_state_hold(cstate);
    inbox_push(&queue->submitted, &request->task.node);
    comm_state_unpark(cstate);
    if (may_outrun_us)
        comm_state_drop(cstate);
}

void request_queue_submit(struct request_queue *queue, gyre_request *request)
{
    struct loop *loop = request->loop;
    request_queue_push(queue, request);
    loop_wake(loop);
}

static gyre_request *soonest(const struct request_queue *queue)
{
    return tree_item(tree_first(&queue->deadlines), gyre_request, by_deadline);
}

/* What is still overdue after a batch goes behind the timers that are due by now. */
static void on_timer(struct loop_timer *timer)
{
    struct request_queue *queue = container_of(timer, struct request_queue, timer);
    gyre_request *request = soonest(queue);
    uint64_t now = loop_now(request->loop);
    for (int i = 0; i < LOOP_BATCH && request && request->deadline <= now; i++) {
        tree_remove(&request->by_deadline);
        queue->ops->interrupt(request, REQUEST_OVERDUE);
        request = soonest(queue);
    }
    if (request)
        loop_timer_start(request->loop, timer, greatest(request->deadline, now), on_timer);
}

void request_queue_begin(struct request_queue *queue, gyre_request *request)
{
    request->pending_in = queue;
    list_append(&queue->active, &request->task.node);
    if (request->deadline != NEVER) {
        tree_insert(&queue->deadlines, &request->by_deadline, 0, request->deadline);
        if (!loop_timer_is_running(&queue->timer) || request->deadline < queue->timer.due)
            loop_timer_start(request->loop, &queue->timer, request->deadline, on_timer);
    }
    queue->ops->begin(request);
    /* If it has finished it is gone, and another is the last. */
    if (queue->active.previous == &request->task.node && request->kind->on_cancel &&
        atomic_load(&request->cancelled))
        queue->ops->interrupt(request, REQUEST_CANCELLED);
}

bool request_queue_flush(struct request_queue *queue)
{
    bool any = !list_empty(&queue->active);
    for (int i = 0; i < LOOP_BATCH && !list_empty(&queue->active); i++)
        queue->ops->interrupt(list_take(&queue->active, gyre_request, task.node), REQUEST_RELEASED);
    return any;
}

bool request_queue_poll(struct request_queue *queue)
{
    inbox_collect(&queue->submitted, &queue->fresh);
    bool any = !list_empty(&queue->fresh);
    for (int i = 0; i < LOOP_BATCH && !list_empty(&queue->fresh); i++)
        request_queue_begin(queue, list_take(&queue->fresh, gyre_request, task.node));
    return (queue->released && request_queue_flush(queue)) || any;
}

void request_queue_finish(gyre_request *request, const struct error *error)
{
    struct request_queue *queue = request->pending_in;
    request->pending_in = NULL;
    list_remove(&request->task.node);
    tree_remove(&request->by_deadline);
    if (queue && tree_empty(&queue->deadlines))
        loop_timer_stop(&queue->timer);
    request_finish(request, error);
}

void request_queue_give_up(gyre_request *request, const char *what, enum interruption why)
{
    struct error error;
    bool cancelled = why == REQUEST_CANCELLED;
    error_set(&error, cancelled ? GYRE_ERR_CANCELLED : GYRE_ERR_TIMEOUT, "%s on \"%s\" %s", what,
              request->cstate->name, cancelled ? "was cancelled" : "timed out");
    request_queue_finish(request, &error);
}

/* A request that has yet to begin is left to request_queue_begin. */
static void on_cancelled(struct loop_task *task)
{
    gyre_request *request = container_of(task, gyre_request, cancellation);
    if (request->pending_in)
        request->pending_in->ops->interrupt(request, REQUEST_CANCELLED);
    request_drop(request);
}

void request_queue_on_cancel(gyre_request *request)
{
    atomic_fetch_add(&request->holds, 1);
    loop_post(request->loop, &request->cancellation, on_cancelled);
}

void request_queue_release(struct request_queue *queue)
{
    queue->released = true;
    queue->poller.poll(&queue->poller);
}

bool request_queue_drain(struct request_queue *queue)
{
    queue->poller.poll(&queue->poller);
    return list_empty(&queue->fresh) && list_empty(&queue->active);
}
