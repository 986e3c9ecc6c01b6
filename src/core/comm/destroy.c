#include "core/comm/destroy.h"

#include "base/wait.h"
#include "core/comm/goodbye.h"
#include "core/comm/lifecycle.h"
#include "core/comm/paths/paths.h"
#include "core/comm/tracing.h"

#include <stdlib.h>

#define DESTROY_TIMEOUT SECOND

void comm_destroy(gyre_comm *comm)
{
    struct runtime *runtime = comm->runtime;
    bool completes_trace = runtime->tracer && !loop_is_current();
    goodbye_begin(comm);
    comm_state_leave(&comm->cstate);
    if (completes_trace) /* gyre_finalize must wait for that */
        atomic_fetch_add(&runtime->open, 1);
    atomic_fetch_sub(&runtime->handles, 1);
    comm_state_hold(&comm->cstate); /* the handle's own hold passes to the loop */
    loop_post(comm->cstate.loop, &comm->destroying, lifecycle_on_destroyed);

    if (!loop_is_current())
        goodbye_await(comm);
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
        paths_sweep();
        if (comm->cstate.gpu && atomic_load(&comm->closed))
            gpu_close(comm->cstate.gpu, deadline);
    }
    comm_state_drop(&comm->cstate);
    if (!loop_is_current())
        gpu_sweep();
}

void comm_free(struct comm_state *cstate)
{
    gyre_comm *comm = container_of(cstate, gyre_comm, cstate);
    comm_state_close_handle(cstate);
    gpu_completion_free(&comm->gpu_completion);
    if (cstate->gpu)
        gpu_retire(cstate->gpu);
    matcher_free(&comm->matcher);
    recorder_drop(cstate->recorder);
    free(comm->lineage->parent_ranks);
    layout_free(&cstate->layout);
    pthread_mutex_destroy(&cstate->lock);
    free(cstate->members);
    free(cstate->conns);
    free(cstate->contacts);
    free((void *)cstate->leavers);
    paths_free(comm);
    free(comm->peers);
    free(comm);
}
