/* Finding the ports through verbs. A RoCE port's addresses are its GIDs. An InfiniBand port has its
 * LID, and rdmacm says which of the host's IP addresses are also its own. */
#include "net/rdma/port.h"

#include "base/util.h"
#include "config/config.h"
#include "net/rdma/verbs.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct search {
    struct port_list *list;
    struct ifaddrs *interfaces;
    const char *devices;
    int gid_index;
    bool any_ruled_out;
    struct error trouble; /* with a device that was passed over */
};

/* ---- Addresses ---- */

static bool has_ip(const struct ifaddrs *entry)
{
    return entry->ifa_addr && entry->ifa_netmask &&
           (entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6);
}

static uint8_t prefix_bits_of(const struct ifaddrs *entry)
{
    uint8_t mask[16], bits = 0;
    port_address_bytes_of(entry->ifa_netmask, mask);
    if (entry->ifa_addr->sa_family == AF_INET)
        memset(mask, 0xff, sizeof mask - sizeof(struct in_addr));
    for (size_t i = 0; i < sizeof mask; i++)
        bits += (uint8_t)__builtin_popcount(mask[i]);
    return bits;
}

/* Keeps the best, and equals in their order. An InfiniBand port never loses its LID. */
static void add_address(struct port *port, const struct port_address *address)
{
    size_t at = port->address_count;
    if (at == PORT_ADDRESSES && port->addresses[at - 1].kind == ADDRESS_LID)
        return;
    port->address_count += at < PORT_ADDRESSES;
    for (; at > 0 && address->kind < port->addresses[at - 1].kind; at--) {
        if (at < PORT_ADDRESSES)
            port->addresses[at] = port->addresses[at - 1];
    }
    if (at < PORT_ADDRESSES)
        port->addresses[at] = *address;
}

static uint8_t kind_of(const struct ibv_gid_entry *entry)
{
    struct in6_addr ip;
    memcpy(&ip, entry->gid.raw, sizeof ip);
    if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
        return ADDRESS_ROCE_V1;
    if (IN6_IS_ADDR_LINKLOCAL(&ip))
        return ADDRESS_ROCE_LINK_LOCAL;
    return IN6_IS_ADDR_V4MAPPED(&ip) ? ADDRESS_ROCE_IPV4 : ADDRESS_ROCE_IPV6;
}

static void add_roce_address(const struct search *search, struct port *port,
                             const struct ibv_gid_entry *entry)
{
    if (entry->gid_index > UINT8_MAX ||
        (search->gid_index != CONFIG_UNSET && entry->gid_index != (unsigned)search->gid_index))
        return;
    struct port_address address = {
        .kind = kind_of(entry), .prefix_bits = 128, .gid_index = (uint8_t)entry->gid_index};
    memcpy(address.bytes, entry->gid.raw, sizeof address.bytes);
    for (const struct ifaddrs *one = search->interfaces; one; one = one->ifa_next) {
        uint8_t bytes[16];
        if (!has_ip(one))
            continue;
        port_address_bytes_of(one->ifa_addr, bytes);
        if (memcmp(bytes, address.bytes, sizeof bytes) == 0) {
            address.prefix_bits = prefix_bits_of(one);
            address.interface = entry->ndev_ifindex;
        }
    }
    add_address(port, &address);
}

static void add_lid(struct port *port, const struct ibv_gid_entry *entry, uint16_t manager)
{
    struct port_address address = {.kind = ADDRESS_LID, .prefix_bits = 128};
    memcpy(address.bytes, &entry->gid.global.subnet_prefix, sizeof(uint64_t));
    memcpy(address.bytes + sizeof(uint64_t), &manager, sizeof manager);
    add_address(port, &address);
}

static bool is_infiniband(const struct port *port)
{
    return port->address_count > 0 && port->addresses[port->address_count - 1].kind == ADDRESS_LID;
}

static void add_ipoib_address(struct port_list *list, struct rdma_event_channel *channel,
                              const struct ifaddrs *entry)
{
    bool is_v4 = entry->ifa_addr->sa_family == AF_INET;
    struct port_address address = {.kind = is_v4 ? ADDRESS_IPOIB_IPV4 : ADDRESS_IPOIB_IPV6,
                                   .prefix_bits = prefix_bits_of(entry),
                                   .interface = if_nametoindex(entry->ifa_name)};
    port_address_bytes_of(entry->ifa_addr, address.bytes);
    struct address ip = port_address_to_ip(&address, 0);
    struct rdma_cm_id *id = NULL;
    if ((!is_v4 && IN6_IS_ADDR_LINKLOCAL(&ip.v6.sin6_addr)) ||
        verbs.create_id(channel, &id, NULL, RDMA_PS_TCP) != 0)
        return;
    bool has_device = verbs.bind_addr(id, &ip.any) == 0 && id->verbs;
    for (struct port *port = list->items; has_device && port < list->items + list->count; port++) {
        if (is_infiniband(port) && port->number == id->port_num &&
            strcmp(port->device, id->verbs->device->name) == 0)
            add_address(port, &address);
    }
    verbs.destroy_id(id);
}

static void add_ipoib_addresses(const struct search *search)
{
    bool any = false;
    for (size_t i = 0; i < search->list->count; i++)
        any |= is_infiniband(&search->list->items[i]);
    struct rdma_event_channel *channel = any ? verbs.create_event_channel() : NULL;
    if (!channel)
        return;
    for (const struct ifaddrs *one = search->interfaces; one; one = one->ifa_next) {
        if (has_ip(one) && !(one->ifa_flags & IFF_LOOPBACK))
            add_ipoib_address(search->list, channel, one);
    }
    verbs.destroy_event_channel(channel);
}

/* ---- Ports ---- */

static unsigned speed_of(const struct ibv_port_attr *facts)
{
    /* By the bit that is set. */
    static const unsigned lanes[] = {1, 4, 8, 12, 2}, gigabits[] = {2, 5, 10, 10, 14, 25, 50, 100};
    size_t width = (size_t)ffs(facts->active_width) - 1,
           rate = (size_t)ffs(facts->active_speed) - 1;
    return width < COUNT_OF(lanes) && rate < COUNT_OF(gigabits) ? lanes[width] * gigabits[rate] : 0;
}

/* Returns false, with errno set, on failure. */
static bool add_port(struct search *search, struct ibv_context *context, uint8_t number,
                     uint8_t port_count)
{
    struct ibv_port_attr facts = {0};
    if ((errno = verbs.query_port(context, number, (void *)&facts)))
        return false;
    struct port *items = reallocarray(search->list->items, search->list->count + 1, sizeof *items);
    if (!items)
        return false;
    search->list->items = items;
    size_t room = (size_t)port_count * (size_t)facts.gid_tbl_len + 1; /* it gives all ports' */
    struct ibv_gid_entry *gids = malloc(room * sizeof *gids);
    ssize_t count = gids ? verbs.query_gid_table(context, gids, room, 0, sizeof *gids) : -ENOMEM;
    if (count < 0) {
        free(gids);
        errno = (int)-count;
        return false;
    }
    char entry[sizeof context->device->ibdev_path + sizeof "/device"];
    (void)snprintf(entry, sizeof entry, "%s/device", context->device->ibdev_path);
    struct port *port = &search->list->items[search->list->count++];
    *port = (struct port){.number = number,
                          .active = facts.state == IBV_PORT_ACTIVE,
                          .speed = speed_of(&facts),
                          .place = pci_place_of(entry)};
    (void)snprintf(port->device, sizeof port->device, "%s", context->device->name);
    for (const struct ibv_gid_entry *gid = gids; gid < gids + count; gid++) {
        if (gid->port_num == number && facts.link_layer == IBV_LINK_LAYER_ETHERNET)
            add_roce_address(search, port, gid);
        else if (gid->port_num == number && gid->gid_index == 0)
            add_lid(port, gid, facts.sm_lid);
    }
    free(gids);
    return true;
}

static void add_device(struct search *search, struct ibv_device *device)
{
    struct ibv_device_attr facts = {0};
    struct ibv_context *context = verbs.open_device(device);
    bool well = context && !(errno = verbs.query_device(context, &facts));
    for (int number = 1; well && number <= facts.phys_port_cnt; number++)
        well = add_port(search, context, (uint8_t)number, facts.phys_port_cnt);
    if (!well) {
        int code = errno;
        error_refuse(&search->trouble,
                     code == EMFILE || code == ENFILE ? REFUSAL_OPEN_FILES : REFUSAL_RDMA_NO_DEVICE,
                     "cannot open %s (%s)", device->name, error_describe(code));
    }
    if (context)
        verbs.close_device(context);
}

static gyre_status search_devices(struct search *search, struct error *error)
{
    if (getifaddrs(&search->interfaces) < 0)
        return error_system(error, errno, "cannot list the network interfaces");
    struct ibv_device **devices = verbs.get_device_list(NULL);
    for (struct ibv_device **device = devices; device && *device; device++) {
        if (!port_may_be_allowed(search->devices, (*device)->name))
            search->any_ruled_out = true;
        else if ((*device)->transport_type == IBV_TRANSPORT_IB)
            add_device(search, *device);
    }
    if (devices)
        verbs.free_device_list(devices);
    add_ipoib_addresses(search);
    freeifaddrs(search->interfaces);
    return GYRE_OK;
}

gyre_status port_list_read(struct port_list *list, const char *devices, int gid_index,
                           struct error *error)
{
    struct search search = {.list = list, .devices = devices, .gid_index = gid_index};
    struct active_port active = port_find_active();
    *list = (struct port_list){0};
    if (active.is_unsupported)
        return error_refuse(error, REFUSAL_RDMA_OTHER_KIND,
                            "%s is neither InfiniBand nor RoCE, but EFA, iWARP or the like",
                            active.device);
    if (!port_has_device_file())
        return error_refuse(error, REFUSAL_RDMA_NO_DEVICE,
                            "there is no RDMA device in /dev/infiniband%s%s",
                            active.device[0] ? ", though the host has " : "", active.device);
    if (verbs_load(error) != GYRE_OK || search_devices(&search, error) != GYRE_OK)
        return error->status;
    if (list->count > 0)
        return GYRE_OK;
    if (search.trouble.status != GYRE_OK)
        return (*error = search.trouble).status;
    if (search.any_ruled_out)
        return GYRE_OK;
    if (active.device[0])
        return error_refuse(error, REFUSAL_RDMA_LIBRARIES, "libibverbs has no provider for %s",
                            active.device);
    return error_refuse(error, REFUSAL_RDMA_NO_DEVICE, "libibverbs finds no RDMA device");
}
