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
#include <string.h>

/* The loop stays with one WRITE until it completes, and heartbeats wait behind it. */
#define WRITE_LIMIT (4 * MIB)

static RESET_AT_FORK struct retired_list retired;

/* Held for a sweep, or a domain could be freed before a region in it; and while exposing. */
static RESET_AT_FORK pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static RESET_AT_FORK struct list in_service = {&in_service, &in_service};

/* A library's descriptor must not block the loop, nor live on in a forked child. */
static void borrow_nonblocking(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    descriptor_borrow(fd);
}

/* A container may have been given the device and not rdmacm's, and does without. */
static void open_rdmacm(struct rdma_nic *nic)
{
    const struct port_address *first = nic->port.addresses;
    if (!first->interface || !(nic->connections = verbs.create_event_channel()))
        return;
    borrow_nonblocking(nic->connections->fd);
    struct address ip = port_address_to_ip(first, first->interface);
    if (verbs.create_id(nic->connections, &nic->bound, NULL, RDMA_PS_TCP) == 0 &&
        verbs.bind_addr(nic->bound, &ip.any) != 0)
        connect_forget(&nic->bound);
}

static struct ibv_context *open_by_name(const char *name)
{
    struct ibv_device **devices = verbs.get_device_list(NULL), **device = devices;
    if (!devices)
        return NULL;
    while (*device && strcmp((*device)->name, name) != 0)
        device++;
    errno = ENODEV;
    struct ibv_context *context = *device ? verbs.open_device(*device) : NULL;
    int code = errno;
    verbs.free_device_list(devices);
    errno = code;
    return context;
}

static gyre_status open_device(struct rdma_nic *nic, struct error *error)
{
    nic->context = open_by_name(nic->port.device);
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
    nic->reads_in_flight = (uint8_t)least(
        least((unsigned)device.max_qp_rd_atom, (unsigned)device.max_qp_init_rd_atom), ACCESS_WORK);

    /* Room for all the work that can be posted, so it never overruns. */
    nic->queue =
        verbs.create_cq(nic->context, nic->size * (SLOTS + SEND_QUEUE_DEPTH + nic->puts + CREDITS),
                        NULL, nic->completions, 0);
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
    nic->port = *spec->port;
    nic->traffic_class = spec->traffic_class;
    nic->service_level = spec->service_level;
    nic->liveness = spec->liveness;
    nic->puts = spec->puts;
    /* Among many ranks each link carries less, and there are more of them to pin. */
    nic->ring_bytes = spec->size <= 32 ? 512 * KIB : 128 * KIB;
    nic->window_count = spec->size <= 32 ? WINDOWS : WINDOWS / 4;
    for (int peer = 0; peer < spec->size; peer++) {
        struct rdma_link *link = &nic->links[peer];
        link->nic = nic;
        link->peer = peer;
        error_set(&link->outcome, GYRE_ERR_UNSUPPORTED, "no connection was asked for");
    }

    open_rdmacm(nic);
    if (open_device(nic, error) != GYRE_OK || probe_prepare(nic, error) != GYRE_OK) {
        rdma_nic_retire(nic);
        rdma_nic_sweep();
        return error->status;
    }
    *opened = nic;
    return GYRE_OK;
}

void rdma_nic_put_in_service(struct rdma_nic *nic, const void *gpu)
{
    nic->gpu = gpu;
    pthread_mutex_lock(&lock);
    list_append(&in_service, &nic->in_service);
    pthread_mutex_unlock(&lock);
}

static gyre_status expose(struct rdma_nic *nic, const struct rdma_memory *memory,
                          struct error *error)
{
    if (memory->gpu && memory->gpu != nic->gpu)
        return GYRE_OK;
    if (!memory->gpu && !rdma_nic_is_fork_safe())
        return error_set(error, GYRE_ERR_UNSUPPORTED,
                         "on this system a fork could move them from under the device");
    return memory_expose(nic, memory, error);
}

gyre_status rdma_nic_expose(struct rdma_nic *nic, const struct rdma_memory *memory,
                            struct error *error)
{
    pthread_mutex_lock(&lock);
    gyre_status status = expose(nic, memory, error);
    pthread_mutex_unlock(&lock);
    return status;
}

gyre_status rdma_nic_expose_on_all(const struct rdma_memory *memory, struct error *error)
{
    gyre_status status = GYRE_OK;
    rdma_nic_sweep();
    pthread_mutex_lock(&lock);
    list_for_each (nic, &in_service, struct rdma_nic, in_service) {
        if (expose(nic, memory, error) != GYRE_OK)
            status = error->status;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

/* Every event was acknowledged when it was read, so none of this waits for one. */
static bool destroy(struct list *node)
{
    struct rdma_nic *nic = container_of(node, struct rdma_nic, retired);
    list_remove(&nic->in_service);
    for (int peer = 0; peer < nic->size; peer++)
        queue_pair_destroy(&nic->links[peer]);
    rdma_nic_staging_close(nic, false);
    rdma_nic_staging_close(nic, true);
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
    connect_forget(&nic->bound);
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
    pthread_mutex_lock(&lock);
    memory_sweep(NULL);
    retired_sweep(&retired, destroy);
    pthread_mutex_unlock(&lock);
}
