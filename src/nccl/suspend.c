/* Giving a communicator's GPU memory back for a while. */
#include "nccl/group.h"

/* Gyre is busy while an earlier one is under way, which to NCCL is a call at the wrong time. */
static gyre_status step(struct formation *formation)
{
    gyre_status status = (formation->suspends ? gyre_comm_suspend : gyre_comm_resume)(
        formation->parent->core, GYRE_OPTS(.request = &formation->request));
    return status == GYRE_ERR_BUSY ? GYRE_ERR_USAGE : status;
}

static ncclResult_t run(const char *function, ncclComm_t comm, bool suspends, bool only_checks)
{
    struct formation plan = {.function = function, .suspends = suspends};
    ncclResult_t result = comm_hold(function, comm, WORKING, &plan.parent);
    if (result == ncclSuccess && !only_checks)
        result = formation_run(&plan, step, NULL);
    else if (result == ncclSuccess)
        comm_drop(plan.parent);
    return group_note(result);
}

/* The flags say what to suspend, so none means nothing. */
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags)
{
    if (flags & ~NCCL_SUSPEND_MEM)
        return group_note(fail_invalid(__func__, "the flags are %d", flags));
    return run(__func__, comm, true, flags == 0);
}

ncclResult_t ncclCommResume(ncclComm_t comm)
{
    return run(__func__, comm, false, false);
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value)
{
    if ((unsigned)statistic > ncclStatGpuMemTotal)
        return fail_invalid(__func__, "statistic %d is unknown", statistic);
    struct comm *held = NULL;
    ncclResult_t result = value ? comm_hold(__func__, comm, FORMED, &held)
                                : fail_null(__func__, "the place for the answer");
    if (result != ncclSuccess)
        return result;
    gyre_gpu_memory usage = GYRE_GPU_MEMORY_INIT;
    result = translate(__func__, gyre_comm_gpu_memory(held->core, &usage));
    comm_drop(held);

    const uint64_t values[] = {[ncclStatGpuMemSuspend] = usage.scratch_bytes,
                               [ncclStatGpuMemSuspended] = usage.suspended != 0,
                               [ncclStatGpuMemPersist] = usage.persistent_bytes,
                               [ncclStatGpuMemTotal] =
                                   usage.scratch_bytes + usage.persistent_bytes};
    if (result == ncclSuccess)
        *value = values[statistic];
    return result;
}
