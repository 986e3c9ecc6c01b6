/* Asking what this machine offers, and why a path was chosen. */
#include "base/descriptor.h"
#include "core/api/api.h"
#include "core/diag/survey.h"

static gyre_status check_callback(const char *function, gyre_fact_callback tell)
{
    return tell ? GYRE_OK : api_fail(GYRE_ERR_INVALID, "%s: `tell` is NULL", function);
}

gyre_status gyre_survey(gyre_fact_callback tell, void *user)
{
    const struct runtime *runtime = NULL;
    if (api_check_thread(__func__) != GYRE_OK || check_callback(__func__, tell) != GYRE_OK ||
        !(runtime = api_runtime(__func__)))
        return error_last()->status;
    descriptor_guard_begin();
    survey_machine(runtime, &(struct survey){tell, user});
    descriptor_guard_end();
    return GYRE_OK;
}

gyre_status gyre_comm_survey(const gyre_comm *comm, int peer, gyre_memory memory,
                             gyre_fact_callback tell, void *user)
{
    const char *used = NULL;
    const gyre_comm *handle = comm;
    if (!(comm = api_comm(__func__, handle)) || check_callback(__func__, tell) != GYRE_OK ||
        api_check_formed(comm) != GYRE_OK ||
        api_check_rank(__func__, comm, "peer", peer) != GYRE_OK ||
        gyre_comm_path(handle, peer, memory, &used) != GYRE_OK)
        return error_last()->status;
    survey_path(comm, peer, memory, used, &(struct survey){tell, user});
    return GYRE_OK;
}
