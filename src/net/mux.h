/* A multiplexer: the wires that share one link, each on a channel of its own. Private to wire.c,
 * which has their lives, and to wire_send.c and wire_receive.c. The loop's thread.
 *
 * The link's first wire is channel 0. The side that called numbers its further channels 2, 4, ...
 * and the other side 1, 3, ... Three frames are the multiplexer's own:
 *
 *   SWITCH  the channel that the following frames belong to
 *   OPEN    a new channel's first frame
 *   CLOSE   a channel's last frame, unless the link ends with it */
#pragma once

#include "net/wire.h"

enum {
    BATCH_FRAMES = 16,
    BUFFER_BYTES = 32 * 1024
};

#define NO_CHANNEL UINT32_MAX

/* A wire that has sent its last frame waits for the peer to close. It counts silence in ticks, so
 * that a stall of this process counts once. */
#define LINGER_TICK (10 * MILLISECOND)

enum wire_state {
    WIRE_OPEN,
    WIRE_FINISHING, /* the last frame is on its way, and the owner hears nothing more */
    WIRE_CLOSING,   /* the link may still have its buffers */
    WIRE_CLOSED     /* it has no owner, and is freed once its CLOSE has gone */
};

struct wire {
    struct mux *mux;
    struct tree_node index; /* by channel */
    uint32_t channel;
    enum wire_state state;
    const struct wire_handler *handler;
    void *owner;
    void (*troubled)(void *owner, int code);
    int code;    /* see wire_errno */
    int trouble; /* this process's own; an errno */

    /* Outward. */
    struct list waiting; /* frames */
    struct list turn;    /* in the multiplexer's `senders` */
    bool is_corked;
    bool has_sent; /* see wire_has_sent */

    /* Inward. */
    uint64_t receipts; /* the multiplexer's, at the last wire_heard */
    bool defers_truncation;
    bool truncated;                /* the stream has ended, and the owner has yet to hear of it */
    struct shared_mem imported[2]; /* by the parity of their serial numbers */

    /* Ending. */
    struct loop_timer timer;
    unsigned ticks, silent_ticks;
    uint64_t transfers; /* the multiplexer's, at the last tick */
    bool must_deliver;
    bool got_through; /* since the last wire_heard */
    size_t backlog;   /* the link's, at the last tick */
    struct loop_task closing_entry;
    struct frame close;
};

struct mux {
    struct loop *loop;
    struct link *link;
    struct tree wires;
    size_t live_wires; /* that are not closing; the link closes with the last */
    bool is_closing;
    bool connected;
    uint64_t transfers, receipts; /* how many have moved bytes: in all, and inward */
    struct loop_timer timer;      /* for a failure to report */

    /* Sharing. */
    struct wire_sharing sharing; /* zero until wire_share */
    struct tree_node listed;     /* in `sharing.links` */
    uint32_t next_channel;
    uint32_t notice_bytes;

    /* Liveness. */
    uint64_t last_heartbeat, last_redial; /* moments; 0 for never */
    bool is_suspected, has_redialled;

    /* Outward. */
    struct list senders; /* wires with waiting frames, which take turns */
    struct wire *sender; /* whose frames the batch has */
    struct list batch;   /* frames that have started */
    struct frame switching;
    struct iovec parts[2 * BATCH_FRAMES + 1];
    uint32_t out_channel;
    bool sending;
    bool mid_frame;   /* the peer has had a part of the batch's first */
    int send_failure; /* an errno */
    /* An errno of this process's own, which may have broken the link. The peer's CLOSE shows that
     * it has not. */
    int send_trouble;

    /* Inward. */
    struct wire *receiver; /* on that channel, or NULL */
    uint32_t in_channel;
    bool direct;     /* the link is filling `body`, not `buffer` */
    bool body_asked; /* the receiver wants to hear of the body's end */
    bool body_is_quiet;
    bool has_had_urgent;          /* frames, so the loop always listens for more */
    struct loop_timer resumption; /* at a frame that a borrower of the loop has left to it */
    char *body;
    size_t body_keep, body_left;
    size_t buffered;
    uint8_t buffer[BUFFER_BYTES];
};

static inline struct wire *mux_wire_of(struct tree_node *node)
{
    return tree_item(node, struct wire, index);
}

/* The body may close wires, but not free them. */
#define for_each_wire(wire, mux)                                                                   \
    for (struct wire * (wire) = mux_wire_of(tree_first(&(mux)->wires)); (wire);                    \
         (wire) = mux_wire_of(tree_next(&(wire)->index)))

/* wire.c */
struct wire *mux_add_wire(struct mux *mux, uint32_t channel); /* NULL if memory is short */
void mux_free_wire(struct wire *wire);
void mux_stop_sharing(struct mux *mux);
void mux_note_receipt(struct mux *mux);
void mux_collect_memory(struct mux *mux);   /* frees what was exported to channels that are gone */
void mux_try_to_release(struct wire *wire); /* soon, if it is closing */
void mux_lose(struct wire *wire, const char *reason);
void mux_lose_to(struct wire *wire, int code);
bool mux_is_own_trouble(int code);
/* Returns false, and does nothing, unless the owner takes it for this process's trouble. */
bool mux_report_trouble(struct wire *wire, int code);

/* wire_send.c */
void mux_on_sent(void *owner, long result);
void mux_drop_frames(struct list *frames);
bool mux_batch_borrows(const struct mux *mux);
/* For a wire that is closing: drops all that waits but a FRAME_FAIL. */
void mux_withdraw_frames(struct wire *wire);
void mux_send_close(struct wire *wire);

/* wire_receive.c */
void mux_on_received(void *owner, long result);
void mux_receive_more(struct mux *mux);
