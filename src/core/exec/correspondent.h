/* What the mailbox keeps for one peer; shared by its sending and receiving halves.
 *
 *   MESSAGE  channel, record, tag; the body
 *   OFFER    channel, record, tag, length, id, whereabouts
 *   ACCEPT   id, how much is wanted
 *   PIECE    id; the body. An accepted offer gets one at least
 *   CREDIT   channel, bytes
 *   RECORD   channel, record
 *
 * Only CHANNEL_COLLECTIVES has the record. */
#pragma once

#include "core/exec/mailbox.h"

/* Credit is the receiver's memory for what has come before its receive, on one channel. */
#define CREDIT_WINDOW (256 * KIB)
#define CREDIT_BATCH (64 * KIB)   /* it goes back in such amounts, until it runs out */
#define CREDIT_RESERVE (64 * KIB) /* bodies leave this much for offers */
#define LETTER_COST ((size_t)128) /* of a message or an offer, besides any body */

/* A message or an offer that has come. */
struct letter {
    struct tree_node index;
    uint64_t tag;
    size_t length;
    uint16_t peer, channel;
    bool is_offer;
    uint64_t id, turn, scale;
    struct whereabouts source;
    char body[];
};

struct correspondent {
    /* Outward. */
    struct {
        size_t credit;
        struct list waiting; /* for credit */
    } out[CHANNEL_COUNT];
    struct tree offered; /* by id */
    struct list leaving; /* with a frame on the wire */
    uint64_t last_id;

    /* Inward. */
    struct {
        size_t credit;      /* that the peer has, as far as we know */
        size_t owed;        /* freed, and not yet returned */
        struct tree posted; /* by tag */
    } in[CHANNEL_COUNT];
    struct record at; /* the last collective that it entered */
    bool answered;    /* the last roll call */
    bool departed;
    struct tree accepted; /* by id */
    /* The body that is coming goes to one of these. */
    struct transfer *filling;
    struct letter *keeping;
    size_t coming;
};

bool sending_on_accept(struct mailbox *mailbox, int peer, struct reader *head);
bool sending_on_credit(struct mailbox *mailbox, int peer, struct reader *head);

bool receiving_on_letter(struct mailbox *mailbox, int peer, enum channel channel, bool is_offer,
                         struct reader *head, size_t body_bytes);
bool receiving_on_piece(struct mailbox *mailbox, int peer, struct reader *head, size_t body_bytes);

void receiving_accept(struct transfer *transfer);

struct whereabouts pulling_locate(const struct transfer *transfer);
bool pulling_poll(struct mailbox *mailbox);

static inline void transfer_index(struct tree *tree, struct transfer *transfer, uint64_t key)
{
    tree_insert(tree, &transfer->index, 0, key);
}

/* The oldest with that key. */
static inline struct transfer *transfer_find(const struct tree *tree, uint64_t key)
{
    return tree_item(tree_find(tree, 0, key), struct transfer, index);
}

static inline void transfer_unlink(struct transfer *transfer)
{
    list_remove(&transfer->node);
    tree_remove(&transfer->index);
}

static inline void transfer_finish(struct transfer *transfer)
{
    transfer_unlink(transfer);
    transfer->done = true;
    if (transfer->on_done)
        transfer->on_done(transfer);
}

static inline void transfer_orphan(struct transfer *transfer)
{
    transfer->orphaned = true;
    transfer_finish(transfer);
}
