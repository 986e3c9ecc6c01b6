/* Advice for each reason to refuse a path. Reasons pass between ranks as text, and one may quote
 * another, so they are known by a phrase. */
#include "core/diag/survey.h"

#include <string.h>

/* The first that fits is taken. */
static const struct {
    const char *path; /* or NULL for any */
    const char *phrase;
    const char *remedy;
} remedies[] = {
    {NULL, "GYRE_TRANSPORT", "leave GYRE_TRANSPORT unset on all ranks"},
    {NULL, "GYRE_SHM", "leave GYRE_SHM and NCCL_SHM_DISABLE unset on all ranks"},
    {NULL, "GYRE_GPU_PEER", "leave GYRE_GPU_PEER and NCCL_P2P_DISABLE unset on all ranks"},
    {NULL, "GYRE_RDMA is", "leave GYRE_RDMA and NCCL_IB_DISABLE unset on all ranks"},
    {NULL, "GYRE_KEY", "set GYRE_KEY to one secret on all ranks"},
    {NULL, "Too many open files", "raise `ulimit -n`"},
    {NULL, "ulimit -l", "raise `ulimit -l`; in Docker, with --ulimit memlock=-1"},

    {NULL, "on different hosts", "none is needed"},
    {NULL, "one kernel, but", "if they may share memory, give them the same GYRE_HOSTID, or none"},
    {NULL, "a /dev/shm of its own",
     "give them one: --ipc=host in Docker; one pod, or hostIPC, in Kubernetes"},
    {NULL, "cannot listen at /dev/shm",
     "mount a writable tmpfs with free inodes at /dev/shm; its size does not matter"},
    {NULL, "cannot connect to /dev/shm",
     "give them one /dev/shm and one user; if they are on different hosts, different GYRE_HOSTIDs"},
    {"shm", "", "give them one writable /dev/shm and one user, and enough memory"},

    {"peer", "PCIe ACS",
     "turn ACS off on the PCIe bridges above the GPUs, or boot with iommu=pt; or set "
     "GYRE_GPU_PEER=off"},
    {"peer", "OUT_OF_MEMORY", "free some GPU memory, or lower GYRE_GPU_SCRATCH"},
    {"peer", "",
     "choose GPUs that `nvidia-smi topo -p2p w` shows as OK, and let each rank see them all"},

    {"direct", "do not go by RDMA", "none within a host; between hosts, see why rdma was refused"},
    {"direct", "GYRE_GPUDIRECT", "to try it, set GYRE_GPUDIRECT=on on all ranks"},
    {"direct", "has opened no", "set GYRE_GPUDIRECT=on there, or read that rank's warning"},
    {"direct", "PCIe ACS",
     "turn ACS off on the PCIe bridges between the GPU and the NIC, or boot with iommu=pt"},
    {"direct", "", "use a GPU with GPUDirect RDMA, and a driver with dma-buf or nvidia-peermem"},

    {"rdma", "this build", "build Gyre with the headers of libibverbs and librdmacm"},
    {"rdma", "libraries", "install rdma-core's libibverbs, librdmacm and providers"},
    {"rdma", "RDMA device",
     "if the host has an adapter, load its driver and rdma_ucm, and pass /dev/infiniband to the "
     "container"},
    {"rdma", "GYRE_RDMA_DEVICE", "name a port that `gyre doctor` lists, or leave it unset"},
    {"rdma", "IP address", "give the port an IP address; on InfiniBand, that takes IPoIB"},
    {"rdma", "not active", "check the cable, the switch and the subnet manager"},
    {"rdma", "", "check that `rping` works between the two ports, and that their MTUs agree"},
};

const char *remedy_for(const char *path, const char *reason)
{
    for (size_t i = 0; i < COUNT_OF(remedies); i++) {
        if ((!remedies[i].path || strcmp(remedies[i].path, path) == 0) &&
            strstr(reason, remedies[i].phrase))
            return remedies[i].remedy;
    }
    return "";
}
