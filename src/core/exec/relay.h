/* The GPU relay: the loop's part in the pipes and records between ranks that have no peer memory.
 * Kernels write to stand-ins in pinned memory; this mirrors them over the wires, and stores what
 * comes where the kernels look. It makes no CUDA call. The loop's thread.
 *
 *   GPU_RECORD  parity, the box's words
 *   GPU_SLOT    lane, strand, the message's length and tag; the slot's bytes as the body
 *               or how many there are, in the rest of the head if the message is eager, and else
 *               just put in the depot by GPUDirect
 *   GPU_FREED   lane, strand, how many slots the kernel has finished with */
#pragma once

#include "core/exec/team.h"
#include "net/rdma/fabric.h"

struct relay {
    struct team *team;
    struct mirror *mirrors; /* by peer, lane and strand; NULL until started */
    uint64_t records;       /* that have been sent */
    bool heard;             /* since the last pump */
    struct port *filling[GPU_MAX_RANKS];

    /* GPUDirect, fixed by creation. */
    uint64_t direct; /* the peers that have it */
    struct fabric *fabric;
    struct fabric_target depots[GPU_MAX_RANKS]; /* our share of each one's */
};

/* For a team whose geometry is relayed. Frames may come before this. */
gyre_status relay_start(struct relay *relay, struct error *error);

/* Once the wires have closed. */
void relay_free(struct relay *relay);

/* Sends all that the kernels have written. Says whether anything came or went since last time. */
bool relay_pump(struct relay *relay);

/* Returns false if the frame breaks the protocol. */
bool relay_on_frame(struct relay *relay, int peer, enum frame_kind kind, struct reader *head,
                    size_t body_bytes);

/* Returns false if the body was not the relay's. */
bool relay_on_body(struct relay *relay, int peer);
