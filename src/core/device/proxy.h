/* The GPU proxy: the loop's part in the pipes and records between ranks that have no peer memory.
 * Kernels write to stand-ins in pinned memory; this mirrors them over the wires, and stores what
 * comes where the kernels look. It makes no CUDA call. The loop's thread.
 *
 *   GPU_RECORD  parity, the box's words
 *   GPU_SLOT    lane, channel, the message's length and tag; the slot's bytes as the body
 *               or how many there are, in the rest of the head if the message is eager, and else
 *               just put in the depot by GPUDirect
 *   GPU_FREED   lane, channel, how many slots the kernel has finished with */
#pragma once

#include "core/op/comm_state.h"
#include "net/rdma/nic.h"

struct proxy {
    struct comm_state *cstate;
    struct proxy_state *proxy_states; /* by peer, lane and channel; NULL until started */
    uint64_t descs;                   /* that have been sent */
    bool heard;                       /* since the last pump */
    struct fifo_end *filling[GPU_MAX_RANKS];

    /* GPUDirect, fixed by creation. */
    uint64_t direct; /* the peers that have it */
    struct rdma_nic *nic;
    struct rdma_nic_target gpudirect_buffers[GPU_MAX_RANKS]; /* our share of each one's */
};

/* For a team whose geometry is proxied. Frames may come before this. */
gyre_status proxy_start(struct proxy *proxy, struct error *error);

/* Once the wires have closed. */
void proxy_free(struct proxy *proxy);

/* Sends all that the kernels have written. Says whether anything came or went since last time. */
bool proxy_pump(struct proxy *proxy);

/* Returns false if the frame breaks the protocol. */
bool proxy_on_frame(struct proxy *proxy, int peer, enum frame_kind kind, struct reader *head,
                    size_t body_bytes);

/* Returns false if the body was not the proxy's. */
bool proxy_on_body(struct proxy *proxy, int peer);
