/* A wire: frames over a link. It always reads, so no frame waits behind an application. The loop's
 * thread owns it. It passes from owner to owner, and frees itself once it has closed.
 *
 * Several wires can share a link, which closes with the last. Each ends by itself, and gets its
 * buffers back whatever the peer does. */
#pragma once

#include "net/frame.h"
#include "net/transport.h"

struct net;
struct wire;

struct wire_handler {
    /* Returns false for a frame that breaks the protocol. If `body_bytes` is not 0, the handler
     * calls wire_expect_body, or the body is skipped. */
    bool (*frame)(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes);
    /* The expected body is all there. */
    void (*body)(void *owner);
    /* The wire is closing, for a reason such as "closed its connection". */
    void (*lost)(void *owner, const char *reason);
    /* Runs, perhaps inside wire_post, when this process is at fault: `code` is an errno such as
     * ENOMEM or EFAULT. The owner must then end the wire, unless `lost` follows. It carries nothing
     * more but the FRAME_FAIL of wire_part, if it still can. If NULL, such a wire is just lost. */
    void (*troubled)(void *owner, int code);
    /* The wire, however it ends, has let go of every buffer. The only callback after `lost`,
     * wire_close or wire_finish. May be NULL. */
    void (*closed)(void *owner);
};

/* A frame whose body is borrowed. Both stay the wire's until `sent`, or until it has closed. */
struct frame {
    struct list node;
    struct iovec parts[2];
    uint8_t head[FRAME_PREFIX_BYTES + 64];
    void (*sent)(struct frame *frame); /* or NULL */
    bool owed;  /* it belongs to work that has completed, so wire_finish keeps it */
    bool quiet; /* the wire's */
};

/* Takes over `link`. Returns NULL, having closed it, if memory is short. */
struct wire *wire_open(struct loop *loop, struct link *link, const struct wire_handler *handler,
                       void *owner);
void wire_hand_over(struct wire *wire, const struct wire_handler *handler, void *owner);

enum {
    LINK_NONCE_BYTES = 32
};

struct wire_sharing {
    struct net *net;
    uint64_t peer;                   /* names the far end */
    bool is_caller;                  /* on one side only */
    uint8_t nonce[LINK_NONCE_BYTES]; /* the same on both sides, and on no other link */
    /* The peer has opened a wire, and `head` is its FRAME_OPEN's. Take it with wire_hand_over, or
     * end it. It is NULL if there was no memory for it. */
    void (*opened)(const struct wire_sharing *sharing, struct wire *wire, struct reader *head);
};

/* Lets either side open more wires on the link, if its transport allows. Both call this. */
void wire_share(struct wire *wire, const struct wire_sharing *sharing);

/* Returns false if no link to `peer` is fit to share. Else `*opened` is NULL only if memory is
 * short. Take it with wire_hand_over, and post a FRAME_OPEN first. */
bool wire_open_shared(struct net *net, const struct transport *transport, uint64_t peer,
                      struct wire **opened);
const struct wire_sharing *wire_sharing_of(const struct wire *wire);
uint32_t wire_channel(const struct wire *wire); /* its number on the link */

/* A stream that ends inside a frame may be from a peer that failed for another's fault, and whose
 * FRAME_FAIL was stuck behind that frame. After this call, `lost` then comes 0.1 s late, so that
 * the owner's other wires can give the cause first. Not where the transport carries notices. */
void wire_defer_truncation(struct wire *wire);

struct link *wire_link(const struct wire *wire);

/* For liveness.h. The wires of a link share its heartbeat, its suspicion and its redialling.
 * `wire_heard` says whether any bytes came on the link since the last call, or, after wire_finish,
 * got through. The last two are as the transport's; a link that is suspected gets no new wires. */
bool wire_heard(struct wire *wire);
void wire_send_heartbeat(struct wire *wire, uint64_t interval);
bool wire_suspect(struct wire *wire, uint64_t period);
bool wire_redial(struct wire *wire, const struct address *endpoint, uint64_t interval);

/* Whether it was given a frame since the last call, other than a ping or a pong. */
bool wire_has_sent(struct wire *wire);

/* Where the transport passes memory. A region has arrived by the time that a later frame has.
 * Serial numbers rise, and importing drops the regions before `serial`. */
gyre_status wire_export_memory(struct wire *wire, const struct shared_mem *region,
                               struct error *error);
gyre_status wire_import_memory(struct wire *wire, uint64_t serial, struct shared_mem *region,
                               struct error *error);

/* Whether no byte has gone or come on its link yet. */
bool wire_is_connecting(const struct wire *wire);

/* During `lost` and `troubled`: the errno behind it; 0 for a plain end or a breach of protocol. */
int wire_errno(const struct wire *wire);

/* Sends a copy of `head`, which may be NULL. */
void wire_post(struct wire *wire, enum frame_kind kind, const struct writer *head);

/* Write the head with frame_head, then send. */
struct writer frame_head(struct frame *frame);
void wire_send(struct wire *wire, struct frame *frame, enum frame_kind kind,
               const struct writer *head, const void *body, size_t body_bytes);

/* The frames between these two leave in one send. */
void wire_cork(struct wire *wire);
void wire_uncork(struct wire *wire);

/* Sends such a frame whole before it returns, with no callback, or else does nothing. */
bool wire_try_send(struct wire *wire, struct frame *frame, enum frame_kind kind,
                   const struct writer *head, const void *body, size_t body_bytes);

/* Keeps the first `keep` bytes of the current frame's body in `buffer`, and skips the rest. */
void wire_expect_body(struct wire *wire, void *buffer, size_t keep);

void wire_close(struct wire *wire);

/* Sends FRAME_BYE as the last frame, and closes only once all has reached the peer: closing sooner
 * could reset the connection, and lose the rest. So the owner must use wire_close if the peer dies
 * first. Borrowed frames that have not started are dropped, unless they are owed. */
void wire_finish(struct wire *wire, const struct writer *head);

/* The same with FRAME_FAIL, or with an empty FRAME_BYE if `error` is NULL, but it closes within a
 * second in any case, and soon gives up on a silent peer. */
void wire_part(struct wire *wire, const struct error *error);
