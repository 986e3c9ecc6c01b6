/* Giving a communicator's GPU memory back for a while. */
#include "nccl/group.h"

static ncclResult_t refuse(const char *function)
{
    return group_note(fail(ncclInvalidUsage, function, "Gyre cannot suspend a communicator"));
}

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags)
{
    (void)comm;
    (void)flags;
    return refuse(__func__);
}

ncclResult_t ncclCommResume(ncclComm_t comm)
{
    (void)comm;
    return refuse(__func__);
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value)
{
    (void)comm;
    (void)statistic;
    (void)value;
    return refuse(__func__);
}

PROFILED(ncclCommSuspend);
PROFILED(ncclCommResume);
PROFILED(ncclCommMemStats);
