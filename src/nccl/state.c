/* Asking how a communicator is, and ending it. */
#include "nccl/group.h"
#include "nccl/thread.h"

/* A failure holds the streams, so there is nothing to wait for until it has been revoked. */
static bool is_busy(const struct comm *comm)
{
    return gyre_comm_idle(comm->core) == GYRE_PENDING &&
           (comm->phase == REVOKED || gyre_comm_status(comm->core) == GYRE_OK);
}

/* A blocking communicator that has formed is never in progress: PyTorch would keep that answer for
 * good, and miss every later failure. */
static ncclResult_t find_state(const char *function, struct comm *comm)
{
    bool is_parent = comm->formations > 0;
    enum phase phase = comm->phase;
    if (phase == FORMING)
        return ncclInProgress;
    if (phase == DEPARTED)
        return ncclSuccess;
    if (phase != UNFORMED && !comm->blocking && (is_parent || (phase != WORKING && is_busy(comm))))
        return ncclInProgress;
    gyre_status status = phase == UNFORMED ? GYRE_OK : gyre_comm_status(comm->core);
    if (comm->phase == REVOKED)
        return ncclSuccess;
    ncclResult_t result =
        status == GYRE_OK ? comm_report_failure(comm) : translate(function, status);
    if (result != ncclSuccess)
        comm->explained = true;
    return result;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    struct comm *held = NULL;
    ncclResult_t result = state ? comm_hold(__func__, comm, ANY_PHASE, &held)
                                : fail_null(__func__, "the place for the answer");
    if (result != ncclSuccess)
        return result;
    *state = find_state(__func__, held);
    comm_drop(held);
    return ncclSuccess;
}

/* A failure that nobody has asked about yet is the last one. */
const char *ncclGetLastError(ncclComm_t comm)
{
    struct comm *held = comm_try_hold(comm);
    if (held && !held->explained)
        find_state(__func__, held);
    if (held)
        comm_drop(held);
    return last_explanation();
}

/* No peer need be waited for beyond that: Gyre lets a slower one finish after this rank has left.
 */
static void await_streams(const struct comm *comm)
{
    for (unsigned pause = 0; is_busy(comm) && !comm->ended;)
        pause_longer(&pause);
}

/* Drops the hold. */
static ncclResult_t quiesce(const char *function, struct comm *comm)
{
    if (comm->blocking)
        await_streams(comm);
    ncclResult_t result = find_state(function, comm);
    comm_drop(comm);
    return result;
}

static ncclResult_t finalize(const char *function, ncclComm_t handle)
{
    struct comm *comm = NULL;
    ncclResult_t result = comm_hold(function, handle, WORKING, &comm);
    if (result != ncclSuccess)
        return result;
    if (comm_stop_working(comm, FINALIZED))
        return quiesce(function, comm);
    comm_drop(comm);
    return fail(ncclInvalidUsage, function, "another thread has finalized or revoked it");
}

/* A program that finalizes several in a group may look only at what the group's end says. */
ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    return comm ? group_note(finalize(__func__, comm)) : ncclSuccess;
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags)
{
    if (flags != NCCL_REVOKE_DEFAULT)
        return fail_invalid(__func__, "the flags are %d, not 0", flags);
    struct comm *held = NULL;
    ncclResult_t result = comm ? comm_hold(__func__, comm, WORKING, &held) : ncclSuccess;
    if (!held)
        return result;
    comm_revoke(held);
    return quiesce(__func__, held);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    struct comm *held = NULL;
    ncclResult_t result = comm ? comm_hold(__func__, comm, ANY_PHASE, &held) : ncclSuccess;
    if (!held)
        return result;
    if (held->phase & FORMED)
        await_streams(held);
    comm_end(held);
    comm_drop(held);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    return comm ? comm_abort(__func__, comm) : ncclSuccess;
}
