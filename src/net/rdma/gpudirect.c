/* Staging memory, which the device reads and writes for itself. A failed transfer
 * would cost a link its queue pair, so GPU memory is first tried through a loopback one. Another
 * such does the flushes: a READ across PCIe cannot pass the writes that came before it. */
#include "base/clock.h"
#include "net/rdma/state.h"

#include <errno.h>
#include <sched.h>

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define TRIAL_TIMEOUT (2 * SECOND)

/* Returns NULL on failure, and for a NULL `queue`. */
static struct ibv_qp *open_loopback(const struct rdma_link *link, struct ibv_cq *queue,
                                    struct error *error)
{
    struct ibv_qp_init_attr init_attributes = {.qp_context = NULL, /* its events concern no link */
                                               .send_cq = queue,
                                               .recv_cq = queue,
                                               .cap = {CREDITS, 1, 1, 1, 0},
                                               .qp_type = IBV_QPT_RC};
    struct ibv_qp *pair = queue ? verbs.create_qp(link->nic->domain, &init_attributes) : NULL;
    if (!pair) {
        verbs_cannot_pin(error, "a queue pair");
        return NULL;
    }
    struct rdma_endpoint itself = link->endpoint;
    itself.queue_pair = pair->qp_num;
    if (queue_pair_init(pair, link) && queue_pair_connect(pair, link, &itself))
        return pair;
    error_system(error, errno, "cannot connect %s to itself", link->nic->port.device);
    verbs.destroy_qp(pair);
    return NULL;
}

gyre_status rdma_nic_staging_open(struct rdma_nic *nic, const struct rdma_memory *staging,
                                  struct remote_memory *ours, struct error *error)
{
    struct staging_region *open = &nic->staging[staging->gpu != NULL];
    if (!open->region)
        *open = (struct staging_region){staging->base, staging->bytes,
                                        memory_pin(nic, staging, ACCESS)};
    if (!open->region && !staging->gpu)
        return verbs_cannot_pin(error, "the GPU's staging memory");
    if (!open->region)
        return error_system(error, errno, "%s takes GPU memory by neither dma-buf nor peermem",
                            nic->port.device);
    *ours = (struct remote_memory){(uintptr_t)open->base, open->region->rkey};
    return GYRE_OK;
}

void rdma_nic_staging_close(struct rdma_nic *nic, bool on_gpu)
{
    for (int peer = 0; on_gpu && peer < nic->size; peer++) {
        if (nic->links[peer].flusher)
            verbs.destroy_qp(nic->links[peer].flusher);
        nic->links[peer].flusher = NULL;
    }
    if (nic->staging[on_gpu].region)
        verbs.dereg_mr(nic->staging[on_gpu].region);
    nic->staging[on_gpu] = (struct staging_region){0};
}

gyre_status rdma_nic_gpudirect_flush_for(struct rdma_nic *nic, int peer, struct error *error)
{
    nic->links[peer].flusher = open_loopback(&nic->links[peer], nic->queue, error);
    return nic->links[peer].flusher ? GYRE_OK : error->status;
}

static int post_write(struct ibv_qp *pair, uint64_t id, const struct rdma_nic *nic,
                      const void *from, struct remote_memory to, size_t bytes)
{
    const struct staging_region *on_gpu = &nic->staging[true];
    const bool is_on_gpu =
        on_gpu->region && (uintptr_t)from - (uintptr_t)on_gpu->base < on_gpu->bytes;
    struct ibv_sge part = {(uintptr_t)from, (uint32_t)bytes, nic->staging[is_on_gpu].region->lkey};
    struct ibv_send_wr *refused, work = {.wr_id = id,
                                         .sg_list = &part,
                                         .num_sge = 1,
                                         .opcode = IBV_WR_RDMA_WRITE,
                                         .send_flags = IBV_SEND_SIGNALED,
                                         .wr.rdma = {to.address, to.key}};
    return ibv_post_send(pair, &work, &refused);
}

bool link_put(struct link *base, const void *from, struct remote_memory to, size_t bytes)
{
    struct rdma_link *link = container_of(base, struct rdma_link, link);
    if (link->broken)
        return true; /* nothing that follows will arrive either */
    if (link->puts_posted == (size_t)link->nic->puts)
        return false;
    int code = post_write(link->pair, work_id(link, 0, WORK_PUT), link->nic, from, to, bytes);
    link->out.has_put = true;
    if (code == 0)
        link->puts_posted++;
    else
        link_break(link, code);
    return true;
}

/* Each holds up a message that cost a credit, so the queue has room. */
void link_flush(struct rdma_link *link)
{
    const struct staging_region *buffer = &link->nic->staging[true];
    if (!link->flusher)
        return;
    struct ibv_sge part = {(uintptr_t)link->flushed_byte, 1, link->own_region->lkey};
    struct ibv_send_wr *refused,
        work = {.wr_id = work_id(link, 0, WORK_FLUSH),
                .sg_list = &part,
                .num_sge = 1,
                .opcode = IBV_WR_RDMA_READ,
                .send_flags = IBV_SEND_SIGNALED,
                .wr.rdma = {(uintptr_t)buffer->base, buffer->region->rkey}};
    int code = ibv_post_send(link->flusher, &work, &refused);
    link->in.flushes_posted++;
    link->in.flush_failed |= code != 0;
    if (code != 0)
        link_break(link, code);
}

/* ---- The trial ---- */

static gyre_status copy_through(struct ibv_qp *pair, const struct rdma_link *link, size_t bytes,
                                struct error *error)
{
    const struct staging_region *buffer = &link->nic->staging[true];
    const char *device = link->nic->port.device;
    struct remote_memory to = {(uintptr_t)buffer->base + bytes, buffer->region->rkey};
    if ((errno = post_write(pair, 0, link->nic, buffer->base, to, bytes)))
        return error_system(error, errno, "cannot have %s write to itself", device);

    struct ibv_wc completion = {.status = IBV_WC_RESP_TIMEOUT_ERR};
    uint64_t deadline = clock_now() + TRIAL_TIMEOUT;
    while (ibv_poll_cq(pair->send_cq, 1, &completion) == 0 && clock_now() < deadline)
        sched_yield();
    if (completion.status != IBV_WC_SUCCESS)
        return error_set(error, GYRE_ERR_SYSTEM, "%s cannot reach the GPU's memory (%s)", device,
                         verbs.wc_status_str(completion.status));
    return GYRE_OK;
}

gyre_status rdma_nic_gpudirect_try(struct rdma_nic *nic, int peer, size_t bytes,
                                   struct error *error)
{
    struct ibv_cq *queue = verbs.create_cq(nic->context, 1, NULL, NULL, 0);
    struct ibv_qp *pair = open_loopback(&nic->links[peer], queue, error);
    gyre_status status = pair ? copy_through(pair, &nic->links[peer], bytes, error) : error->status;
    if (pair)
        verbs.destroy_qp(pair);
    if (queue)
        verbs.destroy_cq(queue);
    return status;
}
