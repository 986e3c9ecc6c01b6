/* The pinned memory in which kernels and the proxy meet. C and CUDA C++ both read this.
 *
 * A FIFO to a rank outside the P2P domain has its ends here. The proxy tells a kernel the address
 * of every slot, so only core/device/proxy_layout.c knows where the bytes lie. */
#pragma once

#include "gpu/abi/kernel_abi.h"

/* Slot n of a FIFO has place n, modulo their number, among the slots of its kind. */
enum slot_kind {
    SLOT_EAGER, /* FIFO_END_HEADS of `eager_bytes` */
    SLOT_SHORT, /* FIFO_END_SLOTS of `proxy_slot_bytes` */
    SLOT_RING,  /* RING_SLOTS of `ring_slot_bytes`, or of rail_slot_bytes in a rail's FIFO */
    SLOT_KINDS
};

enum {
    RING_SLOTS = 8
};

ON_BOTH unsigned slot_count(enum slot_kind kind)
{
    if (kind == SLOT_RING)
        return RING_SLOTS;
    return kind == SLOT_EAGER ? FIFO_END_HEADS : FIFO_END_SLOTS;
}

struct proxy_head {
    struct slot_head head; /* on a rail, its tag is the round */
    char *data;            /* of an incoming slot */
    uint8_t kind;          /* of an outgoing one */
    uint8_t is_last;       /* likewise: of its message on this channel */
};

struct proxy_fifo {
    /* The proxy's. */
    alignas(GPU_LINE) uint64_t filled; /* slots that have come */
    uint64_t freed;                    /* slots of ours that the peer has finished with */
    /* The outgoing slots of each kind. A rail's FIFO has only a ring. Any other may be lent one for
     * the rest of a message, which a kernel looks for once the message's first slot is free. */
    uint64_t slots[SLOT_KINDS];
    alignas(GPU_LINE) struct proxy_head incoming[FIFO_END_HEADS];

    /* The kernel's. */
    struct proxy_head outgoing[FIFO_END_HEADS];
};

/* The proxy FIFOs follow. */
struct proxy_header {
    /* By parity: the kernel's descriptor as it enters, and again once its P2P domain has agreed. */
    struct op_desc_box entered[2], agreed[2];
    struct op_desc_box incoming[2][GPU_MAX_COMM_RANKS];
    /* The kernels', by FIFO. They lie close together, as the proxy polls them all. */
    struct proxy_counts counts[PROXY_MAX_FIFOS];
};

ON_BOTH struct proxy_fifo *proxy_fifo_at(char *proxy, unsigned number)
{
    return (struct proxy_fifo *)(proxy + sizeof(struct proxy_header)) + number;
}

/* The FIFOs of pairs come first. `place` is the peer's among the ranks outside the P2P domain. */
ON_BOTH unsigned pair_fifo_number(const struct gpu_geometry *geometry, unsigned place,
                                  unsigned traffic, unsigned channel)
{
    return (place * GPU_TRAFFIC_CLASSES + traffic) * geometry->proxy_channels + channel;
}

/* Those of the hierarchical kernel follow. The peers are numbered as by rail_peer_of_host. */
ON_BOTH unsigned rail_fifo_number(const struct gpu_geometry *geometry, unsigned peer,
                                  unsigned channel)
{
    return pair_fifo_number(geometry, (unsigned)geometry->size - geometry->fifo_ranks, 0, 0) +
           peer * geometry->channels + channel;
}

/* A rank's counterparts by host, and then the other ranks of its own host, if it is alone in its
 * P2P domain. */

ON_BOTH unsigned rail_peer_of_host(int host, int own_host)
{
    return (unsigned)(host - (host > own_host));
}

ON_BOTH unsigned rail_peer_of_local_rank(int local_rank, int own_local_rank, int hosts)
{
    return (unsigned)(hosts - 1 + local_rank - (local_rank > own_local_rank));
}

/* A region's staging memory is a ring for each channel, which stands for the rank's own host. */
ON_BOTH uint32_t rail_slot_bytes(const struct gpu_geometry *geometry)
{
    return (geometry->fifo_ends_offset - geometry->staging_offset) / RING_SLOTS /
           geometry->channels;
}
