/* Messages between ranks, matched by channel, peer and tag, over any transport. The loop's thread.
 *
 * A short message goes at once, if the receiver has lent us the room to keep it; a long one is
 * offered, and follows in pieces once a receive has accepted it. So the wires never stall, and a
 * fast sender cannot fill a slow receiver's memory.
 *
 * A collective's message carries its sender's operation record, which is compared with ours before
 * any byte is delivered. */
#pragma once

#include "base/tree.h"
#include "core/exec/team.h"

enum channel {
    CHANNEL_COLLECTIVES,
    CHANNEL_MESSAGES,
    CHANNEL_COUNT
};

/* Where an offered message lies, if its sender has opened that buffer to peers. */
struct whereabouts {
    uint64_t serial; /* the buffer's; 0 for none */
    uint64_t place;  /* an offset in an allocation, or the address of registered memory */
};

struct transfer {
    /* The caller sets these, and zeroes the rest. */
    enum channel channel;
    int peer; /* NO_PEER receives from anybody, and becomes the sender */
    uint64_t tag;
    char *buffer;
    size_t bytes;                               /* to send, or of room */
    void (*on_done)(struct transfer *transfer); /* or NULL; it may run inside the call */

    bool done;
    bool orphaned;  /* on CHANNEL_MESSAGES: done only because the peer has left */
    size_t length;  /* of the message that was received, which may be more than was kept */
    uint64_t scale; /* from its record */

    /* The mailbox's. */
    struct list node;       /* while it waits its turn */
    struct tree_node index; /* while a frame may name it, by its tag or its id */
    struct mailbox *mailbox;
    uint64_t id; /* of its offer; until a receive is matched, its turn */
    bool matched;
    size_t moved;
    struct whereabouts source;
    struct frame frame;
};

struct mailbox {
    struct team *team;
    struct record current; /* the last collective that we entered */
    struct correspondent *peers;
    struct tree from_anybody; /* posted receives, by tag */
    struct tree early;        /* letters, by tag and origin */
    struct list pulling;
    struct list orphans; /* whose peers have left */
    uint64_t turns;      /* orders receives and letters across peers */
    int departed;        /* how many peers */
};

gyre_status mailbox_init(struct mailbox *mailbox, struct team *team, struct error *error);
void mailbox_free(struct mailbox *mailbox);

/* Enters a collective. Fails the team, and returns false, if a peer has entered another. */
bool mailbox_enter(struct mailbox *mailbox, const struct record *record);

/* Sends the current record with no message. */
void mailbox_show_record(struct mailbox *mailbox, int peer);

/* Asks all peers for their records, as a plan's next message may be late through no fault of its
 * sender. mailbox_absentee then gives a rank that has not entered the current collective, or
 * NO_PEER, and says whether more answers could change that. */
void mailbox_call_roll(struct mailbox *mailbox);
int mailbox_absentee(const struct mailbox *mailbox, bool *certain);
bool mailbox_roll_is_complete(const struct mailbox *mailbox);
bool mailbox_has_entered(const struct mailbox *mailbox, int peer, uint64_t sequence);

/* The transfer and its buffer are the mailbox's until it is done, or all the wires have closed. */
void mailbox_send(struct mailbox *mailbox, struct transfer *transfer);
void mailbox_receive(struct mailbox *mailbox, struct transfer *transfer);

/* Takes back a receive, unless a message has matched it. */
bool mailbox_withdraw(struct transfer *transfer);

/* Does a bounded amount of the work that needs no wire, and says whether there was any. */
bool mailbox_poll(struct mailbox *mailbox);

/* The peer's wire calls these. The first returns false if the frame breaks the protocol. */
bool mailbox_on_frame(struct mailbox *mailbox, int peer, enum frame_kind kind, struct reader *head,
                      size_t body_bytes);
void mailbox_on_body(struct mailbox *mailbox, int peer);
void mailbox_on_closed(struct mailbox *mailbox, int peer);
