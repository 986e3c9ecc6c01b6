#include "core/comm/suspend.h"

#include "core/comm/paths/vote.h"
#include "core/comm/setup_call.h"

#define DRAIN_PAUSE (200 * MICROSECOND)

/* ---- Suspending ---- */

static void look_at_kernels(gyre_comm *comm)
{
    comm->setup.drained = gpu_is_idle(comm->cstate.gpu);
    if (!comm->setup.drained)
        nanosleep(&(struct timespec){.tv_nsec = DRAIN_PAUSE}, NULL);
}

/* A look at a time, as the same thread may have other ranks to attend to. */
static void on_looked(gyre_comm *comm)
{
    if (comm->setup.drained)
        vote_end_wait(comm);
    else
        comm_send_app_work(comm, look_at_kernels, on_looked);
}

static bool drain(gyre_comm *comm)
{
    comm_send_app_work(comm, look_at_kernels, on_looked);
    return true;
}

static gyre_status save(gyre_comm *comm, struct error *error)
{
    gpu_completion_fetch_timings(&comm->gpu_completion);
    return gpu_save(comm->cstate.gpu, error);
}

/* The last stage of either call: its outcome, or the way back. */
static gyre_status settle(gyre_comm *comm, bool suspended, struct error *error)
{
    if (suspended)
        gpu_unmap(comm->cstate.gpu);
    return suspended ? GYRE_OK : gpu_reopen(comm->cstate.gpu, error);
}

static gyre_status unmap(gyre_comm *comm, struct error *error)
{
    return settle(comm, stages_passed(comm), error);
}

static const struct stage suspend_stages[] = {
    {.wait = drain},
    {.app_work = save},
    {HELD_ALWAYS, .app_work = unmap},
};

/* ---- Resuming ---- */

static bool has_peer_memory(const gyre_comm *comm)
{
    const struct gpu_geometry *geometry = &comm->cstate.geometry;
    return geometry->link != GPU_LINK_HOST && geometry->fifo_ranks > 1;
}

static gyre_status restore(gyre_comm *comm, struct error *error)
{
    return gpu_restore(comm->cstate.gpu, &comm->agreement.window, &comm->agreement.region, error);
}

static gyre_status export_memory(gyre_comm *comm, struct error *error)
{
    return has_peer_memory(comm) ? stage_export(comm, error) : GYRE_OK;
}

/* Even if some rank has no region, so that the others' do not stay behind in their sockets. */
static gyre_status import(gyre_comm *comm, struct error *error)
{
    return has_peer_memory(comm) ? stage_import_all(comm, error) : GYRE_OK;
}

static gyre_status attach(gyre_comm *comm, struct error *error)
{
    bool attaches = has_peer_memory(comm) && stages_passed(comm);
    return attaches ? stage_attach_all(comm, error) : GYRE_OK;
}

static gyre_status reopen(gyre_comm *comm, struct error *error)
{
    return settle(comm, !stages_passed(comm), error);
}

static const struct stage resume_stages[] = {
    {.app_work = restore, .after = export_memory},
    {HELD_ALWAYS, .before = import, .app_work = attach},
    {HELD_ALWAYS, .app_work = reopen},
};

/* ---- Both ---- */

static void conclude(gyre_comm *comm)
{
    const struct vote_result *result = &comm->agreement.result;
    const struct error *last = &result->last;
    const bool suspends = comm->agreement.range.stages == suspend_stages;
    const bool done = result->passed >= comm->agreement.range.count - 1;
    /* After that the ranks would differ. One that has left since differs from nobody. */
    if (last->status != GYRE_OK && last->status != GYRE_ERR_CLOSED) {
        comm_fail_setup(comm, last);
        return;
    }
    atomic_store(&comm->setup.suspended, suspends == done);
    setup_call_finish(comm, done ? &(struct error){.status = GYRE_OK} : &result->first,
                      suspends ? "suspend" : "resume");
}

gyre_status comm_set_suspended(gyre_comm *comm, bool suspends, const gyre_opts *opts,
                               struct error *error)
{
    static const struct stage_range suspending = {suspend_stages, COUNT_OF(suspend_stages),
                                                  conclude};
    static const struct stage_range resuming = {resume_stages, COUNT_OF(resume_stages), conclude};

    if (setup_call_claim(comm, error) != GYRE_OK)
        return error->status;
    if (atomic_load(&comm->setup.suspended) == suspends) {
        setup_call_abandon(comm);
        return error_set(error, GYRE_ERR_USAGE, "\"%s\" is %s", comm->cstate.name,
                         suspends ? "suspended already" : "not suspended");
    }
    comm->setup.subject = 0;
    return suspends ? setup_call_run(comm, SETUP_SUSPEND, &suspending, opts, error)
                    : setup_call_run(comm, SETUP_RESUME, &resuming, opts, error);
}
