#include "core/comm/paths/rdma/gpudirect.h"

#include "base/descriptor.h"
#include "core/comm/paths/rdma/state.h"

#include <sodium.h>
#include <string.h>

#define TRIAL_BYTES (GPUDIRECT_GRAIN / 4)

struct gpudirect {
    uint64_t opened, heard;        /* to whom we open GPU memory, and who does so to us */
    struct error trouble;          /* why we open none, though we tried */
    struct remote_memory shares[]; /* of our buffer, by rank */
};

static struct gpudirect *state_of(const gyre_comm *comm)
{
    return comm->paths.states[PATH_GPUDIRECT];
}

static struct rdma_nic *nic_to(const gyre_comm *comm, int peer)
{
    return rdma_of(comm)->pairs[peer].open;
}

/* The peers that the proxy reaches by RDMA. */
static uint64_t candidates(const gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    uint64_t peers = 0;
    if (!cstate->gpu || !gpu_proxy_of(cstate->gpu))
        return 0;
    for (int rank = 0; rank < cstate->size; rank++)
        peers |= (uint64_t)(comm->peers[rank].transport == &rdma_transport) << rank;
    return peers & ~cstate->geometry.p2p_domain;
}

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

static gyre_status open_shares(gyre_comm *comm, uint64_t peers, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    size_t share = gpudirect_share_bytes(&cstate->geometry);
    struct rdma_nic_gpudirect buffer = {.bytes = share, .needs_flush = needs_flush(cstate->gpu)};
    char *base = NULL;
    gyre_status status = gpu_gpudirect_create(cstate->gpu, share * (size_t)cstate->size, &base,
                                              &buffer.dma_buf, error);
    if (status != GYRE_OK)
        return status;
    for (int rank = 0; rank < cstate->size && status == GYRE_OK; rank++) {
        buffer.offset = share * (size_t)rank;
        buffer.base = base + buffer.offset;
        if (peers >> rank & 1)
            status = rdma_nic_gpudirect_open(nic_to(comm, rank), rank, &buffer,
                                             &state_of(comm)->shares[rank], error);
    }
    descriptor_close(&buffer.dma_buf);
    return status;
}

/* The GPU writes a pattern, the NIC copies it, and the GPU reads the copy. */
static gyre_status prove(gyre_comm *comm, int peer, struct error *error)
{
    static const uint8_t seed[randombytes_SEEDBYTES];
    const struct comm_state *cstate = &comm->cstate;
    size_t share = gpudirect_share_bytes(&cstate->geometry) * (size_t)peer;
    char pattern[TRIAL_BYTES], copy[TRIAL_BYTES];
    randombytes_buf_deterministic(pattern, sizeof pattern, seed);
    if (gpu_gpudirect_write(cstate->gpu, share, pattern, TRIAL_BYTES, error) != GYRE_OK ||
        rdma_nic_gpudirect_try(nic_to(comm, peer), peer, TRIAL_BYTES, error) != GYRE_OK ||
        gpu_gpudirect_read(cstate->gpu, share + TRIAL_BYTES, copy, TRIAL_BYTES, error) != GYRE_OK)
        return error->status;
    if (memcmp(pattern, copy, TRIAL_BYTES) != 0)
        return error_refuse(
            error, REFUSAL_GPUDIRECT_BLOCKED,
            "what the NIC wrote never reached the GPU; the usual cause is PCIe ACS or the IOMMU");
    return GYRE_OK;
}

static gyre_status prove_each_nic(gyre_comm *comm, uint64_t peers, struct error *error)
{
    bool proved[OFFERED_PORTS] = {0};
    for (; peers; peers &= peers - 1) {
        int peer = __builtin_ctzll(peers);
        size_t port = rdma_of(comm)->pairs[peer].work.port;
        if (!proved[port] && prove(comm, peer, error) != GYRE_OK)
            return error->status;
        proved[port] = true;
    }
    return GYRE_OK;
}

void gpudirect_prepare(gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    uint64_t peers = cstate->config->gpudirect ? candidates(comm) : 0;
    struct error *trouble = &state_of(comm)->trouble;
    if (!peers || (open_shares(comm, peers, trouble) == GYRE_OK &&
                   prove_each_nic(comm, peers, trouble) == GYRE_OK)) {
        state_of(comm)->opened = peers;
        return;
    }
    if (trouble->refusal == REFUSAL_GPU_MEMORY) /* that remedy is for the kernels' scratch */
        trouble->refusal = REFUSAL_OTHER;
    log_write(LOG_WARN, "\"%s\": GYRE_GPUDIRECT is on, but rank %d goes through host memory: %s",
              cstate->name, cstate->rank, trouble->text);
    for (; peers; peers &= peers - 1)
        rdma_nic_gpudirect_close(nic_to(comm, __builtin_ctzll(peers)), __builtin_ctzll(peers));
    gpu_gpudirect_retire(cstate->gpu);
}

bool gpudirect_is_proved(const gyre_comm *comm)
{
    return state_of(comm)->opened != 0;
}

gyre_status gpudirect_announce(gyre_comm *comm, struct error *error)
{
    (void)error;
    for (uint64_t left = state_of(comm)->opened; left; left &= left - 1) {
        int rank = __builtin_ctzll(left);
        PATH_HEAD_WRITER(head, PATH_GPUDIRECT);
        write_u64(&head, state_of(comm)->shares[rank].address);
        write_u32(&head, state_of(comm)->shares[rank].key);
        conn_post(&comm->cstate, rank, FRAME_PATH, &head);
    }
    return GYRE_OK;
}

static bool on_frame(struct peer *peer, struct reader *head)
{
    struct proxy *proxy = &peer->comm->gpu_completion.proxy;
    if (peer->rank >= GPU_MAX_RANKS)
        return false;
    proxy->gpudirect_buffers[peer->rank].address = read_u64(head);
    proxy->gpudirect_buffers[peer->rank].key = read_u32(head);
    state_of(peer->comm)->heard |= UINT64_C(1) << peer->rank;
    return true;
}

static gyre_status start(gyre_comm *comm, struct error *error)
{
    (void)error;
    struct proxy *proxy = &comm->gpu_completion.proxy;
    proxy->direct = state_of(comm)->opened & state_of(comm)->heard;
    if (proxy->direct)
        gpu_gpudirect_use(comm->cstate.gpu, proxy->direct);
    return GYRE_OK;
}

static void explain(const struct peer *peer, struct error *why_not)
{
    const gyre_comm *comm = peer->comm;
    if (!rdma_of(comm) || !nic_to(comm, peer->rank))
        error_refuse(why_not, REFUSAL_GPUDIRECT_NO_NIC, "their host buffers do not go by RDMA");
    else if (!comm->cstate.config->gpudirect)
        error_refuse(why_not, REFUSAL_GPUDIRECT_OFF, "GYRE_GPUDIRECT is off");
    else if (!state_of(comm)->opened)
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
    .state_bytes_per_rank = sizeof(struct remote_memory),
    .on_frame = on_frame,
    .start = start,
    .explain = explain,
};
