/* Why a path between two ranks is refused: each reason's code, and the remedy that a survey gives
 * for it. The code travels with the error's text. Any thread. */
#pragma once

#define REFUSAL_LIST(X)                                                                            \
    X(TRANSPORT_FORCED, "leave GYRE_TRANSPORT unset on all ranks")                                 \
    X(SHM_OFF, "leave GYRE_SHM and NCCL_SHM_DISABLE unset on all ranks")                           \
    X(GPU_PEER_OFF, "leave GYRE_GPU_PEER and NCCL_P2P_DISABLE unset on all ranks")                 \
    X(RDMA_OFF, "leave GYRE_RDMA and NCCL_IB_DISABLE unset on all ranks")                          \
    X(GPUDIRECT_OFF, "to try it, set GYRE_GPUDIRECT=on on all ranks")                              \
    X(NO_KEY, "set GYRE_KEY to one secret on all ranks")                                           \
    X(OPEN_FILES, "raise `ulimit -n`")                                                             \
    X(LOCKED_MEMORY, "raise `ulimit -l`; in Docker, with --ulimit memlock=-1")                     \
    X(GPU_MEMORY, "free some GPU memory, or lower GYRE_GPU_SCRATCH")                               \
    X(OTHER_HOST, "none is needed")                                                                \
    X(OTHER_HOSTID, "if they may share memory, give them the same GYRE_HOSTID, or none")           \
    X(OTHER_SHM, "give them one: --ipc=host in Docker; one pod, or hostIPC, in Kubernetes")        \
    X(SHM_LISTEN, "mount a writable tmpfs with free inodes at /dev/shm; its size does not matter") \
    X(SHM_CONNECT, "give them one /dev/shm and one user; if they are on different hosts, "         \
                   "different GYRE_HOSTIDs")                                                       \
    X(GPU_PEER_BLOCKED, "turn ACS off on the PCIe bridges above the GPUs, or boot with iommu=pt; " \
                        "or set GYRE_GPU_PEER=off")                                                \
    X(GPUDIRECT_NO_NIC, "none within a host; between hosts, see why rdma was refused")             \
    X(GPUDIRECT_AT_PEER, "set GYRE_GPUDIRECT=on there, or read that rank's warning")               \
    X(GPUDIRECT_BLOCKED,                                                                           \
      "turn ACS off on the PCIe bridges between the GPU and the NIC, or boot with iommu=pt")       \
    X(RDMA_NOT_BUILT, "build Gyre with the headers of libibverbs and librdmacm")                   \
    X(RDMA_LIBRARIES, "install libibverbs, librdmacm and providers from rdma-core 32 or later")    \
    X(RDMA_NO_DEVICE, "if the host has an adapter, load its driver and ib_uverbs, and pass "       \
                      "/dev/infiniband to the container")                                          \
    X(RDMA_NO_SUCH_PORT, "name a port that `gyre doctor` lists, or leave it unset")                \
    X(RDMA_OTHER_KIND, "none: Gyre uses TCP there; GYRE_RDMA=off silences the warning")            \
    X(RDMA_NO_ADDRESS,                                                                             \
      "give RoCE ports IP addresses of one family, and check GYRE_RDMA_GID_INDEX")                 \
    X(RDMA_PORT_DOWN, "check the cable, the switch and the subnet manager")

enum refusal {
    REFUSAL_OTHER, /* has the general remedy of the path */
#define CODE(name, remedy) REFUSAL_##name,
    REFUSAL_LIST(CODE)
#undef CODE
    REFUSALS
};
