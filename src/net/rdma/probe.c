/* Proving a link. A connection says little: rdmacm's packets are small, and pass where a switch
 * drops those of a full MTU. */
#include "net/rdma/state.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

static char *share_of(const struct rdma_nic *nic, int rank)
{
    return nic->probe_memory + (size_t)rank * PROBE_BYTES;
}

gyre_status probe_prepare(struct rdma_nic *nic, struct error *error)
{
    static const uint8_t seed[randombytes_SEEDBYTES];
    nic->probe_memory = calloc((size_t)nic->size, PROBE_BYTES);
    if (!nic->probe_memory)
        return error_no_memory(error);
    randombytes_buf_deterministic(share_of(nic, nic->rank), PROBE_BYTES, seed);
    return rdma_nic_register(nic, nic, nic->probe_memory, (size_t)nic->size * PROBE_BYTES, error);
}

static void conclude(struct probe *probe, const char *trouble)
{
    void (*done)(void *, const char *) = probe->done;
    probe->done = NULL;
    if (done)
        done(probe->owner, trouble);
}

static void send_more(struct rdma_link *link)
{
    struct probe *probe = &link->probe;
    size_t end = PROBE_FEW_BYTES;
    if (probe->sent >= end)
        end += PROBE_MANY_BYTES;
    if (probe->sent >= end)
        end = PROBE_BYTES;
    probe->part =
        (struct iovec){share_of(link->nic, link->nic->rank) + probe->sent, end - probe->sent};
    rdma_transport.send(&link->link, &probe->part, 1);
}

static void receive_more(struct rdma_link *link)
{
    size_t received = link->probe.received;
    rdma_transport.receive(&link->link, share_of(link->nic, link->peer) + received,
                           PROBE_BYTES - received);
}

static void on_moved(struct rdma_link *link, long result, size_t *count,
                     void (*more)(struct rdma_link *))
{
    const struct rdma_nic *nic = link->nic;
    struct probe *probe = &link->probe;
    if (result <= 0) {
        conclude(probe, result == 0 ? "The connection closed" : error_describe((int)-result));
        return;
    }
    *count += (size_t)result;
    if (*count < PROBE_BYTES) {
        more(link);
    } else if (probe->sent == probe->received) {
        bool same = memcmp(share_of(nic, link->peer), share_of(nic, nic->rank), PROBE_BYTES) == 0;
        conclude(probe, same ? NULL : "The pattern came changed");
    }
}

static void on_sent(void *owner, long result)
{
    struct rdma_link *link = owner;
    on_moved(link, result, &link->probe.sent, send_more);
}

static void on_received(void *owner, long result)
{
    struct rdma_link *link = owner;
    on_moved(link, result, &link->probe.received, receive_more);
}

void rdma_nic_probe(struct rdma_nic *nic, int peer, void (*done)(void *owner, const char *trouble),
                    void *owner)
{
    static const struct link_handler handler = {.sent = on_sent, .received = on_received};
    struct rdma_link *link = &nic->links[peer];
    link->probe = (struct probe){.done = done, .owner = owner};
    link->link.handler = &handler;
    link->link.owner = link;
    receive_more(link);
    send_more(link);
}
