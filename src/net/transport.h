/* A transport's interface. A link is an ordered stream of bytes between two ranks; frames, keys,
 * tags and credits live above it. The loop's thread owns all of this, and no callback runs inside
 * the call that asked for it. */
#pragma once

#include "base/extent.h"
#include "base/shared_mem.h"
#include "loop/loop.h"
#include "net/address.h"

#include <stdlib.h>

#define NOTICES_BYTES (64 * KIB)

struct link_handler {
    /* `result` is the bytes moved, 0 at the end of the stream, or minus an errno. */
    void (*sent)(void *owner, long result);
    void (*received)(void *owner, long result);
    /* The link is gone, and has let go of all buffers. */
    void (*closed)(void *owner);
};

struct link {
    const struct transport *transport;
    struct address local;     /* this end, for a link that `connect` made */
    int doorbell;             /* wakes the peer's loop, from any thread; -1 if there is none */
    pid_t process;            /* the peer's, for process_read; 0 if it is not known to be here */
    uint64_t resend_interval; /* of what is not acknowledged, where that is fixed; else 0 */
    bool quiet;  /* set before each `send`: it has only host messages' frames; see `busy_poll` */
    bool is_due; /* set before each `receive`: all its bytes will come, so it may wait for them */
    size_t piece_bytes; /* a body this long moves faster than several shorter ones; or 0 */
    size_t eager_bytes; /* a longer body may wait for a round trip; or 0 */
    bool expects_quiet; /* before each `receive`: a borrower of the loop may be given the bytes */
    bool is_same_user;  /* `check_user` has found so */
    /* Whoever takes the link sets these first. */
    const struct link_handler *handler;
    void *owner;
};

/* Memory that a peer lets us reach. */
struct remote_memory {
    uint64_t address;
    uint32_t key;
};

/* One end of a transfer that goes beside the stream, straight from the sender's buffer to a window
 * over the receiver's. It and its buffer are the link's until `done`, or until that has closed. */
struct window_transfer {
    char *buffer;
    size_t bytes;
    struct remote_memory window;
    /* The window is shut. If it is not filled, the bytes have yet to be sent in the stream. At the
     * receiver this runs before the stream gives what the sender sent after its own `done`. */
    void (*done)(struct window_transfer *transfer, bool is_filled);
    size_t posted; /* by the sender, from 0 */

    /* The link's. */
    struct list node;
    void *source;
    uint64_t last_control;
};

/* Blocks that the link writes to, or reads from, memory that the peer has exposed, with no work by
 * the peer's processor. It and all that it names are the link's until `done`, or until that has
 * closed. Set the first fields, and zero the rest. */
struct remote_access {
    bool is_write;
    char *buffer;
    struct extent span;                       /* of the buffer; it holds all the blocks */
    const struct extent *blocks, *far_blocks; /* none is empty; the caller has checked the bounds */
    size_t count;
    struct remote_memory region;
    /* Nothing of it is in flight any more. */
    void (*done)(struct remote_access *access, bool is_complete);

    bool is_stopped; /* set this to have no more blocks begin */

    /* The link's. */
    struct list node;
    void *local;
    size_t block, into, chains_out;
};

struct listener {
    struct address address; /* with the port that was given */
    /* Whoever takes the listener sets these at once. Either `link` or `trouble` is NULL. */
    void (*accepted)(void *owner, struct link *link, const struct error *trouble);
    void *owner;
};

struct transport {
    const char *name;

    gyre_status (*listen)(struct loop *loop, const struct address *address,
                          struct listener **listener, struct error *error);
    void (*unlisten)(struct listener *listener);

    /* The link can be used at once; if it cannot be made, its transfers fail, or this gives
     * GYRE_ERR_PEER_LOST. */
    gyre_status (*connect)(struct loop *loop, const struct address *address, struct link **link,
                           struct error *error);

    /* One transfer at a time in each direction, and it may be short. */
    void (*send)(struct link *link, struct iovec *parts, size_t count);
    void (*receive)(struct link *link, void *buffer, size_t bytes);
    /* Ends that direction's transfer soon, whatever the peer does: as usual, or with -ECANCELED.
     * The stream stays whole, on two conditions. The next sends begin with the same bytes as the
     * rest of this one. And the rest of a receive is unwanted, as the next ones may give garbage
     * for it. NULL where a link is never shared. */
    void (*interrupt)(struct link *link, bool is_send);
    /* Whether a receive that waits for all its bytes has had any since the last call. May be NULL.
     */
    bool (*is_receiving)(struct link *link);

    /* With no `send` in progress: sends both parts at once, or nothing. May be NULL. */
    bool (*try_send)(struct link *link, const struct iovec parts[2], bool quiet);

    /* NULL where peers cannot map each other's memory. Mappings arrive in order, unmapped, and
     * before any bytes that are sent after them. Importing takes the next, or fails. */
    gyre_status (*export_memory)(struct link *link, const struct shared_mem *region,
                                 struct error *error);
    gyre_status (*import_memory)(struct link *link, struct shared_mem *region, struct error *error);

    /* One-sided transfers; each may be NULL. `get` reads the peer's memory at once, or returns
     * false. `put` writes from staging memory that its NIC has opened, ahead of what is sent on
     * the link afterwards, or returns false if there is no room just now. */
    bool (*get)(struct link *link, void *to, uint64_t address, size_t bytes);
    bool (*put)(struct link *link, const void *from, struct remote_memory to, size_t bytes);

    /* For a thread that has borrowed the loop to wait for a message; NULL where the bytes need the
     * loop's own thread. `busy_poll` moves some quiet bytes, and says whether there were any. From
     * then on those do not wake the loop. That lasts beyond `leave`, unless
     * loop_expects_messages. */
    bool (*busy_poll)(struct link *link);
    void (*leave)(struct link *link);

    /* NULL where there are no windows. `open_window` sets `window`, which the receiver then tells
     * the sender in the stream, or returns false. Several may be open, and each must be filled. */
    bool (*can_fill_window)(struct link *link, const void *from, size_t bytes);
    bool (*open_window)(struct link *link, struct window_transfer *transfer);
    void (*fill_window)(struct link *link, struct window_transfer *transfer);

    /* NULL where there is no remote access. `find_exposed` gives what the peer needs to reach the
     * memory that we have exposed by `name`. `can_access` says whether a buffer of ours will do. */
    bool (*find_exposed)(struct link *link, const void *name, struct remote_memory *memory);
    bool (*can_access)(struct link *link, const void *start, size_t bytes, bool is_write);
    void (*start_access)(struct link *link, struct remote_access *access);

    /* As socket_owner_check, once the peer has spoken. NULL where only our user can connect. */
    gyre_status (*check_user)(struct link *link, struct error *error);
    /* How much of what was reported as sent would be lost if the link closed now, in any unit. NULL
     * where that is nothing. */
    size_t (*backlog)(struct link *link);

    /* Up to NOTICES_BYTES that go out of band, however full the stream is. A notice replaces all
     * from `offset` on. The peer looks for them at the stream's end. May be NULL. */
    void (*send_notice)(struct link *link, size_t offset, const void *notice, size_t bytes);
    size_t (*find_notices)(struct link *link, const void **notices);

    /* For liveness.h; each may be NULL. `suspect` is called at each tick of a silence, and says
     * whether packets are being lost. `redial` tries a new connection, and says whether the last
     * try got through. `trust` undoes both. */
    bool (*suspect)(struct link *link, uint64_t period);
    bool (*redial)(struct link *link, const struct address *endpoint);
    void (*trust)(struct link *link);

    /* Only `closed` runs after this. */
    void (*close)(struct link *link);
};

/* Closes a link without a callback. */
static inline void link_discard(struct link *link)
{
    static const struct link_handler unowned = {.closed = free}; /* of NULL, so it does nothing */
    link->handler = &unowned;
    link->owner = NULL;
    link->transport->close(link);
}

extern const struct transport tcp_transport, shm_transport, self_transport;
struct link *self_link_open(struct loop *loop); /* NULL if memory is short */
