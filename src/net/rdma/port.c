/* Finding the ports: rdmacm says which one, if any, stands behind each of the host's addresses. */
#include "net/rdma/port.h"

#include "base/util.h"
#include "net/rdma/nic.h"
#include "net/rdma/verbs.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

static unsigned speed_of(const struct ibv_port_attr *facts)
{
    /* By the bit that is set. */
    static const unsigned lanes[] = {1, 4, 8, 12, 2}, gigabits[] = {2, 5, 10, 10, 14, 25, 50, 100};
    size_t width = (size_t)ffs(facts->active_width) - 1,
           rate = (size_t)ffs(facts->active_speed) - 1;
    return width < COUNT_OF(lanes) && rate < COUNT_OF(gigabits) ? lanes[width] * gigabits[rate] : 0;
}

static void add_port(struct port_list *list, const struct rdma_cm_id *id,
                     const struct address *address)
{
    const struct ibv_device *device = id->verbs->device;
    struct ibv_port_attr facts = {0};
    if (list->count == COUNT_OF(list->items) || device->transport_type != IBV_TRANSPORT_IB ||
        verbs.query_port(id->verbs, id->port_num, (void *)&facts) != 0)
        return;
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].device, device->name) == 0 &&
            list->items[i].number == id->port_num)
            return;
    }
    char entry[sizeof device->ibdev_path + sizeof "/device"];
    (void)snprintf(entry, sizeof entry, "%s/device", device->ibdev_path);
    struct port *port = &list->items[list->count++];
    *port = (struct port){.number = id->port_num,
                          .active = facts.state == IBV_PORT_ACTIVE,
                          .speed = speed_of(&facts),
                          .place = pci_place_of(entry),
                          .address = *address};
    (void)snprintf(port->device, sizeof port->device, "%s", device->name);
}

static void try_address(struct port_list *list, struct rdma_event_channel *channel,
                        const struct sockaddr *own)
{
    struct address address = {.any.sa_family = own->sa_family};
    memcpy(&address, own, address_length(&address));
    /* A link-local address means nothing without an interface, which a peer cannot be told. */
    if (own->sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr))
        return;
    struct rdma_cm_id *id = NULL;
    if (verbs.create_id(channel, &id, NULL, RDMA_PS_TCP) != 0)
        return;
    if (verbs.bind_addr(id, &address.any) == 0 && id->verbs)
        add_port(list, id, &address);
    verbs.destroy_id(id);
}

gyre_status port_list_read(struct port_list *list, struct rdma_event_channel *channel,
                           struct error *error)
{
    static const int families[] = {AF_INET, AF_INET6}; /* a port keeps its first address */
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) < 0)
        return error_system(error, errno, "cannot list the network interfaces");
    list->count = 0;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
            if (one->ifa_addr && one->ifa_addr->sa_family == families[i] &&
                !(one->ifa_flags & IFF_LOOPBACK))
                try_address(list, channel, one->ifa_addr);
        }
    }
    freeifaddrs(all);
    return GYRE_OK;
}

gyre_status port_open_channel(struct rdma_event_channel **channel, struct error *error)
{
    if (!rdma_nic_is_possible())
        return error_refuse(error, REFUSAL_RDMA_NO_DEVICE,
                            "there is no RDMA device (no /dev/infiniband/rdma_cm)");
    if (verbs_load(error) != GYRE_OK)
        return error->status;
    *channel = verbs.create_event_channel();
    if (*channel)
        return GYRE_OK;
    return error_refuse(
        error, errno == EMFILE || errno == ENFILE ? REFUSAL_OPEN_FILES : REFUSAL_RDMA_NO_DEVICE,
        "there is no usable RDMA device (%s)", error_describe(errno));
}

gyre_status port_list_take(struct port_list *list, struct error *error)
{
    struct rdma_event_channel *channel = NULL;
    if (port_open_channel(&channel, error) != GYRE_OK)
        return error->status;
    gyre_status status = port_list_read(list, channel, error);
    verbs.destroy_event_channel(channel);
    return status;
}
