/* Tag matching: messages between ranks, matched by class, peer and tag, over any transport. The
 * loop's thread.
 *
 * A short message is eager: it goes at once, if the receiver has given us the credit. A long one
 * goes by rendezvous: an RTS announces it, and it follows in pieces after the receiver's CTS. So
 * the wires never stall, and a fast sender cannot fill a slow receiver's memory.
 *
 * A collective's message carries its sender's operation descriptor, which is compared with ours
 * before any byte is delivered. */
#pragma once

#include "base/autotune.h"
#include "base/tree.h"
#include "core/msg/laggard.h"
#include "core/op/conn.h"

enum msg_class {
    MSG_CLASS_COLLECTIVES,
    MSG_CLASS_MESSAGES,
    MSG_CLASS_COUNT
};

/* Where a rendezvous message lies, if its sender has opened that buffer to peers. */
struct remote_buffer {
    uint64_t serial; /* the buffer's; 0 for none */
    uint64_t place;  /* an offset in an allocation, or the address of registered memory */
};

struct msg {
    /* The caller sets these, and zeroes the rest. */
    enum msg_class msg_class;
    int peer; /* NO_PEER receives from anybody, and becomes the sender */
    /* A receive with no buffer, for which the match allocates one of the message's length. The
     * caller frees it, however the receive ends. */
    bool allocates;
    uint64_t tag;
    char *buffer;
    size_t bytes;                     /* to send, or of room */
    void (*on_done)(struct msg *msg); /* or NULL; it may run inside the call */

    bool done;
    bool orphaned;  /* on MSG_CLASS_MESSAGES: done only because the peer has left */
    size_t length;  /* of the message that was received, which may be more than was kept */
    uint64_t scale; /* from its descriptor */

    /* The matcher's. */
    struct list node;       /* while it waits its turn */
    struct tree_node index; /* while a frame may name it, by its tag or its id */
    struct matcher *matcher;
    uint64_t id;  /* of its RTS; until a receive is matched, its turn */
    bool matched; /* or, for a send, has had its credit */
    size_t moved;
    struct remote_buffer source;
    uint64_t began;      /* if a receive is being timed for the matcher's tuners; else 0 */
    bool is_offered;     /* a send that its receiver may read */
    bool may_use_window; /* the sender can fill one */
    bool uses_window;    /* so the link has `transfer` */
    union {
        struct frame frame;
        struct window_transfer transfer;
    };
};

struct matcher {
    struct comm_state *cstate;
    struct op_desc current; /* the last collective that we entered */
    struct msg_peer *peers;
    struct tree from_anybody; /* posted receives, by tag */
    struct tree unexpected;   /* envelopes, by tag and origin */
    struct laggard laggard;
    struct list rndv_gets;
    struct list orphans; /* whose peers have left */
    uint64_t turns;      /* orders receives and envelopes across peers */
    int departed;        /* how many peers */
    long pending;        /* messages; see loop_count_messages */
    bool is_driven;      /* by the thread that has borrowed the loop just now */
    /* The links that pending messages need, with a bit for all ranks that are equal modulo 64. It
     * may have too many. */
    uint64_t needed;
    size_t offers;                 /* sends that `is_offered` */
    struct sized_autotuner tuners; /* between a get and, second, the wire */
};

static inline void matcher_count(struct matcher *matcher, long change)
{
    matcher->pending += change;
    loop_count_messages(matcher->cstate->loop, change);
}

static inline uint64_t matcher_bit(int peer)
{
    return peer == NO_PEER ? UINT64_MAX : UINT64_C(1) << peer % 64;
}

gyre_status matcher_init(struct matcher *matcher, struct comm_state *cstate, struct error *error);
void matcher_free(struct matcher *matcher);

/* A rank becomes a contact; it has connected on first use; it has left before that. */
void matcher_open_peer(struct matcher *matcher, int rank);
void matcher_on_connected(struct matcher *matcher, int peer);
void matcher_on_unreached(struct matcher *matcher, int peer);

/* Enters a collective. Fails the communicator, and returns false, if a peer has entered another. */
bool matcher_enter(struct matcher *matcher, const struct op_desc *desc);

/* Sends the current descriptor with no message. */
void matcher_send_desc(struct matcher *matcher, int peer);

/* Asks all peers for their descriptors, as a plan's next message may be late through no fault of
 * its sender. matcher_missing_rank then gives a rank that has not entered the current collective,
 * or NO_PEER, and says whether more answers could change that. */
void matcher_start_stall_query(struct matcher *matcher);
int matcher_missing_rank(const struct matcher *matcher, bool *certain);
bool matcher_stall_query_is_complete(const struct matcher *matcher);
bool matcher_has_entered(const struct matcher *matcher, int peer, uint64_t sequence);

/* The message and its buffer are the matcher's until it is done, or all the wires have closed. */
void matcher_send(struct matcher *matcher, struct msg *msg);
void matcher_receive(struct matcher *matcher, struct msg *msg);

/* Sends a short message of MSG_CLASS_MESSAGES whole before it returns, or else does nothing. */
bool matcher_try_send(struct matcher *matcher, int peer, uint64_t tag, const void *buffer,
                      size_t bytes);

/* Takes back a receive, unless a message has matched it, or a send that still waits for credit. */
bool matcher_withdraw(struct msg *msg);

/* Does a bounded amount of the work that needs no wire, and says whether there was any. */
bool matcher_poll(struct matcher *matcher);
bool matcher_has_work(const struct matcher *matcher); /* of that kind */

/* Whether a send that is short enough to go eagerly would have to ask, for lack of credit. */
bool matcher_lacks_credit(const struct matcher *matcher, const struct msg *msg);

/* The peer's wire calls these. The first returns false if the frame breaks the protocol. */
bool matcher_on_frame(struct matcher *matcher, int peer, enum frame_kind kind, struct reader *head,
                      size_t body_bytes);
void matcher_on_body(struct matcher *matcher, int peer);
void matcher_on_closed(struct matcher *matcher, int peer);
