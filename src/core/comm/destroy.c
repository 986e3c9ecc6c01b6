/* A communicator's end. Destruction is a failure that the peers hear as a goodbye, so both take one
 * road: stop everything, wait until no buffer is in use, complete what is pending. */
#include "base/wait.h"
#include "core/comm/paths/stage.h"
#include "core/diag/status.h"

#include <stdlib.h>

#define DESTROY_TIMEOUT SECOND
#define CLOSING_RETRY MILLISECOND

/* ---- Goodbyes, which a process must not outrun ---- */

static _Atomic uint32_t leaving; /* how many communicators are */
/* The loop keeps it ahead, so a thread waits that long only if a callback holds the loop. */
static _Atomic uint64_t goodbye_deadline;

void end_extend_goodbyes(uint64_t timeout)
{
    uint64_t wanted = clock_after(clock_now(), timeout), seen = atomic_load(&goodbye_deadline);
    while (seen < wanted && !atomic_compare_exchange_weak(&goodbye_deadline, &seen, wanted))
        continue;
}

static void await_goodbyes(_Atomic uint32_t *count)
{
    for (uint32_t seen; (seen = atomic_load(count)) > 0 && clock_now() < goodbye_deadline;)
        word_sleep(count, seen, goodbye_deadline);
}

void comm_await_goodbyes(void)
{
    await_goodbyes(&leaving);
}

static void begin_leaving(gyre_comm *comm)
{
    if (!atomic_load(&comm->cstate.opened))
        return;
    end_extend_goodbyes(peers_timeout(comm));
    atomic_fetch_add(&leaving, 1);
    atomic_store(&comm->leaving, 1);
}

static void finish_leaving(gyre_comm *comm)
{
    if (!atomic_exchange(&comm->leaving, 0))
        return;
    word_wake(&comm->leaving);
    atomic_fetch_sub(&leaving, 1);
    word_wake(&leaving);
}

/* ---- On the loop ---- */

/* A task of its own, so that it comes after the last callbacks, and after its endpoints and its
 * meeting have closed. */
static void announce_closed(struct loop_task *task)
{
    gyre_comm *comm = container_of(task, gyre_comm, closing);
    struct runtime *runtime = comm->runtime;
    atomic_store(&comm->closed, 1);
    word_wake(&comm->closed);
    comm_state_drop(&comm->cstate); /* may leave the GPU's memory for the next sweep */
    atomic_fetch_sub(&runtime->open, 1);
    word_wake(&runtime->open);
}

static void try_to_close(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, closing_timer);
    struct loop *loop = comm->cstate.loop;
    if (atomic_load(&comm->shrinking) || !watches_are_quiet(&comm->watches) ||
        !request_queue_drain(&comm->msg_requests.queue) || !rma_is_quiet(&comm->rma) ||
        !gpu_completion_close(&comm->gpu_completion) || !coll_queue_close(&comm->coll_queue)) {
        loop_timer_start(loop, timer, loop_now(loop) + CLOSING_RETRY, try_to_close);
        return;
    }
    comm->phase = PHASE_CLOSED;
    list_remove(&comm->listed);
    request_queue_stop(&comm->msg_requests.queue);
    rma_close(&comm->rma);
    endpoint_close(&comm->tcp_endpoint);
    consensus_close(&comm->consensus);
    rdma_paths_free(comm);
    matcher_free(&comm->matcher);
    loop_post_after_closes(loop, &comm->closing, announce_closed);
}

void end_if_quiet(gyre_comm *comm)
{
    if (comm->phase != PHASE_FAILING || comm->open_wires > 0)
        return;
    loop_timer_stop(&comm->tick);
    finish_leaving(comm);
    if (comm->app_work_out || !rdma_paths_close(comm))
        return;
    comm->phase = PHASE_FAILED;
    stage_close_memory(comm);
    if (comm->app_work.request && atomic_load(&comm->cstate.opened))
        setup_call_abandon(comm);
    if (comm->app_work.request)
        comm_settle(comm, &comm->cstate.cause);
    request_queue_release(&comm->coll_queue.requests);
    request_queue_release(&comm->msg_requests.queue);
    request_queue_release(&comm->rma.queue);
    if (comm->destroyed)
        try_to_close(&comm->closing_timer);
}

static bool is_same_process(const struct identity *a, const struct identity *b)
{
    return a->pid == b->pid && a->host == b->host && a->network == b->network &&
           strcmp(a->hostname, b->hostname) == 0;
}

/* Whether the cause is the loss of a process that no other communicator has reported. */
static bool claim_loss(gyre_comm *comm)
{
    const struct error *cause = &comm->cstate.cause;
    if (cause->status != GYRE_ERR_PEER_LOST || comm->phase != PHASE_WORKING)
        return false;
    if (cause->peer < 0 || cause->peer >= comm->cstate.size)
        return true;
    if (comm->peers[cause->peer].loss_logged)
        return false;
    const struct identity *lost = &comm->cstate.members[cause->peer].identity;
    list_for_each (other, &comm->runtime->comms, gyre_comm, listed) {
        for (int rank = 0; other->cstate.members && rank < other->cstate.size; rank++)
            other->peers[rank].loss_logged |=
                is_same_process(lost, &other->cstate.members[rank].identity);
    }
    return true;
}

static void report_failure(gyre_comm *comm)
{
    log_write(claim_loss(comm) ? LOG_WARN : LOG_INFO, "%s: %s",
              comm_state_number(&comm->cstate, comm->cstate.rank).text, comm->cstate.cause.text);
    if (comm->phase == PHASE_WORKING)
        status_log_last_operations(comm);
    if (tracing_file_of(comm))
        trace_file_add_failure(tracing_file_of(comm), comm->lineage.number, &comm->cstate.cause);
}

void end_on_failure(struct loop_task *task)
{
    gyre_comm *comm = container_of(task, gyre_comm, cstate.failure);
    const struct error *cause = &comm->cstate.cause;
    if (!comm->cstate.left_cleanly)
        report_failure(comm);
    comm->phase = PHASE_FAILING;
    loop_timer_stop(&comm->deadline_timer);
    stall_watchdog_stop(&comm->stall_watchdog);
    watches_on_failure(&comm->watches);
    join_stop(comm, cause);
    shrink_end(comm, cause);
    split_leave_parent(comm);
    split_fail_parts(comm);
    mesh_stop(comm);
    peers_part(comm);
    if (comm->app_work_out && app_work_recall(&comm->app_work))
        comm->app_work_out = false;
    end_if_quiet(comm);
    comm_state_drop(&comm->cstate);
}

static void on_destroyed(struct loop_task *task)
{
    gyre_comm *comm = container_of(task, gyre_comm, destroying);
    comm->destroyed = true;
    if (comm->phase >= PHASE_FAILING && comm->open_wires == 0)
        finish_leaving(comm);
    if (comm->phase == PHASE_FAILED)
        try_to_close(&comm->closing_timer);
}

/* ---- Any thread ---- */

void comm_destroy(gyre_comm *comm)
{
    struct runtime *runtime = comm->runtime;
    bool completes_trace = runtime->tracer && !loop_is_current();
    begin_leaving(comm);
    comm_state_leave(&comm->cstate);
    if (completes_trace) /* gyre_finalize must wait for that */
        atomic_fetch_add(&runtime->open, 1);
    atomic_fetch_sub(&runtime->handles, 1);
    comm_state_hold(&comm->cstate); /* the handle's own hold passes to the loop */
    loop_post(comm->cstate.loop, &comm->destroying, on_destroyed);

    if (!loop_is_current())
        await_goodbyes(&comm->leaving);
    uint64_t deadline = clock_now() + DESTROY_TIMEOUT;
    while (!loop_is_current() && !atomic_load(&comm->closed) && clock_now() < deadline)
        word_sleep(&comm->closed, 0, deadline);
    if (completes_trace) {
        gpu_completion_fetch_timings(&comm->gpu_completion);
        tracing_flush(runtime, deadline);
        atomic_fetch_sub(&runtime->open, 1);
        word_wake(&runtime->open);
    }
    comm_state_close_handle(&comm->cstate);
    if (!loop_is_current()) {
        rdma_nic_sweep();
        if (comm->cstate.gpu && atomic_load(&comm->closed))
            gpu_close(comm->cstate.gpu, deadline);
    }
    comm_state_drop(&comm->cstate);
    if (!loop_is_current())
        gpu_sweep();
}

void end_free(struct comm_state *cstate)
{
    gyre_comm *comm = container_of(cstate, gyre_comm, cstate);
    comm_state_close_handle(cstate);
    gpu_completion_free(&comm->gpu_completion);
    if (cstate->gpu)
        gpu_retire(cstate->gpu);
    matcher_free(&comm->matcher);
    recorder_drop(cstate->recorder);
    free(comm->lineage.parent_ranks);
    layout_free(&cstate->layout);
    pthread_mutex_destroy(&cstate->lock);
    free(cstate->members);
    free(cstate->conns);
    free((void *)cstate->leavers);
    free(comm->peers);
    free(comm);
}
