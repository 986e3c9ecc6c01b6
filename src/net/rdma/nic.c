/* Opening a NIC and freeing it, on an application's thread. */
#include "base/descriptor.h"
#include "base/fork.h"
#include "base/retired.h"
#include "net/rdma/state.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The loop stays with one WRITE until it completes, and heartbeats wait behind it. */
#define WRITE_LIMIT (4 * MIB)

static RESET_AT_FORK struct retired_list retired;

bool rdma_nic_is_possible(void)
{
    return access("/dev/infiniband/rdma_cm", F_OK) == 0;
}

/* A library's descriptor must not block the loop, nor live on in a forked child. */
static void borrow_nonblocking(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    descriptor_borrow(fd);
}

static gyre_status choose_port(struct rdma_nic *nic, const struct rdma_nic_spec *spec,
                               struct error *error)
{
    if (port_open_channel(&nic->connections, error) != GYRE_OK)
        return error->status;
    borrow_nonblocking(nic->connections->fd);

    struct phrase entry = phrase_of("/sys/bus/pci/devices/%s", spec->gpu);
    struct pci_place gpu =
        spec->gpu[0] ? pci_place_of(entry.text) : (struct pci_place){.numa_node = -1};
    struct port_list ports;
    if (port_list_read(&ports, nic->connections, error) != GYRE_OK)
        return error->status;
    return port_choose(&ports, spec->device, &gpu, &nic->port, error);
}

static gyre_status open_device(struct rdma_nic *nic, struct error *error)
{
    nic->context = verbs.open_device(nic->listener->verbs->device);
    if (!nic->context)
        return error_system(error, errno, "cannot open %s", nic->port.device);
    descriptor_borrow(nic->context->cmd_fd);
    borrow_nonblocking(nic->context->async_fd);

    struct ibv_device_attr device;
    struct ibv_port_attr port = {0};
    if (verbs.query_device(nic->context, &device) != 0 ||
        verbs.query_port(nic->context, (uint8_t)nic->port.number, (void *)&port) != 0 ||
        !(nic->domain = verbs.alloc_pd(nic->context)) ||
        !(nic->completions = verbs.create_comp_channel(nic->context)))
        return error_system(error, errno, "cannot set up %s", nic->port.device);
    borrow_nonblocking(nic->completions->fd);
    nic->has_windows = device.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    nic->write_limit = least(port.max_msg_sz, WRITE_LIMIT);

    /* Room for all the work that can be posted, so it never overruns. */
    nic->queue = verbs.create_cq(nic->context, nic->size * (SLOTS + SEND_QUEUE_DEPTH), NULL,
                                 nic->completions, 0);
    return nic->queue ? GYRE_OK : verbs_cannot_pin(error, "a completion queue");
}

gyre_status rdma_nic_open(const struct rdma_nic_spec *spec, struct rdma_nic **opened,
                          struct error *error)
{
    struct rdma_nic *nic = calloc(1, sizeof *nic + (size_t)spec->size * sizeof *nic->links);
    if (!nic)
        return error_no_memory(error);
    list_init(&nic->registrations);
    nic->rank = spec->rank;
    nic->size = spec->size;
    nic->traffic_class = spec->traffic_class;
    nic->liveness = spec->liveness;
    /* Among many ranks each link carries less, and there are more of them to pin. */
    nic->ring_bytes = spec->size <= 32 ? 512 * KIB : 128 * KIB;
    for (int peer = 0; peer < spec->size; peer++) {
        struct rdma_link *link = &nic->links[peer];
        link->nic = nic;
        link->peer = peer;
        error_set(&link->outcome, GYRE_ERR_UNSUPPORTED, "no connection was asked for");
    }

    if (choose_port(nic, spec, error) != GYRE_OK || connect_listen(nic, error) != GYRE_OK ||
        open_device(nic, error) != GYRE_OK || probe_prepare(nic, error) != GYRE_OK) {
        rdma_nic_retire(nic);
        rdma_nic_sweep();
        return error->status;
    }
    log_write(LOG_INFO, "rank %d has RDMA port %s:%d, at %s", spec->rank, nic->port.device,
              nic->port.number, address_describe(&nic->port.address).text);
    *opened = nic;
    return GYRE_OK;
}

struct address rdma_nic_address(const struct rdma_nic *nic)
{
    return nic->port.address;
}

/* Every event was acknowledged when it was read, so none of this waits for one. */
static bool destroy(struct list *node)
{
    struct rdma_nic *nic = container_of(node, struct rdma_nic, retired);
    for (int peer = 0; peer < nic->size; peer++) {
        connect_forget(&nic->links[peer].id);
        queue_pair_destroy(&nic->links[peer]);
        rdma_nic_gpudirect_close(nic, peer);
    }
    memory_sweep(nic);
    free(nic->probe_memory);
    if (nic->queue)
        verbs.destroy_cq(nic->queue);
    if (nic->completions) {
        descriptor_give_back(nic->completions->fd);
        verbs.destroy_comp_channel(nic->completions);
    }
    if (nic->domain)
        verbs.dealloc_pd(nic->domain);
    if (nic->context) {
        descriptor_give_back(nic->context->async_fd);
        descriptor_give_back(nic->context->cmd_fd);
        verbs.close_device(nic->context);
    }
    connect_forget(&nic->listener);
    if (nic->connections) {
        descriptor_give_back(nic->connections->fd);
        verbs.destroy_event_channel(nic->connections);
    }
    free(nic);
    return true;
}

void rdma_nic_retire(struct rdma_nic *nic)
{
    retired_add(&retired, &nic->retired);
}

void rdma_nic_sweep(void)
{
    /* One sweep at a time, or a domain could be freed before a region in it. */
    static RESET_AT_FORK pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    memory_sweep(NULL);
    retired_sweep(&retired, destroy);
    pthread_mutex_unlock(&lock);
}
