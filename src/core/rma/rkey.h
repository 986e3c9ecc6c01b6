/* Remote keys: what an origin needs to reach a region without its target. The loop's thread.
 *
 * The origin asks at a region's first use, and keeps the answer. The target notes it as a lease.
 * FRAME_RMA_KEY has one of these words, and the region's token:
 *
 *   QUERY    from the origin
 *   ANSWER   from the target: whether it has the region, and how that can be reached
 *   REVOKE   from the target, at deregistration: forget the key, and any mapping
 *   RELEASE  from the origin: its NIC has finished with a key that was revoked
 *
 * A key for RDMA can write, so deregistration waits for its release. A key within a host only
 * reads, and each read ends with the region's guard, so nobody waits for that. */
#pragma once

#include "core/rma/peer.h"

enum rkey_kind {
    RKEY_PENDING,
    RKEY_NONE, /* transfers go as streams */
    RKEY_RDMA,
    RKEY_PROCESS
};

struct rkey {
    struct tree_node node; /* its key is the token, even outside the tree */
    enum rkey_kind kind;
    size_t users;
    size_t bytes;
    struct remote_memory memory;
    uint64_t guard; /* the address of the region's */
};

/* Adds a user to the key, and asks for it if need be. NULL if memory is short. */
struct rkey *rkey_take(struct rma_peer *peer, const uint8_t token[TOKEN_BYTES]);
void rkey_give_back(struct rma_peer *peer, struct rkey *rkey); /* NULL is ignored */

static inline bool rkey_is_revoked(const struct rkey *rkey)
{
    return !tree_linked(&rkey->node);
}

/* At the target. */
void rkey_revoke(struct rma_peer *peer, const gyre_region *region);

bool rkey_on_frame(struct rma_peer *peer, struct reader *head); /* false breaks the protocol */
void rkey_on_closed(struct rma_peer *peer);
