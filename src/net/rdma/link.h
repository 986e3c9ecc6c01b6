/* An RDMA link: a stream of bytes over one reliable queue pair. Each SEND is a control message,
 * which lands in a slot that the peer has posted. The bytes travel in one of three ways:
 *
 *   few         CONTROL_BYTES   in the message itself
 *   many        CONTROL_RING    after a WRITE to the peer's ring, which the peer copies out of
 *   registered  CONTROL_ASK     the peer's CONTROL_GRANT opens a memory window over its buffer
 *               CONTROL_PLACED  after a WRITE to that window, which this message also closes
 *
 * A grant of nothing sends the bytes to the ring. The four kinds in that column are read in order,
 * and each costs a credit. Every message returns credits and room in the ring; CONTROL_CREDIT does
 * only that.
 *
 * A `struct window_transfer` goes beside the stream, and needs no grant: it is some WRITEs, and
 * then CONTROL_FILLED, which closes its window. A `struct remote_access` is WRITEs or READs alone.
 * The loop's thread, except where a field or a function says otherwise. */
#pragma once

#include "net/rdma/nic.h"
#include "net/rdma/verbs.h"

enum {
    CREDITS = 32,
    /* CONTROL_CREDIT gives back at least one such share of the credits or of the ring. */
    SHARES = 4,
    WINDOWS = 8, /* for transfers beside the stream */
    /* So this many control messages can be unread: the last is a grant. */
    SLOTS = CREDITS + 2 * SHARES + WINDOWS + 1,
    SLOT_BYTES = 2048,
    CONTROL_HEAD_BYTES = 10,
    CONTROL_BODY_BYTES = SLOT_BYTES - CONTROL_HEAD_BYTES,
    WINDOW_WRITES = 8,             /* in flight */
    WINDOW_BINDINGS = 2 * WINDOWS, /* whose completions may lag */
    CHAIN_WORK = 32, /* the WRITEs or READs of a remote access that are posted at once */
    CHAINS = 32,
    ACCESS_WORK = 4 * CHAIN_WORK, /* in flight */
    /* A control message may follow a WRITE or the binding of a window. Puts come on top. */
    SEND_QUEUE_DEPTH = 2 * SLOTS + WINDOW_WRITES + WINDOW_BINDINGS + ACCESS_WORK
};

/* Fewer bytes are copied in less time than it takes to ask for a window. */
#define DIRECT_BYTES (32 * KIB)

/* The stream, with its heartbeats, waits behind WINDOW_WRITES of these. */
#define WINDOW_WRITE_BYTES (512 * KIB)

enum control_kind {
    CONTROL_BYTES = 1,
    CONTROL_RING = 2,
    CONTROL_ASK = 3,
    CONTROL_PLACED = 4,
    CONTROL_GRANT = 5,
    CONTROL_CREDIT = 6,
    CONTROL_FILLED = 7 /* its count is 1, or 0 if nothing was written */
};

struct control {
    enum control_kind kind;
    size_t bytes;
    struct remote_memory window; /* that a grant opens, or that the message shuts */
    bool follows_put;            /* only in one that has come */
};

struct send_state {
    enum {
        OUT_IDLE,
        OUT_NEW,
        OUT_ASKED,
        OUT_GRANTED,
        OUT_DECLINED, /* going from the source to the ring */
        OUT_POSTED,   /* the device may still read the source */
        OUT_DONE
    } state;
    const struct iovec *parts;
    size_t bytes, moved;
    struct registration *source;
    struct remote_memory window;
    uint64_t last_control, controls_delivered;

    bool has_put; /* since the stream's last message */
    size_t credits;
    uint64_t ring_written, ring_freed;
    uint64_t ring_marks[SLOTS]; /* `ring_written` as of each SEND that has yet to complete */
    uint64_t ring_delivered;
};

struct arrival {
    struct list node;
    struct control control;
    size_t taken;
    uint64_t flushes; /* that must complete before it is read */
};

struct recv_state {
    struct iovec buffer;       /* of the receive in progress */
    struct registration *sink; /* while the window is open */
    size_t granted;
    struct list unread;
    struct arrival arrivals[SLOTS];
    uint64_t ring_filled, ring_taken;
    size_t credits_owed, ring_owed;
    uint64_t flushes_posted, flushes_done;
    bool flush_failed;
};

struct window {
    struct ibv_mw *handle; /* or NULL */
    /* While it is open. */
    struct registration *sink;
    struct window_transfer *transfer;
};

struct window_state {
    struct window own[WINDOWS];
    /* Transfers: of ours, that have writes to post, or await delivery; and of the peer's. */
    struct list filling, filled, shut;
    size_t writes_posted, bindings_posted; /* and not yet completed */
};

struct chain {
    struct remote_access *access;
    size_t works, bytes;
};

struct access_state {
    struct list posting, posted; /* accesses that have blocks to post, and those that have none */
    struct chain chains[CHAINS];
    uint64_t chains_posted, chains_completed;
    size_t works_out, bytes_out;
};

struct probe {
    size_t sent, received;
    struct iovec part;
    void (*done)(void *owner, const char *trouble); /* NULL once it has run */
    void *owner;
};

enum link_state {
    LINK_UNUSED, /* not yet open, or closed again */
    LINK_OPEN,
    LINK_DRAINING, /* what was reported as sent is still on its way */
    LINK_FLUSHING  /* the device is giving back the work that it has not done */
};

struct rdma_link {
    struct link link;
    struct rdma_nic *nic;
    int peer;

    /* Made by an application's thread, and freed by one. */
    struct port_address own_address, their_address;
    struct error outcome;
    struct rdma_cm_id *id; /* while their address is being resolved */
    unsigned address_tries;
    struct ibv_ah_attr path; /* without the destination, unless that is a router */
    uint16_t pkey_index;
    struct rdma_endpoint endpoint; /* ours */
    struct remote_memory their_ring;
    struct ibv_qp *pair;
    struct ibv_mw *window; /* the stream's; NULL on a device that has none */
    size_t inline_bytes;
    uint8_t reads_in_flight; /* that both devices allow */
    char *ring, *staging, *slots_in,
        *slots_out;     /* one mapping; `staging` mirrors the peer's ring */
    char *flushed_byte; /* its last */
    struct ibv_mr *ring_region, *own_region;
    struct ibv_qp *flusher; /* a loopback queue pair for its puts to GPU memory, or NULL */

    /* The loop's. */
    enum link_state state;
    struct wire *tcp; /* see rdma_nic_watch; or NULL */
    struct link_handler dropped;
    struct list node; /* among the NIC's active links */
    struct loop_timer timer;
    bool broken;                         /* the queue pair is in its error state */
    bool ended;                          /* and all that came before has been collected */
    int failure;                         /* an errno, or 0 for a plain end */
    size_t receives_posted, puts_posted; /* and not yet completed */
    uint64_t controls_posted, controls_completed;
    struct send_state out;
    struct recv_state in;
    struct window_state windows; /* but for the handles */
    struct access_state accesses;
    struct probe probe;
};

/* ---- queue_pair.c: an application's thread ---- */

gyre_status queue_pair_create(struct rdma_link *link, struct error *error);
void queue_pair_destroy(struct rdma_link *link);
uint64_t queue_pair_resend_interval(const struct rdma_nic *nic); /* any thread */

/* For the link's queue pair, or another that is to loop back. They set errno on failure. */
bool queue_pair_init(struct ibv_qp *pair, const struct rdma_link *link);
bool queue_pair_connect(struct ibv_qp *pair, const struct rdma_link *link,
                        const struct rdma_endpoint *theirs);

/* ---- work.c: posting work and taking its completions ---- */

/* A failed completion tells nothing but its id, so that holds the peer, the slot and this. */
enum work_kind {
    WORK_RECEIVE,
    WORK_CONTROL,
    WORK_PUT,
    WORK_FLUSH,
    WORK_WINDOW_WRITE,
    WORK_WINDOW_BINDING,
    WORK_CHAIN,     /* the last of one */
    WORK_UNSIGNALED /* completes only if it fails; the work after it speaks for both */
};

uint64_t work_id(const struct rdma_link *link, size_t slot, enum work_kind kind);

bool work_post_receive(struct rdma_link *link, size_t slot);
bool work_has_room(const struct rdma_link *link);

/* Where the next control message's body goes. */
char *work_next_body(const struct rdma_link *link);

/* `first`, if not NULL, goes before the control message. */
void work_post_control(struct rdma_link *link, const struct control *control,
                       struct ibv_send_wr *first);

void work_on_completion(struct rdma_nic *nic, const struct ibv_wc *completion);

/* ---- link.c ---- */

/* Has link_advance run in the loop's next turn. Only that calls the link's handler. */
void link_activate(struct rdma_link *link);
void link_advance(struct rdma_link *link);
void link_break(struct rdma_link *link, int failure);

/* ---- window.c ---- */

/* The work that opens `handle` over these bytes, to this queue pair alone. */
struct ibv_send_wr window_binding(struct ibv_mw *handle, const struct registration *sink,
                                  struct iovec bytes, struct remote_memory *window);

bool window_can_fill(struct link *base, const void *from, size_t bytes);
bool window_open(struct link *base, struct window_transfer *transfer);
void window_fill(struct link *base, struct window_transfer *transfer);
bool window_on_shut(struct rdma_link *link, uint32_t key, bool is_filled); /* false for a breach */
void window_advance(struct rdma_link *link);
void window_let_go(struct rdma_link *link); /* once the device reads no source */

/* ---- access.c ---- */

bool access_find_exposed(struct link *base, const void *name, struct remote_memory *memory);
bool access_is_possible(struct link *base, const void *start, size_t bytes, bool is_write);
void access_start(struct link *base, struct remote_access *access);
void access_on_completion(struct rdma_link *link); /* of a chain, even one that failed */
void access_advance(struct rdma_link *link);
void access_let_go(struct rdma_link *link); /* once the device touches no buffer */

/* ---- gpudirect.c ---- */

bool link_put(struct link *base, const void *from, struct remote_memory to, size_t bytes);
void link_flush(struct rdma_link *link); /* the peer's puts, if the memory needs it */

/* ---- send.c and recv.c. The `on` functions return false for a breach of the protocol. ----
 */

void link_send_begin(struct rdma_link *link, const struct iovec *parts, size_t count);
void link_send_advance(struct rdma_link *link);
bool link_send_on_credit(struct rdma_link *link, size_t credits, size_t ring_bytes);
bool link_send_on_grant(struct rdma_link *link, const struct control *grant);

void link_recv_advance(struct rdma_link *link);
bool link_recv_on_control(struct rdma_link *link, size_t slot, const struct control *control);
