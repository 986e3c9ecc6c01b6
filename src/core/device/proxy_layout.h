/* The memory of a rank whose communicator has several P2P domains: its region, and its proxy. Pure.
 *
 * A *rail* is the ranks that have the same local rank, one on each host, and those are each other's
 * *counterparts*. There are as many rails as the smallest host has ranks. Staging memory is
 *
 *   - a ring for each counterpart, channel and direction;
 *   - a pool of rings, which are lent to long messages between any two ranks;
 *   - for each rank outside the P2P domain, a share with a few short slots. */
#pragma once

#include "core/plan/p2p_domain.h"
#include "gpu/abi/proxy_abi.h"

enum {
    PROXY_EAGER_BYTES = 512, /* at most, as such a message goes in a frame's head */
    PROXY_MOST_CHANNELS = 16,
    PROXY_MOST_PAIR_CHANNELS = 4,
    PROXY_STAGING_GRAIN = 64 * 1024 /* a GPU's page, as a NIC sees it */
};

/* All ranks give the same. */
struct proxy_terms {
    const struct layout *layout;
    uint32_t blocks;
    size_t scratch_bytes;
    bool may_use_rdma;
};

/* A rank's P2P domain is its host, unless it `is_alone`. That changes no size that its peers use.
 */
struct gpu_geometry proxy_geometry_for(struct proxy_terms terms, int rank, bool is_alone);

/* To one peer: twice its slots, as completions may lag. */
static inline int proxy_most_puts(const struct gpu_geometry *geometry)
{
    const unsigned fifos = geometry->channels + GPU_TRAFFIC_CLASSES * geometry->proxy_channels;
    return geometry->proxied ? (int)(2 * RING_SLOTS * fifos) : 0;
}

/* Fills in a header's `places`. */
void proxy_find_places(const struct gpu_geometry *geometry, const struct layout *layout,
                       uint16_t *places);

/* The number of a rank that has rail FIFOs with this one, as rail_fifo_number takes it; or -1. */
int proxy_rail_peer(const struct gpu_geometry *geometry, const struct layout *layout, int rank);

/* Each part of the staging memory has its incoming half first. */
struct proxy_layout {
    unsigned fifos, pool_rings; /* the latter for each direction */
    /* Within the staging memory, which begins with the rails' rings. */
    size_t rail_bytes;              /* for one peer */
    size_t pool_offset, ring_bytes; /* of one ring */
    size_t shares_offset, share_bytes;
    size_t staging_bytes;
    /* Within the pinned memory. */
    size_t staging_offset, eager_offset, pinned_bytes;
};

struct proxy_layout proxy_layout_of(const struct gpu_geometry *geometry,
                                    const struct layout *layout);
