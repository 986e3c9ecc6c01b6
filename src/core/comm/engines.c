#include "core/comm/engines.h"

/* Declares `queue`, and runs the body for each engine that has not stopped. */
#define for_each_queue(queue, comm)                                                                \
    struct request_queue *const queues[] = {&(comm)->coll_queue.requests,                          \
                                            &(comm)->msg_requests.queue, &(comm)->rma.queue,       \
                                            &(comm)->gpu_completion.queue};                        \
    for (struct request_queue *const *at = queues, *(queue); at < queues + COUNT_OF(queues); at++) \
        if (!((queue) = *at)->has_stopped)

static gyre_comm *comm_of(struct loop_poller *poller)
{
    return container_of(poller, gyre_comm, cstate.poller);
}

static bool poll_engines(struct loop_poller *poller)
{
    bool busy = false;
    for_each_queue (queue, comm_of(poller))
        busy |= queue->poller.poll(&queue->poller);
    return busy;
}

static uint64_t arm_engines(struct loop_poller *poller)
{
    uint64_t timeout = NEVER;
    for_each_queue (queue, comm_of(poller)) {
        if (timeout > 0)
            timeout = least(timeout, queue->poller.arm(&queue->poller));
    }
    return timeout;
}

/* A GPU's kernels make work without telling anybody. */
static bool are_idle(struct loop_poller *poller)
{
    gyre_comm *comm = comm_of(poller);
    return !comm->cstate.gpu && coll_queue_is_idle(&comm->coll_queue) &&
           request_queue_is_idle(&comm->msg_requests.queue) && !matcher_has_work(&comm->matcher) &&
           request_queue_is_idle(&comm->rma.queue) && rma_is_idle(&comm->rma) &&
           request_queue_is_idle(&comm->gpu_completion.queue);
}

void engines_start(gyre_comm *comm)
{
    struct loop_poller *poller = &comm->cstate.poller;
    poller->poll = poll_engines;
    poller->arm = arm_engines;
    poller->is_idle = are_idle;
    loop_add_poller(comm->cstate.loop, poller);
}

void engines_release(gyre_comm *comm)
{
    matcher_count(&comm->matcher, -comm->matcher.pending);
    request_queue_release(&comm->coll_queue.requests);
    request_queue_release(&comm->msg_requests.queue);
    request_queue_release(&comm->rma.queue);
}

bool engines_close(gyre_comm *comm)
{
    if (!request_queue_drain(&comm->msg_requests.queue) || !rma_is_quiet(&comm->rma) ||
        !gpu_completion_close(&comm->gpu_completion) || !coll_queue_close(&comm->coll_queue))
        return false;
    rma_close(&comm->rma);
    loop_remove_poller(comm->cstate.loop, &comm->cstate.poller);
    return true;
}
