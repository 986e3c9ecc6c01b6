/* What the RMA engine keeps for one peer. The loop's thread. Each way, one put or get runs at a
 * time, with these frames besides those of its data stream:
 *
 *   REQUEST  from the origin: the region's token, flags; its blocks as the body
 *   GRANT    from the target: flags, and for a direct stream how to map the region
 *   STOP     from the target, at any time, in place of the grant too
 *   FINISH   from the origin: its end of the stream is over
 *   DONE     from the target: so is its own; the status
 *
 * Only DONE says that the region stayed registered to the end. FORGET, with a token, tells an
 * origin to close what it has mapped of a region. */
#pragma once

#include "core/rma/put_get.h"
#include "core/rma/stream.h"

enum {
    FLAG_PUT = 1,
    FLAG_GPU = 2,   /* the sender's end is there */
    FLAG_DIRECT = 4 /* asked for, or granted */
};

#define IPC(name) FIELD_OF(struct gpu_ipc_handle, name)
static const struct wire_field ipc_handle_fields[] = {IPC(token),  IPC(address), IPC(has_handle),
                                                      IPC(offset), IPC(handle),  {0}};
#undef IPC

struct rma_origin {
    struct list requests;
    enum {
        ORIGIN_IDLE,
        ORIGIN_REQUESTED,
        ORIGIN_MOVING,
        ORIGIN_FINISHED,
        ORIGIN_ANSWERED
    } state; /* of the first */
    struct frame request_frame;
    bool request_on_wire;
    struct rma_stream stream;
    struct error answer;
    struct tree maps;        /* of the peer's regions, kept for the next transfer */
    struct map *map;         /* the one in use */
    gyre_region *allocation; /* held, if the region lies in one from gyre_alloc */
    gyre_region *neighbour;  /* held and used, if it is in this process, and so has no mapping */
};

struct rma_target {
    enum {
        TARGET_IDLE,
        TARGET_READING,
        TARGET_REQUESTED,
        TARGET_SERVING
    } state;
    uint8_t token[TOKEN_BYTES], flags;
    struct extent *blocks;
    size_t count;
    gyre_region *region; /* held and used, while the transfer may touch it */
    bool lent;           /* to the origin's kernels */
    bool ever_lent;
    bool finished;
    struct rma_stream stream;
    struct error answer;
};

struct rma_peer {
    struct list node;
    struct rma *rma;
    struct comm_state *cstate;
    int rank;
    bool closed; /* its wire has let go of all buffers */
    struct rma_origin origin;
    struct rma_target target;
};

static inline struct rma_op *rma_op_of(const gyre_request *request)
{
    return request->owned;
}

static inline bool rma_peer_is_p2p(const struct rma_peer *peer)
{
    const struct gpu_geometry *geometry = &peer->cstate->geometry;
    return peer->cstate->gpu && peer->rank < GPU_MAX_RANKS &&
           geometry->p2p_domain >> peer->rank & 1 &&
           (geometry->link != GPU_LINK_HOST || peer->rank == geometry->rank);
}

/* The two that advance say whether they did anything. */
bool origin_advance(struct rma_peer *peer);
bool origin_on_frame(struct rma_peer *peer, enum frame_kind kind, struct reader *head);
void origin_free(struct rma_origin *origin);
void origin_finish(gyre_request *request, const struct error *error);

bool target_advance(struct rma_peer *peer);
bool target_on_frame(struct rma_peer *peer, enum frame_kind kind, struct reader *head,
                     size_t body_bytes);
void target_revoke(struct rma_peer *peer, const gyre_region *region);

/* Finishes the region's deregistration, if there is one and nothing uses the region. */
void target_settle(gyre_region *region);

/* Ends a use, and drops a hold. */
void target_release(gyre_region *region);
