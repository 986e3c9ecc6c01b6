#include "core/comm/setup_call.h"

#include "core/comm/paths/vote.h"
#include "core/op/region.h"

/* ---- The loop's thread ---- */

void setup_call_abandon(gyre_comm *comm)
{
    region_drop(comm->setup.buffer);
    comm->setup.buffer = NULL;
    atomic_store(&comm->setup.busy, false);
}

void setup_call_finish(gyre_comm *comm, const struct error *vote_error, const char *what)
{
    const struct comm_state *cstate = &comm->cstate;
    struct error error;
    bool failed = vote_error->status > GYRE_PENDING;
    if (failed)
        error_blame(&error, vote_error->status, vote_error->peer, "%s cannot %s \"%s\": %s",
                    comm_state_who(cstate, vote_error->peer).text, what, cstate->name,
                    vote_error->text);
    stage_close_memory(comm);
    loop_timer_stop(&comm->deadline_timer);
    setup_call_abandon(comm);
    app_work_finish_request(&comm->app_work, failed ? &error : NULL);
}

static void on_entered(const gyre_result *result, void *user)
{
    gyre_comm *comm = user;
    struct app_work app_work = comm->setup.app_work;
    if (result->status != GYRE_OK || comm_state_has_failed(&comm->cstate)) {
        struct error cause;
        if (result->status != GYRE_OK)
            error_blame(&cause, result->status, result->peer, "%s", result->message);
        setup_call_abandon(comm);
        app_work_finish_request(&app_work,
                                result->status != GYRE_OK ? &cause : &comm->cstate.cause);
        return;
    }
    comm->app_work = app_work;
    comm->deadline = comm->setup.deadline;
    comm_start_deadline(comm);
    vote_start(comm, comm->setup.stage_range, comm->setup.subject);
}

/* ---- In the call ---- */

gyre_status setup_call_claim(gyre_comm *comm, struct error *error)
{
    if (!atomic_exchange(&comm->setup.busy, true))
        return GYRE_OK;
    return error_set(error, GYRE_ERR_BUSY,
                     "another gyre_alloc, suspension or resumption on \"%s\" has yet to complete; "
                     "wait for it",
                     comm->cstate.name);
}

gyre_status setup_call_run(gyre_comm *comm, enum setup_name name,
                           const struct stage_range *stage_range, const gyre_opts *opts,
                           struct error *error)
{
    static const struct request_kind place_kind = {.binding = true};

    struct setup_call *call = &comm->setup;
    struct comm_state *cstate = &comm->cstate;
    const gyre_opts to_stages = {.callback = on_entered, .user = comm};
    gyre_request *entry = request_open(NULL, &place_kind, cstate, &to_stages, error);
    gyre_request stack,
        *request = entry ? request_open(&stack, &setup_kind, cstate, opts, error) : NULL;
    if (!request) {
        if (entry)
            request_drop(entry);
        setup_call_abandon(comm);
        return error->status;
    }
    call->stage_range = stage_range;
    call->app_work = (struct app_work){.request = request, .caller = pthread_self()};
    call->deadline = entry->deadline = comm_setup_deadline(comm, opts);
    entry->call.desc.call = op_desc_call(KIND_BARRIER, GYRE_U8, (gyre_op)name, 0) | CALL_SETUP;
    if (name == SETUP_SUSPEND)
        atomic_store(&call->suspended, true);
    gpu_sweep();
    request_accept(request, opts);
    coll_queue_submit(&comm->coll_queue, entry);
    return request_conclude(request, &stack, error);
}
