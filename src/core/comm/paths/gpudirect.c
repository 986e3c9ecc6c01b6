/* GPUDirect: the proxy's slots lie in GPU memory, the depot, and go from there to the peer's depot.
 * Each rank proves for itself that its NIC reads and writes that memory, and then tells its RDMA
 * peers where their shares are (RDMA_DEPOT). A pair that has both told and heard goes direct. */
#include "base/descriptor.h"
#include "core/comm/paths/stage.h"

#include <sodium.h>
#include <string.h>

#define TRIAL_BYTES (GPUDIRECT_GRAIN / 4)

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

static gyre_status open_shares(gyre_comm *comm, uint64_t peers, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    size_t share = gpudirect_share_bytes(&cstate->geometry);
    struct rdma_nic_gpudirect gpudirect_buffer = {.bytes = share};
    char *base = NULL;
    gyre_status status = gpu_gpudirect_create(cstate->gpu, share * (size_t)cstate->size, &base,
                                              &gpudirect_buffer.dma_buf, error);
    if (status != GYRE_OK)
        return status;
    for (int rank = 0; rank < cstate->size && status == GYRE_OK; rank++) {
        gpudirect_buffer.offset = share * (size_t)rank;
        gpudirect_buffer.base = base + gpudirect_buffer.offset;
        if (peers >> rank & 1)
            status = rdma_nic_gpudirect_open(comm->rdma.nic, rank, &gpudirect_buffer,
                                             &comm->peers[rank].rdma.our_gpudirect_buffer, error);
    }
    descriptor_close(&gpudirect_buffer.dma_buf);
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
        rdma_nic_gpudirect_try(comm->rdma.nic, peer, TRIAL_BYTES, error) != GYRE_OK ||
        gpu_gpudirect_read(cstate->gpu, share + TRIAL_BYTES, copy, TRIAL_BYTES, error) != GYRE_OK)
        return error->status;
    if (memcmp(pattern, copy, TRIAL_BYTES) != 0)
        return error_refuse(
            error, REFUSAL_GPUDIRECT_BLOCKED,
            "what the NIC wrote never reached the GPU; the usual cause is PCIe ACS or "
            "the IOMMU");
    return GYRE_OK;
}

void gpu_direct_prepare(gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    uint64_t peers = cstate->config->gpudirect ? candidates(comm) : 0;
    struct error *trouble = &comm->rdma.gpudirect_trouble;
    if (!peers || (open_shares(comm, peers, trouble) == GYRE_OK &&
                   prove(comm, __builtin_ctzll(peers), trouble) == GYRE_OK)) {
        comm->rdma.gpudirect_peers = peers;
        return;
    }
    if (trouble->refusal == REFUSAL_GPU_MEMORY) /* that remedy is for the kernels' scratch */
        trouble->refusal = REFUSAL_OTHER;
    log_write(LOG_WARN, "\"%s\": GYRE_GPUDIRECT is on, but rank %d goes through host memory: %s",
              cstate->name, cstate->rank, trouble->text);
    for (int rank = 0; rank < cstate->size; rank++)
        rdma_nic_gpudirect_close(comm->rdma.nic, rank);
    gpu_gpudirect_retire(cstate->gpu);
}

gyre_status gpu_direct_announce(gyre_comm *comm, struct error *error)
{
    (void)error;
    const struct comm_state *cstate = &comm->cstate;
    for (uint64_t left = comm->rdma.gpudirect_peers; left; left &= left - 1) {
        const struct peer *peer = &comm->peers[__builtin_ctzll(left)];
        HEAD_WRITER(head);
        write_u64(&head, peer->rdma.our_gpudirect_buffer.address);
        write_u32(&head, peer->rdma.our_gpudirect_buffer.key);
        conn_post(cstate, peer->rank, FRAME_RDMA_GPUDIRECT, &head);
    }
    return GYRE_OK;
}

bool gpu_direct_on_frame(struct peer *peer, struct reader *head)
{
    struct proxy *proxy = &peer->comm->gpu_completion.proxy;
    if (peer->comm->phase != PHASE_AGREEING || peer->rank >= GPU_MAX_RANKS)
        return false;
    proxy->gpudirect_buffers[peer->rank].address = read_u64(head);
    proxy->gpudirect_buffers[peer->rank].key = read_u32(head);
    peer->comm->rdma.gpudirect_heard |= UINT64_C(1) << peer->rank;
    return !head->broken;
}

void gpu_direct_conclude(gyre_comm *comm)
{
    struct proxy *proxy = &comm->gpu_completion.proxy;
    proxy->direct = comm->rdma.gpudirect_peers & comm->rdma.gpudirect_heard;
    proxy->nic = comm->rdma.nic;
    if (proxy->direct)
        gpu_gpudirect_use(comm->cstate.gpu, proxy->direct);
}

void gpu_direct_explain(const struct peer *peer, struct error *why_not)
{
    const gyre_comm *comm = peer->comm;
    if (peer->transport != &rdma_transport)
        error_refuse(why_not, REFUSAL_GPUDIRECT_NO_NIC, "their host buffers do not go by RDMA");
    else if (!comm->cstate.config->gpudirect)
        error_refuse(why_not, REFUSAL_GPUDIRECT_OFF, "GYRE_GPUDIRECT is off");
    else if (!comm->rdma.gpudirect_peers)
        error_refuse(why_not, comm->rdma.gpudirect_trouble.refusal, "at rank %d: %s",
                     comm->cstate.rank, comm->rdma.gpudirect_trouble.text);
    else
        error_refuse(why_not, REFUSAL_GPUDIRECT_AT_PEER,
                     "rank %d has opened no GPU memory to its NIC", peer->rank);
}
