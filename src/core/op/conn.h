/* A communicator's connection to each of its ranks, itself included. The loop's thread only.
 *
 *   IDLE -> CONNECTING -> UP -> CLOSED      a rank that answers a call goes from IDLE to UP
 *
 * A *contact* is a rank that this one deals with: every rank, unless the communicator is sparse.
 * What is kept for any other rank stays zero, and so takes no memory. */
#pragma once

#include "core/op/comm_state.h"
#include "net/wire.h"

enum conn_state {
    CONN_IDLE, /* nobody has asked for it */
    CONN_CONNECTING,
    CONN_UP,
    CONN_CLOSED, /* for good */
};

/* Only the functions below touch these fields. */
struct conn {
    enum conn_state state;
    struct wire *wire; /* while it is up */
};

/* Declares `rank`, in rising order. The body must make no new contact. */
#define for_each_contact(rank, cstate)                                                             \
    for (int rank##_at = 0, (rank);                                                                \
         rank##_at < (cstate)->contact_count && ((rank) = (cstate)->contacts[rank##_at], true);    \
         rank##_at++)

static inline enum conn_state conn_state(const struct comm_state *cstate, int rank)
{
    return cstate->conns[rank].state;
}

/* NULL unless the connection is up. */
static inline struct wire *conn_wire(const struct comm_state *cstate, int rank)
{
    return cstate->conns[rank].wire;
}

/* Sends a frame without a body, or drops it unless the connection is up. */
static inline void conn_post(const struct comm_state *cstate, int rank, enum frame_kind kind,
                             const struct writer *head)
{
    if (conn_state(cstate, rank) == CONN_UP)
        wire_post(conn_wire(cstate, rank), kind, head);
}

/* Connects on first use. Returns the state after that. */
static inline enum conn_state conn_require(struct comm_state *cstate, int rank)
{
    if (conn_state(cstate, rank) == CONN_IDLE)
        cstate->connect(cstate, rank);
    return conn_state(cstate, rank);
}

/* The changes of state, for core/comm. */

static inline void conn_set_connecting(struct comm_state *cstate, int rank)
{
    cstate->conns[rank] = (struct conn){.state = CONN_CONNECTING};
}

/* Also replaces the wire of a connection that is up. */
static inline void conn_set_up(struct comm_state *cstate, int rank, struct wire *wire)
{
    cstate->conns[rank] = (struct conn){.state = CONN_UP, .wire = wire};
}

/* Returns the wire, if there was one, for the caller to close. */
static inline struct wire *conn_set_closed(struct comm_state *cstate, int rank)
{
    struct wire *wire = conn_wire(cstate, rank);
    cstate->conns[rank] = (struct conn){.state = CONN_CLOSED};
    return wire;
}
