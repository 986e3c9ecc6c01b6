#include "core/comm/lifecycle.h"

#include "base/wait.h"
#include "core/comm/connect.h"
#include "core/comm/departure.h"
#include "core/comm/engines.h"
#include "core/comm/goodbye.h"
#include "core/comm/heartbeat.h"
#include "core/comm/join.h"
#include "core/comm/paths/paths.h"
#include "core/comm/setup_call.h"
#include "core/comm/tracing.h"

#define CLOSING_RETRY MILLISECOND

static void fail_children(gyre_comm *parent)
{
    const struct comm_state *cstate = &parent->cstate;
    /* If nobody has died, a part that has no table yet will hear from its all-gather. */
    if (cstate->left_cleanly || cstate->cause.status == GYRE_ERR_CLOSED) {
        connector_listen_for_parts(parent);
        return;
    }
    list_for_each (part, &parent->children, gyre_comm, sibling)
        comm_state_fail(&part->cstate, &cstate->cause);
}

static void leave_parent(gyre_comm *comm)
{
    gyre_comm *parent = comm->parent;
    if (!parent)
        return;
    /* A part has no bootstrap root, so only the parent can tell those who wait for its call of its
     * failure. */
    if (comm_state_has_failed(&comm->cstate) && !comm->incumbents)
        comm_state_fail(&parent->cstate, &comm->cstate.cause);
    list_remove(&comm->sibling);
    comm->parent = NULL;
    comm_state_drop(&parent->cstate);
}

/* Ends the creation or the set-up call that is under way. */
static void settle(gyre_comm *comm, const struct error *error)
{
    struct comm_creator *creator = comm->creator;
    if (!creator) {
        app_work_finish_request(&comm->app_work, error);
        return;
    }
    comm->creator = NULL;
    comm->app_work.request = NULL;
    creator->on_formed(creator, error);
}

/* ---- Forming, from its end to its start ---- */

static void on_formed(gyre_comm *comm)
{
    tracing_record_paths(comm);
    drive_study_paths(&comm->msg_requests.drive, comm->coll_queue.shm_coll != NULL);
    if (!comm_state_open(&comm->cstate))
        return;
    comm->phase = PHASE_WORKING;
    loop_timer_stop(&comm->deadline_timer);
    join_stop(comm, NULL);
    endpoint_close(&comm->connector->shm_endpoint); /* so that a killed job leaves no file */
    stall_watchdog_start(&comm->stall_watchdog, &comm->coll_queue);
    settle(comm, NULL);
}

static void agree(gyre_comm *comm)
{
    paths_agree(comm, on_formed);
}

static void on_connected(gyre_comm *comm)
{
    comm->phase = PHASE_AGREEING;
    leave_parent(comm);
    if (comm->creator)
        comm->creator->on_connected(comm->creator, NULL);
    if (tracing_enrol(comm))
        comm_send_app_work(comm, tracing_open_file, agree);
    else
        agree(comm);
}

static void on_table_known(gyre_comm *comm)
{
    struct error error;
    if (comm_study_members(comm, &error) != GYRE_OK || paths_init(comm, &error) != GYRE_OK) {
        comm_fail_setup(comm, &error);
        return;
    }
    comm->cstate.is_sparse =
        comm->cstate.size > comm->runtime->net.mesh_ranks && !paths_need_every_pair(comm);
    loop_stay_awake(comm->cstate.loop);
    comm->phase = PHASE_CONNECTING;
    comm_start_deadline(comm);
    heartbeat_start(comm);
    connector_start(comm);
}

static gyre_status on_address_known(gyre_comm *comm, const struct address *bind_to,
                                    struct error *error)
{
    if (connector_listen(comm, bind_to, error) != GYRE_OK)
        return error->status;
    return consensus_open(&comm->consensus, &comm->connector->tcp_endpoint, error);
}

gyre_status lifecycle_listen_beside(gyre_comm *comm, const gyre_comm *parent, struct error *error)
{
    return on_address_known(comm, &parent->connector->tcp_endpoint.address, error);
}

void lifecycle_start(gyre_comm *comm)
{
    list_append(&comm->runtime->comms, &comm->listed);
    engines_start(comm);
    if (!comm->parent)
        return;
    list_append(&comm->parent->children, &comm->sibling);
    if (comm_state_has_failed(&comm->parent->cstate))
        fail_children(comm->parent);
}

/* ---- Ending. Destruction is a failure that the peers hear as a goodbye, so both take the same
 * steps: stop everything, wait until no buffer is in use, complete what is pending. ---- */

/* A task of its own, so that it comes after the last callbacks, and after its endpoints and its
 * bootstrap root have closed. */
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
    if (atomic_load(&comm->shrinking) || comm->watches.is_finishing || !engines_close(comm)) {
        loop_timer_after(loop, timer, CLOSING_RETRY, try_to_close);
        return;
    }
    comm->phase = PHASE_CLOSED;
    list_remove(&comm->listed);
    endpoint_close(&comm->connector->tcp_endpoint);
    consensus_close(&comm->consensus);
    paths_retire(comm);
    matcher_free(&comm->matcher);
    loop_post_after_closes(loop, &comm->closing, announce_closed);
}

static void on_drained(gyre_comm *comm)
{
    if (comm->phase != PHASE_FAILING || comm->open_wires > 0)
        return;
    loop_timer_stop(&comm->tick);
    goodbye_finish(comm);
    if (comm->app_work_out || !paths_close(comm))
        return;
    comm->phase = PHASE_FAILED;
    stage_close_memory(comm);
    if (comm->app_work.request && atomic_load(&comm->cstate.opened))
        setup_call_abandon(comm);
    if (comm->app_work.request)
        settle(comm, &comm->cstate.cause);
    engines_release(comm);
    if (comm->destroyed)
        try_to_close(&comm->closing_timer);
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
        for (int rank = 0; other->cstate.members && rank < other->cstate.size; rank++) {
            if (other->cstate.members[rank].identity.process == lost->process)
                other->peers[rank].loss_logged = true;
        }
    }
    return true;
}

static void report_failure(gyre_comm *comm)
{
    log_write(claim_loss(comm) ? LOG_WARN : LOG_INFO, "%s: %s",
              comm_state_number(&comm->cstate, comm->cstate.rank).text, comm->cstate.cause.text);
    if (comm->phase == PHASE_WORKING && comm->runtime->log_last_operations)
        comm->runtime->log_last_operations(comm);
    if (tracing_file_of(comm))
        trace_file_add_failure(tracing_file_of(comm), comm->lineage->number, &comm->cstate.cause);
}

void lifecycle_on_failure(struct loop_task *task)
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
    if (comm->creator)
        comm->creator->on_connected(comm->creator, cause);
    leave_parent(comm);
    fail_children(comm);
    connector_stop(comm);
    departure_stop(comm);
    goodbye_send(comm);
    if (comm->app_work_out && app_work_recall(&comm->app_work))
        comm->app_work_out = false;
    on_drained(comm);
    comm_state_drop(&comm->cstate);
}

void lifecycle_on_destroyed(struct loop_task *task)
{
    gyre_comm *comm = container_of(task, gyre_comm, destroying);
    comm->destroyed = true;
    if (comm->phase >= PHASE_FAILING && comm->open_wires == 0)
        goodbye_finish(comm);
    if (comm->phase == PHASE_FAILED)
        try_to_close(&comm->closing_timer);
}

const struct comm_events lifecycle_events = {.address_known = on_address_known,
                                             .table_known = on_table_known,
                                             .connected = on_connected,
                                             .peer_leaves = connector_listen_for_parts,
                                             .drained = on_drained};
