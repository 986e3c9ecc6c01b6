#include "core/comm/paths/rdma/gpudirect.h"

#include "base/descriptor.h"
#include "core/comm/paths/rdma/state.h"

#include <sodium.h>
#include <string.h>

#define TRIAL_BYTES (PROXY_STAGING_GRAIN / 4)

struct gpudirect {
    bool opened[STAGING_MEMORIES];
    struct error trouble; /* why we open no GPU memory, though we tried */
    struct remote_memory memories[][STAGING_MEMORIES]; /* by rank: as its NIC has them */
};

static struct gpudirect *state_of(const gyre_comm *comm)
{
    return comm->paths.states[PATH_GPUDIRECT];
}

static struct rdma_nic *nic_to(const gyre_comm *comm, int peer)
{
    return rdma_of(comm)->pairs[peer].open;
}

/* The next peer after `rank` that the proxy reaches by RDMA, or NO_PEER. */
static int next_peer(const gyre_comm *comm, int rank)
{
    const struct comm_state *cstate = &comm->cstate;
    while (comm->gpu_completion.proxy.peers && ++rank < cstate->size) {
        if (comm->peers[rank].transport == &rdma_transport &&
            !is_in_p2p_domain(&cstate->geometry, &cstate->layout, rank))
            return rank;
    }
    return NO_PEER;
}

#define for_each_rdma_peer(peer, comm)                                                             \
    for (int(peer) = next_peer(comm, -1); (peer) != NO_PEER; (peer) = next_peer(comm, peer))

/* Before Hopper, the first with thread block clusters, a kernel can see a flag before the data that
 * the NIC wrote earlier. So it can on Grace, where the flag goes by C2C and the data by PCIe. */
static bool needs_flush(const struct gpu *gpu)
{
#ifdef __aarch64__
    (void)gpu;
    return true;
#else
    return gpu_facts_of(gpu)->cluster_blocks == 0;
#endif
}

static gyre_status open_staging(gyre_comm *comm, const struct rdma_memory *staging,
                                struct error *error)
{
    for_each_rdma_peer (peer, comm) {
        if (rdma_nic_staging_open(
                nic_to(comm, peer), staging,
                &state_of(comm)->memories[peer][staging->gpu ? STAGING_ON_GPU : STAGING_ON_HOST],
                error) != GYRE_OK ||
            (staging->gpu && needs_flush(comm->cstate.gpu) &&
             rdma_nic_gpudirect_flush_for(nic_to(comm, peer), peer, error) != GYRE_OK))
            return error->status;
    }
    return GYRE_OK;
}

static gyre_status open_gpu_memory(gyre_comm *comm, struct error *error)
{
    struct rdma_memory staging = {.bytes = comm->gpu_completion.proxy.layout.staging_bytes,
                                  .gpu = comm->cstate.gpu};
    char *base = NULL;
    if (gpu_gpudirect_create(comm->cstate.gpu, staging.bytes, &base, &staging.dma_buf, error) !=
        GYRE_OK)
        return error->status;
    staging.base = base;
    gyre_status status = open_staging(comm, &staging, error);
    descriptor_close(&staging.dma_buf);
    return status;
}

/* The GPU writes a pattern, the NIC copies it, and the GPU reads the copy. */
static gyre_status prove(gyre_comm *comm, int peer, struct error *error)
{
    const uint8_t seed[randombytes_SEEDBYTES] = {(uint8_t)peer};
    struct gpu *gpu = comm->cstate.gpu;
    char pattern[TRIAL_BYTES], copy[TRIAL_BYTES];
    randombytes_buf_deterministic(pattern, sizeof pattern, seed);
    if (gpu_gpudirect_write(gpu, 0, pattern, TRIAL_BYTES, error) != GYRE_OK ||
        rdma_nic_gpudirect_try(nic_to(comm, peer), peer, TRIAL_BYTES, error) != GYRE_OK ||
        gpu_gpudirect_read(gpu, TRIAL_BYTES, copy, TRIAL_BYTES, error) != GYRE_OK)
        return error->status;
    if (memcmp(pattern, copy, TRIAL_BYTES) != 0)
        return error_refuse(
            error, REFUSAL_GPUDIRECT_BLOCKED,
            "what the NIC wrote never reached the GPU; the usual cause is PCIe ACS or the IOMMU");
    return GYRE_OK;
}

static gyre_status prove_each_nic(gyre_comm *comm, struct error *error)
{
    bool proved[OFFERED_PORTS] = {0};
    for_each_rdma_peer (peer, comm) {
        size_t port = rdma_of(comm)->pairs[peer].work.port;
        if (!proved[port] && prove(comm, peer, error) != GYRE_OK)
            return error->status;
        proved[port] = true;
    }
    return GYRE_OK;
}

static void prepare_gpu_memory(gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    struct error *trouble = &state_of(comm)->trouble;
    if (open_gpu_memory(comm, trouble) == GYRE_OK && prove_each_nic(comm, trouble) == GYRE_OK) {
        state_of(comm)->opened[STAGING_ON_GPU] = true;
        return;
    }
    if (trouble->refusal == REFUSAL_GPU_MEMORY) /* that remedy is for the kernels' scratch */
        trouble->refusal = REFUSAL_OTHER;
    log_write(LOG_WARN, "\"%s\": GYRE_GPUDIRECT is on, but rank %d goes through host memory: %s",
              cstate->name, cstate->rank, trouble->text);
    for_each_rdma_peer (peer, comm)
        rdma_nic_staging_close(nic_to(comm, peer), true);
    gpu_gpudirect_retire(cstate->gpu);
}

void gpudirect_prepare(gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    const struct proxy_layout *layout = &comm->gpu_completion.proxy.layout;
    struct error error;
    if (next_peer(comm, -1) == NO_PEER)
        return;
    const struct rdma_memory on_host = {.base = gpu_proxy_of(cstate->gpu) + layout->staging_offset,
                                        .bytes = layout->staging_bytes,
                                        .dma_buf = -1};
    if (open_staging(comm, &on_host, &error) == GYRE_OK)
        state_of(comm)->opened[STAGING_ON_HOST] = true;
    else
        log_write(LOG_WARN, "\"%s\": GPU buffers will go by RDMA with a copy: %s", cstate->name,
                  error.text);
    if (cstate->config->gpudirect)
        prepare_gpu_memory(comm);
}

bool gpudirect_is_proved(const gyre_comm *comm)
{
    return state_of(comm)->opened[STAGING_ON_GPU];
}

gyre_status gpudirect_announce(gyre_comm *comm, struct error *error)
{
    (void)error;
    for_each_rdma_peer (peer, comm) {
        struct proxy_access *ours = &comm->gpu_completion.proxy.peers[peer].ours;
        PATH_HEAD_WRITER(head, PATH_GPUDIRECT);
        for (size_t memory = 0; memory < STAGING_MEMORIES; memory++) {
            if (state_of(comm)->opened[memory])
                ours->memories[memory] = state_of(comm)->memories[peer][memory];
            write_u64(&head, ours->memories[memory].address);
            write_u32(&head, ours->memories[memory].key);
        }
        write_u64(&head, ours->share_offset);
        write_u64(&head, ours->rail_offset);
        conn_post(&comm->cstate, peer, FRAME_PATH, &head);
    }
    return GYRE_OK;
}

static bool on_frame(struct peer *peer, struct reader *head)
{
    const struct proxy *proxy = &peer->comm->gpu_completion.proxy;
    if (!proxy->peers) /* this rank has no GPU memory, so the communicator will carry none */
        return true;
    struct proxy_access *theirs = &proxy->peers[peer->rank].theirs;
    for (size_t memory = 0; memory < STAGING_MEMORIES; memory++) {
        theirs->memories[memory].address = read_u64(head);
        theirs->memories[memory].key = read_u32(head);
    }
    theirs->share_offset = read_u64(head);
    theirs->rail_offset = read_u64(head);
    return true;
}

static void explain(const struct peer *peer, struct error *why_not)
{
    const gyre_comm *comm = peer->comm;
    if (!rdma_of(comm) || !nic_to(comm, peer->rank))
        error_refuse(why_not, REFUSAL_GPUDIRECT_NO_NIC, "their host buffers do not go by RDMA");
    else if (!comm->cstate.config->gpudirect)
        error_refuse(why_not, REFUSAL_GPUDIRECT_OFF, "GYRE_GPUDIRECT is off");
    else if (!state_of(comm)->opened[STAGING_ON_GPU])
        error_refuse(why_not, state_of(comm)->trouble.refusal, "at rank %d: %s", comm->cstate.rank,
                     state_of(comm)->trouble.text);
    else
        error_refuse(why_not, REFUSAL_GPUDIRECT_AT_PEER,
                     "rank %d has opened no GPU memory to its NIC", peer->rank);
}

const struct path gpudirect_path = {
    .name = "direct",
    .memory = GYRE_GPU,
    .remedy = "use a GPU with GPUDirect RDMA, and a driver with dma-buf or nvidia-peermem",
    .state_bytes = sizeof(struct gpudirect),
    .state_bytes_per_rank = STAGING_MEMORIES * sizeof(struct remote_memory),
    .on_frame = on_frame,
    .explain = explain,
};
