/* rdmacm's steps to a connection, on an application's thread. The caller resolves the address and
 * the route; then each side greets the other with its rank, its token and the key to its ring. No
 * queue pair comes up for a greeting that has the wrong token. */
#include "net/rdma/state.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>

enum {
    /* The kernel can miss a quick answer to its ARP request, and then looks again only when the
     * time is up. So an address gets many short tries. */
    ADDRESS_MS = 100,
    ADDRESS_TRIES = 20,
    ROUTE_MS = 2000
};

/* It travels as it is, and rdmacm carries 56 bytes. */
struct __attribute__((packed)) greeting {
    uint32_t rank;
    uint8_t token[RDMA_NIC_TOKEN_BYTES];
    uint64_t ring_address;
    uint32_t ring_key;
};

void connect_forget(struct rdma_cm_id **id)
{
    if (*id)
        verbs.destroy_id(*id);
    *id = NULL;
}

static bool make_id(struct rdma_nic *nic, struct rdma_link *link, struct rdma_cm_id **id)
{
    uint8_t traffic_class = (uint8_t)nic->traffic_class;
    return verbs.create_id(nic->connections, id, link, RDMA_PS_TCP) == 0 &&
           (nic->traffic_class == CONFIG_UNSET ||
            verbs.set_option(*id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class, 1) == 0);
}

gyre_status connect_listen(struct rdma_nic *nic, struct error *error)
{
    struct address *address = &nic->port.address;
    if (!make_id(nic, NULL, &nic->listener) || verbs.bind_addr(nic->listener, &address->any) != 0 ||
        verbs.listen(nic->listener, nic->size) != 0)
        return error_system(error, errno, "cannot listen on %s", nic->port.device);
    memcpy(address, rdma_get_local_addr(nic->listener), address_length(address));
    return GYRE_OK;
}

static void give_up(struct rdma_link *link)
{
    connect_forget(&link->id);
    queue_pair_destroy(link);
}

static void fail_call(struct rdma_link *link, int code)
{
    error_system(&link->outcome, code, "cannot reach %s through %s",
                 address_describe(&link->ticket.address).text, link->nic->port.device);
}

static int resolve_address(struct rdma_link *link)
{
    struct address own = address_with_port(&link->nic->port.address, 0);
    link->address_tries++;
    return verbs.resolve_addr(link->id, &own.any, &link->ticket.address.any, ADDRESS_MS);
}

void rdma_nic_connect(struct rdma_nic *nic, int peer, const struct rdma_nic_ticket *ticket)
{
    struct rdma_link *link = &nic->links[peer];
    link->ticket = *ticket;
    link->outcome.status = GYRE_PENDING;
    if (queue_pair_create(link, &link->outcome) == GYRE_OK && peer < nic->rank &&
        (!make_id(nic, link, &link->id) || resolve_address(link) != 0))
        fail_call(link, errno);
    if (link->outcome.status != GYRE_PENDING)
        give_up(link);
}

const struct error *rdma_nic_outcome(const struct rdma_nic *nic, int peer)
{
    return &nic->links[peer].outcome;
}

/* ---- Greetings ---- */

static int greet(struct rdma_link *link, int (*send)(struct rdma_cm_id *, struct rdma_conn_param *))
{
    struct greeting ours = {
        (uint32_t)link->nic->rank, {0}, (uintptr_t)link->ring, link->ring_region->rkey};
    memcpy(ours.token, link->ticket.our_token, sizeof ours.token);
    return send(link->id, &(struct rdma_conn_param){.private_data = &ours,
                                                    .private_data_len = sizeof ours,
                                                    .qp_num = link->pair->qp_num});
}

static bool is_genuine(const struct rdma_link *link, const struct greeting *greeting)
{
    return sodium_memcmp(greeting->token, link->ticket.their_token, RDMA_NIC_TOKEN_BYTES) == 0;
}

/* ---- Events ---- */

/* Returns the link that has taken the call, or NULL. */
static struct rdma_link *on_call(struct rdma_nic *nic, struct rdma_cm_id *id,
                                 const struct greeting *greeting)
{
    struct rdma_link *link =
        greeting->rank < (uint32_t)nic->size ? &nic->links[greeting->rank] : NULL;
    if (!link || link->outcome.status != GYRE_PENDING || link->id || !is_genuine(link, greeting)) {
        verbs.reject(id, NULL, 0);
        connect_forget(&id);
        return NULL;
    }
    id->context = link;
    link->id = id;
    link->out.ring = (struct remote_memory){greeting->ring_address, greeting->ring_key};
    if (queue_pair_bring_up(link, &link->outcome) == GYRE_OK && greet(link, verbs.accept) != 0)
        fail_call(link, errno);
    return link;
}

/* These two return 0 or, with errno set, -1. */
static int on_answer(struct rdma_link *link, const struct greeting *greeting)
{
    if (!is_genuine(link, greeting)) {
        errno = EACCES;
        return -1;
    }
    link->out.ring = (struct remote_memory){greeting->ring_address, greeting->ring_key};
    if (queue_pair_bring_up(link, &link->outcome) != GYRE_OK)
        return 0;
    link->outcome.status = GYRE_OK;
    return verbs.establish(link->id);
}

static int take_step(struct rdma_link *link, const struct rdma_cm_event *event,
                     const struct greeting *greeting)
{
    if (event->event == RDMA_CM_EVENT_ADDR_ERROR && event->status == -ETIMEDOUT &&
        link->address_tries < ADDRESS_TRIES)
        return resolve_address(link);
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return verbs.resolve_route(link->id, ROUTE_MS);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return greet(link, verbs.connect);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
        return on_answer(link, greeting);
    case RDMA_CM_EVENT_ESTABLISHED:
        link->outcome.status = GYRE_OK;
        return 0;
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return 0;
    default:
        errno = event->status < 0 ? -event->status : ECONNREFUSED;
        return -1;
    }
}

void rdma_nic_advance(struct rdma_nic *nic)
{
    for (struct rdma_cm_event *next; verbs.get_cm_event(nic->connections, &next) == 0;) {
        /* Acknowledged first, because destroying an id waits for that. */
        struct rdma_cm_event event = *next;
        struct reader data =
            reader_on(next->param.conn.private_data, next->param.conn.private_data_len);
        struct greeting greeting;
        read_bytes(&data, &greeting, sizeof greeting);
        verbs.ack_cm_event(next);

        struct rdma_link *link = event.id->context;
        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
            link = on_call(nic, event.id, &greeting);
        else if (link && take_step(link, &event, &greeting) != 0)
            fail_call(link, errno);
        if (link && link->outcome.status > GYRE_PENDING)
            give_up(link);
    }
}

void rdma_nic_seal(struct rdma_nic *nic)
{
    connect_forget(&nic->listener);
    for (struct rdma_link *link = nic->links; link < nic->links + nic->size; link++) {
        if (link->outcome.status == GYRE_PENDING) {
            fail_call(link, ETIMEDOUT);
            give_up(link);
        }
    }
}
