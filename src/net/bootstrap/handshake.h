/* The keyed handshake that starts every connection. The loop's thread.
 *
 *   caller  HELLO      magic, oldest and newest wire version, the endpoint's name, a nonce
 *   server  CHALLENGE  the chosen version, a nonce
 *   caller  PROOF      a MAC of all the above under the key; its rank; a note; a refusal code;
 *                      its job; its name on shared links
 *   server  WELCOME    a second MAC of it
 *
 * A further wire on a link that two processes share proves its own key, in one round trip. Its MACs
 * cover the nonces of the link's first handshake, and its channel:
 *
 *   caller  OPEN       the endpoint's name, and then all that a PROOF has
 *   server  WELCOME
 *
 * The caller proves itself first, so that a stranger gets nothing to guess a key from. Where
 * there is no key, each side also asks the kernel whether the other is the same user. */
#pragma once

#include "net/net.h"
#include "net/wire.h"

enum {
    ENDPOINT_NAME_BYTES = 16,
    KEY_BYTES = 32,
    NONCE_BYTES = 16,
    MAC_BYTES = 32
};

struct credentials {
    uint8_t endpoint[ENDPOINT_NAME_BYTES];
    uint8_t key[KEY_BYTES];
    bool same_user; /* the key is no secret, and nobody said that the network is trusted */
};

/* Keeps jobs from each other's bootstrap roots. It is zero for all other endpoints, whose names are
 * random. */
struct job_tag {
    uint64_t launch, seed; /* as in struct job_identity */
    bool grows;            /* it welcomes newcomers that were given its address */
};

/* What both MACs cover. Bytes only, so it is the same on every machine. */
struct transcript {
    uint8_t prover; /* the frame that carries the MAC */
    uint8_t oldest, newest, chosen;
    uint8_t endpoint[ENDPOINT_NAME_BYTES];
    uint8_t caller_nonce[NONCE_BYTES];
    uint8_t server_nonce[NONCE_BYTES];
    uint8_t channel[sizeof(uint32_t)];
};

#define HANDSHAKE_MAGIC UINT32_C(0x65727967) /* "gyre" */

void handshake_write_mac(struct writer *writer, struct transcript *transcript,
                         enum frame_kind prover, const uint8_t key[KEY_BYTES]);
bool handshake_check_mac(struct reader *reader, struct transcript *transcript,
                         enum frame_kind prover, const uint8_t key[KEY_BYTES]);

/* For a further wire on a shared link. */
struct transcript handshake_transcript_of(const struct wire *wire, const uint8_t *endpoint);

/* After a first handshake, on both sides: lets later dials between the two share the link. */
void handshake_share_link(struct wire *wire, struct net *net, const struct transcript *transcript,
                          uint64_t peer, bool is_caller);

/* Checks the other end's user, if the credentials ask for it. At a derived port another user is no
 * mistake, but another job: GYRE_ERR_CLOSED. Otherwise it fails as socket_owner_check does. */
gyre_status handshake_check_user(struct wire *wire, const struct credentials *credentials,
                                 const struct job_tag *job, struct error *error);

/* Whether the rank at fault lacks descriptors, memory or the like. */
static inline bool error_is_shortage(const struct error *error)
{
    return error->status == GYRE_ERR_SYSTEM || error->status == GYRE_ERR_NO_MEMORY;
}

/* ---- The answering side. Endpoints at one address share a listener, their server. ---- */

struct endpoint {
    /* Set these, zero the rest, and open. */
    struct credentials credentials;
    struct job_tag job;
    /* May turn away a caller that knows the key, before it is welcomed. May be NULL. */
    gyre_status (*screen)(struct endpoint *endpoint, int rank, struct error *refusal);
    /* The caller knows the key. Take the wire with wire_hand_over. */
    void (*admit)(struct endpoint *endpoint, struct wire *wire, int rank, const char *note,
                  enum refusal refusal);
    /* This process cannot take a call, which may be for this endpoint. It must close no endpoint.
     */
    void (*trouble)(struct endpoint *endpoint, const struct error *error);
    bool shares_links; /* with the process's other endpoints and dials; else a caller needs its own
                        */
    /* Then it turns callers away while their handshakes and its `guests`, the wires that it is
     * about to let go of, have a good part of the process's descriptors. */
    bool callers_retry;
    size_t guests;
    bool has_fallback; /* a caller that is dropped tries another endpoint, so that is no trouble */
    bool may_stripe;   /* its TCP links may open more sockets; see net/tcp/data_sockets.h */
    void *owner;

    struct address address;          /* with the port that was given */
    struct handshake_server *server; /* NULL while closed */
    struct tree_node node;
};

gyre_status endpoint_open(struct endpoint *endpoint, struct net *net,
                          const struct transport *transport, const struct address *address,
                          struct error *error);
void endpoint_close(struct endpoint *endpoint);

/* ---- The calling side ---- */

struct dial {
    /* Set these, zero the rest, and start. */
    struct credentials credentials;
    struct job_tag job;
    const char *note;     /* for the other side's `admit`, or NULL; must outlive the dial */
    enum refusal refusal; /* likewise: why the caller did not take a better path */
    int rank;
    /* Unless this liveness period is 0 or NEVER, the call rides out an outage of three quarters of
     * it: it is repeated while it gets no connection, for silence or for lack of a route. */
    uint64_t liveness;
    /* For an endpoint that shares links; else NULL. Dials with equal names at both ends share one.
     */
    struct net *net;
    uint64_t own_name, peer_name;
    /* One of `wire` and `error` is NULL. Take the wire with wire_hand_over. The error is
     * GYRE_ERR_TIMEOUT for silence, GYRE_ERR_CLOSED where the server has no such endpoint or is
     * another job's, GYRE_ERR_DENIED for a wrong key or user, and GYRE_ERR_MISMATCH for the wire
     * version. */
    void (*done)(struct dial *dial, struct wire *wire, const struct error *error);
    bool may_stripe; /* as the endpoint's */

    bool was_answered; /* its connection was made, whatever came of it */
    bool troubled;     /* its failure is this process's own, such as a lack of descriptors */

    struct loop *loop;
    const struct transport *transport;
    struct address address;
    struct wire *wire; /* NULL while idle, and between tries */
    struct list node; /* in net->sharing_dials, while it makes a link or waits for another dial's */
    bool is_shared;   /* its wire is a further one on a link */
    bool needs_own_link;
    int trouble; /* an errno, yet to be reported */
    unsigned ticks;
    struct loop_timer tick;
    struct loop_timer timer;
    enum frame_kind expected;
    struct transcript transcript;
};

/* `done` runs only if this succeeds. */
gyre_status dial_start(struct dial *dial, struct loop *loop, const struct transport *transport,
                       const struct address *address, uint64_t timeout, struct error *error);

bool dial_is_out(const struct dial *dial);

/* The wire of a dial that is out on a shared link, which shows whether the peer lives; else NULL.
 */
struct wire *dial_shared_wire(const struct dial *dial);

/* Takes the wire from a dial that has sent its proof, or gives NULL. Cancel the dial afterwards. */
struct wire *dial_take_proved(struct dial *dial);

/* The other side may have admitted us by now, so it gets `cause`, unless that is NULL. */
void dial_cancel(struct dial *dial, const struct error *cause);
