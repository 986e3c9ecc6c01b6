#include "bench/ipc.h"

#include "base/util.h"
#include "cli/common/cuda_call.h"

struct ipc_buffers ipc_map(gyre_comm *control, void *ours)
{
    struct ipc_buffers buffers = {0};
    CUipcMemHandle handle, all[IPC_MOST_RANKS];
    CUDA_BY_NAME(cuIpcGetMemHandle, &handle, (CUdeviceptr)ours);
    require_ok(gyre_allgather(control, &handle, all, sizeof handle, GYRE_U8, NULL));
    for (int peer = 0; peer < gyre_comm_size(control); peer++) {
        CUdeviceptr address = (CUdeviceptr)ours;
        if (peer != gyre_comm_rank(control))
            CUDA_BY_NAME(cuIpcOpenMemHandle, &address, all[peer],
                         CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        buffers.of_rank[peer] = as_pointer(address);
    }
    return buffers;
}

void ipc_unmap(gyre_comm *control, const struct ipc_buffers *buffers)
{
    for (int peer = 0; peer < gyre_comm_size(control); peer++)
        if (peer != gyre_comm_rank(control))
            CUDA_BY_NAME(cuIpcCloseMemHandle, (CUdeviceptr)buffers->of_rank[peer]);
    /* Memory must outlive its mappings in other processes. */
    require_ok(gyre_barrier(control, NULL));
}
