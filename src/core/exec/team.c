#include "core/exec/team.h"

#include "base/handle.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    ABORT_REASON_BYTES = 200 /* gyre.h promises this many */
};

static const struct member *member_of(const struct team *team, int rank)
{
    return team->members && rank >= 0 && rank < team->size ? &team->members[rank] : NULL;
}

struct phrase team_who(const struct team *team, int rank)
{
    return member_describe(member_of(team, rank), rank);
}

struct phrase team_number(const struct team *team, int rank)
{
    return member_number(member_of(team, rank), rank);
}

gyre_status team_explain_timeout(const struct team *team, const struct record *record, int peer,
                                 struct error *error)
{
    if (peer == NO_PEER)
        return error_blame(error, GYRE_ERR_TIMEOUT, team->rank,
                           "%s on \"%s\" passed its deadline while %s was working on it",
                           record_name(record).text, team->name, team_who(team, team->rank).text);
    return error_blame(error, GYRE_ERR_TIMEOUT, peer,
                       "%s on \"%s\" passed its deadline at %s, waiting for %s",
                       record_name(record).text, team->name, team_number(team, team->rank).text,
                       team_who(team, peer).text);
}

gyre_status team_explain_departure(const struct team *team, const struct record *record, int peer,
                                   struct error *error)
{
    int leaver = atomic_load(&team->leavers[peer]);
    return error_blame(error, GYRE_ERR_CLOSED, leaver, "%s destroyed \"%s\" before finishing %s",
                       team_who(team, leaver).text, team->name, record_name(record).text);
}

gyre_status team_explain_length(const struct team *team, const struct record *record, int peer,
                                size_t sent, size_t expected, struct error *error)
{
    return error_blame(error, GYRE_ERR_MISMATCH, peer,
                       "ranks disagree on \"%s\": in %s, %s sends %zu bytes to %s, which "
                       "expects %zu",
                       team->name, record_name(record).text, team_who(team, peer).text, sent,
                       team_number(team, team->rank).text, expected);
}

gyre_status team_explain_truncation(const struct team *team, int peer, size_t length, size_t room,
                                    struct error *error)
{
    return error_blame(error, GYRE_ERR_TRUNCATED, peer,
                       "%s sent %zu bytes on \"%s\", but the receive at %s has room for %zu",
                       team_who(team, peer).text, length, team->name,
                       team_number(team, team->rank).text, room);
}

static void explain_mismatch(const struct team *team, const struct record *ours, int peer,
                             const struct record *theirs, struct error *error)
{
    error_blame(error, GYRE_ERR_MISMATCH, peer,
                "ranks disagree on \"%s\": %s called %s, but %s called %s", team->name,
                team_number(team, team->rank).text, record_describe(ours).text,
                team_who(team, peer).text, record_describe(theirs).text);
}

bool team_gpu_gave_up(const struct team *team, struct error *error)
{
    const struct gpu_signals *signals = team->signals;
    /* Pairs with the release in the kernels' give_up. */
    switch (signals ? __atomic_load_n(&signals->verdict, __ATOMIC_ACQUIRE) : VERDICT_NONE) {
    case VERDICT_NONE:
        return false;
    case VERDICT_MISMATCH:
        explain_mismatch(team, &signals->ours, signals->peer, &signals->theirs, error);
        return true;
    case VERDICT_TIMEOUT:
        team_explain_timeout(team, &signals->ours, signals->peer, error);
        return true;
    case VERDICT_DEPARTED:
        team_explain_departure(team, &signals->ours, signals->peer, error);
        return true;
    case VERDICT_LENGTH:
        team_explain_length(team, &signals->ours, signals->peer, signals->theirs.count,
                            signals->theirs.call, error);
        return true;
    case VERDICT_TRUNCATED:
        team_explain_truncation(team, signals->peer, signals->theirs.count, signals->theirs.call,
                                error);
        return true;
    case VERDICT_TAG:
        error_blame(error, GYRE_ERR_MISMATCH, signals->peer,
                    "the next GPU message from %s on \"%s\" has tag %d, but %s receives tag %d; "
                    "receive in the order of sending, or in one group",
                    team_who(team, signals->peer).text, team->name, (int)signals->theirs.count,
                    team_number(team, team->rank).text, (int)signals->theirs.call);
        return true;
    case VERDICT_CAPACITY:
        error_blame(error, GYRE_ERR_INVALID, team->rank,
                    "in %s on \"%s\", %s has in_counts[%d] = %d, but the capacity is %d",
                    record_name(&signals->ours).text, team->name, team_who(team, team->rank).text,
                    signals->peer, (int)signals->theirs.count, (int)signals->theirs.call);
        return true;
    case VERDICT_OVERLAP:
        error_blame(error, GYRE_ERR_USAGE, team->rank,
                    "two GPU collectives on \"%s\" ran at once at %s; two threads must not "
                    "issue its work at the same time",
                    team->name, team_who(team, team->rank).text);
        return true;
    case VERDICT_DETACHED:
        error_blame(error, GYRE_ERR_USAGE, team->rank,
                    "%s launched a graph while \"%s\" was suspended",
                    team_who(team, team->rank).text, team->name);
        if (team_has_failed(team))
            *error = team->cause;
        return true;
    default: /* it saw the abort word, which is set after the status */
        error_set(error, GYRE_ERR_ABORTED, "\"%s\" was aborted", team->name);
        if (team_has_failed(team))
            *error = team->cause;
        return true;
    }
}

gyre_status team_status(const struct team *team, struct error *error)
{
    gyre_status status = atomic_load(&team->status);
    if (status == GYRE_PENDING)
        return error_set(error, GYRE_PENDING, "\"%s\" is still being created", team->name);
    if (status != GYRE_OK) {
        *error = team->cause;
        return status;
    }
    if (!team_gpu_gave_up(team, error))
        return GYRE_OK;
    loop_wake(team->loop);
    return error->status;
}

void team_close_handle(struct team *team)
{
    handle_close(team->handle);
    team->handle = NULL;
}

void team_renumber(struct team *team, int rank, int size)
{
    pthread_mutex_lock(&team->lock);
    team->rank = rank;
    team->size = size;
    pthread_mutex_unlock(&team->lock);
}

/* For a thread that may race with team_renumber. The member is NULL where it may not look. */
static const struct member *own_member(struct team *team, int *rank)
{
    bool may_look = loop_is_current() || atomic_load(&team->opened);
    pthread_mutex_lock(&team->lock);
    *rank = team->rank;
    pthread_mutex_unlock(&team->lock);
    return may_look ? member_of(team, *rank) : NULL;
}

bool team_open(struct team *team)
{
    pthread_mutex_lock(&team->lock);
    bool works = !team_has_failed(team);
    if (works) {
        atomic_store(&team->opened, true);
        atomic_store(&team->status, GYRE_OK);
    }
    pthread_mutex_unlock(&team->lock);
    return works;
}

static void end(struct team *team, const struct error *cause, bool leaving)
{
    pthread_mutex_lock(&team->lock);
    bool first = !team_has_failed(team);
    if (first) {
        if (!team_gpu_gave_up(team, &team->cause)) {
            team->cause = *cause;
            team->left_cleanly = leaving && atomic_load(&team->opened);
        }
        atomic_store(&team->status, team->cause.status);
    }
    pthread_mutex_unlock(&team->lock);
    if (!first)
        return;
    if (team->signals)
        __atomic_store_n(&team->signals->abort, 1, __ATOMIC_SEQ_CST);
    team_hold(team);
    loop_post(team->loop, &team->failure, team->on_failure);
}

void team_fail(struct team *team, const struct error *cause)
{
    end(team, cause, false);
}

/* After the failure, so that whoever finds a stream released finds the status too. */
static void release_streams(struct team *team)
{
    if (team->signals)
        __atomic_store_n(&team->signals->hold, HOLD_OFF, __ATOMIC_SEQ_CST);
}

void team_leave(struct team *team)
{
    struct error cause;
    int rank;
    const struct member *self = own_member(team, &rank);
    error_blame(&cause, GYRE_ERR_CANCELLED, rank, "%s destroyed \"%s\"",
                member_number(self, rank).text, team->name);
    end(team, &cause, true);
    release_streams(team);
}

void team_blame(struct team *team, gyre_status status, int peer, const char *format, ...)
{
    char text[ERROR_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct error cause;
    error_blame(&cause, status, peer, "%s on \"%s\"", text, team->name);
    team_fail(team, &cause);
}

static void explain_own_act(struct team *team, gyre_status status, const char *what,
                            struct error *error)
{
    int rank;
    const struct member *self = own_member(team, &rank);
    error_blame(error, status, rank, "%s %s on \"%s\"", member_describe(self, rank).text, what,
                team->name);
}

void team_blame_self(struct team *team, gyre_status status, const char *what)
{
    struct error cause;
    explain_own_act(team, status, what, &cause);
    team_fail(team, &cause);
}

void team_abort(struct team *team, const char *reason)
{
    struct error cause;
    char line[ABORT_REASON_BYTES + 1];
    explain_own_act(team, GYRE_ERR_ABORTED, "called gyre_comm_abort", &cause);
    if (utf8_make_line(line, sizeof line, reason) > 0)
        error_blame(&cause, cause.status, cause.peer, "%s: %s", cause.text, line);
    team_fail(team, &cause);
    release_streams(team);
}

void team_fail_mismatch(struct team *team, const struct record *ours, int peer,
                        const struct record *theirs)
{
    struct error cause;
    explain_mismatch(team, ours, peer, theirs, &cause);
    team_fail(team, &cause);
}
