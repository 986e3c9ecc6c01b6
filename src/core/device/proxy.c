/* The acquires and releases here pair with those of kernels/prims/proxy_fifo.cuh. */
#include "core/device/proxy.h"

#include "core/op/conn.h"
#include "gpu/gpu.h"

#include <stdlib.h>

enum {
    TRAFFIC_RAIL = GPU_TRAFFIC_CLASSES, /* in frames */
    NO_RING = -1,
    /* Fewer freed slots of a rail wait for another frame to go with. */
    RAIL_CREDIT_BATCH = 2,
    /* The peer may free a ring's worth of slots before we hear that they have left. */
    CHANNEL_FRAMES = 2 * RING_SLOTS
};

/* One direction of a FIFO. */
struct direction {
    size_t offsets[SLOT_KINDS]; /* in the staging memory; of eager slots, in the pinned memory */
    bool is_underway;           /* a message has begun, and has more slots */
    uint64_t first_slot;        /* of the latest message */
    int ring;                   /* which of the pool's it has been lent, or NO_RING */
    uint64_t ring_end; /* the slots that are freed when that may go back; 0 during its message */
};

/* The proxy's side of a FIFO. */
struct proxy_channel {
    struct proxy_fifo *fifo;
    int peer;
    uint8_t traffic, channel;
    uint32_t slot_bytes[SLOT_KINDS]; /* 0 for a kind that it lacks */
    struct direction in, out;
    bool wants_ring;   /* the incoming message */
    bool is_granted;   /* the outgoing one has a ring at the peer */
    size_t their_ring; /* in the peer's staging memory */
    struct frame frames[CHANNEL_FRAMES];
};

static uint64_t acquire(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static void release(uint64_t *word, uint64_t value) /* NOLINT(readability-non-const-parameter) */
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

static char *pinned_of(const struct proxy *proxy)
{
    return gpu_proxy_of(proxy->cstate->gpu);
}

static const struct proxy_counts *counts_of(const struct proxy *proxy)
{
    return ((const struct proxy_header *)pinned_of(proxy))->counts;
}

static bool is_proxied(const struct proxy *proxy, int peer)
{
    return !is_in_p2p_domain(&proxy->cstate->geometry, &proxy->cstate->layout, peer);
}

/* NULL if there is no such FIFO. */
static struct proxy_channel *find_channel(const struct proxy *proxy, int peer, unsigned traffic,
                                          unsigned channel)
{
    const struct gpu_geometry *geometry = &proxy->cstate->geometry;
    const struct proxy_peer *them = &proxy->peers[peer];
    if (traffic < TRAFFIC_RAIL && channel < geometry->proxy_channels)
        return &proxy->channels[pair_fifo_number(geometry, them->place, traffic, channel)];
    if (traffic == TRAFFIC_RAIL && channel < geometry->channels && them->rail_peer >= 0)
        return &proxy->channels[rail_fifo_number(geometry, (unsigned)them->rail_peer, channel)];
    return NULL;
}

/* ---- Where slots lie ---- */

static size_t slot_offset(const struct proxy_channel *channel, enum slot_kind kind, uint64_t number)
{
    return number % slot_count(kind) * channel->slot_bytes[kind];
}

/* Of its short slots in the peer's share, or of its ring among the rail's. */
static size_t channel_offset(const struct proxy *proxy, const struct proxy_channel *channel)
{
    if (channel->traffic == TRAFFIC_RAIL)
        return (size_t)channel->channel * RING_SLOTS * channel->slot_bytes[SLOT_RING];
    return (size_t)pair_fifo_number(&proxy->cstate->geometry, 0, channel->traffic,
                                    channel->channel) *
           FIFO_END_SLOTS * channel->slot_bytes[SLOT_SHORT];
}

/* The address of an offset among a direction's, as the host and the NIC have it or as the GPU does.
 */
static char *address_of(const struct proxy *proxy, int peer, enum slot_kind kind, size_t offset,
                        bool for_gpu)
{
    char *pinned = for_gpu ? gpu_proxy_on_device(proxy->cstate->gpu) : pinned_of(proxy);
    if (kind == SLOT_EAGER)
        return pinned + offset;
    if (proxy_can_put(proxy, peer, STAGING_ON_GPU))
        return as_pointer(proxy->peers[peer].ours.memories[STAGING_ON_GPU].address + offset);
    return pinned + proxy->layout.staging_offset + offset;
}

static void open_channel(struct proxy *proxy, struct proxy_channel *channel)
{
    const struct gpu_geometry *geometry = &proxy->cstate->geometry;
    const struct proxy_layout *layout = &proxy->layout;
    const struct proxy_peer *them = &proxy->peers[channel->peer];
    size_t *in = channel->in.offsets, *out = channel->out.offsets;
    channel->fifo = proxy_fifo_at(pinned_of(proxy), (unsigned)(channel - proxy->channels));
    channel->in.ring = channel->out.ring = NO_RING;
    if (channel->traffic == TRAFFIC_RAIL) {
        channel->slot_bytes[SLOT_RING] = rail_slot_bytes(geometry);
        in[SLOT_RING] = them->ours.rail_offset + channel_offset(proxy, channel);
        out[SLOT_RING] = in[SLOT_RING] + layout->rail_bytes / 2;
        return;
    }
    channel->slot_bytes[SLOT_RING] = geometry->ring_slot_bytes;
    channel->slot_bytes[SLOT_SHORT] = geometry->proxy_slot_bytes;
    in[SLOT_SHORT] = them->ours.share_offset + channel_offset(proxy, channel);
    out[SLOT_SHORT] = in[SLOT_SHORT] + layout->share_bytes / 2;
    if (channel->traffic == TRAFFIC_MESSAGES && channel->channel == 0)
        channel->slot_bytes[SLOT_EAGER] = geometry->eager_bytes;
    const size_t eager_bytes = (size_t)FIFO_END_HEADS * geometry->eager_bytes;
    in[SLOT_EAGER] = layout->eager_offset + 2 * eager_bytes * them->place;
    out[SLOT_EAGER] = in[SLOT_EAGER] + eager_bytes;
}

static void open_peer(struct proxy *proxy, int peer, unsigned place)
{
    const struct comm_state *cstate = proxy->cstate;
    struct proxy_peer *them = &proxy->peers[peer];
    them->place = place;
    them->rail_peer = proxy_rail_peer(&cstate->geometry, &cstate->layout, peer);
    them->ours.share_offset = proxy->layout.shares_offset + place * proxy->layout.share_bytes;
    them->ours.rail_offset =
        them->rail_peer < 0 ? 0 : (size_t)them->rail_peer * proxy->layout.rail_bytes;
    for (unsigned traffic = 0; traffic <= TRAFFIC_RAIL; traffic++) {
        struct proxy_channel *channel = NULL;
        for (uint8_t index = 0; (channel = find_channel(proxy, peer, traffic, index)); index++) {
            channel->peer = peer;
            channel->traffic = (uint8_t)traffic;
            channel->channel = index;
            open_channel(proxy, channel);
        }
    }
}

gyre_status proxy_open(struct proxy *proxy, struct error *error)
{
    const struct comm_state *cstate = proxy->cstate;
    proxy->layout = proxy_layout_of(&cstate->geometry, &cstate->layout);
    proxy->peers = calloc((size_t)cstate->size, sizeof *proxy->peers);
    proxy->channels = calloc(proxy->layout.fifos, sizeof *proxy->channels);
    proxy->handled = calloc(proxy->layout.fifos, sizeof *proxy->handled);
    if (!proxy->peers || !proxy->channels || !proxy->handled) {
        proxy_free(proxy);
        return error_no_memory(error);
    }
    unsigned place = 0;
    for (int peer = 0; peer < cstate->size; peer++) {
        if (is_proxied(proxy, peer))
            open_peer(proxy, peer, place++);
    }
    return GYRE_OK;
}

static void show_slots(const struct proxy *proxy, const struct proxy_channel *channel,
                       enum slot_kind kind)
{
    release(&channel->fifo->slots[kind],
            (uintptr_t)address_of(proxy, channel->peer, kind, channel->out.offsets[kind], true));
}

void proxy_start(struct proxy *proxy)
{
    for (unsigned number = 0; number < proxy->layout.fifos; number++) {
        struct proxy_channel *channel = &proxy->channels[number];
        if (channel->traffic == TRAFFIC_RAIL) {
            channel->their_ring =
                proxy->peers[channel->peer].theirs.rail_offset + channel_offset(proxy, channel);
            show_slots(proxy, channel, SLOT_RING);
        } else if (channel->fifo) { /* a rank that is on no rail has numbers that it skips */
            show_slots(proxy, channel, SLOT_EAGER);
            show_slots(proxy, channel, SLOT_SHORT);
        }
    }
    proxy->is_started = true;
}

void proxy_free(struct proxy *proxy)
{
    free(proxy->peers);
    free(proxy->channels);
    free(proxy->handled);
    proxy->peers = NULL;
    proxy->channels = NULL;
    proxy->handled = NULL;
}

/* ---- The pool of rings ----
 *
 * Once a kernel has begun to receive a long message, its proxy lends the FIFO a ring, and says so
 * with the credit that the sender is waiting for. The sender's proxy lends one too. Both go back
 * after the message. Without them it goes on through the short slots, so nothing waits for a ring.
 */

static bool lend_ring(struct proxy *proxy, struct direction *direction, bool outgoing)
{
    const struct proxy_layout *layout = &proxy->layout;
    const unsigned ring = (unsigned)__builtin_ctz(~proxy->lent[outgoing]);
    if (direction->ring != NO_RING || ring >= layout->pool_rings)
        return false;
    proxy->lent[outgoing] |= 1U << ring;
    direction->ring = (int)ring;
    direction->ring_end = 0;
    direction->offsets[SLOT_RING] =
        layout->pool_offset + (outgoing * layout->pool_rings + ring) * layout->ring_bytes;
    return true;
}

static void return_ring(struct proxy *proxy, struct direction *direction, bool outgoing,
                        uint64_t freed)
{
    if (direction->ring == NO_RING || direction->ring_end == 0 || freed < direction->ring_end)
        return;
    proxy->lent[outgoing] &= ~(1U << direction->ring);
    direction->ring = NO_RING;
}

static void note_slot(struct direction *direction, uint64_t number, bool is_last)
{
    if (!direction->is_underway)
        direction->first_slot = number;
    direction->is_underway = !is_last;
    if (is_last && direction->ring_end == 0)
        direction->ring_end = number + 1;
}

/* ---- Outward ---- */

struct wire *proxy_wire_to(struct proxy *proxy, int peer)
{
    struct wire *wire = conn_wire(proxy->cstate, peer);
    if (wire && !proxy->peers[peer].is_corked) {
        proxy->peers[peer].is_corked = true;
        proxy->corked[proxy->corked_count++] = peer;
        wire_cork(wire);
    }
    return wire;
}

static void write_slot(struct writer *head, const struct proxy_channel *channel,
                       const struct proxy_head *slot)
{
    write_u8(head, channel->traffic);
    write_u8(head, channel->channel);
    write_u8(head, slot->kind);
    write_u8(head, slot->is_last);
    write_u64(head, slot->head.length);
    write_u32(head, slot->head.bytes);
    write_u32(head, slot->head.tag);
}

/* Returns false if it must be tried again. */
static bool send_slot(const struct proxy *proxy, struct proxy_channel *channel, struct wire *wire,
                      uint64_t number, const struct proxy_head *slot)
{
    const int peer = channel->peer;
    const size_t offset = slot_offset(channel, slot->kind, number), bytes = slot->head.bytes;
    const char *data =
        address_of(proxy, peer, slot->kind, channel->out.offsets[slot->kind] + offset, false);
    if (slot->kind == SLOT_EAGER) { /* as a copy, since many may be on their way */
        HEAD_WRITER(head);
        write_slot(&head, channel, slot);
        write_bytes(&head, data, bytes);
        wire_post(wire, FRAME_GPU_SLOT, &head);
        return true;
    }
    struct frame *frame = &channel->frames[number % CHANNEL_FRAMES];
    if (list_linked(&frame->node))
        return false;

    const enum staging_memory memory =
        proxy_can_put(proxy, peer, STAGING_ON_GPU) ? STAGING_ON_GPU : STAGING_ON_HOST;
    const bool puts = bytes > 0 && proxy_can_put(proxy, peer, memory);
    if (puts) {
        const struct proxy_access *theirs = &proxy->peers[peer].theirs;
        struct link *link = wire_link(wire);
        struct remote_memory to = theirs->memories[memory];
        to.address += offset + (slot->kind == SLOT_RING
                                    ? channel->their_ring
                                    : theirs->share_offset + channel_offset(proxy, channel));
        if (!link->transport->put(link, data, to, bytes))
            return false;
    }
    struct writer head = frame_head(frame);
    write_slot(&head, channel, slot);
    frame->owed = true; /* the kernel may have finished */
    wire_send(wire, frame, FRAME_GPU_SLOT, &head, data, puts ? 0 : bytes);
    return true;
}

static bool send_slots(struct proxy *proxy, unsigned number, uint64_t filled)
{
    struct proxy_channel *channel = &proxy->channels[number];
    struct wire *wire = proxy_wire_to(proxy, channel->peer);
    uint64_t *sent = &proxy->handled[number].sent, before = *sent;
    for (; wire && *sent < filled; ++*sent) {
        const struct proxy_head *slot = &channel->fifo->outgoing[*sent % FIFO_END_HEADS];
        if (!send_slot(proxy, channel, wire, *sent, slot))
            break;
        note_slot(&channel->out, *sent, slot->is_last);
        if (channel->traffic == TRAFFIC_RAIL)
            proxy->peers[channel->peer].rail_round = slot->head.tag;
        if (slot->is_last) {
            channel->is_granted = false;
            release(&channel->fifo->slots[SLOT_RING], 0);
        }
    }
    return *sent != before;
}

static void send_freed(struct proxy *proxy, unsigned number, uint64_t freed)
{
    struct proxy_channel *channel = &proxy->channels[number];
    struct direction *in = &channel->in;
    struct wire *wire = proxy_wire_to(proxy, channel->peer);
    proxy->handled[number].received = freed;
    return_ring(proxy, in, false, freed);
    const bool lends = channel->wants_ring && in->is_underway && freed > in->first_slot &&
                       lend_ring(proxy, in, false);
    HEAD_WRITER(head);
    write_u8(&head, channel->traffic);
    write_u8(&head, channel->channel);
    write_u64(&head, freed);
    write_u8(&head, lends);
    write_u64(&head, in->first_slot);
    write_u64(&head, in->offsets[SLOT_RING]);
    if (wire)
        wire_post(wire, FRAME_GPU_FREED, &head);
}

/* The credits that a rail has held back go with the other frames. */
static void uncork(struct proxy *proxy, int peer)
{
    const struct proxy_channel *channel = NULL;
    for (unsigned index = 0; (channel = find_channel(proxy, peer, TRAFFIC_RAIL, index)); index++) {
        const unsigned number = (unsigned)(channel - proxy->channels);
        const uint64_t freed = acquire(&counts_of(proxy)[number].received);
        if (freed != proxy->handled[number].received)
            send_freed(proxy, number, freed);
    }
    proxy->peers[peer].is_corked = false;
    if (conn_wire(proxy->cstate, peer))
        wire_uncork(conn_wire(proxy->cstate, peer));
}

/* Says whether any wires stay corked, for slots that are about to follow their descriptor. */
static bool uncork_all(struct proxy *proxy, bool is_leaving)
{
    const struct proxy_descs *descs = &proxy->descs;
    const int count = proxy->corked_count;
    const bool waits = count > 0 && !is_leaving && loop_now(proxy->cstate->loop) < descs->slots_due;
    proxy->corked_count = 0;
    for (int i = 0; i < count; i++) {
        const struct proxy_peer *them = &proxy->peers[proxy->corked[i]];
        if (waits && them->rail_peer >= 0 && them->rail_round != descs->last_entered)
            proxy->corked[proxy->corked_count++] = proxy->corked[i];
        else
            uncork(proxy, proxy->corked[i]);
    }
    return proxy->corked_count > 0;
}

static bool pump(struct proxy *proxy, bool is_leaving)
{
    if (!proxy->is_started)
        return false;
    const struct proxy_counts *counts = counts_of(proxy);
    const unsigned first_rail = rail_fifo_number(&proxy->cstate->geometry, 0, 0);
    bool busy = proxy_descs_send(proxy, is_leaving) || proxy->heard;
    proxy->heard = false;
    for (unsigned number = 0; number < proxy->layout.fifos; number++) {
        const uint64_t freed = acquire(&counts[number].received);
        const uint64_t filled = acquire(&counts[number].sent);
        if (freed - proxy->handled[number].received >=
            (number < first_rail ? 1 : RAIL_CREDIT_BATCH)) {
            send_freed(proxy, number, freed);
            busy = true;
        }
        if (filled != proxy->handled[number].sent)
            busy |= send_slots(proxy, number, filled);
    }
    return uncork_all(proxy, is_leaving) || busy;
}

bool proxy_pump(struct proxy *proxy)
{
    return pump(proxy, false);
}

void proxy_flush(struct proxy *proxy)
{
    pump(proxy, true);
}

/* ---- Inward ---- */

static bool on_slot(struct proxy *proxy, struct proxy_channel *channel, struct reader *head,
                    size_t body_bytes)
{
    const struct gpu_geometry *geometry = &proxy->cstate->geometry;
    struct direction *in = &channel->in;
    const int peer = channel->peer;
    const uint64_t number = channel->fifo->filled;
    const enum slot_kind kind = read_u8(head);
    const bool is_last = read_u8(head);
    struct slot_head slot = {.length = read_u64(head)};
    slot.bytes = read_u32(head);
    slot.tag = read_u32(head);
    const bool has_ring =
        channel->traffic == TRAFFIC_RAIL || (in->ring != NO_RING && in->ring_end == 0);
    const bool has_body = kind != SLOT_EAGER && !proxy_can_put(proxy, peer, STAGING_ON_HOST) &&
                          !proxy_can_put(proxy, peer, STAGING_ON_GPU);
    if (head->broken || kind >= SLOT_KINDS || (kind == SLOT_RING && !has_ring) ||
        slot.bytes > channel->slot_bytes[kind] || body_bytes != (has_body ? slot.bytes : 0) ||
        number - acquire(&counts_of(proxy)[channel - proxy->channels].received) >= slot_count(kind))
        return false;

    const size_t offset = in->offsets[kind] + slot_offset(channel, kind, number);
    char *data = address_of(proxy, peer, kind, offset, false);
    channel->fifo->incoming[number % FIFO_END_HEADS] =
        (struct proxy_head){slot, .data = address_of(proxy, peer, kind, offset, true)};
    note_slot(in, number, is_last);
    channel->wants_ring = slot.length > (uint64_t)FIFO_END_SLOTS * geometry->proxy_channels *
                                            geometry->proxy_slot_bytes;
    if (kind == SLOT_EAGER && slot.bytes > 0)
        read_bytes(head, data, slot.bytes);
    proxy->peers[peer].filling = channel;
    wire_expect_body(conn_wire(proxy->cstate, peer), data, body_bytes);
    return !head->broken;
}

static bool on_freed(struct proxy *proxy, struct proxy_channel *channel, struct reader *head)
{
    struct direction *out = &channel->out;
    const uint64_t freed = read_u64(head);
    const bool lends = read_u8(head);
    const uint64_t first_slot = read_u64(head), ring = read_u64(head);
    if (head->broken || freed > proxy->handled[channel - proxy->channels].sent)
        return false;
    return_ring(proxy, out, true, freed);
    if (lends && out->is_underway && out->first_slot == first_slot) {
        channel->is_granted = true;
        channel->their_ring = ring;
    }
    if (channel->is_granted && lend_ring(proxy, out, true))
        show_slots(proxy, channel, SLOT_RING);
    release(&channel->fifo->freed, freed);
    return true;
}

bool proxy_on_frame(struct proxy *proxy, int peer, enum frame_kind kind, struct reader *head,
                    size_t body_bytes)
{
    if (!proxy->peers || !is_proxied(proxy, peer))
        return false;
    proxy->heard = true;
    if (kind == FRAME_GPU_OP_DESC)
        return proxy_descs_on_frame(proxy, peer, head);
    const unsigned traffic = read_u8(head);
    struct proxy_channel *channel = find_channel(proxy, peer, traffic, read_u8(head));
    if (!channel)
        return false;
    return kind == FRAME_GPU_SLOT ? on_slot(proxy, channel, head, body_bytes)
                                  : on_freed(proxy, channel, head);
}

void proxy_on_body(struct proxy *proxy, int peer)
{
    struct proxy_fifo *fifo = proxy->peers[peer].filling->fifo;
    proxy->heard = true;
    release(&fifo->filled, fifo->filled + 1);
}
