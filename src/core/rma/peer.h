/* What a dock keeps for one peer. Each way, one transfer runs at a time:
 *
 *   origin                                        target
 *   ASK     the region's token, flags; its blocks as the body
 *                                                GRANT   flags, and for a direct haul how to reach
 * it the hauls' frames                    STOP    at any time, in place of the grant too FINISH its
 * own haul is over DONE    so is the target's; the status
 *
 * Only DONE says that the target stood by the region to the end. FORGET, with a token, tells an
 * origin to close what it has mapped of a region. */
#pragma once

#include "core/rma/put_get.h"
#include "core/rma/stream.h"

enum {
    FLAG_PUT = 1,
    FLAG_GPU = 2,   /* the sender's end is there */
    FLAG_DIRECT = 4 /* asked for, or granted */
};

struct rma_origin {
    struct list requests;
    enum {
        ORIGIN_IDLE,
        ORIGIN_ASKED,
        ORIGIN_MOVING,
        ORIGIN_FINISHED,
        ORIGIN_ANSWERED
    } state; /* of the first */
    struct frame ask;
    bool ask_on_wire;
    struct rma_stream data_stream;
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
        TARGET_ASKED,
        TARGET_SERVING
    } state;
    uint8_t token[TOKEN_BYTES], flags;
    struct extent *blocks;
    size_t count;
    gyre_region *region; /* held and used, while the transfer may touch it */
    bool lent;           /* to the origin's kernels */
    bool ever_lent;
    bool finished;
    struct rma_stream data_stream;
    struct error answer;
};

struct rma_peer {
    struct list node;
    struct rma *rma;
    struct comm_state *cstate;
    int peer;
    bool closed; /* its wire has let go of all buffers */
    struct rma_origin origin;
    struct rma_target target;
};

static inline struct rma_op *rma_op_of(const gyre_request *request)
{
    return request->owned;
}

static inline bool rma_peer_has_peer_memory(const struct rma_peer *rma_peer)
{
    return rma_peer->cstate->gpu && rma_peer->peer < GPU_MAX_RANKS &&
           rma_peer->cstate->geometry.p2p_domain >> rma_peer->peer & 1;
}

void rma_peer_post(const struct rma_peer *rma_peer, enum frame_kind kind,
                   const struct writer *head);

/* The two that advance say whether they did anything. */
bool origin_advance(struct rma_peer *rma_peer);
bool origin_on_frame(struct rma_peer *rma_peer, enum frame_kind kind, struct reader *head);
void origin_free(struct rma_origin *origin);
void origin_finish(gyre_request *request, const struct error *error);

bool target_advance(struct rma_peer *rma_peer);
bool target_on_frame(struct rma_peer *rma_peer, enum frame_kind kind, struct reader *head,
                     size_t body_bytes);
bool target_on_body(struct rma_target *target);
void target_revoke(struct rma_peer *rma_peer, const gyre_region *region);

/* Finishes the region's deregistration, if there is one and nothing uses the region. */
void target_settle(gyre_region *region);

/* Ends a use, and drops a hold. */
void target_release(gyre_region *region);
