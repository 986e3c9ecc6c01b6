/* The acquires and releases here pair with those of kernels/pipe.cuh. */
#include "core/exec/relay.h"

#include "core/plan/tuning.h"
#include "gpu/gpu.h"

#include <stdlib.h>

/* What the peer has been told of one stand-in. */
struct mirror {
    uint64_t filled, freed;
    struct frame frames[PORT_SLOTS];
};

struct pipe_name {
    int peer;
    uint8_t lane, strand;
};

static bool is_far(const struct team *team, int peer)
{
    return team->geometry.relayed && !(team->geometry.island >> peer & 1);
}

static struct relay_header *header_of(const struct team *team)
{
    return (struct relay_header *)gpu_relay_of(team->gpu);
}

static char *ports_of(const struct team *team, bool stand_ins)
{
    return relay_ports(&team->geometry, gpu_relay_of(team->gpu), stand_ins);
}

static struct port *port_of(const struct team *team, struct pipe_name pipe, bool stand_in)
{
    return port_at(&team->geometry, ports_of(team, stand_in), pipe.lane, pipe.peer, pipe.strand);
}

static uint64_t acquire(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static void release(uint64_t *word, uint64_t value) /* NOLINT(readability-non-const-parameter) */
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

gyre_status relay_start(struct relay *relay, struct error *error)
{
    const struct team *team = relay->team;
    relay->mirrors =
        calloc((size_t)team->size * GPU_LANES * team->geometry.strands, sizeof *relay->mirrors);
    return relay->mirrors ? GYRE_OK : error_no_memory(error);
}

void relay_free(struct relay *relay)
{
    free(relay->mirrors);
    relay->mirrors = NULL;
}

/* ---- Outward ---- */

/* A kernel cannot reuse the box first: to get that far it needs the peers to have had this one. */
static bool send_record(struct relay *relay)
{
    const struct team *team = relay->team;
    uint32_t round = (uint32_t)(relay->records + 1);
    const struct record_box *box = &header_of(team)->outgoing[round % 2];
    HEAD_WRITER(head);
    write_u8(&head, round % 2);
    for (size_t i = 0; i < RECORD_WORDS; i++) {
        uint64_t low = acquire(&box->words[i].low), high = acquire(&box->words[i].high);
        if (low >> 32 != round || high >> 32 != round)
            return false;
        write_u64(&head, low);
        write_u64(&head, high);
    }
    for (int peer = 0; peer < team->size; peer++) {
        if (is_far(team, peer) && team->wires[peer])
            wire_post(team->wires[peer], FRAME_GPU_RECORD, &head);
    }
    relay->records++;
    return true;
}

static void write_pipe(struct writer *head, struct pipe_name pipe)
{
    write_u8(head, pipe.lane);
    write_u8(head, pipe.strand);
}

static bool put_slot(const struct relay *relay, struct pipe_name pipe, uint64_t number,
                     size_t bytes)
{
    const struct gpu_geometry *geometry = &relay->team->geometry;
    struct fabric_target to = relay->depots[pipe.peer];
    to.address += depot_offset(geometry, false, pipe.lane, pipe.strand, number);
    return fabric_put(relay->fabric, pipe.peer,
                      depot_offset(geometry, true, pipe.lane, pipe.strand, number), to, bytes);
}

static void write_slot(struct writer *head, struct pipe_name pipe, const struct slot_head *slot,
                       size_t outside_body)
{
    write_pipe(head, pipe);
    write_u64(head, slot->length);
    write_u32(head, slot->tag);
    write_u32(head, (uint32_t)outside_body);
}

/* As a copy, since many may be on their way. */
static void send_eager(const struct team *team, struct pipe_name pipe, const struct slot_head *slot,
                       uint64_t number)
{
    HEAD_WRITER(head);
    write_slot(&head, pipe, slot, slot->bytes);
    write_bytes(&head, ports_of(team, true) + eager_slot_offset(&team->geometry, pipe.peer, number),
                slot->bytes);
    wire_post(team->wires[pipe.peer], FRAME_GPU_SLOT, &head);
}

static bool send_slots(const struct relay *relay, struct pipe_name pipe, struct mirror *mirror)
{
    const struct team *team = relay->team;
    struct port *port = port_of(team, pipe, true);
    uint64_t before = mirror->filled;
    for (uint64_t filled = acquire(&port->filled.value); mirror->filled < filled;
         mirror->filled++) {
        const struct slot_head *slot = port_head(port, mirror->filled);
        if (is_eager(&team->geometry, pipe.lane, slot->length)) {
            send_eager(team, pipe, slot, mirror->filled);
            continue;
        }
        struct frame *frame = &mirror->frames[mirror->filled % PORT_SLOTS];
        if (list_linked(&frame->node))
            break; /* the peer has freed that slot before we have heard that it left */
        size_t put = relay->direct >> pipe.peer & 1 ? slot->bytes : 0;
        if (put > 0 && !put_slot(relay, pipe, mirror->filled, put))
            break;
        struct writer head = frame_head(frame);
        write_slot(&head, pipe, slot, put);
        frame->owed = true; /* the kernel may have finished */
        wire_send(team->wires[pipe.peer], frame, FRAME_GPU_SLOT, &head,
                  port_slot(&team->geometry, port, mirror->filled), slot->bytes - put);
    }
    return mirror->filled != before;
}

static bool send_freed(const struct team *team, struct pipe_name pipe, struct mirror *mirror)
{
    uint64_t freed = acquire(&port_of(team, pipe, true)->freed.value);
    if (freed == mirror->freed)
        return false;
    HEAD_WRITER(head);
    write_pipe(&head, pipe);
    write_u64(&head, freed);
    wire_post(team->wires[pipe.peer], FRAME_GPU_FREED, &head);
    mirror->freed = freed;
    return true;
}

bool relay_pump(struct relay *relay)
{
    const struct team *team = relay->team;
    if (!relay->mirrors)
        return false;
    bool busy = relay->heard;
    relay->heard = false;
    while (send_record(relay))
        busy = true;
    size_t strands = team->geometry.strands, pipes = GPU_LANES * strands;
    for (int peer = 0; peer < team->size; peer++) {
        for (size_t i = 0; is_far(team, peer) && team->wires[peer] && i < pipes; i++) {
            struct pipe_name pipe = {peer, (uint8_t)(i / strands), (uint8_t)(i % strands)};
            struct mirror *mirror = &relay->mirrors[(size_t)peer * pipes + i];
            busy |= send_slots(relay, pipe, mirror);
            busy |= send_freed(team, pipe, mirror);
        }
    }
    return busy;
}

/* ---- Inward ---- */

static bool on_record(const struct team *team, int peer, struct reader *head)
{
    struct record_box *box = &header_of(team)->incoming[read_u8(head) % 2][peer];
    for (size_t i = 0; i < RECORD_WORDS; i++) {
        release(&box->words[i].low, read_u64(head));
        release(&box->words[i].high, read_u64(head));
    }
    return !head->broken;
}

static bool on_slot(struct relay *relay, struct pipe_name pipe, struct reader *head, size_t body)
{
    const struct team *team = relay->team;
    const struct gpu_geometry *geometry = &team->geometry;
    struct port *port = port_of(team, pipe, false);
    const uint64_t number = port->filled.value, length = read_u64(head);
    const uint32_t tag = read_u32(head);
    const size_t bytes = body + read_u32(head);
    const bool eager = is_eager(geometry, pipe.lane, length);
    if (head->broken || bytes > (eager ? length : geometry->slot_bytes) || (eager && body > 0) ||
        number - acquire(&port_of(team, pipe, true)->freed.value) >=
            pipe_depth(geometry, pipe.lane, length))
        return false;
    *port_head(port, number) = (struct slot_head){length, (uint32_t)bytes, tag};
    if (eager && bytes > 0)
        read_bytes(head, ports_of(team, false) + eager_slot_offset(geometry, pipe.peer, number),
                   bytes);
    relay->filling[pipe.peer] = port;
    wire_expect_body(team->wires[pipe.peer], port_slot(geometry, port, number), body);
    return !head->broken;
}

bool relay_on_frame(struct relay *relay, int peer, enum frame_kind kind, struct reader *head,
                    size_t body_bytes)
{
    const struct team *team = relay->team;
    if (!is_far(team, peer) || !gpu_relay_of(team->gpu))
        return false;
    relay->heard = true;
    if (kind == FRAME_GPU_RECORD)
        return on_record(team, peer, head);

    struct pipe_name pipe = {.peer = peer};
    pipe.lane = read_u8(head);
    pipe.strand = read_u8(head);
    if (pipe.lane >= GPU_LANES || pipe.strand >= team->geometry.strands)
        return false;
    if (kind == FRAME_GPU_SLOT)
        return on_slot(relay, pipe, head, body_bytes);
    uint64_t freed = read_u64(head);
    if (!head->broken)
        release(&port_of(team, pipe, false)->freed.value, freed);
    return !head->broken;
}

bool relay_on_body(struct relay *relay, int peer)
{
    struct port *port = peer < GPU_MAX_RANKS ? relay->filling[peer] : NULL;
    if (!port)
        return false;
    relay->filling[peer] = NULL;
    relay->heard = true;
    release(&port->filled.value, port->filled.value + 1);
    return true;
}
