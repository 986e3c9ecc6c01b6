/* What the matcher keeps for one peer; shared by its sending and receiving halves. The loop's
 * thread. Only MSG_CLASS_COLLECTIVES has the descriptor in its frames:
 *
 *   MESSAGE  class, descriptor, tag; the body
 *   RTS      class, descriptor, tag, length, id, remote buffer, whether it can fill a window
 *   CTS      id, how much is wanted; then any window that is open for it
 *   PIECE    id; the body. Each CTS gets one at least, unless its window is filled
 *   CREDIT   class, bytes
 *   OP_DESC  class, descriptor */
#pragma once

#include "core/msg/tag_match.h"

/* Credit is the receiver's memory for what has come before its receive, in one message class. */
#define CREDIT_WINDOW (256 * KIB)
#define CREDIT_BATCH (64 * KIB)     /* it goes back in such amounts, until it runs out */
#define CREDIT_RESERVE (64 * KIB)   /* bodies leave this much for RTS frames */
#define ENVELOPE_COST ((size_t)128) /* of a message or an RTS, besides any body */

/* An eager message or an RTS. It is kept while it is unexpected. */
struct envelope {
    struct tree_node index;
    uint64_t tag;
    size_t length;
    uint16_t peer, msg_class;
    bool is_rts, may_use_window;
    uint64_t id, turn, scale;
    struct remote_buffer source;
    char body[];
};

struct msg_peer {
    /* Outward. */
    struct {
        size_t credit;
        struct list waiting; /* for credit */
    } out[MSG_CLASS_COUNT];
    struct tree awaiting_cts; /* by id */
    struct list leaving;      /* with a frame on the wire */
    uint64_t last_id;

    /* Inward. */
    struct {
        size_t credit;      /* that the peer has, as far as we know */
        size_t owed;        /* freed, and not yet returned */
        struct tree posted; /* by tag */
    } in[MSG_CLASS_COUNT];
    struct op_desc at; /* the last collective that it entered */
    bool answered;     /* the last stall query */
    bool departed;
    bool is_unreached;           /* it left before the pair had connected */
    struct tree awaiting_data;   /* by id */
    struct list awaiting_window; /* those of them whose CTS waits for one of ours to shut */
    size_t open_windows;
    /* The body that is coming goes to one of these. */
    struct msg *filling;
    struct envelope *keeping;
    size_t coming;
};

/* Connects on first use. */
void matcher_require(struct matcher *matcher, const struct msg *msg);

bool send_on_cts(struct matcher *matcher, int peer, struct reader *head);
bool send_on_credit(struct matcher *matcher, int peer, struct reader *head);

bool recv_on_envelope(struct matcher *matcher, int peer, enum msg_class msg_class, bool is_rts,
                      struct reader *head, size_t body_bytes);
bool recv_on_piece(struct matcher *matcher, int peer, struct reader *head, size_t body_bytes);

void recv_send_cts(struct msg *msg);

struct remote_buffer rndv_get_locate(const struct msg *msg);
/* Returns false if the receive's data had better come by the wire. */
bool rndv_get_begin(struct msg *msg);
void rndv_get_learn(const struct msg *msg); /* from a receive that was timed */
bool rndv_get_poll(struct matcher *matcher);

static inline void msg_index(struct tree *tree, struct msg *msg, uint64_t key)
{
    tree_insert(tree, &msg->index, 0, key);
}

/* The oldest with that key. */
static inline struct msg *msg_find(const struct tree *tree, uint64_t key)
{
    return tree_item(tree_find(tree, 0, key), struct msg, index);
}

/* A thread that drives another communicator on the same link leaves what follows to the loop. */
static inline void matcher_note_news(const struct matcher *matcher)
{
    if (!matcher->is_driven)
        loop_wake(matcher->cstate->loop);
    loop_stay_awake(matcher->cstate->loop);
}

static inline void msg_unlink(struct msg *msg)
{
    list_remove(&msg->node);
    tree_remove(&msg->index);
}

static inline void msg_finish(struct msg *msg)
{
    msg_unlink(msg);
    matcher_count(msg->matcher, -1);
    msg->matcher->offers -= msg->is_offered;
    if (msg->began && !msg->orphaned)
        rndv_get_learn(msg);
    msg->done = true;
    if (msg->on_done)
        msg->on_done(msg);
}

static inline void msg_orphan(struct msg *msg)
{
    msg->orphaned = true;
    msg_finish(msg);
}
