/* A NIC: one RDMA port of one rank in one communicator, and its links to the other ranks.
 *
 * Setting verbs up can block and reads the environment, so these links come from here and not from
 * the transport's `listen` and `connect`. Until rdma_nic_start an application's thread and the loop
 * take turns with a NIC; from then on it is the loop's. */
#pragma once

#include "net/transport.h"

enum {
    RDMA_NIC_TOKEN_BYTES = 32
};

struct rdma_nic;

extern const struct transport rdma_transport;

struct rdma_nic_spec {
    int rank, size;
    const char *device; /* "NAME", "NAME:PORT", or "" to choose */
    const char *gpu;    /* the PCI address to be near, or "" */
    int traffic_class;  /* or CONFIG_UNSET */
    uint64_t liveness;  /* the period, for most of which the device goes on resending */
};

/* What two ranks have settled by other means. The higher one calls. */
struct rdma_nic_ticket {
    struct address address;
    uint8_t our_token[RDMA_NIC_TOKEN_BYTES], their_token[RDMA_NIC_TOKEN_BYTES];
};

/* One peer's share of some GPU memory. */
struct rdma_nic_gpudirect {
    char *base;
    size_t bytes;
    int dma_buf;   /* of all that memory, or -1 */
    size_t offset; /* of the share in it */
};

/* Any thread: a cheap look that loads nothing. False if rdma_nic_open is sure to fail. */
bool rdma_nic_is_possible(void);

/* ---- An application's thread. None of these waits for a peer. ---- */

/* Chooses a port and listens on it. */
gyre_status rdma_nic_open(const struct rdma_nic_spec *spec, struct rdma_nic **opened,
                          struct error *error);
struct address rdma_nic_address(const struct rdma_nic *nic);

/* Begins a connection, which rdma_nic_advance then moves on at each event. */
void rdma_nic_connect(struct rdma_nic *nic, int peer, const struct rdma_nic_ticket *ticket);
void rdma_nic_advance(struct rdma_nic *nic);

/* GYRE_PENDING, GYRE_OK, or why there is no connection. */
const struct error *rdma_nic_outcome(const struct rdma_nic *nic, int peer);

/* Stops listening, and gives up the connections that are still pending. */
void rdma_nic_seal(struct rdma_nic *nic);

/* Lets transfers within these bytes go without a copy, until rdma_nic_deregister of the same
 * `name`. The loop may be at work meanwhile. */
gyre_status rdma_nic_register(struct rdma_nic *nic, const void *name, void *base, size_t bytes,
                              struct error *error);

/* Once a NIC is open: whether private memory stays on its registered pages across a fork. On an
 * old kernel the parent's next write moves it, and the device goes on using the child's pages. */
bool rdma_nic_is_fork_safe(void);

/* Opens GPU memory to a connected peer, who needs to be told `ours`. The loop may be at work. */
gyre_status rdma_nic_gpudirect_open(struct rdma_nic *nic, int peer,
                                    const struct rdma_nic_gpudirect *buffer,
                                    struct remote_memory *ours, struct error *error);
void rdma_nic_gpudirect_close(struct rdma_nic *nic, int peer); /* if open; before any put */

/* Has the device copy that memory's first `bytes` to just after them. The link is not at risk. */
gyre_status rdma_nic_gpudirect_try(struct rdma_nic *nic, int peer, size_t bytes,
                                   struct error *error);

/* Frees what has been deregistered or retired. */
void rdma_nic_sweep(void);

/* ---- The loop's thread ---- */

/* Comes before the rest. */
gyre_status rdma_nic_attach(struct rdma_nic *nic, struct loop *loop, struct error *error);

/* Runs `on_event` once, when rdma_nic_advance has something to do, unless the NIC starts or stops
 * first. Asking again before that changes nothing. */
void rdma_nic_await(struct rdma_nic *nic, void (*on_event)(void *owner), void *owner);

void rdma_nic_start(struct rdma_nic *nic); /* once sealed */

/* Sends a pattern to a connected peer in each way that a link has, and checks the peer's. `trouble`
 * is NULL if all was well: the link is then ready for rdma_nic_link. */
void rdma_nic_probe(struct rdma_nic *nic, int peer, void (*done)(void *owner, const char *trouble),
                    void *owner);

/* Hands over the link to a connected peer, or closes whatever there is of it, probe and all. */
struct link *rdma_nic_link(struct rdma_nic *nic, int peer);
void rdma_nic_drop(struct rdma_nic *nic, int peer);

/* The links that were handed over must have closed. After `stopped` the NIC may be retired. */
void rdma_nic_stop(struct rdma_nic *nic, void (*stopped)(void *owner), void *owner);

/* ---- Any thread. Both leave the freeing to the next sweep. ---- */

void rdma_nic_deregister(const void *name);
void rdma_nic_retire(struct rdma_nic *nic); /* one that has stopped, or was never attached */
