/* A fabric: one rank's RDMA port in one communicator, and its links to the other ranks.
 *
 * Setting verbs up can block and reads the environment, so these links come from here and not from
 * the transport table's `listen` and `connect`. Until fabric_start an application's thread and the
 * loop take turns with a fabric; from then on it is the loop's. */
#pragma once

#include "net/transport.h"

enum {
    FABRIC_TOKEN_BYTES = 32
};

struct fabric;

struct fabric_spec {
    int rank, size;
    const char *device;  /* "NAME", "NAME:PORT", or "" to choose */
    const char *gpu;     /* the PCI address to be near, or "" */
    int traffic_class;   /* or CONFIG_UNSET */
    uint64_t resilience; /* the liveness period, for most of which the device goes on resending */
};

/* What two ranks have settled by other means. The higher one calls. */
struct fabric_ticket {
    struct address address;
    uint8_t our_token[FABRIC_TOKEN_BYTES], their_token[FABRIC_TOKEN_BYTES];
};

/* Memory that a peer lets us write to. */
struct fabric_target {
    uint64_t address;
    uint32_t key;
};

/* One peer's share of some GPU memory. */
struct fabric_depot {
    char *base;
    size_t bytes;
    int dma_buf;   /* of all that memory, or -1 */
    size_t offset; /* of the share in it */
};

/* Any thread: a cheap look that loads nothing. False if fabric_open is sure to fail. */
bool fabric_is_possible(void);

/* ---- An application's thread. None of these waits for a peer. ---- */

/* Chooses a port and listens on it. */
gyre_status fabric_open(const struct fabric_spec *spec, struct fabric **opened,
                        struct error *error);
struct address fabric_address(const struct fabric *fabric);

/* Begins a connection, which fabric_advance then moves on whenever there is news. */
void fabric_connect(struct fabric *fabric, int peer, const struct fabric_ticket *ticket);
void fabric_advance(struct fabric *fabric);

/* GYRE_PENDING, GYRE_OK, or why there is no connection. */
const struct error *fabric_outcome(const struct fabric *fabric, int peer);

/* Stops listening, and gives up the connections that are still pending. */
void fabric_seal(struct fabric *fabric);

/* Lets transfers within these bytes go without a copy, until fabric_deregister of the same `name`.
 * The loop may be at work meanwhile. */
gyre_status fabric_register(struct fabric *fabric, const void *name, void *base, size_t bytes,
                            struct error *error);

/* Once a fabric is open: whether private memory stays on its registered pages across a fork. On an
 * old kernel the parent's next write moves it, and the device goes on using the child's pages. */
bool fabric_is_fork_safe(void);

/* Opens a depot to a connected peer, who needs to be told `ours`. The loop may be at work. */
gyre_status fabric_depot_open(struct fabric *fabric, int peer, const struct fabric_depot *depot,
                              struct fabric_target *ours, struct error *error);
void fabric_depot_close(struct fabric *fabric, int peer); /* if it is open, and has had no put */

/* Has the device copy the depot's first `bytes` to just after them. The link is not at risk. */
gyre_status fabric_depot_try(struct fabric *fabric, int peer, size_t bytes, struct error *error);

/* Frees what has been deregistered or retired. */
void fabric_sweep(void);

/* ---- The loop's thread ---- */

/* Comes before the rest. */
gyre_status fabric_attach(struct fabric *fabric, struct loop *loop, struct error *error);

/* Runs `news` once, when fabric_advance has something to do, unless the fabric starts or stops
 * first. Asking again before that changes nothing. */
void fabric_await(struct fabric *fabric, void (*news)(void *owner), void *owner);

void fabric_start(struct fabric *fabric); /* once sealed */

/* Sends a pattern to a connected peer in each way that a link has, and checks the peer's. `trouble`
 * is NULL if all was well: the link is then ready for fabric_link. */
void fabric_probe(struct fabric *fabric, int peer, void (*done)(void *owner, const char *trouble),
                  void *owner);

/* Hands over the link to a connected peer, or closes whatever there is of it, probe and all. */
struct link *fabric_link(struct fabric *fabric, int peer);
void fabric_drop(struct fabric *fabric, int peer);

/* Writes from an offset in our depot to the peer's, ahead of what is sent on the link after this.
 * Returns false if there is no room just now. */
bool fabric_put(struct fabric *fabric, int peer, size_t from, struct fabric_target to,
                size_t bytes);

/* The links that were handed over must have closed. After `stopped` the fabric may be retired. */
void fabric_stop(struct fabric *fabric, void (*stopped)(void *owner), void *owner);

/* ---- Any thread. Both leave the freeing to the next sweep. ---- */

void fabric_deregister(const void *name);
void fabric_retire(struct fabric *fabric); /* one that has stopped, or was never attached */
