/* Set-up calls that all ranks make on a working communicator, one at a time. Each first takes its
 * place among the host collectives, where a rank that has called something else shows as a
 * mismatch. Then it runs its stages. */
#include "core/comm/stage.h"
#include "core/exec/buffer.h"

/* ---- The loop's thread ---- */

void setup_call_abandon(gyre_comm *comm)
{
    buffer_drop(comm->setup.buffer);
    comm->setup.buffer = NULL;
    atomic_store(&comm->setup.busy, false);
}

void setup_call_finish(gyre_comm *comm, const struct error *objection, const char *what)
{
    const struct team *team = &comm->team;
    struct error error;
    bool failed = objection->status > GYRE_PENDING;
    if (failed)
        error_blame(&error, objection->status, objection->peer, "%s cannot %s \"%s\": %s",
                    team_who(team, objection->peer).text, what, team->name, objection->text);
    stage_close_regions(comm);
    loop_timer_stop(&comm->deadline_timer);
    setup_call_abandon(comm);
    errand_finish_request(&comm->errand, failed ? &error : NULL);
}

static void on_entered(const gyre_result *result, void *user)
{
    gyre_comm *comm = user;
    struct errand errand = comm->setup.errand;
    if (result->status != GYRE_OK || team_has_failed(&comm->team)) {
        struct error cause;
        if (result->status != GYRE_OK)
            error_blame(&cause, result->status, result->peer, "%s", result->message);
        setup_call_abandon(comm);
        errand_finish_request(&errand, result->status != GYRE_OK ? &cause : &comm->team.cause);
        return;
    }
    comm->errand = errand;
    comm->deadline = comm->setup.deadline;
    comm_start_deadline(comm);
    agree_start(comm, comm->setup.agenda, comm->setup.subject);
}

/* ---- In the call ---- */

gyre_status setup_call_claim(gyre_comm *comm, struct error *error)
{
    if (!atomic_exchange(&comm->setup.busy, true))
        return GYRE_OK;
    return error_set(error, GYRE_ERR_BUSY,
                     "another gyre_alloc, suspension or resumption on \"%s\" has yet to complete; "
                     "wait for it",
                     comm->team.name);
}

gyre_status setup_call_run(gyre_comm *comm, enum setup_name name, const struct agenda *agenda,
                           const gyre_opts *opts, struct error *error)
{
    static const struct request_kind place_kind = {.binding = true};

    struct setup_call *call = &comm->setup;
    struct team *team = &comm->team;
    const gyre_opts to_stages = {.callback = on_entered, .user = comm};
    gyre_request *entry = request_open(NULL, &place_kind, team, &to_stages, error);
    gyre_request stack,
        *request = entry ? request_open(&stack, &setup_kind, team, opts, error) : NULL;
    if (!request) {
        if (entry)
            request_drop(entry);
        setup_call_abandon(comm);
        return error->status;
    }
    call->agenda = agenda;
    call->errand = (struct errand){.request = request, .caller = pthread_self()};
    call->deadline = entry->deadline =
        deadline_after(team->loop, opts_timeout(opts, team->config->create_timeout));
    entry->call.record.call = record_call(KIND_BARRIER, GYRE_U8, (gyre_op)name, 0) | CALL_SETUP;
    if (name == SETUP_SUSPEND)
        atomic_store(&call->suspended, true);
    gpu_sweep();
    request_accept(request, opts);
    lane_submit(&comm->lane, entry);
    return request_conclude(request, &stack, error);
}
