#include "core/device/proxy_layout.h"

#include "base/util.h"

/* Parts of the scratch, which at its default of 48 MiB are the sizes beside them. */
enum {
    RAIL_UNIT_SHARE = 12, /* 4 MiB; see rail_bytes_for */
    POOL_SHARE = 6,       /* 8 MiB of rings for each direction, */
    ONE_POOL_SHARE = 4,   /* or 12 MiB if there is only one peer */
    SHORT_SHARE = 3,      /* 16 MiB of short slots */
    EAGER_SHARE = 8       /* 6 MiB of eager slots */
};

#define LONGEST_SHORT_SLOT (256 * KIB)
#define LONGEST_RING_SLOT (2 * MIB)
#define USEFUL_SLOT (8 * KIB)
/* An all-to-all's has a vector from each rank of a host. */
#define SHORTEST_SLOT ((size_t)GPU_MAX_RANKS * VECTOR_BYTES)

static uint32_t slot_bytes_for(size_t bytes, size_t slots, size_t longest)
{
    return (uint32_t)least(greatest(round_up(bytes / greatest(slots, 1), KIB), SHORTEST_SLOT),
                           longest);
}

/* A NIC takes many blocks to fill, and more where they first reduce among many ranks. A socket is
 * slower than a few, and is quickest with long slots. */
static uint32_t count_channels(struct proxy_terms terms)
{
    const struct layout *layout = terms.layout;
    uint32_t channels = PROXY_MOST_CHANNELS / (layout->most > 4 ? 1 : 2);
    if (!terms.may_use_rdma)
        channels = (uint32_t)least(greatest((size_t)layout->most, 2), PROXY_MOST_CHANNELS / 2);
    return (uint32_t)least(least(channels, terms.blocks),
                           PROXY_MAX_FIFOS / 2 / (size_t)(layout->hosts + layout->most));
}

/* A reduction sends 3/8 of a ring before it needs an answer, which is over a unit where a
 * counterpart has three. More than ten share what 31 take with one each. */
static size_t rail_bytes_for(struct proxy_terms terms)
{
    const struct layout *layout = terms.layout;
    const size_t peers = (size_t)(layout->hosts > 1 ? layout->hosts : layout->size) - 1;
    return terms.scratch_bytes / RAIL_UNIT_SHARE * least(3 * peers, 31) / peers;
}

/* Two long messages can have a ring on every channel at once. */
static unsigned count_pool_rings(const struct gpu_geometry *geometry)
{
    return geometry->proxy_channels * (geometry->size > 2 ? 2U : 1U);
}

static void lay_out_pairs(struct gpu_geometry *geometry, struct proxy_terms terms)
{
    const struct layout *layout = terms.layout;
    const size_t peers = (size_t)(layout->size - (layout->hosts > 1 ? layout->fewest : 1));
    const size_t slots = peers * 2 * GPU_TRAFFIC_CLASSES * FIFO_END_SLOTS;
    const size_t room = terms.scratch_bytes / SHORT_SHARE;
    const size_t most = least(least(geometry->channels, PROXY_MOST_PAIR_CHANNELS),
                              PROXY_MAX_FIFOS / 2 / GPU_TRAFFIC_CLASSES / (size_t)layout->size);
    geometry->proxy_channels = (uint8_t)least(most, greatest(room / slots / USEFUL_SLOT, 1));
    geometry->ring_slot_bytes =
        slot_bytes_for(terms.scratch_bytes / (layout->size > 2 ? POOL_SHARE : ONE_POOL_SHARE),
                       (size_t)count_pool_rings(geometry) * RING_SLOTS, LONGEST_RING_SLOT);
    geometry->proxy_slot_bytes =
        slot_bytes_for(room, slots * geometry->proxy_channels,
                       least(geometry->ring_slot_bytes, LONGEST_SHORT_SLOT));
    const size_t eager = terms.scratch_bytes / EAGER_SHARE / (2 * peers * FIFO_END_HEADS);
    geometry->eager_bytes =
        (uint32_t)least(greatest(round_down(eager, VECTOR_BYTES), VECTOR_BYTES), PROXY_EAGER_BYTES);
}

struct gpu_geometry proxy_geometry_for(struct proxy_terms terms, int rank, bool is_alone)
{
    const struct layout *layout = terms.layout;
    struct gpu_geometry geometry = {
        .staging_offset = sizeof(struct gpu_header),
        .blocks = terms.blocks,
        .channels = count_channels(terms),
        .rank = rank,
        .size = layout->size,
        .fifo_rank = (uint8_t)(is_alone ? 0 : layout->local_rank_of[rank]),
        .fifo_ranks = (uint8_t)(is_alone ? 1 : layout_local_size(layout, layout->host_of[rank])),
        .proxied = true,
        .is_alone = is_alone};
    lay_out_pairs(&geometry, terms);

    const size_t rail_slots = (size_t)geometry.channels * RING_SLOTS;
    const size_t rail_slot = slot_bytes_for(rail_bytes_for(terms), rail_slots, LONGEST_RING_SLOT);
    geometry.fifo_ends_offset = geometry.staging_offset + (uint32_t)(rail_slots * rail_slot);

    /* The FIFOs within the largest host take the rest of the scratch. */
    const size_t ends = GPU_TRAFFIC_CLASSES * (size_t)layout->most * geometry.channels;
    const size_t taken = geometry.fifo_ends_offset + ends * sizeof(struct fifo_end) +
                         (size_t)layout->most * FIFO_END_HEADS * geometry.eager_bytes;
    const size_t slot = (terms.scratch_bytes - least(taken, terms.scratch_bytes)) / ends;
    geometry.slot_bytes = slot_bytes_for(round_down(slot / FIFO_END_SLOTS, KIB), 1, rail_slot);
    geometry.region_bytes = geometry.fifo_ends_offset + all_fifo_ends_bytes(&geometry);
    return geometry;
}

void proxy_find_places(const struct gpu_geometry *geometry, const struct layout *layout,
                       uint16_t *places)
{
    uint16_t inside = 0, outside = PLACE_PROXIED;
    for (int rank = 0; rank < layout->size; rank++)
        places[rank] = is_in_p2p_domain(geometry, layout, rank) ? inside++ : outside++;
}

int proxy_rail_peer(const struct gpu_geometry *geometry, const struct layout *layout, int rank)
{
    const int host = layout->host_of[rank], own_host = layout->host_of[geometry->rank];
    const int local_rank = layout->local_rank_of[rank];
    const int own_local_rank = layout->local_rank_of[geometry->rank];
    if (is_in_p2p_domain(geometry, layout, rank))
        return -1;
    if (host == own_host)
        return (int)rail_peer_of_local_rank(local_rank, own_local_rank, layout->hosts);
    return local_rank == own_local_rank && local_rank < layout->fewest
               ? (int)rail_peer_of_host(host, own_host)
               : -1;
}

struct proxy_layout proxy_layout_of(const struct gpu_geometry *geometry,
                                    const struct layout *layout)
{
    unsigned rail_peers = 0;
    for (int rank = 0; rank < layout->size; rank++) {
        const int rail_peer = proxy_rail_peer(geometry, layout, rank);
        if (rail_peer >= (int)rail_peers)
            rail_peers = (unsigned)rail_peer + 1;
    }
    const size_t peers = (size_t)geometry->size - geometry->fifo_ranks;
    struct proxy_layout made = {
        .fifos = rail_fifo_number(geometry, rail_peers, 0),
        .pool_rings = count_pool_rings(geometry),
        .rail_bytes = 2 * (size_t)geometry->channels * RING_SLOTS * rail_slot_bytes(geometry),
        .ring_bytes = (size_t)RING_SLOTS * geometry->ring_slot_bytes,
        .share_bytes = 2 * (size_t)GPU_TRAFFIC_CLASSES * geometry->proxy_channels * FIFO_END_SLOTS *
                       geometry->proxy_slot_bytes};
    made.pool_offset = rail_peers * made.rail_bytes;
    made.shares_offset = made.pool_offset + 2 * made.ring_bytes * made.pool_rings;
    made.staging_bytes =
        round_up(made.shares_offset + peers * made.share_bytes, PROXY_STAGING_GRAIN);
    made.staging_offset = round_up(
        sizeof(struct proxy_header) + made.fifos * sizeof(struct proxy_fifo), PROXY_STAGING_GRAIN);
    made.eager_offset = made.staging_offset + made.staging_bytes;
    made.pinned_bytes = made.eager_offset + 2 * peers * FIFO_END_HEADS * geometry->eager_bytes;
    return made;
}
