/* What the files of this folder share: the RDMA path's state in a communicator.
 *
 *   rdma.c       the stages, a rank's ports and NICs, and the rest of the row
 *   pair.c       how one pair of ranks finds a route, connects and moves
 *   gpudirect.c  GPU memory */
#pragma once

#include "core/comm/paths/path.h"
#include "net/rdma/nic.h"
#include "net/rdma/route.h"

/* The higher rank of a pair calls, and the lower one answers. */
enum pair_step {
    STEP_BEGIN, /* the caller has yet to prepare; the answerer awaits the call */
    STEP_AWAIT_ANSWER,
    STEP_CONNECT, /* it has the peer's endpoint */
    STEP_AWAIT_READY,
    STEP_PROBE,
    STEP_PROVED
};

/* What an application's thread is to do for a pair. The loop leaves it alone meanwhile. */
struct pair_work {
    bool prepare, connect;
    unsigned attempt;
    size_t port;
    struct port_address own_address, their_address;
    struct rdma_endpoint their_endpoint;
    struct error outcome;
    struct rdma_nic *nic; /* that has the pair's queue pair, or NULL; it outlasts the work */
};

struct rdma_pair {
    struct peer *peer;
    struct port_offer offer; /* the peer's */
    unsigned attempt;
    bool has_route; /* `work` has that of this attempt */
    enum pair_step step;
    struct rdma_endpoint their_endpoint;
    struct rdma_nic *open; /* the NIC on which its link is open, or NULL */
    bool is_closing;       /* the link of an earlier attempt */
    bool proved_there;
    struct loop_timer timeout;
    struct pair_work work;

    bool is_refused;
    char reason[200]; /* for the refusal; before that, why the first attempt failed */
    enum refusal reason_code;
};

struct rdma {
    /* An application's thread writes these. */
    struct error trouble; /* why this rank has no port */
    struct port ports[OFFERED_PORTS];
    struct port_offer offer;
    struct rdma_nic
        *nics[OFFERED_PORTS]; /* by port, or NULL; fixed once the communicator is open */

    /* The loop's. */
    bool attached[OFFERED_PORTS];
    struct error unwatched;   /* why one of those could not be attached */
    bool is_waiting;          /* for the pairs */
    size_t stopping;          /* NICs that no pair took */
    struct rdma_pair pairs[]; /* by rank */
};

static inline struct rdma *rdma_of(const gyre_comm *comm)
{
    return comm->paths.states[PATH_RDMA];
}

/* ---- pair.c: the loop's thread ---- */

void pairs_offer(gyre_comm *comm);

/* Moves the pairs on, and calls rdma_on_pairs_settled once each has moved or been refused. */
void pairs_advance(gyre_comm *comm);
bool pairs_on_frame(struct peer *peer, struct reader *head);

/* ---- rdma.c ---- */

/* An application's thread. Opens the NIC on a port, unless it is open. */
gyre_status rdma_open_nic(gyre_comm *comm, size_t port, struct error *error);

gyre_status rdma_attach_nics(gyre_comm *comm, struct error *error);
void rdma_on_pairs_settled(gyre_comm *comm);
