#include "core/op/comm_state.h"

#include "base/handle.h"
#include "base/utf8.h"

enum {
    ABORT_REASON_BYTES = 200 /* gyre.h promises this many */
};

static const struct member *member_of(const struct comm_state *cstate, int rank)
{
    return cstate->members && rank >= 0 && rank < cstate->size ? &cstate->members[rank] : NULL;
}

struct phrase comm_state_who(const struct comm_state *cstate, int rank)
{
    return member_describe(member_of(cstate, rank), rank);
}

struct phrase comm_state_number(const struct comm_state *cstate, int rank)
{
    return member_number(member_of(cstate, rank), rank);
}

static gyre_status explain_timeout(const struct comm_state *cstate, const struct op_desc *desc,
                                   int peer, struct error *error)
{
    if (peer == NO_PEER)
        return error_blame(error, GYRE_ERR_TIMEOUT, cstate->rank,
                           "%s on \"%s\" passed its deadline while %s was working on it",
                           op_desc_name(desc).text, cstate->name,
                           comm_state_who(cstate, cstate->rank).text);
    return error_blame(
        error, GYRE_ERR_TIMEOUT, peer, "%s on \"%s\" passed its deadline at %s, waiting for %s",
        op_desc_name(desc).text, cstate->name, comm_state_number(cstate, cstate->rank).text,
        comm_state_who(cstate, peer).text);
}

gyre_status comm_state_explain_departure(const struct comm_state *cstate,
                                         const struct op_desc *desc, int peer, struct error *error)
{
    int leaver = atomic_load(&cstate->leavers[peer]);
    return error_blame(error, GYRE_ERR_CLOSED, leaver, "%s destroyed \"%s\" before finishing %s",
                       comm_state_who(cstate, leaver).text, cstate->name, op_desc_name(desc).text);
}

gyre_status comm_state_explain_length(const struct comm_state *cstate, const struct op_desc *desc,
                                      int peer, size_t sent, size_t expected, struct error *error)
{
    return error_blame(error, GYRE_ERR_MISMATCH, peer,
                       "ranks disagree on \"%s\": in %s, %s sends %zu bytes to %s, which "
                       "expects %zu",
                       cstate->name, op_desc_name(desc).text, comm_state_who(cstate, peer).text,
                       sent, comm_state_number(cstate, cstate->rank).text, expected);
}

gyre_status comm_state_explain_truncation(const struct comm_state *cstate, int peer, size_t length,
                                          size_t room, struct error *error)
{
    return error_blame(error, GYRE_ERR_TRUNCATED, peer,
                       "%s sent %zu bytes on \"%s\", but the receive at %s has room for %zu",
                       comm_state_who(cstate, peer).text, length, cstate->name,
                       comm_state_number(cstate, cstate->rank).text, room);
}

gyre_status comm_state_explain_moe_fault(const struct comm_state *cstate,
                                         const struct op_desc *desc, struct moe_fault fault,
                                         struct error *error)
{
    return error_blame(error, moe_fault_status(fault), cstate->rank, "in %s on \"%s\", at %s %s",
                       op_desc_name(desc).text, cstate->name,
                       comm_state_who(cstate, cstate->rank).text, moe_fault_describe(fault).text);
}

static void explain_mismatch(const struct comm_state *cstate, const struct op_desc *ours, int peer,
                             const struct op_desc *theirs, struct error *error)
{
    error_blame(error, GYRE_ERR_MISMATCH, peer,
                "ranks disagree on \"%s\": %s called %s, but %s called %s", cstate->name,
                comm_state_number(cstate, cstate->rank).text, op_desc_describe(ours).text,
                comm_state_who(cstate, peer).text, op_desc_describe(theirs).text);
}

bool comm_state_gpu_gave_up(const struct comm_state *cstate, struct error *error)
{
    const struct gpu_signals *signals = cstate->signals;
    /* Pairs with the release in the kernels' give_up. */
    switch (signals ? __atomic_load_n(&signals->abort_reason, __ATOMIC_ACQUIRE)
                    : ABORT_REASON_NONE) {
    case ABORT_REASON_NONE:
        return false;
    case ABORT_REASON_MISMATCH:
        explain_mismatch(cstate, &signals->ours, signals->peer, &signals->theirs, error);
        return true;
    case ABORT_REASON_TIMEOUT:
        explain_timeout(cstate, &signals->ours, signals->peer, error);
        return true;
    case ABORT_REASON_DEPARTED:
        comm_state_explain_departure(cstate, &signals->ours, signals->peer, error);
        return true;
    case ABORT_REASON_LENGTH:
        comm_state_explain_length(cstate, &signals->ours, signals->peer, signals->theirs.count,
                                  signals->theirs.call, error);
        return true;
    case ABORT_REASON_TRUNCATED:
        comm_state_explain_truncation(cstate, signals->peer, signals->theirs.count,
                                      signals->theirs.call, error);
        return true;
    case ABORT_REASON_TAG:
        error_blame(error, GYRE_ERR_MISMATCH, signals->peer,
                    "the next GPU message from %s on \"%s\" has tag %d, but %s receives tag %d; "
                    "receive in the order of sending, or in one group",
                    comm_state_who(cstate, signals->peer).text, cstate->name,
                    (int)signals->theirs.count, comm_state_number(cstate, cstate->rank).text,
                    (int)signals->theirs.call);
        return true;
    case ABORT_REASON_CAPACITY:
        error_blame(error, GYRE_ERR_INVALID, cstate->rank,
                    "in %s on \"%s\", %s has in_counts[%d] = %d, but the capacity is %d",
                    op_desc_name(&signals->ours).text, cstate->name,
                    comm_state_who(cstate, cstate->rank).text, signals->peer,
                    (int)signals->theirs.count, (int)signals->theirs.call);
        return true;
    case ABORT_REASON_MOE:
        comm_state_explain_moe_fault(
            cstate, &signals->ours,
            (struct moe_fault){(enum moe_fault_kind)(signals->theirs.call >> 32),
                               (uint32_t)signals->theirs.call, (int64_t)signals->theirs.count},
            error);
        return true;
    case ABORT_REASON_OVERLAP:
        error_blame(error, GYRE_ERR_USAGE, cstate->rank,
                    "two GPU collectives on \"%s\" ran at once at %s; two threads must not "
                    "issue its work at the same time",
                    cstate->name, comm_state_who(cstate, cstate->rank).text);
        return true;
    case ABORT_REASON_FREED_INPUT:
        error_blame(error, GYRE_ERR_USAGE, signals->peer,
                    "%s freed or changed an input that an operation on \"%s\" still needed; a "
                    "graph's buffers must stay allocated for as long as it is launched",
                    comm_state_who(cstate, signals->peer).text, cstate->name);
        return true;
    case ABORT_REASON_DETACHED:
        error_blame(error, GYRE_ERR_USAGE, cstate->rank,
                    "%s launched a graph while \"%s\" was suspended",
                    comm_state_who(cstate, cstate->rank).text, cstate->name);
        break;
    default: /* it saw the abort word, which is set after the status */
        error_set(error, GYRE_ERR_ABORTED, "\"%s\" was aborted", cstate->name);
    }
    if (comm_state_has_failed(cstate))
        *error = cstate->cause;
    return true;
}

gyre_status comm_state_status(const struct comm_state *cstate, struct error *error)
{
    gyre_status status = atomic_load(&cstate->status);
    if (status == GYRE_PENDING)
        return error_set(error, GYRE_PENDING, "\"%s\" is still being created", cstate->name);
    if (status != GYRE_OK) {
        *error = cstate->cause;
        return status;
    }
    if (!comm_state_gpu_gave_up(cstate, error))
        return GYRE_OK;
    loop_wake(cstate->loop);
    return error->status;
}

void comm_state_close_handle(struct comm_state *cstate)
{
    handle_close(cstate->handle);
    cstate->handle = NULL;
}

void comm_state_renumber(struct comm_state *cstate, int rank, int size)
{
    pthread_mutex_lock(&cstate->lock);
    cstate->rank = rank;
    cstate->size = size;
    pthread_mutex_unlock(&cstate->lock);
}

/* For a thread that may race with comm_state_renumber. The member is NULL where it may not look. */
static const struct member *own_member(struct comm_state *cstate, int *rank)
{
    bool may_look = loop_is_current() || atomic_load(&cstate->opened);
    pthread_mutex_lock(&cstate->lock);
    *rank = cstate->rank;
    pthread_mutex_unlock(&cstate->lock);
    return may_look ? member_of(cstate, *rank) : NULL;
}

bool comm_state_open(struct comm_state *cstate)
{
    pthread_mutex_lock(&cstate->lock);
    bool works = !comm_state_has_failed(cstate);
    if (works) {
        atomic_store(&cstate->opened, true);
        atomic_store(&cstate->status, GYRE_OK);
    }
    pthread_mutex_unlock(&cstate->lock);
    return works;
}

static void end(struct comm_state *cstate, const struct error *cause, bool leaving)
{
    pthread_mutex_lock(&cstate->lock);
    bool first = !comm_state_has_failed(cstate);
    if (first) {
        if (!comm_state_gpu_gave_up(cstate, &cstate->cause)) {
            cstate->cause = *cause;
            cstate->left_cleanly = leaving && atomic_load(&cstate->opened);
        }
        atomic_store(&cstate->status, cstate->cause.status);
    }
    pthread_mutex_unlock(&cstate->lock);
    if (!first)
        return;
    if (cstate->signals)
        __atomic_store_n(&cstate->signals->abort, 1, __ATOMIC_SEQ_CST);
    comm_state_hold(cstate);
    loop_post(cstate->loop, &cstate->failure, cstate->on_failure);
}

void comm_state_fail(struct comm_state *cstate, const struct error *cause)
{
    end(cstate, cause, false);
}

/* After the failure, so that whoever finds a stream released finds the status too. */
static void release_streams(struct comm_state *cstate)
{
    if (cstate->signals)
        __atomic_store_n(&cstate->signals->hold, HOLD_OFF, __ATOMIC_SEQ_CST);
}

void comm_state_leave(struct comm_state *cstate)
{
    struct error cause;
    int rank;
    const struct member *self = own_member(cstate, &rank);
    error_blame(&cause, GYRE_ERR_CANCELLED, rank, "%s destroyed \"%s\"",
                member_number(self, rank).text, cstate->name);
    end(cstate, &cause, true);
    release_streams(cstate);
}

void comm_state_blame(struct comm_state *cstate, gyre_status status, int peer, const char *format,
                      ...)
{
    char text[ERROR_TEXT_BYTES];
    FORMAT_INTO(text, format);
    struct error cause;
    error_blame(&cause, status, peer, "%s on \"%s\"", text, cstate->name);
    comm_state_fail(cstate, &cause);
}

void comm_state_blame_self(struct comm_state *cstate, gyre_status status, const char *what)
{
    int rank;
    const struct member *self = own_member(cstate, &rank);
    comm_state_blame(cstate, status, rank, "%s %s", member_describe(self, rank).text, what);
}

void comm_state_abort(struct comm_state *cstate, const char *reason)
{
    struct error cause;
    char line[ABORT_REASON_BYTES + 1];
    int rank;
    const struct member *self = own_member(cstate, &rank);
    const char *colon = utf8_make_line(line, sizeof line, reason) > 0 ? ": " : "";
    error_blame(&cause, GYRE_ERR_ABORTED, rank, "%s called gyre_comm_abort on \"%s\"%s%s",
                member_describe(self, rank).text, cstate->name, colon, line);
    comm_state_fail(cstate, &cause);
    release_streams(cstate);
}

void comm_state_fail_mismatch(struct comm_state *cstate, const struct op_desc *ours, int peer,
                              const struct op_desc *theirs)
{
    struct error cause;
    explain_mismatch(cstate, ours, peer, theirs, &cause);
    comm_state_fail(cstate, &cause);
}

void comm_state_fail_timeout(struct comm_state *cstate, const struct op_desc *desc, int peer)
{
    struct error cause;
    explain_timeout(cstate, desc, peer, &cause);
    comm_state_fail(cstate, &cause);
}
