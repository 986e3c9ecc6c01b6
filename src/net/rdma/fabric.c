/* Opening a fabric and freeing it, on an application's thread. */
#include "base/descriptor.h"
#include "net/rdma/state.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The loop stays with one WRITE until it completes, and heartbeats wait behind it. */
#define WRITE_LIMIT (4 * MIB)

static struct inbox retired;

bool fabric_is_possible(void)
{
    return access("/dev/infiniband/rdma_cm", F_OK) == 0;
}

/* A library's descriptor must not block the loop, nor live on in a forked child. */
static void tame(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    descriptor_borrow(fd);
}

static gyre_status choose_port(struct fabric *fabric, const struct fabric_spec *spec,
                               struct error *error)
{
    fabric->connections = verbs.create_event_channel();
    if (!fabric->connections)
        return error_set(error, GYRE_ERR_UNSUPPORTED, "there is no usable RDMA device (%s)",
                         error_describe(errno));
    tame(fabric->connections->fd);

    char entry[64];
    (void)snprintf(entry, sizeof entry, "/sys/bus/pci/devices/%s", spec->gpu);
    struct pci_place gpu = spec->gpu[0] ? pci_place_of(entry) : (struct pci_place){.numa_node = -1};
    struct port_list ports;
    if (port_list_read(&ports, fabric->connections, error) != GYRE_OK)
        return error->status;
    return port_choose(&ports, spec->device, &gpu, &fabric->port, error);
}

static gyre_status open_device(struct fabric *fabric, struct error *error)
{
    fabric->context = verbs.open_device(fabric->listener->verbs->device);
    if (!fabric->context)
        return error_system(error, errno, "cannot open %s", fabric->port.device);
    descriptor_borrow(fabric->context->cmd_fd);
    tame(fabric->context->async_fd);

    struct ibv_device_attr device;
    struct ibv_port_attr port = {0};
    if (verbs.query_device(fabric->context, &device) != 0 ||
        verbs.query_port(fabric->context, (uint8_t)fabric->port.number, (void *)&port) != 0 ||
        !(fabric->domain = verbs.alloc_pd(fabric->context)) ||
        !(fabric->completions = verbs.create_comp_channel(fabric->context)))
        return error_system(error, errno, "cannot set up %s", fabric->port.device);
    tame(fabric->completions->fd);
    fabric->has_windows = device.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    fabric->write_limit = least(port.max_msg_sz, WRITE_LIMIT);

    /* Room for all the work that can be posted, so it never overruns. */
    fabric->queue = verbs.create_cq(fabric->context, fabric->size * (SLOTS + SEND_QUEUE_DEPTH),
                                    NULL, fabric->completions, 0);
    return fabric->queue ? GYRE_OK : verbs_cannot_pin(error, "a completion queue");
}

gyre_status fabric_open(const struct fabric_spec *spec, struct fabric **opened, struct error *error)
{
    if (!fabric_is_possible())
        return error_set(error, GYRE_ERR_UNSUPPORTED,
                         "there is no RDMA device (no /dev/infiniband/rdma_cm)");
    if (verbs_load(error) != GYRE_OK)
        return error->status;
    struct fabric *fabric = calloc(1, sizeof *fabric + (size_t)spec->size * sizeof *fabric->links);
    if (!fabric)
        return error_no_memory(error);
    list_init(&fabric->registrations);
    fabric->rank = spec->rank;
    fabric->size = spec->size;
    fabric->traffic_class = spec->traffic_class;
    fabric->resilience = spec->resilience;
    /* Among many ranks each link carries less, and there are more of them to pin. */
    fabric->ring_bytes = spec->size <= 32 ? 512 * KIB : 128 * KIB;
    for (int peer = 0; peer < spec->size; peer++) {
        struct rdma_link *link = &fabric->links[peer];
        link->fabric = fabric;
        link->peer = peer;
        error_set(&link->outcome, GYRE_ERR_UNSUPPORTED, "no connection was asked for");
    }

    if (choose_port(fabric, spec, error) != GYRE_OK || connect_listen(fabric, error) != GYRE_OK ||
        open_device(fabric, error) != GYRE_OK || probe_prepare(fabric, error) != GYRE_OK) {
        fabric_retire(fabric);
        fabric_sweep();
        return error->status;
    }
    log_write(LOG_INFO, "rank %d has RDMA port %s:%d, at %s", spec->rank, fabric->port.device,
              fabric->port.number, address_describe(&fabric->port.address).text);
    *opened = fabric;
    return GYRE_OK;
}

struct address fabric_address(const struct fabric *fabric)
{
    return fabric->port.address;
}

/* Every event was acknowledged when it was read, so none of this waits for one. */
static void destroy(struct fabric *fabric)
{
    for (int peer = 0; peer < fabric->size; peer++) {
        connect_forget(&fabric->links[peer].id);
        queue_pair_destroy(&fabric->links[peer]);
        fabric_depot_close(fabric, peer);
    }
    memory_sweep(fabric);
    free(fabric->probe_memory);
    if (fabric->queue)
        verbs.destroy_cq(fabric->queue);
    if (fabric->completions) {
        descriptor_give_back(fabric->completions->fd);
        verbs.destroy_comp_channel(fabric->completions);
    }
    if (fabric->domain)
        verbs.dealloc_pd(fabric->domain);
    if (fabric->context) {
        descriptor_give_back(fabric->context->async_fd);
        descriptor_give_back(fabric->context->cmd_fd);
        verbs.close_device(fabric->context);
    }
    connect_forget(&fabric->listener);
    if (fabric->connections) {
        descriptor_give_back(fabric->connections->fd);
        verbs.destroy_event_channel(fabric->connections);
    }
    free(fabric);
}

void fabric_retire(struct fabric *fabric)
{
    inbox_push(&retired, &fabric->retired);
}

void fabric_sweep(void)
{
    /* One sweep at a time, or a domain could be freed before a region in it. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct list fabrics;
    list_init(&fabrics);
    pthread_mutex_lock(&lock);
    memory_sweep(NULL);
    inbox_collect(&retired, &fabrics);
    for (struct fabric *fabric; (fabric = list_take(&fabrics, struct fabric, retired));)
        destroy(fabric);
    pthread_mutex_unlock(&lock);
}
