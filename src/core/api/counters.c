/* Reading a communicator's counters. */
#include "core/api/api.h"

gyre_status gyre_comm_counters(const gyre_comm *comm, gyre_memory memory, gyre_counters *counters)
{
    if (!(comm = api_comm(__func__, comm)) ||
        api_check_pointer(__func__, counters, "counters") != GYRE_OK ||
        api_check_memory(memory) != GYRE_OK)
        return error_last()->status;
    gyre_counters ours = {.struct_size = counters->struct_size};
    if (api_check_struct_size(sizeof ours, counters, "gyre_counters") != GYRE_OK)
        return error_last()->status;
    if (ours.struct_size > offsetof(gyre_counters, latency) &&
        ours.struct_size < offsetof(gyre_counters, latency) + sizeof ours.latency)
        return api_fail(GYRE_ERR_INVALID,
                        "a gyre_counters has struct_size %zu, which ends inside `latency`",
                        ours.struct_size);
    if (memory == GYRE_GPU && !loop_is_current())
        gpu_completion_fetch_timings((struct gpu_completion *)&comm->gpu_completion);
    recorder_count(comm->cstate.recorder, memory, &ours);
    memcpy(counters, &ours, least(counters->struct_size, sizeof ours));
    return GYRE_OK;
}
