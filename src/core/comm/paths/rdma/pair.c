/* How a pair of ranks moves from TCP to RDMA. It tries one route after another (route.h), with
 * these messages on its TCP wire. Those from RDMA_CALL on name their attempt.
 *
 *   RDMA_OFFER    the sender's ports
 *   RDMA_REFUSAL  why no route can work; it is final
 *   RDMA_CALL     the caller's endpoint
 *   RDMA_ANSWER   the answerer's, which has connected
 *   RDMA_READY    so has the caller, and both send their patterns
 *   RDMA_PROVED   the sender has had the peer's pattern
 *   RDMA_RETRY    why this route failed; at any time before the sender's RDMA_PROVED
 *
 * A rank that has both sent and heard RDMA_PROVED swaps the wire. */
#include "core/comm/paths/rdma/state.h"
#include "core/comm/peers.h"

#include <stdio.h>

/* For a probe. The best route gets the liveness period, within these bounds, so that a lost packet
 * does not cost a pair its ports. The others get the least. */
#define LEAST_TIMEOUT (2 * SECOND)
#define MOST_TIMEOUT (10 * SECOND)

/* NOLINTBEGIN(bugprone-macro-parentheses): `peer` is declared here */
#define for_each_peer(peer, comm)                                                                  \
    for (struct peer *peer = (comm)->peers; (peer) < (comm)->peers + (comm)->cstate.size; (peer)++)
/* NOLINTEND(bugprone-macro-parentheses) */

enum message {
    RDMA_OFFER,
    RDMA_REFUSAL,
    RDMA_CALL,
    RDMA_ANSWER,
    RDMA_READY,
    RDMA_PROVED,
    RDMA_RETRY
};

static struct rdma_pair *pair_of(const struct peer *peer)
{
    return &rdma_of(peer->comm)->pairs[peer->rank];
}

static bool we_call(const struct peer *peer)
{
    return peer->comm->cstate.rank > peer->rank;
}

/* Whether the pair may yet move. */
static bool is_candidate(const struct peer *peer)
{
    const gyre_comm *comm = peer->comm;
    return conn_state(&comm->cstate, peer->rank) == CONN_UP &&
           peer->transport == comm->runtime->net.tcp && !pair_of(peer)->is_refused &&
           !comm_state_has_failed(&comm->cstate);
}

/* `why` is for RDMA_REFUSAL and RDMA_RETRY. */
static void send_message(const struct peer *peer, enum message message, const struct error *why)
{
    PATH_HEAD_WRITER(head, PATH_RDMA);
    write_u8(&head, (uint8_t)message);
    write_u8(&head, (uint8_t)pair_of(peer)->attempt);
    if (message == RDMA_OFFER) {
        port_offer_write(&head, &rdma_of(peer->comm)->offer);
    } else if (message == RDMA_CALL || message == RDMA_ANSWER) {
        write_bytes(&head, rdma_nic_endpoint(pair_of(peer)->work.nic, peer->rank),
                    sizeof(struct rdma_endpoint));
    } else if (why) {
        write_error(&head, why);
        write_u8(&head, (uint8_t)why->refusal);
    }
    conn_post(&peer->comm->cstate, peer->rank, FRAME_PATH, &head);
}

/* ---- Failing ---- */

static void on_link_closed(void *owner)
{
    struct peer *peer = owner;
    pair_of(peer)->is_closing = false;
    pairs_advance(peer->comm);
}

static void close_link(struct peer *peer)
{
    struct rdma_pair *pair = pair_of(peer);
    loop_timer_stop(&pair->timeout);
    if (pair->open)
        pair->is_closing = rdma_nic_drop(pair->open, peer->rank, on_link_closed, peer);
    pair->open = NULL;
}

static void keep_reason(struct peer *peer, int finder, const struct error *why)
{
    struct rdma_pair *pair = pair_of(peer);
    (void)snprintf(pair->reason, sizeof pair->reason, "at rank %d, %.160s", finder, why->text);
    pair->reason_code = why->refusal;
}

static void stay_on_tcp(struct peer *peer, int culprit)
{
    struct comm_state *cstate = &peer->comm->cstate;
    struct rdma_pair *pair = pair_of(peer);
    struct error error;
    pair->is_refused = true;
    close_link(peer);
    if (cstate->config->transport != TRANSPORT_RDMA) {
        log_write(LOG_INFO, "\"%s\": rank %d reaches rank %d by tcp, not rdma: %s", cstate->name,
                  cstate->rank, peer->rank, pair->reason);
        return;
    }
    error_blame(&error, GYRE_ERR_UNSUPPORTED, culprit,
                "GYRE_TRANSPORT is rdma, but RDMA does not reach %s: %s",
                comm_state_who(cstate, peer->rank).text, pair->reason);
    comm_fail_setup(peer->comm, &error);
}

static void keep_refusal(struct peer *peer, int refuser, const struct error *why)
{
    keep_reason(peer, refuser, why);
    stay_on_tcp(peer, refuser);
}

static void refuse(struct peer *peer, const struct error *why)
{
    send_message(peer, RDMA_REFUSAL, why);
    keep_refusal(peer, peer->comm->cstate.rank, why);
}

static void end_attempt(struct peer *peer, int finder, const struct error *why)
{
    struct rdma_pair *pair = pair_of(peer);
    log_write(LOG_DEBUG, "\"%s\": RDMA route %u from rank %d to rank %d failed at rank %d: %s",
              peer->comm->cstate.name, pair->attempt, peer->comm->cstate.rank, peer->rank, finder,
              why->text);
    if (pair->attempt == 0)
        keep_reason(peer, finder, why);
    close_link(peer);
    pair->attempt++;
    pair->step = STEP_BEGIN;
    pair->has_route = pair->proved_there = false;
}

static void retry(struct peer *peer, const struct error *why)
{
    send_message(peer, RDMA_RETRY, why);
    end_attempt(peer, peer->comm->cstate.rank, why);
}

/* ---- Probing ---- */

static void swap_if_proved(struct peer *peer)
{
    const struct comm_state *cstate = &peer->comm->cstate;
    const struct rdma_pair *pair = pair_of(peer);
    if (pair->step != STEP_PROVED || !pair->proved_there)
        return;
    const struct port *port = &rdma_of(peer->comm)->ports[pair->work.port];
    log_write(LOG_INFO, "\"%s\": rank %d reaches rank %d by rdma, through %s:%d to %s",
              cstate->name, cstate->rank, peer->rank, port->device, port->number,
              port_address_describe(&pair->work.their_address).text);
    struct wire *tcp = peers_move(peer, rdma_nic_link(pair->open, peer->rank));
    if (tcp)
        rdma_nic_watch(pair->open, peer->rank, tcp);
}

static void on_probed(void *owner, const char *trouble)
{
    struct peer *peer = owner;
    struct error error;
    loop_timer_stop(&pair_of(peer)->timeout);
    if (is_candidate(peer) && trouble) {
        error_set(&error, GYRE_ERR_SYSTEM,
                  "a trial of traffic fails (%s); check the route, and the MTU along it", trouble);
        retry(peer, &error);
    } else if (is_candidate(peer)) {
        pair_of(peer)->step = STEP_PROVED;
        send_message(peer, RDMA_PROVED, NULL);
        swap_if_proved(peer);
    }
    pairs_advance(peer->comm);
}

static void on_timeout(struct loop_timer *timer)
{
    on_probed(container_of(timer, struct rdma_pair, timeout)->peer, "Time ran out");
}

static void probe(struct peer *peer)
{
    const gyre_comm *comm = peer->comm;
    struct rdma_pair *pair = pair_of(peer);
    uint64_t timeout = pair->attempt > 0 ? 0 : least(comm->terms.liveness, MOST_TIMEOUT);
    pair->peer = peer;
    pair->step = STEP_PROBE;
    loop_timer_after(comm->cstate.loop, &pair->timeout, greatest(timeout, LEAST_TIMEOUT),
                     on_timeout);
    rdma_nic_probe(pair->open, peer->rank, on_probed, peer);
}

/* ---- Work for an application's thread, of all pairs that have some at once ---- */

static void prepare(gyre_comm *comm, int rank, struct pair_work *work)
{
    if (work->nic)
        rdma_nic_forget(work->nic, rank);
    work->outcome.status = rdma_open_nic(comm, work->port, &work->outcome);
    work->nic = rdma_of(comm)->nics[work->port];
    if (work->nic)
        rdma_nic_prepare(work->nic, rank, &work->own_address, &work->their_address);
}

static void do_work(gyre_comm *comm)
{
    struct rdma *rdma = rdma_of(comm);
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (rdma->pairs[rank].work.prepare)
            prepare(comm, rank, &rdma->pairs[rank].work);
    }
    for (size_t port = 0; port < OFFERED_PORTS; port++) {
        if (rdma->nics[port])
            rdma_nic_resolve(rdma->nics[port]);
    }
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        struct pair_work *work = &rdma->pairs[rank].work;
        if (work->connect && work->nic)
            rdma_nic_connect(work->nic, rank, &work->their_endpoint);
        if ((work->prepare || work->connect) && work->nic)
            work->outcome = *rdma_nic_outcome(work->nic, rank);
    }
}

static void take_outcome(struct peer *peer)
{
    struct rdma_pair *pair = pair_of(peer);
    const struct pair_work *work = &pair->work;
    if (rdma_of(peer->comm)->unwatched.status != GYRE_OK) {
        refuse(peer, &rdma_of(peer->comm)->unwatched);
    } else if (work->outcome.status == GYRE_ERR_NO_MEMORY) { /* as it would be on any route */
        refuse(peer, &work->outcome);
    } else if (work->outcome.status != GYRE_OK) {
        retry(peer, &work->outcome);
    } else if (!work->connect) {
        pair->step = STEP_AWAIT_ANSWER;
        send_message(peer, RDMA_CALL, NULL);
    } else {
        pair->open = work->nic;
        rdma_nic_open_link(pair->open, peer->rank);
        pair->step = STEP_AWAIT_READY;
        send_message(peer, we_call(peer) ? RDMA_READY : RDMA_ANSWER, NULL);
        if (we_call(peer))
            probe(peer);
    }
}

static void on_work_done(gyre_comm *comm)
{
    struct rdma *rdma = rdma_of(comm);
    if (rdma->unwatched.status == GYRE_OK)
        rdma->unwatched.status = rdma_attach_nics(comm, &rdma->unwatched);
    for_each_peer (peer, comm) {
        struct pair_work *work = &pair_of(peer)->work;
        if ((work->prepare || work->connect) && is_candidate(peer) &&
            work->attempt == pair_of(peer)->attempt)
            take_outcome(peer);
        work->prepare = work->connect = false;
    }
    pairs_advance(comm);
}

/* Both ranks find that no route is left, so neither has to say so. */
static bool choose_route(struct peer *peer)
{
    const struct port_offer *ours = &rdma_of(peer->comm)->offer;
    struct rdma_pair *pair = pair_of(peer);
    struct route route;
    bool calls = we_call(peer);
    if (!route_find(calls ? ours : &pair->offer, calls ? &pair->offer : ours, pair->attempt,
                    &route)) {
        if (pair->attempt == 0) {
            (void)snprintf(pair->reason, sizeof pair->reason,
                           "their ports have no kind of address in common");
            pair->reason_code = REFUSAL_RDMA_NO_ADDRESS;
        }
        stay_on_tcp(peer, peer->rank);
        return false;
    }
    struct route_end own = calls ? route.caller : route.answerer,
                     their = calls ? route.answerer : route.caller;
    pair->work.attempt = pair->attempt;
    pair->work.port = own.port;
    pair->work.own_address = ours->ports[own.port].addresses[own.address];
    pair->work.their_address = pair->offer.ports[their.port].addresses[their.address];
    pair->has_route = true;
    return true;
}

/* Returns whether there is any. */
static bool plan_work(struct peer *peer)
{
    struct rdma_pair *pair = pair_of(peer);
    if (!is_candidate(peer) || pair->is_closing || (!pair->has_route && !choose_route(peer)))
        return false;
    pair->work.prepare = pair->step == (we_call(peer) ? STEP_BEGIN : STEP_CONNECT);
    pair->work.connect = pair->step == STEP_CONNECT;
    pair->work.their_endpoint = pair->their_endpoint;
    return pair->work.prepare || pair->work.connect;
}

void pairs_advance(gyre_comm *comm)
{
    if (!rdma_of(comm)->is_waiting || comm->app_work_out)
        return;
    bool any_work = false, any_unsettled = false;
    for_each_peer (peer, comm) {
        any_work |= plan_work(peer);
        any_unsettled |= is_candidate(peer) || pair_of(peer)->is_closing;
    }
    if (comm_state_has_failed(&comm->cstate))
        return;
    if (any_work)
        comm_send_app_work(comm, do_work, on_work_done);
    else if (!any_unsettled)
        rdma_on_pairs_settled(comm);
}

/* ---- Messages ---- */

void pairs_offer(gyre_comm *comm)
{
    const struct error *trouble = &rdma_of(comm)->trouble;
    for_each_peer (peer, comm) {
        if (is_candidate(peer) && trouble->status == GYRE_OK)
            send_message(peer, RDMA_OFFER, NULL);
        else if (is_candidate(peer))
            refuse(peer, trouble);
    }
}

/* Returns false for one that is out of turn. */
static bool take_message(struct peer *peer, enum message message, struct reader *head)
{
    struct rdma_pair *pair = pair_of(peer);
    struct error why;
    switch (message) {
    case RDMA_OFFER:
        port_offer_read(head, &pair->offer);
        return !pair->has_route;
    case RDMA_REFUSAL:
    case RDMA_RETRY:
        read_error(head, &why, false);
        why.refusal = read_refusal(head);
        (message == RDMA_RETRY ? end_attempt : keep_refusal)(peer, peer->rank, &why);
        return true;
    case RDMA_CALL:
    case RDMA_ANSWER:
        if (pair->step != (we_call(peer) ? STEP_AWAIT_ANSWER : STEP_BEGIN))
            return false;
        read_bytes(head, &pair->their_endpoint, sizeof pair->their_endpoint);
        pair->step = STEP_CONNECT;
        return true;
    case RDMA_READY:
        if (pair->step != STEP_AWAIT_READY)
            return false;
        probe(peer);
        return true;
    case RDMA_PROVED:
        pair->proved_there = true;
        swap_if_proved(peer);
        return true;
    default:
        return false;
    }
}

bool pairs_on_frame(struct peer *peer, struct reader *head)
{
    enum message message = read_u8(head);
    unsigned attempt = read_u8(head);
    if (!is_candidate(peer) || (message != RDMA_REFUSAL && attempt < pair_of(peer)->attempt))
        return true; /* it crossed our refusal or our retry */
    if (head->broken || attempt > pair_of(peer)->attempt || !take_message(peer, message, head))
        return false;
    pairs_advance(peer->comm);
    return true;
}
