/* What a dock keeps for one peer. Each way, one transfer runs at a time:
 *
 *   asker                                        keeper
 *   ASK     the region's token, flags; its blocks as the body
 *                                                GRANT   flags, and for a direct haul how to reach
 * it the hauls' frames                    STOP    at any time, in place of the grant too FINISH its
 * own haul is over DONE    so is the keeper's; the status
 *
 * Only DONE says that the keeper stood by the region to the end. FORGET, with a token, tells an
 * asker to close what it has mapped of a region. */
#pragma once

#include "core/exec/dock.h"
#include "core/exec/haul.h"

enum {
    FLAG_PUT = 1,
    FLAG_GPU = 2,   /* the sender's end is there */
    FLAG_DIRECT = 4 /* asked for, or granted */
};

struct asker {
    struct list requests;
    enum {
        ASKER_IDLE,
        ASKER_ASKED,
        ASKER_MOVING,
        ASKER_FINISHED,
        ASKER_ANSWERED
    } state; /* of the first */
    struct frame ask;
    bool ask_on_wire;
    struct haul haul;
    struct error answer;
    struct tree maps;        /* of the peer's regions, kept for the next transfer */
    struct map *map;         /* the one in use */
    gyre_region *allocation; /* held, if the region lies in one from gyre_alloc */
    gyre_region *neighbour;  /* held and used, if it is in this process, and so has no mapping */
};

struct keeper {
    enum {
        KEEPER_IDLE,
        KEEPER_READING,
        KEEPER_ASKED,
        KEEPER_SERVING
    } state;
    uint8_t token[TOKEN_BYTES], flags;
    struct extent *blocks;
    size_t count;
    gyre_region *region; /* held and used, while the transfer may touch it */
    bool lent;           /* to the asker's kernels */
    bool ever_lent;
    bool finished;
    struct haul haul;
    struct error answer;
};

struct berth {
    struct list node;
    struct dock *dock;
    struct team *team;
    int peer;
    bool closed; /* its wire has let go of all buffers */
    struct asker asker;
    struct keeper keeper;
};

static inline struct consignment *consignment_of(const gyre_request *request)
{
    return request->owned;
}

static inline bool berth_has_peer_memory(const struct berth *berth)
{
    return berth->team->gpu && berth->peer < GPU_MAX_RANKS &&
           berth->team->geometry.island >> berth->peer & 1;
}

void berth_post(const struct berth *berth, enum frame_kind kind, const struct writer *head);

/* The two that advance say whether they did anything. */
bool asker_advance(struct berth *berth);
bool asker_on_frame(struct berth *berth, enum frame_kind kind, struct reader *head);
void asker_free(struct asker *asker);
void asker_finish(gyre_request *request, const struct error *error);

bool keeper_advance(struct berth *berth);
bool keeper_on_frame(struct berth *berth, enum frame_kind kind, struct reader *head,
                     size_t body_bytes);
bool keeper_on_body(struct keeper *keeper);
void keeper_revoke(struct berth *berth, const gyre_region *region);

/* Finishes the region's deregistration, if there is one and nothing uses the region. */
void keeper_settle(gyre_region *region);

/* Ends a use, and drops a hold. */
void keeper_release(gyre_region *region);
