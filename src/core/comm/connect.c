#include "core/comm/connect.h"

#include "config/setting.h"
#include "core/comm/departure.h"
#include "core/comm/peers.h"
#include "net/shm/shm_folder.h"

#include <stdio.h>
#include <string.h>

enum {
    /* Bounds the descriptors in flight, which the kernel counts over all of a user's processes. */
    DIALS_AT_ONCE = 4,
    /* Else an all-to-all would have two connections under way for every pair. */
    DIALS_ON_USE_AT_ONCE = 16
};

/* A rank that cannot be reached has often left because of another's failure, and the news of that
 * is on its way. */
#define WAIT_FOR_BETTER_NEWS (50 * MILLISECOND)

#define PAUSE_AFTER_CROSSED_CALLS (10 * MILLISECOND)

#define NOTE(to, text) (void)snprintf(to, sizeof(to), "%.*s", (int)sizeof(to) - 1, text)

static void dial_more(gyre_comm *comm);
static void dial_more_on_use(gyre_comm *comm, uint64_t pause);
static void on_answer(struct dial *dial, struct wire *wire, const struct error *error);

static void go_on_if_complete(gyre_comm *comm)
{
    if (comm->phase == PHASE_CONNECTING && comm->connector->missing == 0 &&
        !comm_state_has_failed(&comm->cstate))
        comm->events->connected(comm);
}

static void connect_peer(struct peer *peer, struct wire *wire)
{
    gyre_comm *comm = peer->comm;
    peer->transport = wire_link(wire)->transport;
    log_write(LOG_INFO, "\"%s\": rank %d reaches rank %d by %s%s%s", comm->cstate.name,
              comm->cstate.rank, peer->rank, peer->transport->name, peer->refusal[0] ? ": " : "",
              peer->refusal);
    peers_adopt(peer, wire);
    if (comm->phase == PHASE_CONNECTING) {
        comm->connector->missing -= !comm_connects_on_use(comm, peer->rank);
        go_on_if_complete(comm);
    } else if (comm->phase != PHASE_JOINING) {
        peer->is_unreached = false;
        departure_tell(peer);
        matcher_on_connected(&comm->matcher, peer->rank);
        dial_more_on_use(comm, 0);
    }
}

/* ---- Answering. A higher rank can have the table, and call, before we have it. ---- */

static bool is_in(const gyre_comm *comm, int rank)
{
    return rank >= 0 && rank < comm->cstate.size;
}

static gyre_status screen(struct endpoint *endpoint, int rank, struct error *refusal)
{
    const gyre_comm *comm = endpoint->owner;
    if (comm->phase >= PHASE_FAILING && comm_is_leaving(comm))
        return error_set(refusal, GYRE_ERR_CLOSED, "has left");
    if (comm->cstate.is_sparse && is_in(comm, rank) && rank < comm->cstate.rank &&
        comm->phase < PHASE_FAILING &&
        (comm->peers[rank].transport || dial_is_out(&comm->peers[rank].dial)))
        return error_set(refusal, GYRE_ERR_BUSY, "is calling this rank");
    return GYRE_OK;
}

static bool may_call(const gyre_comm *comm, int rank)
{
    bool numbered = !comm->renumbered || comm->cstate.members;
    if (!is_in(comm, rank) || conn_state(&comm->cstate, rank) >= CONN_UP)
        return false;
    return rank > (numbered ? comm->cstate.rank : 0) ||
           (comm->phase >= PHASE_AGREEING && comm_connects_on_use(comm, rank));
}

static void on_admitted(struct endpoint *endpoint, struct wire *wire, int rank, const char *refusal,
                        enum refusal code)
{
    gyre_comm *comm = endpoint->owner;
    if (comm->phase >= PHASE_FAILING) {
        wire_part(wire, &comm->cstate.cause);
    } else if (!may_call(comm, rank)) {
        wire_close(wire);
    } else {
        struct peer *peer = peers_open(comm, rank);
        dial_cancel(&peer->dial, NULL);
        NOTE(peer->refusal, refusal);
        peer->refusal_code = code;
        connect_peer(peer, wire);
    }
}

/* While the listener lacks descriptors a call waits, and it may be one that nobody needs. If it is
 * a peer's first, that takes this rank for silent, and the warning says why. */
static void on_trouble(struct endpoint *endpoint, const struct error *error)
{
    gyre_comm *comm = endpoint->owner;
    struct comm_state *cstate = &comm->cstate;
    if (comm->phase <= PHASE_CONNECTING) {
        comm_fail_setup(comm, error);
    } else if (cstate->is_sparse && error->status == GYRE_ERR_NO_MEMORY) { /* a call is lost */
        comm_state_blame_self(cstate, error->status, error->text);
    } else if (cstate->is_sparse && !comm->connector->has_warned) {
        comm->connector->has_warned = true;
        log_write(LOG_WARN, "rank %d of \"%s\" may keep a peer waiting: %s", cstate->rank,
                  cstate->name, error->text);
    }
}

static struct credentials credentials_for(const gyre_comm *comm, const struct member *member)
{
    struct credentials credentials = comm->root_address.credentials;
    memcpy(credentials.endpoint, member->endpoint, ENDPOINT_NAME_BYTES);
    return credentials;
}

static gyre_status open_shm_endpoint(gyre_comm *comm, struct error *error)
{
    const struct config *config = comm->cstate.config;
    struct address address = shm_folder_address(comm->self.endpoint);
    if (config->transport != TRANSPORT_AUTO && config->transport != TRANSPORT_SHM)
        return error_refuse(error, REFUSAL_TRANSPORT_FORCED, "has GYRE_TRANSPORT=%s",
                            setting_show(config, SETTING_TRANSPORT).text);
    if (!config->shm)
        return error_refuse(error, REFUSAL_SHM_OFF, "has GYRE_SHM off");
    return endpoint_open(&comm->connector->shm_endpoint, &comm->runtime->net, &shm_transport,
                         &address, error);
}

/* Whether it is a part of a split, and every call in shared memory will find its parent's link. */
static bool inherits_shm_links(const gyre_comm *comm)
{
    if (!comm->parent || comm->incumbents)
        return false;
    const struct comm_state *parent = &comm->parent->cstate;
    const struct member *own = &parent->members[parent->rank];
    bool all = !own->shm_refusal[0];
    for_each_contact (rank, parent) {
        struct wire *wire = conn_wire(parent, rank);
        if (rank != parent->rank && members_may_share_memory(own, &parent->members[rank]))
            all &= wire && wire_link(wire)->transport == &shm_transport;
    }
    return all;
}

/* A pair that still finds no listener goes by TCP. */
void connector_listen_for_parts(const gyre_comm *parent)
{
    list_for_each (part, &parent->children, gyre_comm, sibling) {
        struct error ignored;
        if (part->connector->inherits_links && part->phase <= PHASE_CONNECTING)
            open_shm_endpoint(part, &ignored);
        part->connector->inherits_links = false;
    }
}

gyre_status connector_listen(gyre_comm *comm, const struct address *bind_to, struct error *error)
{
    struct net *net = &comm->runtime->net;
    comm->connector->tcp_endpoint = comm->connector->shm_endpoint =
        (struct endpoint){.credentials = credentials_for(comm, &comm->self),
                          .screen = screen,
                          .admit = on_admitted,
                          .trouble = on_trouble,
                          .shares_links = true,
                          .may_stripe = true,
                          .owner = comm};
    if (endpoint_open(&comm->connector->tcp_endpoint, net, net->tcp, bind_to, error) != GYRE_OK)
        return error->status;
    comm->self.address = comm->connector->tcp_endpoint.address;
    struct error refusal;
    comm->connector->shm_endpoint.has_fallback = !comm->self.shm_forced;
    comm->connector->inherits_links = inherits_shm_links(comm);
    if (comm->connector->inherits_links || open_shm_endpoint(comm, &refusal) == GYRE_OK)
        return GYRE_OK;
    if (comm->self.shm_forced && error_is_shortage(&refusal))
        return error_set(error, refusal.status, "%s, and GYRE_TRANSPORT is shm", refusal.text);
    NOTE(comm->self.shm_refusal, refusal.text);
    comm->self.shm_refusal_code = refusal.refusal;
    return GYRE_OK;
}

/* ---- Calling ---- */

static gyre_status may_share_memory(const struct comm_state *cstate, int rank,
                                    struct error *why_not)
{
    const struct member *ours = &cstate->members[cstate->rank], *theirs = &cstate->members[rank];
    const struct member *refuser = theirs->shm_refusal[0] ? theirs : ours;
    if (members_may_share_memory(ours, theirs))
        return GYRE_OK;
    if (ours->identity.host != theirs->identity.host)
        return ours->identity.kernel == theirs->identity.kernel
                   ? error_refuse(
                         why_not, REFUSAL_OTHER_HOSTID,
                         "they have one kernel, but GYRE_HOSTID makes them different hosts")
                   : error_refuse(why_not, REFUSAL_OTHER_HOST, "they are on different hosts");
    if (refuser->shm_refusal[0])
        return error_refuse(why_not, refuser->shm_refusal_code, "rank %d %s",
                            (int)(refuser - cstate->members), refuser->shm_refusal);
    return error_refuse(why_not, REFUSAL_OTHER_SHM, "each has a /dev/shm of its own");
}

void connector_explain(const gyre_comm *comm, int rank, struct error *why_not)
{
    may_share_memory(&comm->cstate, rank, why_not);
}

/* Communicators that were given different interfaces keep to them. */
static uint64_t link_name_of(const struct member *member, const struct transport *transport)
{
    uint64_t name = member->identity.process;
    if (transport == &shm_transport)
        return name;
    struct address host = address_with_port(&member->address, 0);
    HEAD_WRITER(bytes);
    address_write(&bytes, &host);
    for (const uint8_t *byte = bytes.start; byte < bytes.at; byte++)
        name = name * 257 + *byte;
    return name;
}

static gyre_status call(struct peer *peer, const struct transport *transport,
                        const struct address *address, struct error *error)
{
    const struct comm_state *cstate = &peer->comm->cstate;
    peer->dial =
        (struct dial){.credentials = credentials_for(peer->comm, &cstate->members[peer->rank]),
                      .rank = cstate->rank,
                      .note = peer->refusal,
                      .refusal = peer->refusal_code,
                      .liveness = transport == &shm_transport ? 0 : peer->comm->terms.liveness,
                      .may_stripe = true,
                      .net = &peer->comm->runtime->net,
                      .own_name = link_name_of(&cstate->members[cstate->rank], transport),
                      .peer_name = link_name_of(&cstate->members[peer->rank], transport),
                      .done = on_answer};
    return dial_start(&peer->dial, cstate->loop, transport, address, NEVER, error);
}

static void on_no_better_news(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, struct connector, blame_timer)->comm;
    comm_fail_setup(comm, &comm->outcome);
}

static void fail_soon(gyre_comm *comm, const struct error *error)
{
    if (loop_timer_is_running(&comm->connector->blame_timer))
        return;
    comm->outcome = *error;
    loop_timer_after(comm->cstate.loop, &comm->connector->blame_timer, WAIT_FOR_BETTER_NEWS,
                     on_no_better_news);
}

static void on_no_answer_on_use(struct peer *peer, const struct error *why)
{
    gyre_comm *comm = peer->comm;
    if (peer->dial.troubled)
        comm_state_blame_self(&comm->cstate, why->status, why->text);
    else if (why->status != GYRE_ERR_BUSY)
        departure_on_unreached(peer, why);
    /* A peer that is calling us may yet cancel that. */
    dial_more_on_use(comm, why->status == GYRE_ERR_BUSY ? PAUSE_AFTER_CROSSED_CALLS : 0);
}

static void give_up_on(struct peer *peer, const struct error *why)
{
    struct error error;
    if (peer->comm->phase == PHASE_WORKING) {
        on_no_answer_on_use(peer, why);
        return;
    }
    if (peer->dial.troubled) {
        comm_fail_setup(peer->comm, why);
        return;
    }
    error_blame(&error, why->status == GYRE_ERR_CLOSED ? GYRE_ERR_PEER_LOST : why->status,
                peer->rank, "no connection to %s: %s",
                comm_state_who(&peer->comm->cstate, peer->rank).text, why->text);
    fail_soon(peer->comm, &error);
}

static void fall_back(struct peer *peer, const struct error *why)
{
    gyre_comm *comm = peer->comm;
    const struct member *theirs = &comm->cstate.members[peer->rank];
    struct error error;
    NOTE(peer->refusal, why->text);
    peer->refusal_code = why->refusal;
    bool is_forced = comm->self.shm_forced || theirs->shm_forced;
    if (is_forced && peer->dial.troubled) {
        give_up_on(peer, why);
    } else if (is_forced) {
        error_blame(&error, GYRE_ERR_UNSUPPORTED, peer->rank,
                    "GYRE_TRANSPORT is shm, but it shares no memory with %s: %s",
                    comm_state_who(&comm->cstate, peer->rank).text, why->text);
        fail_soon(comm, &error);
    } else if (call(peer, comm->runtime->net.tcp, &theirs->address, &error) != GYRE_OK) {
        give_up_on(peer, &error);
    }
}

static void on_answer(struct dial *dial, struct wire *wire, const struct error *error)
{
    struct peer *peer = container_of(dial, struct peer, dial);
    if (!wire) {
        (dial->transport == &shm_transport ? fall_back : give_up_on)(peer, error);
        return;
    }
    if (peer->comm->phase == PHASE_CONNECTING) {
        peer->comm->connector->dialling--;
        dial_more(peer->comm);
    }
    connect_peer(peer, wire);
}

static void start_calling(struct peer *peer)
{
    struct comm_state *cstate = &peer->comm->cstate;
    struct address address = shm_folder_address(cstate->members[peer->rank].endpoint);
    struct error why_not;
    conn_set_connecting(cstate, peer->rank);
    if (may_share_memory(cstate, peer->rank, &why_not) != GYRE_OK ||
        call(peer, &shm_transport, &address, &why_not) != GYRE_OK)
        fall_back(peer, &why_not);
}

/* From this rank on round the ring, so that the ranks do not all start with rank 0. */
static void on_dials_due(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, struct connector, retry_timer)->comm;
    const struct comm_state *cstate = &comm->cstate;
    int out = 0, first = 0;
    for_each_contact (rank, cstate) {
        out += conn_state(cstate, rank) == CONN_CONNECTING && dial_is_out(&comm->peers[rank].dial);
        first += rank < cstate->rank;
    }
    for (int i = 0; i < cstate->contact_count && out < DIALS_ON_USE_AT_ONCE; i++) {
        int rank = cstate->contacts[(first + i) % cstate->contact_count];
        struct peer *peer = &comm->peers[rank];
        if (conn_state(cstate, rank) == CONN_CONNECTING && !peer->is_unreached &&
            !dial_is_out(&peer->dial)) {
            out++;
            start_calling(peer);
        }
    }
}

static void dial_more_on_use(gyre_comm *comm, uint64_t pause)
{
    struct loop_timer *timer = &comm->connector->retry_timer;
    uint64_t due = clock_after(loop_now(comm->cstate.loop), pause);
    if (!loop_timer_is_running(timer) || due < timer->due)
        loop_timer_start(comm->cstate.loop, timer, due, on_dials_due);
}

/* Its callers may be in the middle of anything, so the call itself comes a moment later. */
void connector_call_on_use(struct comm_state *cstate, int rank)
{
    gyre_comm *comm = container_of(cstate, gyre_comm, cstate);
    struct peer *peer = peers_open(comm, rank);
    if (comm_state_has_failed(cstate))
        return;
    if (rank == cstate->rank) {
        peers_connect_self(peer);
        return;
    }
    conn_set_connecting(cstate, rank);
    dial_more_on_use(comm, 0);
}

static void dial_more(gyre_comm *comm)
{
    while (comm->connector->next_to_dial >= 0 && comm->connector->dialling < DIALS_AT_ONCE &&
           !comm_state_has_failed(&comm->cstate)) {
        int rank = comm->connector->next_to_dial--;
        if (comm_connects_on_use(comm, rank))
            continue;
        comm->connector->dialling++;
        start_calling(&comm->peers[rank]);
    }
}

/* A rank that we are calling, or the next above, whose first call is to us. That one may lack the
 * table through the fault of a rank below, so it comes second. */
bool connector_expects(const struct peer *peer)
{
    const gyre_comm *comm = peer->comm;
    if (comm->phase == PHASE_WORKING)
        return dial_is_out(&peer->dial) || peer->is_unreached;
    if (comm->phase != PHASE_CONNECTING || peer->transport)
        return false;
    return dial_is_out(&peer->dial) ||
           (peer->rank == comm->cstate.rank + 1 && comm->connector->dialling == 0);
}

void connector_start(gyre_comm *comm)
{
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (!comm_connects_on_use(comm, rank))
            comm->connector->missing +=
                !peers_open(comm, rank)->transport && rank != comm->cstate.rank;
    }
    /* Downward, so that the ranks do not all start with rank 0. */
    comm->connector->next_to_dial = comm->cstate.rank - 1;
    dial_more(comm);
    go_on_if_complete(comm);
}

void connector_stop(gyre_comm *comm)
{
    endpoint_close(&comm->connector->shm_endpoint);
    loop_timer_stop(&comm->connector->blame_timer);
    loop_timer_stop(&comm->connector->retry_timer);
    for_each_contact (rank, &comm->cstate) {
        struct peer *peer = &comm->peers[rank];
        struct wire *wire = comm_is_leaving(comm) ? dial_take_proved(&peer->dial) : NULL;
        if (wire) /* the peer may have admitted it, and so needs a goodbye */
            peers_adopt(peer, wire);
        dial_cancel(&peer->dial, &comm->cstate.cause);
    }
}
