#include "core/comm/status.h"

#include "base/dtype.h"
#include "core/comm/comm.h"
#include "core/exec/berth.h"

#include <stdio.h>

enum {
    LOGGED_OPERATIONS = 8
};

/* ---- What is pending ---- */

static bool find_collective(gyre_comm *comm, gyre_memory memory, struct entry *entry)
{
    const struct team *team = &comm->team;
    struct record record;
    if (memory == GYRE_HOST)
        return lane_peek(&comm->lane, entry);
    if (!holdup_find_on_gpu(team, &record))
        return false;
    size_t bytes =
        record.call & CALL_VARIED ? 0 : record.count * dtype_bytes(record_dtype(&record));
    *entry = entry_for(&(struct call){.record = record, .bytes = bytes}, team->rank, team->size);
    entry->memory = GYRE_GPU;
    entry->timed = true;
    return true;
}

static void gather_collective(gyre_comm *comm, gyre_memory memory, struct status_collective *out)
{
    struct entry entry;
    if (!find_collective(comm, memory, &entry))
        return;
    recorder_spell_out(comm->team.recorder, &entry, ticks_instant(), &out->op);
    out->all_entered = true;
    for (int rank = 0; rank < comm->team.size; rank++) {
        if (holdup_is_absent(&comm->lane, memory, entry.sequence, rank)) {
            status_add_rank(&out->awaited, rank);
            out->all_entered = false;
        }
    }
    if (out->all_entered && memory == GYRE_HOST)
        status_add_rank(&out->awaited, lane_awaited(&comm->lane));
}

static void add_message(const gyre_comm *comm, const struct entry *entry,
                        struct status_communicator *status)
{
    if (status->message_count < STATUS_MESSAGES)
        recorder_spell_out(comm->team.recorder, entry, ticks_instant(),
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
    const struct team *team = &comm->team;
    add_requests(comm, &comm->post.requests, status);
    add_requests(comm, &comm->post.fresh, status);
    add_requests(comm, &comm->dock.notifying, status);
    list_for_each (berth, &comm->dock.berths, struct berth, node)
        add_requests(comm, &berth->asker.requests, status);
    for (int peer = 0; team->signals && peer < team->size && peer < GPU_MAX_RANKS; peer++) {
        for (int sending = 0; sending < 2; sending++) {
            uint64_t word =
                __atomic_load_n(&team->signals->stalled[peer][sending], __ATOMIC_SEQ_CST);
            struct entry entry = {
                .call = record_call(sending ? KIND_SEND : KIND_RECEIVE, GYRE_U8, GYRE_SUM, peer),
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
    if (comm->phase != PHASE_WORKING || comm->lane.board || !lane_peek(&comm->lane, &entry))
        return false;
    holdup_ask(&comm->lane);
    return true;
}

/* ---- A communicator ---- */

static enum status_state state_of(const gyre_comm *comm)
{
    if (team_has_failed(&comm->team))
        return comm->team.left_cleanly ? STATE_CLOSING : STATE_FAILED;
    if (comm->phase == PHASE_JOINING)
        return STATE_MEETING;
    return comm->phase == PHASE_WORKING ? STATE_WORKING : STATE_FORMING;
}

void status_gather(gyre_comm *comm, struct status_communicator *status)
{
    const struct team *team = &comm->team;
    const struct trace_file *file = tracing_file_of(comm);
    bool is_numbered = team->members || !comm->renumbered;
    memset(status, 0, sizeof *status); /* padding too, as it leaves the process */
    (void)snprintf(status->name, sizeof status->name, "%s", team->name);
    status->token = team->members ? team_token(team) : 0;
    status->rank = is_numbered ? team->rank : NO_PEER;
    status->size = team->size;
    status->state = (uint8_t)state_of(comm);
    status->has_gpu = team->gpu != NULL;
    status->culprit = NO_PEER;
    if (status->state == STATE_FAILED) {
        status->status = (uint8_t)team->cause.status;
        status->culprit = team->cause.peer;
        (void)snprintf(status->cause, sizeof status->cause, "%s", team->cause.text);
    }
    for (int rank = 0; status->state == STATE_FORMING && rank < team->size; rank++) {
        if (comm_is_lagging(comm, rank))
            status_add_rank(&status->lagging, rank);
    }
    for (gyre_memory memory = GYRE_HOST; memory <= GYRE_GPU; memory++) {
        recorder_count(team->recorder, memory, &status->counters[memory]);
        if (comm->phase == PHASE_WORKING)
            gather_collective(comm, memory, &status->collectives[memory]);
    }
    if (comm->phase == PHASE_WORKING)
        gather_messages(comm, status);
    status->recent_count = (uint32_t)recorder_recall(team->recorder, status->recent, STATUS_RECENT);
    if (file) {
        (void)snprintf(status->trace, sizeof status->trace, "%s", trace_file_path(file));
        status->trace_dropped = trace_file_dropped(file);
    }
}

/* ---- After a failure ---- */

static void log_pending(const struct team *team, enum log_level level,
                        const struct trace_operation *op)
{
    log_write(level, "rank %d on \"%s\": %s was pending", team->rank, team->name,
              status_describe(op).text);
}

/* That gets one warning, however many communicators it ends. A peer that hangs needs more said. */
static bool has_peer_exited(const gyre_comm *comm)
{
    const struct error *cause = &comm->team.cause;
    return cause->status == GYRE_ERR_PEER_LOST && cause->peer >= 0 &&
           cause->peer < comm->team.size &&
           !liveness_is_overdue(&comm->peers[cause->peer].liveness);
}

void status_log_last_operations(gyre_comm *comm)
{
    const struct team *team = &comm->team;
    gyre_status cause = team->cause.status;
    bool was_asked_for =
        cause == GYRE_ERR_ABORTED || cause == GYRE_ERR_CANCELLED || cause == GYRE_ERR_CLOSED;
    enum log_level level = was_asked_for || has_peer_exited(comm) ? LOG_INFO : LOG_WARN;
    struct status_communicator status;
    vigil_read_logbook(&comm->vigil);
    status_gather(comm, &status);
    uint64_t now = clock_now();
    for (size_t i = least(status.recent_count, LOGGED_OPERATIONS); i-- > 0;) {
        const struct trace_operation *op = &status.recent[i];
        log_write(level, "rank %d on \"%s\": %s by %s took %s and gave %s, %s before %s",
                  team->rank, team->name, status_describe(op).text, trace_path_name(op->path),
                  status_show_time(op->ended - op->started).text,
                  error_status_name((gyre_status)op->status),
                  status_show_time(clock_until(op->ended, now)).text, error_status_name(cause));
    }
    for (gyre_memory memory = GYRE_HOST; memory <= GYRE_GPU; memory++) {
        if (status.collectives[memory].op.kind)
            log_pending(team, level, &status.collectives[memory].op);
    }
    for (size_t i = 0; i < least(status.message_count, LOGGED_OPERATIONS); i++)
        log_pending(team, level, &status.messages[i]);
}
