/* The steps to a connection, on an application's thread. Where our address is an IP address, rdmacm
 * first resolves the peer's, which shows that it can be reached and gives what the fabric wants of
 * the path. The ranks then tell each other their endpoints by other means. */
#include "base/descriptor.h"
#include "net/rdma/state.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

enum {
    /* The kernel can miss a quick answer to its ARP request, and then looks again only when the
     * time is up. So an address gets many short tries. */
    ADDRESS_MS = 100,
    ADDRESS_TRIES = 20,
    ROUTE_MS = 2000,
    PSN_LIMIT = 1 << 24,
    HOP_LIMIT = 255
};

void connect_forget(struct rdma_cm_id **id)
{
    if (*id)
        verbs.destroy_id(*id);
    *id = NULL;
}

static void fail(struct rdma_link *link, int code)
{
    error_system(&link->outcome, code, "cannot reach %s through %s",
                 port_address_describe(&link->their_address).text, link->nic->port.device);
}

/* ---- Preparing ---- */

static bool describe_own_end(struct rdma_link *link)
{
    const struct rdma_nic *nic = link->nic;
    uint8_t number = (uint8_t)nic->port.number;
    struct ibv_port_attr port = {0};
    union ibv_gid gid;
    if ((errno = verbs.query_port(nic->context, number, (void *)&port)) ||
        verbs.query_gid(nic->context, number, link->own_address.gid_index, &gid) != 0)
        return false;
    link->endpoint = (struct rdma_endpoint){.lid = port.lid,
                                            .mtu = (uint8_t)port.active_mtu,
                                            .reads_in_flight = nic->reads_in_flight,
                                            .queue_pair = link->pair->qp_num,
                                            .psn = randombytes_uniform(PSN_LIMIT),
                                            .ring_address = (uintptr_t)link->ring,
                                            .ring_key = link->ring_region->rkey};
    memcpy(link->endpoint.gid, gid.raw, sizeof gid.raw);
    link->pkey_index = 0;
    link->path = (struct ibv_ah_attr){
        .is_global =
            port.link_layer == IBV_LINK_LAYER_ETHERNET || port.flags & IBV_QPF_GRH_REQUIRED,
        .grh = {.sgid_index = link->own_address.gid_index, .hop_limit = HOP_LIMIT},
        .port_num = number};
    return true;
}

/* Enhanced connection establishment: the caller offers its device's options, the answerer takes
 * those that it has too, and the caller takes the answer. */
static void offer_ece(struct rdma_link *link)
{
    struct ibv_ece ece = {0};
    if (verbs.query_ece(link->pair, &ece) != 0)
        ece = (struct ibv_ece){0};
    link->endpoint.ece_vendor = ece.vendor_id;
    link->endpoint.ece_options = ece.options;
}

static bool accept_ece(struct rdma_link *link, const struct rdma_endpoint *theirs)
{
    struct ibv_ece ece = {.vendor_id = theirs->ece_vendor, .options = theirs->ece_options};
    return ece.vendor_id != 0 && ece.vendor_id == link->endpoint.ece_vendor &&
           verbs.set_ece(link->pair, &ece) == 0;
}

void rdma_nic_prepare(struct rdma_nic *nic, int peer, const struct port_address *ours,
                      const struct port_address *theirs)
{
    struct rdma_link *link = &nic->links[peer];
    link->own_address = *ours;
    link->their_address = *theirs;
    if (queue_pair_create(link, &link->outcome) != GYRE_OK)
        return;
    if (!describe_own_end(link)) {
        fail(link, errno);
        return;
    }
    offer_ece(link);
    link->outcome.status = ours->interface && nic->connections ? GYRE_PENDING : GYRE_OK;
}

/* ---- Resolving. Each step returns 0 or, with errno set, -1. ---- */

static int resolve_address(struct rdma_link *link)
{
    unsigned interface = link->own_address.interface;
    struct address ours = port_address_to_ip(&link->own_address, interface),
                   theirs = port_address_to_ip(&link->their_address, interface);
    link->address_tries++;
    return verbs.resolve_addr(link->id, &ours.any, &theirs.any, ADDRESS_MS);
}

static int begin_resolving(struct rdma_link *link, struct rdma_event_channel *channel)
{
    uint8_t traffic_class = (uint8_t)link->nic->traffic_class;
    link->address_tries = 0;
    if (verbs.create_id(channel, &link->id, link, RDMA_PS_TCP) != 0 ||
        (link->nic->traffic_class != CONFIG_UNSET &&
         verbs.set_option(link->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class, 1) != 0))
        return -1;
    return resolve_address(link);
}

/* The destination is not taken from the record, unless it is a router: on a host with several ports
 * in one subnet, any of them may have answered the ARP request. */
static int take_route(struct rdma_link *link)
{
    const struct ibv_sa_path_rec *record = link->id->route.path_rec;
    if (!record) {
        errno = EHOSTUNREACH;
        return -1;
    }
    link->path.sl = record->sl;
    link->path.grh.traffic_class = record->traffic_class;
    if (record->mtu >= IBV_MTU_256 && record->mtu < link->endpoint.mtu)
        link->endpoint.mtu = record->mtu;
    if (link->own_address.kind == ADDRESS_IPOIB_IPV4 ||
        link->own_address.kind == ADDRESS_IPOIB_IPV6) {
        int index = verbs.get_pkey_index(link->nic->context, link->path.port_num, record->pkey);
        link->pkey_index = index > 0 ? (uint16_t)index : 0;
        if (record->dgid.global.subnet_prefix != record->sgid.global.subnet_prefix)
            link->path.dlid = be16toh(record->dlid);
    }
    link->outcome.status = GYRE_OK;
    return 0;
}

static int take_step(struct rdma_link *link, const struct rdma_cm_event *event)
{
    if (event->event == RDMA_CM_EVENT_ADDR_ERROR && event->status == -ETIMEDOUT &&
        link->address_tries < ADDRESS_TRIES)
        return resolve_address(link);
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return verbs.resolve_route(link->id, ROUTE_MS);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return take_route(link);
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return 0;
    default:
        errno = event->status < 0 ? -event->status : ENODEV;
        return -1;
    }
}

/* Returns whether the link is still pending. */
static bool after_step(struct rdma_link *link, int result)
{
    if (result != 0)
        fail(link, errno);
    if (link->outcome.status != GYRE_PENDING)
        connect_forget(&link->id);
    return link->outcome.status == GYRE_PENDING;
}

/* Every step ends in an event, by the kernel's time-out if need be. */
static void await_routes(struct rdma_event_channel *channel, size_t pending)
{
    for (struct rdma_cm_event *next;
         pending > 0 && TEMP_FAILURE_RETRY(verbs.get_cm_event(channel, &next)) == 0;) {
        struct rdma_cm_event event = *next;
        verbs.ack_cm_event(next); /* first, because destroying an id waits for that */
        struct rdma_link *link = event.id->context;
        pending -= !after_step(link, take_step(link, &event));
    }
}

void rdma_nic_resolve(struct rdma_nic *nic)
{
    struct rdma_event_channel *channel = NULL;
    size_t pending = 0;
    for (struct rdma_link *link = nic->links; link < nic->links + nic->size; link++) {
        if (link->outcome.status != GYRE_PENDING)
            continue;
        if (!channel && (channel = verbs.create_event_channel()))
            descriptor_borrow(channel->fd);
        pending += after_step(link, channel ? begin_resolving(link, channel) : -1);
    }
    if (!channel)
        return;
    await_routes(channel, pending);
    int code = errno;
    for (struct rdma_link *link = nic->links; link < nic->links + nic->size; link++) {
        errno = code;
        if (link->outcome.status == GYRE_PENDING)
            after_step(link, -1);
    }
    descriptor_give_back(channel->fd);
    verbs.destroy_event_channel(channel);
}

/* ---- Connecting ---- */

void rdma_nic_connect(struct rdma_nic *nic, int peer, const struct rdma_endpoint *theirs)
{
    struct rdma_link *link = &nic->links[peer];
    if (link->outcome.status != GYRE_OK)
        return;
    if (nic->traffic_class != CONFIG_UNSET)
        link->path.grh.traffic_class = (uint8_t)nic->traffic_class;
    if (nic->service_level != CONFIG_UNSET)
        link->path.sl = (uint8_t)nic->service_level;
    link->their_ring = (struct remote_memory){theirs->ring_address, theirs->ring_key};
    link->reads_in_flight = (uint8_t)least(nic->reads_in_flight, theirs->reads_in_flight);

    bool has_ece = accept_ece(link, theirs);
    bool well = queue_pair_init(link->pair, link);
    for (size_t slot = 0; well && slot < SLOTS; slot++)
        well = work_post_receive(link, slot);
    if (!well || !queue_pair_connect(link->pair, link, theirs))
        fail(link, errno);
    else if (has_ece)
        offer_ece(link);
    else
        link->endpoint.ece_vendor = 0;
}

const struct error *rdma_nic_outcome(const struct rdma_nic *nic, int peer)
{
    return &nic->links[peer].outcome;
}

const struct rdma_endpoint *rdma_nic_endpoint(const struct rdma_nic *nic, int peer)
{
    return &nic->links[peer].endpoint;
}

void rdma_nic_forget(struct rdma_nic *nic, int peer)
{
    queue_pair_destroy(&nic->links[peer]);
}
