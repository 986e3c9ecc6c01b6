#include "core/diag/status.h"

#include "base/dtype.h"
#include "core/comm/tracing.h"
#include "core/rma/peer.h"

#include <stdio.h>

enum {
    LOGGED_OPERATIONS = 8
};

/* ---- What is pending ---- */

static bool find_collective(gyre_comm *comm, gyre_memory memory, struct entry *entry)
{
    const struct comm_state *cstate = &comm->cstate;
    struct op_desc desc;
    if (memory == GYRE_HOST)
        return coll_queue_peek(&comm->coll_queue, entry);
    if (!stall_find_on_gpu(cstate, &desc))
        return false;
    size_t bytes = desc.call & CALL_VARIED ? 0 : desc.count * dtype_bytes(op_desc_dtype(&desc));
    *entry = entry_for(&(struct call){.desc = desc, .bytes = bytes}, cstate->rank, cstate->size);
    entry->memory = GYRE_GPU;
    entry->timed = true;
    return true;
}

static void gather_collective(gyre_comm *comm, gyre_memory memory, struct status_collective *out)
{
    struct entry entry;
    if (!find_collective(comm, memory, &entry))
        return;
    recorder_spell_out(comm->cstate.recorder, &entry, ticks_instant(), &out->op);
    out->all_entered = true;
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (stall_is_absent(&comm->coll_queue, memory, entry.sequence, rank)) {
            rank_set_add(&out->awaited, rank);
            out->all_entered = false;
        }
    }
    if (out->all_entered && memory == GYRE_HOST)
        rank_set_add(&out->awaited, coll_queue_awaited(&comm->coll_queue));
}

static void add_message(const gyre_comm *comm, const struct entry *entry,
                        struct status_communicator *status)
{
    if (status->message_count < STATUS_MESSAGES)
        recorder_spell_out(comm->cstate.recorder, entry, ticks_instant(),
                           &status->messages[status->message_count]);
    status->message_count++;
}

static void add_requests(const gyre_comm *comm, const struct list *requests,
                         struct status_communicator *status)
{
    list_for_each (request, requests, gyre_request, task.node) {
        struct entry entry = {0};
        if (status->message_count < STATUS_MESSAGES) /* the others are only counted */
            entry = request_entry(request);
        add_message(comm, &entry, status);
    }
}

static void gather_messages(const gyre_comm *comm, struct status_communicator *status)
{
    const struct comm_state *cstate = &comm->cstate;
    add_requests(comm, &comm->msg_requests.queue.active, status);
    add_requests(comm, &comm->msg_requests.queue.fresh, status);
    add_requests(comm, &comm->rma.queue.active, status);
    list_for_each (rma_peer, &comm->rma.rma_peers, struct rma_peer, node)
        add_requests(comm, &rma_peer->origin.requests, status);
    for (int peer = 0; cstate->signals && peer < cstate->size && peer < GPU_MAX_COMM_RANKS;
         peer++) {
        for (int sending = 0; sending < 2; sending++) {
            uint64_t word =
                __atomic_load_n(&cstate->signals->stalled[peer][sending], __ATOMIC_SEQ_CST);
            struct entry entry = {
                .call = op_desc_call(sending ? KIND_SEND : KIND_RECEIVE, GYRE_U8, GYRE_SUM, peer),
                .sequence = word - 1,
                .memory = GYRE_GPU,
                .timed = true};
            if (word)
                add_message(comm, &entry, status);
        }
    }
}

bool status_ask(gyre_comm *comm)
{
    struct entry entry;
    if (comm->phase != PHASE_WORKING || comm->coll_queue.shm_coll ||
        !coll_queue_peek(&comm->coll_queue, &entry))
        return false;
    matcher_start_stall_query(&comm->matcher);
    return true;
}

/* ---- A communicator ---- */

static enum status_state state_of(const gyre_comm *comm)
{
    if (comm_state_has_failed(&comm->cstate))
        return comm->cstate.left_cleanly ? STATE_CLOSING : STATE_FAILED;
    if (comm->phase == PHASE_JOINING)
        return STATE_BOOTSTRAP;
    return comm->phase == PHASE_WORKING ? STATE_WORKING : STATE_FORMING;
}

static void count_peers(const gyre_comm *comm, struct status_communicator *status)
{
    for (int peer = 0; peer < comm->cstate.size; peer++) {
        if (peer == comm->cstate.rank)
            continue;
        status->peers[GYRE_HOST][tracing_path_to(comm, peer, GYRE_HOST)]++;
        if (comm->gpu_refusal.status == GYRE_OK)
            status->peers[GYRE_GPU][tracing_path_to(comm, peer, GYRE_GPU)]++;
    }
}

void status_gather(gyre_comm *comm, struct status_communicator *status)
{
    const struct comm_state *cstate = &comm->cstate;
    const struct trace_file *file = tracing_file_of(comm);
    bool is_numbered = cstate->members || !comm->renumbered;
    memset(status, 0, sizeof *status); /* padding too, as it leaves the process */
    (void)snprintf(status->name, sizeof status->name, "%s", cstate->name);
    status->token = cstate->members ? comm_state_token(cstate) : 0;
    status->rank = is_numbered ? cstate->rank : NO_PEER;
    status->size = cstate->size;
    status->state = (uint8_t)state_of(comm);
    status->has_gpu = cstate->gpu != NULL;
    status->culprit = NO_PEER;
    if (status->state == STATE_FAILED) {
        status->status = (uint8_t)cstate->cause.status;
        status->culprit = cstate->cause.peer;
        (void)snprintf(status->cause, sizeof status->cause, "%s", cstate->cause.text);
    }
    if (status->state == STATE_FORMING)
        status->lagging = comm_lagging(comm);
    for (gyre_memory memory = GYRE_HOST; memory <= GYRE_GPU; memory++) {
        recorder_count(cstate->recorder, memory, &status->counters[memory]);
        if (comm->phase == PHASE_WORKING)
            gather_collective(comm, memory, &status->collectives[memory]);
    }
    if (comm->phase == PHASE_WORKING) {
        gather_messages(comm, status);
        count_peers(comm, status);
    }
    status->recent_count =
        (uint32_t)recorder_recall(cstate->recorder, status->recent, STATUS_RECENT);
    if (file) {
        (void)snprintf(status->trace, sizeof status->trace, "%s", trace_file_path(file));
        status->trace_dropped = trace_file_dropped(file);
    }
}

/* ---- After a failure ---- */

static void log_pending(const struct comm_state *cstate, enum log_level level,
                        const struct trace_operation *op)
{
    log_write(level, "rank %d on \"%s\": %s was pending", cstate->rank, cstate->name,
              status_describe(op).text);
}

/* That gets one warning, however many communicators it ends. A peer that hangs needs more said. */
static bool has_peer_exited(const gyre_comm *comm)
{
    const struct error *cause = &comm->cstate.cause;
    return cause->status == GYRE_ERR_PEER_LOST && cause->peer >= 0 &&
           cause->peer < comm->cstate.size &&
           !liveness_is_overdue(&comm->peers[cause->peer].liveness);
}

void status_log_last_operations(gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    gyre_status cause = cstate->cause.status;
    bool was_asked_for =
        cause == GYRE_ERR_ABORTED || cause == GYRE_ERR_CANCELLED || cause == GYRE_ERR_CLOSED;
    enum log_level level = was_asked_for || has_peer_exited(comm) ? LOG_INFO : LOG_WARN;
    struct status_communicator status;
    gpu_completion_read_host_ring(&comm->gpu_completion);
    status_gather(comm, &status);
    uint64_t now = clock_now();
    for (size_t i = least(status.recent_count, LOGGED_OPERATIONS); i-- > 0;) {
        const struct trace_operation *op = &status.recent[i];
        log_write(level, "rank %d on \"%s\": %s by %s took %s and gave %s, %s before %s",
                  cstate->rank, cstate->name, status_describe(op).text, trace_path_name(op->path),
                  status_show_time(op->ended - op->started).text,
                  error_status_name((gyre_status)op->status),
                  status_show_time(clock_until(op->ended, now)).text, error_status_name(cause));
    }
    for (gyre_memory memory = GYRE_HOST; memory <= GYRE_GPU; memory++) {
        if (status.collectives[memory].op.kind)
            log_pending(cstate, level, &status.collectives[memory].op);
    }
    for (size_t i = 0; i < least(status.message_count, LOGGED_OPERATIONS); i++)
        log_pending(cstate, level, &status.messages[i]);
}
