/* A NIC: one RDMA port of one rank in one communicator, and its links to the other ranks.
 *
 * Setting verbs up can block and reads the environment, so these links come from here and not from
 * the transport's `listen` and `connect`. A link is an application thread's until it is opened, and
 * again once it has closed. Meanwhile the loop may be at work on the others. */
#pragma once

#include "net/rdma/port.h"
#include "net/wire.h"

struct rdma_nic;

extern const struct transport rdma_transport;

struct rdma_nic_spec {
    int rank, size;
    const struct port *port;
    int traffic_class, service_level; /* or CONFIG_UNSET */
    uint64_t liveness; /* the period, for most of which the device goes on resending */
    int puts;          /* the most that a link has in flight */
};

/* A caller's buffer, or staging memory. */
struct rdma_memory {
    const void *name;
    void *base;
    size_t bytes;
    const void *gpu; /* what stands for the GPU that has it; NULL for host memory */
    int dma_buf;     /* of a GPU's pages, or -1 */
    size_t offset;   /* of `base` in those */
};

/* What each end of a link must know of the other. It travels as it is. */
struct __attribute__((packed)) rdma_endpoint {
    uint8_t gid[16];
    uint16_t lid;
    uint8_t mtu; /* an `enum ibv_mtu` */
    uint8_t reads_in_flight;
    uint32_t queue_pair, psn;
    uint32_t ece_vendor, ece_options; /* the first is 0 without ECE */
    uint64_t ring_address;
    uint32_t ring_key;
};

/* ---- An application's thread. None of these waits for a peer. ---- */

gyre_status rdma_nic_open(const struct rdma_nic_spec *spec, struct rdma_nic **opened,
                          struct error *error);

/* The steps to a connection. The second serves all links that have been prepared, and waits for the
 * network: some seconds, for a peer that cannot be reached. The caller tells its endpoint before it
 * connects, and the answerer afterwards. Neither may send until both have connected. */
void rdma_nic_prepare(struct rdma_nic *nic, int peer, const struct port_address *ours,
                      const struct port_address *theirs);
void rdma_nic_resolve(struct rdma_nic *nic);
void rdma_nic_connect(struct rdma_nic *nic, int peer, const struct rdma_endpoint *theirs);

/* Any thread, between those steps. The outcome is GYRE_OK, or why one of them failed. */
const struct error *rdma_nic_outcome(const struct rdma_nic *nic, int peer);
const struct rdma_endpoint *rdma_nic_endpoint(const struct rdma_nic *nic, int peer);

/* Frees what rdma_nic_prepare made, which may then run again. */
void rdma_nic_forget(struct rdma_nic *nic, int peer);

/* Lets transfers within these bytes go without a copy, until rdma_nic_deregister of the same
 * `name`. The loop may be at work meanwhile. */
gyre_status rdma_nic_register(struct rdma_nic *nic, const void *name, void *base, size_t bytes,
                              struct error *error);

/* The same for GPU memory, which only remote accesses use. */
gyre_status rdma_nic_register_gpu(struct rdma_nic *nic, const struct rdma_memory *memory,
                                  struct error *error);

/* Opens the memory to the WRITEs and READs of any peer that is told its key, until
 * rdma_nic_deregister of its name: on one NIC that is in service, or on all. It passes over a NIC
 * that has it open, or does not reach its GPU. The loop may be at work. */
gyre_status rdma_nic_expose(struct rdma_nic *nic, const struct rdma_memory *memory,
                            struct error *error);
gyre_status rdma_nic_expose_on_all(const struct rdma_memory *memory, struct error *error);

/* `gpu` is the one whose memory it has been proved to reach, or NULL. */
void rdma_nic_put_in_service(struct rdma_nic *nic, const void *gpu);

/* Once a NIC is open: whether private memory stays on its registered pages across a fork. On an
 * old kernel the parent's next write moves it, and the device goes on using the child's pages. */
bool rdma_nic_is_fork_safe(void);

/* Opens a GPU proxy's staging memory to puts, both from it and by the peers, who need to be told
 * `ours`. A NIC has one on the host and one on the GPU; opening either again only gives `ours`. The
 * loop may be at work. */
gyre_status rdma_nic_staging_open(struct rdma_nic *nic, const struct rdma_memory *staging,
                                  struct remote_memory *ours, struct error *error);
void rdma_nic_staging_close(struct rdma_nic *nic, bool on_gpu); /* if open; before any put */

/* Has a READ of the GPU's follow a connected peer's puts, before the stream tells of them. */
gyre_status rdma_nic_gpudirect_flush_for(struct rdma_nic *nic, int peer, struct error *error);

/* Has the device copy the GPU's first `bytes` to just after them. The link is not at risk. */
gyre_status rdma_nic_gpudirect_try(struct rdma_nic *nic, int peer, size_t bytes,
                                   struct error *error);

/* Frees what has been deregistered or retired. */
void rdma_nic_sweep(void);

/* ---- The loop's thread ---- */

/* Comes before the rest. */
gyre_status rdma_nic_attach(struct rdma_nic *nic, struct loop *loop, struct error *error);

/* Opens a link that is connected, before the peer may send. */
void rdma_nic_open_link(struct rdma_nic *nic, int peer);

/* Sends a pattern to a connected peer in each way that a link has, and checks the peer's. `trouble`
 * is NULL if all was well: the link is then ready for rdma_nic_link. */
void rdma_nic_probe(struct rdma_nic *nic, int peer, void (*done)(void *owner, const char *trouble),
                    void *owner);

/* Hands over an open link. */
struct link *rdma_nic_link(struct rdma_nic *nic, int peer);

/* A queue pair does not notice that its peer has closed or died, but a socket does. So a link that
 * was handed over takes a TCP wire to its peer, and the end of either is the end of both. */
void rdma_nic_watch(struct rdma_nic *nic, int peer, struct wire *tcp);

/* Closes a link that was not handed over, probe and all. Returns false, and `closed` does not run,
 * if it is not open. `closed` may be NULL. */
bool rdma_nic_drop(struct rdma_nic *nic, int peer, void (*closed)(void *owner), void *owner);

/* The links that were handed over must have closed. After `stopped` the NIC may be retired. */
void rdma_nic_stop(struct rdma_nic *nic, void (*stopped)(void *owner), void *owner);

/* ---- Any thread. Both leave the freeing to the next sweep. ---- */

void rdma_nic_deregister(const void *name);
void rdma_nic_retire(struct rdma_nic *nic); /* one that has stopped, or was never attached */
