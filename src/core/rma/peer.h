/* What the RMA engine keeps for one peer. The loop's thread.
 *
 * A transfer that has the region's remote key (rkey.h) takes no frames. Any other has an id, and
 * these frames besides those of its data stream, which does not wait for an answer:
 *
 *   REQUEST  from the origin: the region's token, flags, its buffer's address; the region's blocks
 *            as the body, after its own if the target is to read them
 *   GRANT    from the target, if the origin's kernels are to copy: how to map the region
 *   FINISH   from the origin: those kernels have ended, or it gives the transfer up
 *   DONE     from the target: it touches the blocks no more; the status, and whether to try again
 *            as a stream. A put that the origin's kernels do not copy always gets one, and so does
 *            an empty get. Others get one only if they fail.
 *
 * Either end ignores a frame for a transfer that it has finished with. */
#pragma once

#include "core/rma/engine.h"
#include "core/rma/stream.h"

enum {
    FLAG_PUT = 1,
    FLAG_GPU = 2,        /* the origin's buffer is there */
    FLAG_REGION_GPU = 4, /* by the region's id */
    FLAG_DIRECT = 8,     /* the origin's kernels copy */
    FLAG_SINGLE_COPY = 16
};

struct rma_origin {
    struct tree by_order_key; /* all transfers that have yet to move their blocks */
    struct list ready;        /* those that are the first of their key, and do not run yet */
    struct list requests;     /* of those that run */
    size_t running;
    uint64_t last_id;
    struct tree rkeys; /* by token */
    struct tree maps;  /* of the peer's GPU regions, kept for the next transfer */
    bool target_cannot_read;

    size_t held_notices; /* that wait for the peer to receive others */
    bool has_warned;
    struct loop_timer warning;
    struct list abandoned; /* transfers that have completed, but whose notices go on */
};

struct rma_target {
    struct list transfers;
    struct served *reading; /* whose blocks are coming */
    struct tree leases;     /* the keys that the peer has been given, by token */
    bool ever_lent;         /* a region, to the peer's kernels */
};

struct rma_peer {
    struct list node, busy_node;
    struct rma *rma;
    struct comm_state *cstate;
    int rank;
    bool closed; /* its wire has let go of all buffers */
    struct rma_origin origin;
    struct rma_target target;
    struct rma_wire wire;
};

/* The wait for a peer to say that it has let go of some memory. The heartbeats bound that; without
 * any, this fails the communicator in the end. Stop `timer` when the peer has answered. */
struct confirmation {
    struct loop_timer timer;
    struct rma_peer *peer;
};

void rma_await_confirmation(struct rma_peer *peer, struct confirmation *confirmation);

/* Has the peer advanced in each turn, while it has a transfer. */
void rma_peer_activate(struct rma_peer *peer);

/* ---- origin.c. The two that advance say whether they did anything. ---- */

void origin_begin(struct rma_peer *peer,
                  gyre_request *request); /* `peer` is NULL after a failure */
void origin_interrupt(gyre_request *request, enum interruption why);
bool origin_advance(struct rma_peer *peer);
uint64_t origin_poll_interval(const struct rma_peer *peer); /* for the GPU's events, or NEVER */
struct rma_stream *origin_find_stream(struct rma_peer *peer, uint64_t id);
bool origin_on_frame(struct rma_peer *peer, enum frame_kind kind, struct reader *head);
void origin_on_closed(struct rma_peer *peer);

/* ---- target.c ---- */

bool target_advance(struct rma_peer *peer);
uint64_t target_poll_interval(const struct rma_peer *peer);
struct rma_stream *target_find_stream(struct rma_peer *peer, uint64_t id);
bool target_on_frame(struct rma_peer *peer, enum frame_kind kind, struct reader *head,
                     size_t body_bytes);
void target_on_blocks(struct rma_peer *peer);
void target_on_closed(struct rma_peer *peer);
void target_revoke(struct rma_peer *peer, const gyre_region *region);

/* Finishes the region's deregistration, if there is one and nothing uses the region. */
void target_settle(gyre_region *region);

/* Ends a use, and drops a hold. */
void target_release(gyre_region *region);
