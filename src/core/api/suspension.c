/* Giving a communicator's GPU memory up for a while. */
#include "core/api/api.h"
#include "core/comm/suspend.h"

static gyre_status change(const char *function, gyre_comm *comm, bool suspends,
                          const gyre_opts *opts)
{
    gyre_opts options;
    if (api_begin_setup(function, &comm, &options, opts) != GYRE_OK ||
        api_check_gpu_paths(comm) != GYRE_OK)
        return error_last()->status;
    return comm_set_suspended(comm, suspends, &options, error_last());
}

gyre_status gyre_comm_suspend(gyre_comm *comm, const gyre_opts *opts)
{
    return change(__func__, comm, true, opts);
}

gyre_status gyre_comm_resume(gyre_comm *comm, const gyre_opts *opts)
{
    return change(__func__, comm, false, opts);
}

gyre_status gyre_comm_gpu_memory(const gyre_comm *comm, gyre_gpu_memory *memory)
{
    if (!(comm = api_comm(__func__, comm)) ||
        api_check_pointer(__func__, memory, "memory") != GYRE_OK ||
        api_check_struct_size(sizeof *memory, memory, "gyre_gpu_memory") != GYRE_OK ||
        api_check_formed(comm) != GYRE_OK)
        return error_last()->status;
    const struct gpu *gpu = comm->cstate.gpu;
    const gyre_gpu_memory ours = {memory->struct_size, gpu ? gpu_scratch_bytes(gpu) : 0,
                                  gpu ? gpu_persistent_bytes(gpu) : 0,
                                  atomic_load(&comm->setup.suspended)};
    memcpy(memory, &ours, least(memory->struct_size, sizeof ours));
    return GYRE_OK;
}
