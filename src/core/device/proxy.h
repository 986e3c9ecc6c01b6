/* The GPU proxy: it carries FIFOs and operation descriptors between ranks that have no peer memory.
 * Kernels write to proxy FIFOs in pinned memory; this sends their slots over the wires, and stores
 * what comes where the kernels look. It makes no CUDA call. The loop's thread.
 *
 *   GPU_OP_DESC  parity, the box's words
 *   GPU_SLOT     traffic class, channel, the message's length and tag; the slot's bytes as the body
 *                or how many there are: in the rest of the head if the message is eager, and else
 *                just put in the peer's GPUDirect buffer
 *   GPU_FREED    traffic class, channel, how many slots the kernel has finished with */
#pragma once

#include "core/op/comm_state.h"
#include "net/wire.h"

struct proxy {
    struct comm_state *cstate;
    struct proxy_state *proxy_states; /* by peer, traffic class and channel; or NULL */
    uint64_t descs;                   /* that have been sent */
    bool heard;                       /* since the last pump */
    struct fifo_end *filling[GPU_MAX_RANKS];

    /* GPUDirect, fixed by creation. */
    uint64_t direct;                                       /* the peers that have it */
    struct remote_memory gpudirect_buffers[GPU_MAX_RANKS]; /* our share of each one's */
};

/* For a communicator whose geometry is proxied. Frames may come before this. */
gyre_status proxy_start(struct proxy *proxy, struct error *error);

/* Once the wires have closed. */
void proxy_free(struct proxy *proxy);

/* Sends all that the kernels have written. Says whether anything came or went since last time. */
bool proxy_pump(struct proxy *proxy);

/* Returns false if the frame breaks the protocol. */
bool proxy_on_frame(struct proxy *proxy, int peer, enum frame_kind kind, struct reader *head,
                    size_t body_bytes);
void proxy_on_body(struct proxy *proxy, int peer);
