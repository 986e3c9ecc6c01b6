#include "nccl/comm.h"

#include "nccl/driver.h"
#include "nccl/reclaimer.h"
#include "nccl/runtime.h"
#include "nccl/thread.h"

#include <stdio.h>
#include <stdlib.h>

static struct handle_table communicators; /* those that have not ended, each with a hold */

static ncclResult_t check_config(const char *function, const ncclConfig_t *config)
{
    if (!IS_INITIALIZED(config, blocking))
        return fail_invalid(function, "start the config from NCCL_CONFIG_INITIALIZER");
    if (config->blocking != NCCL_CONFIG_UNDEF_INT && config->blocking != 0 && config->blocking != 1)
        return fail_invalid(function, "config.blocking is %d, not 0 or 1", config->blocking);
    return ncclSuccess;
}

ncclResult_t comm_open(const char *function, const struct comm *parent, const ncclConfig_t *config,
                       struct comm **opened)
{
    if (config && check_config(function, config) != ncclSuccess)
        return ncclInvalidArgument;
    struct comm made = {.phase = FORMING, .holds = 2};
    made.blocking = config ? config->blocking != 0 : !parent || parent->blocking;
    if (config && HAS_FIELD(config, maxCTAs) && config->maxCTAs > 0)
        made.max_blocks = config->maxCTAs < 2 ? 2 : config->maxCTAs;
    if (config && HAS_FIELD(config, commName) && config->commName)
        (void)snprintf(made.name, sizeof made.name, "%s", config->commName);

    ncclResult_t result = runtime_hold(function);
    if (result != ncclSuccess)
        return result;
    if (parent) {
        made.device = parent->device;
        made.context = parent->context;
    } else {
        result = driver_current_device(function, &made.device, &made.context);
    }
    if (result == ncclSuccess && !(*opened = handle_add(&communicators, &made.handle, sizeof made)))
        result = fail_no_memory(function);
    if (result != ncclSuccess)
        runtime_drop();
    else
        reclaimer_hold();
    return result;
}

ncclResult_t comm_report_failure(const struct comm *comm)
{
    lock_take();
    struct failure failure = comm->failure;
    lock_give();
    return failure.result == ncclSuccess ? ncclSuccess : report(&failure);
}

static ncclResult_t refuse(const char *function, const struct comm *comm, enum phase phase)
{
    switch (phase) {
    case FORMING:
        return fail_invalid(function,
                            "the communicator is still forming; end the group, and wait until "
                            "ncclCommGetAsyncError gives ncclSuccess");
    case UNFORMED:
        return comm_report_failure(comm);
    case FINALIZED:
        return fail(ncclInvalidUsage, function, "the communicator was finalized");
    case REVOKED:
        return fail(ncclInvalidUsage, function, "the communicator was revoked; split or shrink it");
    default:
        return fail(ncclInvalidUsage, function, "the process is exiting");
    }
}

struct comm *comm_try_hold(ncclComm_t handle)
{
    lock_take();
    struct comm *comm = handle_find(&communicators, handle);
    if (comm)
        comm->holds++;
    lock_give();
    return comm;
}

ncclResult_t comm_hold(const char *function, ncclComm_t handle, enum phase phases,
                       struct comm **held)
{
    if (!handle)
        return fail_null(function, "comm");
    struct comm *comm = comm_try_hold(handle);
    if (!comm)
        return fail_invalid(function, "%p is not a communicator of this library, or was destroyed",
                            (void *)handle);
    enum phase phase = comm->phase;
    if (phase & phases) {
        *held = comm;
        return ncclSuccess;
    }
    ncclResult_t result = refuse(function, comm, phase);
    comm_drop(comm);
    return result == ncclSuccess ? ncclInternalError : result;
}

static void release_registration(void *registration)
{
    gyre_deregister(((struct registration *)registration)->region, NULL);
    free(registration);
}

static void release(struct comm *comm)
{
    handle_clear(&comm->registrations, release_registration);
    handle_clear(&comm->scalings, free);
    gyre_comm_destroy(comm->core);
    free(comm);
    reclaimer_drop();
    runtime_drop();
}

void comm_drop(struct comm *comm)
{
    lock_take();
    bool last = --comm->holds == 0;
    lock_give();
    if (last)
        release(comm);
}

/* In one step, so that an application that sees the end and destroys either has the last hold. */
void comm_settle(struct comm *comm, enum phase phase, struct comm *parent)
{
    lock_take();
    if (comm)
        comm->phase = phase;
    if (parent)
        parent->formations--;
    bool comm_is_over = comm && --comm->holds == 0;
    bool parent_is_over = parent && --parent->holds == 0;
    lock_give();
    if (comm_is_over)
        release(comm);
    if (parent_is_over)
        release(parent);
}

bool comm_stop_working(struct comm *comm, enum phase next)
{
    enum phase expected = WORKING;
    return atomic_compare_exchange_strong(&comm->phase, &expected, next);
}

void comm_revoke(struct comm *comm)
{
    comm_stop_working(comm, REVOKED); /* first, so that no watchdog takes the abort for a failure */
    gyre_comm_abort_with(comm->core, "the communicator was revoked");
}

/* Returns whether another holds it. None can begin to from now on. */
static bool remove_from_table(struct comm *comm)
{
    bool was_listed = handle_take(&communicators, comm->handle.value);
    lock_take();
    comm->holds -= was_listed;
    bool shared = comm->holds > 1;
    lock_give();
    return shared;
}

void comm_end(struct comm *comm)
{
    remove_from_table(comm);
    comm->ended = true;
}

/* As in NCCL, peers still finish what this rank has done its part of. So it is Gyre's destroy, and
 * Gyre's abort only where another thread may be waiting in a call. */
ncclResult_t comm_abort(const char *function, ncclComm_t handle)
{
    struct comm *comm = NULL;
    ncclResult_t result = comm_hold(function, handle, ANY_PHASE, &comm);
    if (result != ncclSuccess)
        return result;
    if (remove_from_table(comm) && comm->phase & FORMED)
        gyre_comm_abort_with(comm->core, "ncclCommAbort");
    comm->ended = true; /* last, so that a thread that stops waiting for it finds the failure */
    comm_drop(comm);
    return ncclSuccess;
}

static bool is_unused(const struct handle *handle)
{
    const struct comm *comm = (const struct comm *)handle;
    return comm->holds == 1 && comm->phase & FORMED;
}

static gyre_comm *take_unused_core(void)
{
    gyre_comm *core = NULL;
    lock_take();
    struct comm *comm = handle_search(&communicators, is_unused);
    if (comm) {
        core = comm->core;
        comm->core = NULL;
        comm->phase = DEPARTED;
    }
    lock_give();
    return core;
}

/* Many programs exit without destroying their communicators, and under NCCL the slower ranks do not
 * notice. So say goodbye for them, or those ranks would take the exit for a death. The handles stay
 * good, because other threads run on. */
__attribute__((destructor)) static void depart(void)
{
    for (gyre_comm *core; (core = take_unused_core());)
        gyre_comm_destroy(core);
}
