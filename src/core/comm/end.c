/* A communicator's end. Destruction is a failure that the peers hear as a goodbye, so both take one
 * road: stop everything, wait until no buffer is in use, complete what is pending. */
#include "base/wait.h"
#include "core/comm/stage.h"
#include "core/comm/status.h"

#include <stdlib.h>

#define DESTROY_PATIENCE SECOND
#define CLOSING_RETRY MILLISECOND

/* ---- Goodbyes, which a process must not outrun ---- */

static _Atomic uint32_t leaving; /* how many communicators are */
/* The loop keeps it ahead, so a thread waits that long only if a callback holds the loop. */
static _Atomic uint64_t goodbye_deadline;

void end_extend_goodbyes(uint64_t patience)
{
    uint64_t wanted = clock_after(clock_now(), patience), seen = atomic_load(&goodbye_deadline);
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
    if (!atomic_load(&comm->team.opened))
        return;
    end_extend_goodbyes(peers_patience(comm));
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

/* A task of its own, so that it comes after the last callbacks, and after its doors and its
 * meeting have closed. */
static void announce_closed(struct loop_task *task)
{
    gyre_comm *comm = container_of(task, gyre_comm, closing);
    struct runtime *runtime = comm->runtime;
    atomic_store(&comm->closed, 1);
    word_wake(&comm->closed);
    team_drop(&comm->team); /* may leave the GPU's memory for the next sweep */
    atomic_fetch_sub(&runtime->open, 1);
    word_wake(&runtime->open);
}

static void try_to_close(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, closing_timer);
    struct loop *loop = comm->team.loop;
    if (atomic_load(&comm->shrinking) || !watches_are_quiet(&comm->watches) ||
        !post_is_quiet(&comm->post) || !dock_is_quiet(&comm->dock) || !vigil_close(&comm->vigil) ||
        !lane_close(&comm->lane)) {
        loop_timer_start(loop, timer, loop_now(loop) + CLOSING_RETRY, try_to_close);
        return;
    }
    comm->phase = PHASE_CLOSED;
    list_remove(&comm->listed);
    post_close(&comm->post);
    dock_close(&comm->dock);
    door_close(&comm->tcp_door);
    council_close(&comm->council);
    rdma_paths_free(comm);
    mailbox_free(&comm->mailbox);
    loop_post_after_closes(loop, &comm->closing, announce_closed);
}

void end_if_quiet(gyre_comm *comm)
{
    if (comm->phase != PHASE_FAILING || comm->open_wires > 0)
        return;
    loop_timer_stop(&comm->tick);
    finish_leaving(comm);
    if (comm->errand_out || !rdma_paths_close(comm))
        return;
    comm->phase = PHASE_FAILED;
    stage_close_regions(comm);
    if (comm->errand.request && atomic_load(&comm->team.opened))
        setup_call_abandon(comm);
    if (comm->errand.request)
        comm_settle(comm, &comm->team.cause);
    lane_release(&comm->lane);
    post_release(&comm->post);
    dock_release(&comm->dock);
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
    const struct error *cause = &comm->team.cause;
    if (cause->status != GYRE_ERR_PEER_LOST || comm->phase != PHASE_WORKING)
        return false;
    if (cause->peer < 0 || cause->peer >= comm->team.size)
        return true;
    if (comm->peers[cause->peer].loss_logged)
        return false;
    const struct identity *lost = &comm->team.members[cause->peer].identity;
    list_for_each (other, &comm->runtime->comms, gyre_comm, listed) {
        for (int rank = 0; other->team.members && rank < other->team.size; rank++)
            other->peers[rank].loss_logged |=
                is_same_process(lost, &other->team.members[rank].identity);
    }
    return true;
}

static void tell_of_failure(gyre_comm *comm)
{
    log_write(claim_loss(comm) ? LOG_WARN : LOG_INFO, "%s: %s",
              team_number(&comm->team, comm->team.rank).text, comm->team.cause.text);
    if (comm->phase == PHASE_WORKING)
        status_log_last_operations(comm);
    if (tracing_file_of(comm))
        trace_file_add_failure(tracing_file_of(comm), comm->lineage.number, &comm->team.cause);
}

void end_on_failure(struct loop_task *task)
{
    gyre_comm *comm = container_of(task, gyre_comm, team.failure);
    const struct error *cause = &comm->team.cause;
    if (!comm->team.left_cleanly)
        tell_of_failure(comm);
    comm->phase = PHASE_FAILING;
    loop_timer_stop(&comm->deadline_timer);
    lookout_stop(&comm->lookout);
    watches_on_failure(&comm->watches);
    join_stop(comm, cause);
    shrink_adjourn(comm, cause);
    split_leave_parent(comm);
    split_fail_parts(comm);
    mesh_stop(comm);
    peers_part(comm);
    if (comm->errand_out && errand_recall(&comm->errand))
        comm->errand_out = false;
    end_if_quiet(comm);
    team_drop(&comm->team);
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
    team_leave(&comm->team);
    if (completes_trace) /* gyre_finalize must wait for that */
        atomic_fetch_add(&runtime->open, 1);
    atomic_fetch_sub(&runtime->handles, 1);
    team_hold(&comm->team); /* the handle's own hold passes to the loop */
    loop_post(comm->team.loop, &comm->destroying, on_destroyed);

    if (!loop_is_current())
        await_goodbyes(&comm->leaving);
    uint64_t deadline = clock_now() + DESTROY_PATIENCE;
    while (!loop_is_current() && !atomic_load(&comm->closed) && clock_now() < deadline)
        word_sleep(&comm->closed, 0, deadline);
    if (completes_trace) {
        vigil_fetch_notes(&comm->vigil);
        tracing_flush(runtime, deadline);
        atomic_fetch_sub(&runtime->open, 1);
        word_wake(&runtime->open);
    }
    team_close_handle(&comm->team);
    if (!loop_is_current()) {
        fabric_sweep();
        if (comm->team.gpu && atomic_load(&comm->closed))
            gpu_close(comm->team.gpu, deadline);
    }
    team_drop(&comm->team);
    if (!loop_is_current())
        gpu_sweep();
}

void end_free(struct team *team)
{
    gyre_comm *comm = container_of(team, gyre_comm, team);
    team_close_handle(team);
    vigil_free(&comm->vigil);
    if (team->gpu)
        gpu_retire(team->gpu);
    mailbox_free(&comm->mailbox);
    recorder_drop(team->recorder);
    free(comm->lineage.parent_ranks);
    layout_free(&team->layout);
    pthread_mutex_destroy(&team->lock);
    free(team->members);
    free((void *)team->wires);
    free((void *)team->leavers);
    free(comm->peers);
    free(comm);
}
