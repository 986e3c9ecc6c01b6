/* The GPU proxy: it carries FIFOs and operation descriptors between P2P domains. Kernels fill slots
 * in staging memory; this sends them over the wires, or has a NIC write them to the peer's staging
 * memory, and tells the kernels what has come. It makes no CUDA call. The loop's thread.
 *
 *   GPU_OP_DESC  whether it is for all ranks of the sender's host, the round, the words
 *   GPU_SLOT     the FIFO, the slot's kind, whether it is the message's last, and its head. Its
 *                bytes are the rest of the frame's head if it is eager, and else the body, unless
 *                they have just been put.
 *   GPU_FREED    the FIFO, how many slots the kernel has finished with; and if a ring is lent, the
 *                number of the message's first slot and where the ring is */
#pragma once

#include "core/device/proxy_descs.h"
#include "core/device/proxy_layout.h"

/* Where a pair's slots lie. Eager ones are always on the host. */
enum staging_memory {
    STAGING_ON_HOST,
    STAGING_ON_GPU,
    STAGING_MEMORIES
};

/* What a rank tells a peer whose NIC may write to its staging memory. */
struct proxy_access {
    struct remote_memory memories[STAGING_MEMORIES]; /* each at address 0 unless it is open */
    uint64_t share_offset, rail_offset;              /* of that peer's */
};

struct proxy_peer {
    struct proxy_access ours, theirs; /* the memories in both are RDMA's to set, during creation */
    unsigned place;                   /* as pair_fifo_number takes it */
    int rail_peer;                    /* as rail_fifo_number does; or -1 */
    struct proxy_channel *filling;    /* whose slot the wire is receiving */
    uint32_t rail_round;              /* of the last slot that it was sent on a rail */
    bool is_corked;
};

struct proxy {
    struct comm_state *cstate;
    /* Fixed by creation. */
    struct proxy_layout layout;
    struct proxy_peer *peers;       /* by rank; NULL without a proxy */
    struct proxy_channel *channels; /* by FIFO */
    struct proxy_counts *handled;   /* by FIFO: what of the kernel's counts has been acted on */
    bool is_started;

    struct proxy_descs descs;
    uint32_t lent[2]; /* the pool's rings that are in use, by whether they are outgoing */
    bool heard;       /* since the last pump */
    int corked[GPU_MAX_COMM_RANKS], corked_count;
};

/* An application's thread, once a geometry that is proxied has been installed. */
gyre_status proxy_open(struct proxy *proxy, struct error *error);

/* Once all paths have formed. Frames may come before this. */
void proxy_start(struct proxy *proxy);

/* Once the wires have closed. */
void proxy_free(struct proxy *proxy);

/* Whether both ends have opened that memory to their NICs. */
static inline bool proxy_can_put(const struct proxy *proxy, int peer, enum staging_memory memory)
{
    return proxy->peers && proxy->peers[peer].ours.memories[memory].address &&
           proxy->peers[peer].theirs.memories[memory].address;
}

/* Sends all that the kernels have written. Says whether anything came or went since last time. */
bool proxy_pump(struct proxy *proxy);

/* The same before a goodbye, with all that it would otherwise send later. */
void proxy_flush(struct proxy *proxy);

/* Returns false if the frame breaks the protocol. */
bool proxy_on_frame(struct proxy *proxy, int peer, enum frame_kind kind, struct reader *head,
                    size_t body_bytes);
void proxy_on_body(struct proxy *proxy, int peer);
