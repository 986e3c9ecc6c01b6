/* A link's queue pair and its pinned pool, on an application's thread. */
#include "net/rdma/state.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

enum {
    RNR_TIMER = 0, /* the longest, 655 ms; credits keep it from being needed */
    RETRIES = 6,   /* Soft-RoCE takes 7 to mean for ever */
    /* A device waits 4096 ns times two to such a power for an acknowledgement. */
    SHORTEST_TIMEOUT = 14,         /* 67 ms */
    TIMEOUT_WITHOUT_LIVENESS = 20, /* 4.3 s */
    LONGEST_TIMEOUT = 31
};

static size_t pool_bytes(const struct rdma_link *link)
{
    return 2 * (link->nic->ring_bytes + SLOTS * SLOT_BYTES) + 1;
}

static gyre_status make_pool(struct rdma_link *link, struct error *error)
{
    const struct rdma_nic *nic = link->nic;
    char *pool =
        mmap(NULL, pool_bytes(link), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool == MAP_FAILED)
        return error_no_memory(error);
    /* Before Linux 5.12, a write after a fork could move us off the pages that are pinned. */
    madvise(pool, pool_bytes(link), MADV_DONTFORK);
    link->ring = pool;
    link->staging = link->ring + nic->ring_bytes;
    link->slots_in = link->staging + nic->ring_bytes;
    link->slots_out = link->slots_in + SLOTS * SLOT_BYTES;
    link->flushed_byte = link->slots_out + SLOTS * SLOT_BYTES;

    /* Apart, so that the key which the peer gets opens nothing but its ring. */
    link->ring_region = verbs_register_data(nic->domain, link->ring, nic->ring_bytes,
                                            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (link->ring_region)
        link->own_region = verbs.reg_mr(nic->domain, link->staging,
                                        pool_bytes(link) - nic->ring_bytes, IBV_ACCESS_LOCAL_WRITE);
    return link->own_region ? GYRE_OK : verbs_cannot_pin(error, "a link's buffers");
}

gyre_status queue_pair_create(struct rdma_link *link, struct error *error)
{
    /* A device tells how much it can send inline only by refusing more. */
    static const uint32_t inline_choices[] = {220, 64, 0};
    const struct rdma_nic *nic = link->nic;
    if (make_pool(link, error) != GYRE_OK)
        return error->status;
    for (size_t i = 0; i < COUNT_OF(inline_choices) && !link->pair; i++) {
        struct ibv_qp_init_attr init_attributes = {
            .qp_context = link,
            .send_cq = nic->queue,
            .recv_cq = nic->queue,
            .cap = {.max_send_wr = SEND_QUEUE_DEPTH + (uint32_t)nic->puts,
                    .max_recv_wr = SLOTS,
                    .max_send_sge = 1,
                    .max_recv_sge = 1,
                    .max_inline_data = inline_choices[i]},
            .qp_type = IBV_QPT_RC};
        link->pair = verbs.create_qp(nic->domain, &init_attributes);
        link->inline_bytes = inline_choices[i];
    }
    if (!link->pair)
        return verbs_cannot_pin(error, "a queue pair");
    if (nic->has_windows)
        link->window = ibv_alloc_mw(nic->domain, IBV_MW_TYPE_2);
    for (size_t i = 0; link->window && i < nic->window_count; i++)
        link->windows.own[i].handle = ibv_alloc_mw(nic->domain, IBV_MW_TYPE_2);
    return GYRE_OK;
}

static uint64_t duration_of(uint8_t timeout)
{
    return UINT64_C(4096) << timeout;
}

/* The shortest whose last retry comes after any outage that must be survived. The first retry does
 * not count, as the device's timer may have been running already. */
static uint8_t timeout_for(uint64_t liveness)
{
    if (liveness == NEVER)
        return TIMEOUT_WITHOUT_LIVENESS;
    uint8_t power = SHORTEST_TIMEOUT;
    while (power < LONGEST_TIMEOUT && (RETRIES - 1) * duration_of(power) < liveness / 4 * 3)
        power++;
    return power;
}

uint64_t queue_pair_resend_interval(const struct rdma_nic *nic)
{
    return duration_of(timeout_for(nic->liveness));
}

static bool modify(struct ibv_qp *pair, struct ibv_qp_attr attributes, int mask)
{
    errno = verbs.modify_qp(pair, &attributes, IBV_QP_STATE | mask);
    return errno == 0;
}

bool queue_pair_init(struct ibv_qp *pair, const struct rdma_link *link)
{
    return modify(
        pair,
        (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT,
                             .pkey_index = link->pkey_index,
                             .port_num = link->path.port_num,
                             .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ},
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

static struct ibv_ah_attr path_to(const struct rdma_link *link, const struct rdma_endpoint *theirs)
{
    struct ibv_ah_attr path = link->path;
    bool is_other_subnet = memcmp(link->endpoint.gid, theirs->gid, sizeof(uint64_t)) != 0;
    memcpy(path.grh.dgid.raw, theirs->gid, sizeof theirs->gid);
    path.is_global |= is_other_subnet;
    if (!is_other_subnet || !path.dlid)
        path.dlid = theirs->lid;
    return path;
}

/* Both ends take the smaller MTU, since a device refuses a packet that exceeds its own. */
bool queue_pair_connect(struct ibv_qp *pair, const struct rdma_link *link,
                        const struct rdma_endpoint *theirs)
{
    struct ibv_qp_attr to_receive = {.qp_state = IBV_QPS_RTR,
                                     .ah_attr = path_to(link, theirs),
                                     .path_mtu = least(link->endpoint.mtu, theirs->mtu),
                                     .dest_qp_num = theirs->queue_pair,
                                     .rq_psn = theirs->psn,
                                     .max_dest_rd_atomic = link->reads_in_flight,
                                     .min_rnr_timer = RNR_TIMER};
    struct ibv_qp_attr to_send = {.qp_state = IBV_QPS_RTS,
                                  .sq_psn = link->endpoint.psn,
                                  .timeout = timeout_for(link->nic->liveness),
                                  .max_rd_atomic = link->reads_in_flight,
                                  .retry_cnt = RETRIES,
                                  .rnr_retry = RETRIES};
    return modify(pair, to_receive,
                  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) &&
           modify(pair, to_send,
                  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                      IBV_QP_MAX_QP_RD_ATOMIC);
}

void queue_pair_destroy(struct rdma_link *link)
{
    for (struct window *window = link->windows.own; window < link->windows.own + WINDOWS;
         window++) {
        if (window->handle)
            ibv_dealloc_mw(window->handle);
        window->handle = NULL;
    }
    if (link->window)
        ibv_dealloc_mw(link->window);
    if (link->pair)
        verbs.destroy_qp(link->pair);
    if (link->own_region)
        verbs.dereg_mr(link->own_region);
    if (link->ring_region)
        verbs.dereg_mr(link->ring_region);
    if (link->ring)
        munmap(link->ring, pool_bytes(link));
    link->window = NULL;
    link->pair = NULL;
    link->own_region = link->ring_region = NULL;
    link->ring = NULL;
}
