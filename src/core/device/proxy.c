/* The acquires and releases here pair with those of kernels/prims/fifo.cuh. */
#include "core/device/proxy.h"

#include "core/op/conn.h"
#include "core/plan/tuning.h"
#include "gpu/gpu.h"

#include <stdlib.h>

/* What the peer has been told of one proxy FIFO. */
struct proxy_state {
    uint64_t filled, freed;
    struct frame frames[FIFO_END_SLOTS];
};

struct fifo_name {
    int peer;
    uint8_t traffic, channel;
};

static bool is_far(const struct comm_state *cstate, int peer)
{
    return cstate->geometry.proxied && !(cstate->geometry.p2p_domain >> peer & 1);
}

static struct proxy_header *header_of(const struct comm_state *cstate)
{
    return (struct proxy_header *)gpu_proxy_of(cstate->gpu);
}

static char *fifo_ends_of(const struct comm_state *cstate, bool proxy_fifos)
{
    return proxy_fifo_ends(&cstate->geometry, gpu_proxy_of(cstate->gpu), proxy_fifos);
}

static struct fifo_end *fifo_end_of(const struct comm_state *cstate, struct fifo_name fifo,
                                    bool is_proxy_fifo)
{
    return fifo_end_at(&cstate->geometry, fifo_ends_of(cstate, is_proxy_fifo), fifo.traffic,
                       fifo.peer, fifo.channel);
}

static uint64_t acquire(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static void release(uint64_t *word, uint64_t value) /* NOLINT(readability-non-const-parameter) */
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

gyre_status proxy_start(struct proxy *proxy, struct error *error)
{
    const struct comm_state *cstate = proxy->cstate;
    proxy->proxy_states =
        calloc((size_t)cstate->size * GPU_TRAFFIC_CLASSES * cstate->geometry.channels,
               sizeof *proxy->proxy_states);
    return proxy->proxy_states ? GYRE_OK : error_no_memory(error);
}

void proxy_free(struct proxy *proxy)
{
    free(proxy->proxy_states);
    proxy->proxy_states = NULL;
}

/* ---- Outward ---- */

/* A kernel cannot reuse the box first: to get that far it needs the peers to have had this one. */
static bool send_desc(struct proxy *proxy)
{
    const struct comm_state *cstate = proxy->cstate;
    uint32_t round = (uint32_t)(proxy->descs + 1);
    const struct op_desc_box *box = &header_of(cstate)->outgoing[round % 2];
    HEAD_WRITER(head);
    write_u8(&head, round % 2);
    for (size_t i = 0; i < OP_DESC_WORDS; i++) {
        uint64_t low = acquire(&box->words[i].low), high = acquire(&box->words[i].high);
        if (low >> 32 != round || high >> 32 != round)
            return false;
        write_u64(&head, low);
        write_u64(&head, high);
    }
    for (int peer = 0; peer < cstate->size; peer++) {
        if (is_far(cstate, peer))
            conn_post(cstate, peer, FRAME_GPU_OP_DESC, &head);
    }
    proxy->descs++;
    return true;
}

static void write_fifo(struct writer *head, struct fifo_name fifo)
{
    write_u8(head, fifo.traffic);
    write_u8(head, fifo.channel);
}

static bool put_slot(const struct proxy *proxy, struct fifo_name fifo, uint64_t number,
                     size_t bytes)
{
    const struct gpu_geometry *geometry = &proxy->cstate->geometry;
    struct remote_memory to = proxy->gpudirect_buffers[fifo.peer];
    to.address += gpudirect_offset(geometry, false, fifo.traffic, fifo.channel, number);
    struct link *link = wire_link(conn_wire(proxy->cstate, fifo.peer));
    return link->transport->put(
        link, gpudirect_offset(geometry, true, fifo.traffic, fifo.channel, number), to, bytes);
}

static void write_slot(struct writer *head, struct fifo_name fifo, const struct slot_head *slot,
                       size_t outside_body)
{
    write_fifo(head, fifo);
    write_u64(head, slot->length);
    write_u32(head, slot->tag);
    write_u32(head, (uint32_t)outside_body);
}

/* As a copy, since many may be on their way. */
static void send_eager(const struct comm_state *cstate, struct fifo_name fifo,
                       const struct slot_head *slot, uint64_t number)
{
    HEAD_WRITER(head);
    write_slot(&head, fifo, slot, slot->bytes);
    write_bytes(
        &head, fifo_ends_of(cstate, true) + eager_slot_offset(&cstate->geometry, fifo.peer, number),
        slot->bytes);
    conn_post(cstate, fifo.peer, FRAME_GPU_SLOT, &head);
}

static bool send_slots(const struct proxy *proxy, struct fifo_name fifo, struct proxy_state *state)
{
    const struct comm_state *cstate = proxy->cstate;
    struct fifo_end *fifo_end = fifo_end_of(cstate, fifo, true);
    uint64_t before = state->filled;
    for (uint64_t filled = acquire(&fifo_end->filled.value); state->filled < filled;
         state->filled++) {
        const struct slot_head *slot = fifo_end_head(fifo_end, state->filled);
        if (is_eager(&cstate->geometry, fifo.traffic, slot->length)) {
            send_eager(cstate, fifo, slot, state->filled);
            continue;
        }
        struct frame *frame = &state->frames[state->filled % FIFO_END_SLOTS];
        if (list_linked(&frame->node))
            break; /* the peer has freed that slot before we have heard that it left */
        size_t put = proxy->direct >> fifo.peer & 1 ? slot->bytes : 0;
        if (put > 0 && !put_slot(proxy, fifo, state->filled, put))
            break;
        struct writer head = frame_head(frame);
        write_slot(&head, fifo, slot, put);
        frame->owed = true; /* the kernel may have finished */
        wire_send(conn_wire(cstate, fifo.peer), frame, FRAME_GPU_SLOT, &head,
                  fifo_end_slot(&cstate->geometry, fifo_end, state->filled), slot->bytes - put);
    }
    return state->filled != before;
}

static bool send_freed(const struct comm_state *cstate, struct fifo_name fifo,
                       struct proxy_state *state)
{
    uint64_t freed = acquire(&fifo_end_of(cstate, fifo, true)->freed.value);
    if (freed == state->freed)
        return false;
    HEAD_WRITER(head);
    write_fifo(&head, fifo);
    write_u64(&head, freed);
    conn_post(cstate, fifo.peer, FRAME_GPU_FREED, &head);
    state->freed = freed;
    return true;
}

bool proxy_pump(struct proxy *proxy)
{
    const struct comm_state *cstate = proxy->cstate;
    if (!proxy->proxy_states)
        return false;
    bool busy = proxy->heard;
    proxy->heard = false;
    while (send_desc(proxy))
        busy = true;
    size_t channels = cstate->geometry.channels, fifos = GPU_TRAFFIC_CLASSES * channels;
    for (int peer = 0; peer < cstate->size; peer++) {
        for (size_t i = 0; is_far(cstate, peer) && conn_wire(cstate, peer) && i < fifos; i++) {
            struct fifo_name fifo = {peer, (uint8_t)(i / channels), (uint8_t)(i % channels)};
            struct proxy_state *state = &proxy->proxy_states[(size_t)peer * fifos + i];
            busy |= send_slots(proxy, fifo, state);
            busy |= send_freed(cstate, fifo, state);
        }
    }
    return busy;
}

/* ---- Inward ---- */

static bool on_desc(const struct comm_state *cstate, int peer, struct reader *head)
{
    struct op_desc_box *box = &header_of(cstate)->incoming[read_u8(head) % 2][peer];
    for (size_t i = 0; i < OP_DESC_WORDS; i++) {
        release(&box->words[i].low, read_u64(head));
        release(&box->words[i].high, read_u64(head));
    }
    return !head->broken;
}

static bool on_slot(struct proxy *proxy, struct fifo_name fifo, struct reader *head, size_t body)
{
    const struct comm_state *cstate = proxy->cstate;
    const struct gpu_geometry *geometry = &cstate->geometry;
    struct fifo_end *fifo_end = fifo_end_of(cstate, fifo, false);
    const uint64_t number = fifo_end->filled.value, length = read_u64(head);
    const uint32_t tag = read_u32(head);
    const size_t bytes = body + read_u32(head);
    const bool eager = is_eager(geometry, fifo.traffic, length);
    if (head->broken || bytes > (eager ? length : geometry->slot_bytes) || (eager && body > 0) ||
        number - acquire(&fifo_end_of(cstate, fifo, true)->freed.value) >=
            fifo_depth(geometry, fifo.traffic, length))
        return false;
    *fifo_end_head(fifo_end, number) = (struct slot_head){length, (uint32_t)bytes, tag};
    if (eager && bytes > 0)
        read_bytes(head,
                   fifo_ends_of(cstate, false) + eager_slot_offset(geometry, fifo.peer, number),
                   bytes);
    proxy->filling[fifo.peer] = fifo_end;
    wire_expect_body(conn_wire(cstate, fifo.peer), fifo_end_slot(geometry, fifo_end, number), body);
    return !head->broken;
}

bool proxy_on_frame(struct proxy *proxy, int peer, enum frame_kind kind, struct reader *head,
                    size_t body_bytes)
{
    const struct comm_state *cstate = proxy->cstate;
    if (!is_far(cstate, peer) || !gpu_proxy_of(cstate->gpu))
        return false;
    proxy->heard = true;
    if (kind == FRAME_GPU_OP_DESC)
        return on_desc(cstate, peer, head);

    struct fifo_name fifo = {.peer = peer};
    fifo.traffic = read_u8(head);
    fifo.channel = read_u8(head);
    if (fifo.traffic >= GPU_TRAFFIC_CLASSES || fifo.channel >= cstate->geometry.channels)
        return false;
    if (kind == FRAME_GPU_SLOT)
        return on_slot(proxy, fifo, head, body_bytes);
    uint64_t freed = read_u64(head);
    if (!head->broken)
        release(&fifo_end_of(cstate, fifo, false)->freed.value, freed);
    return !head->broken;
}

void proxy_on_body(struct proxy *proxy, int peer)
{
    struct fifo_end *fifo_end = proxy->filling[peer];
    proxy->heard = true;
    release(&fifo_end->filled.value, fifo_end->filled.value + 1);
}
