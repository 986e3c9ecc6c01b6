/* The RDMA path: moves each pair of ranks that is on TCP to RDMA, where that works. The votes only
 * keep the ranks in step; each pair agrees for itself, with these messages on its TCP wire:
 *
 *   RDMA_OFFER    where the sender's port listens
 *   RDMA_REFUSAL  why not; at any time before the sender's RDMA_PROVED, and final
 *   RDMA_PROVED   the sender has had the peer's pattern
 *
 * A rank that has both sent and heard RDMA_PROVED swaps the wire. Only this file knows how many
 * NICs a rank has: each link leads to its own. */
#include "core/comm/paths/rdma/gpudirect.h"
#include "core/comm/paths/vote.h"
#include "core/comm/peers.h"
#include "core/device/gpu_tuning.h"
#include "net/rdma/port.h"

#include <sodium.h>
#include <stdio.h>

/* For connections, and then for probes: the liveness period, within these bounds. */
#define LEAST_TIMEOUT (2 * SECOND)
#define MOST_TIMEOUT (10 * SECOND)

/* NOLINTBEGIN(bugprone-macro-parentheses): `peer` is declared here */
#define for_each_candidate(peer, comm)                                                             \
    for (struct peer *peer = (comm)->peers; (peer) < (comm)->peers + (comm)->cstate.size;          \
         (peer)++)                                                                                 \
        if (is_candidate(peer))
/* NOLINTEND(bugprone-macro-parentheses) */

enum message {
    RDMA_OFFER,
    RDMA_REFUSAL,
    RDMA_PROVED
};

/* How far a pair has got from TCP to RDMA. */
struct rdma_pair {
    struct address address; /* of the peer's port */
    bool chosen;            /* to be connected; fixed from then on, like the address */
    bool proved_here, proved_there;
    char refusal[200];
    enum refusal refusal_code;
};

struct rdma {
    gyre_comm *comm;
    struct rdma_nic *nic; /* NULL unless a pair uses it; fixed once the communicator is open */
    struct error trouble; /* with opening it */
    bool warned, any_moved;
    bool attached;                       /* to the loop */
    void (*look_again)(gyre_comm *comm); /* while a stage waits, and the loop has the NIC */
    struct loop_timer timeout;
    struct rdma_pair pairs[]; /* by rank */
};

static struct rdma *rdma_of(const gyre_comm *comm)
{
    return comm->paths.states[PATH_RDMA];
}

static struct rdma_pair *pair_of(const struct peer *peer)
{
    return &rdma_of(peer->comm)->pairs[peer->rank];
}

/* `why` is for RDMA_REFUSAL. */
static void send_message(const struct peer *peer, enum message message, const struct error *why)
{
    PATH_HEAD_WRITER(head, PATH_RDMA);
    write_u8(&head, (uint8_t)message);
    if (message == RDMA_OFFER) {
        struct address address = rdma_nic_address(rdma_of(peer->comm)->nic);
        address_write(&head, &address);
    } else if (message == RDMA_REFUSAL) {
        write_error(&head, why);
        write_u8(&head, (uint8_t)why->refusal);
    }
    conn_post(&peer->comm->cstate, peer->rank, FRAME_PATH, &head);
}

/* Whether the pair may yet move. */
static bool is_candidate(const struct peer *peer)
{
    const gyre_comm *comm = peer->comm;
    return conn_state(&comm->cstate, peer->rank) == CONN_UP &&
           peer->transport == comm->runtime->net.tcp && !pair_of(peer)->refusal[0];
}

static bool any_rank_wants_rdma(gyre_comm *comm)
{
    bool any = false;
    for (int rank = 0; rank < comm->cstate.size; rank++)
        any |= comm->cstate.members[rank].wanted_paths >> PATH_RDMA & 1;
    return any && comm->paths.results[PATH_SHM].passed == 0; /* or else no pair is on TCP */
}

/* ---- A pair's outcome ---- */

static void keep_refusal(struct peer *peer, int refuser, const struct error *why)
{
    gyre_comm *comm = peer->comm;
    struct comm_state *cstate = &comm->cstate;
    struct error error;
    (void)snprintf(pair_of(peer)->refusal, sizeof pair_of(peer)->refusal, "at rank %d, %.160s",
                   refuser, why->text);
    pair_of(peer)->refusal_code = why->refusal;
    if (rdma_of(comm)->attached)
        rdma_nic_drop(rdma_of(comm)->nic, peer->rank);
    if (cstate->config->transport != TRANSPORT_RDMA) {
        /* To have no RDMA is ordinary. To have some that does not work is worth one warning. */
        bool warn = refuser == cstate->rank && why->status != GYRE_ERR_UNSUPPORTED &&
                    !rdma_of(comm)->warned;
        rdma_of(comm)->warned |= warn;
        log_write(warn ? LOG_WARN : LOG_INFO,
                  "\"%s\": rank %d reaches rank %d by tcp, not rdma: %s", cstate->name,
                  cstate->rank, peer->rank, pair_of(peer)->refusal);
        return;
    }
    error_blame(&error, GYRE_ERR_UNSUPPORTED, refuser,
                "GYRE_TRANSPORT is rdma, but RDMA does not reach %s: %s",
                comm_state_who(cstate, peer->rank).text, pair_of(peer)->refusal);
    comm_fail_setup(comm, &error);
}

static void refuse(struct peer *peer, const struct error *why)
{
    send_message(peer, RDMA_REFUSAL, why);
    keep_refusal(peer, peer->comm->cstate.rank, why);
}

static void swap_if_proved(struct peer *peer)
{
    const struct comm_state *cstate = &peer->comm->cstate;
    if (!pair_of(peer)->proved_here || !pair_of(peer)->proved_there)
        return;
    log_write(LOG_INFO, "\"%s\": rank %d reaches rank %d by rdma", cstate->name, cstate->rank,
              peer->rank);
    rdma_of(peer->comm)->any_moved = true;
    peers_move(peer, rdma_nic_link(rdma_of(peer->comm)->nic, peer->rank));
}

static void start_timeout(gyre_comm *comm, void (*fire)(struct loop_timer *))
{
    uint64_t timeout = greatest(LEAST_TIMEOUT, least(comm->terms.liveness, MOST_TIMEOUT));
    rdma_of(comm)->comm = comm;
    loop_timer_after(comm->cstate.loop, &rdma_of(comm)->timeout, timeout, fire);
}

static void end_waiting(gyre_comm *comm)
{
    rdma_of(comm)->look_again = NULL;
    loop_timer_stop(&rdma_of(comm)->timeout);
}

/* ---- Opening ---- */

static gyre_status check_settings(const struct config *config, struct error *error)
{
    if (config->transport == TRANSPORT_TCP)
        return error_refuse(error, REFUSAL_TRANSPORT_FORCED, "GYRE_TRANSPORT is tcp");
    if (!config->rdma)
        return error_refuse(error, REFUSAL_RDMA_OFF, "GYRE_RDMA is off");
    return GYRE_OK;
}

static gyre_status open_rdma_nic(gyre_comm *comm, struct error *error)
{
    const struct config *config = comm->cstate.config;
    if (check_settings(config, error) != GYRE_OK)
        return error->status;
    if (!comm->root_address.keyed)
        return error_refuse(error, REFUSAL_NO_KEY,
                            "Gyre stays on loopback, because there is no GYRE_KEY");
    struct rdma_nic_spec spec = {.rank = comm->cstate.rank,
                                 .size = comm->cstate.size,
                                 .device = config->rdma_device,
                                 .gpu = comm->paths.gpu_address,
                                 .traffic_class = config->rdma_traffic_class,
                                 .liveness = comm->terms.liveness};
    rdma_nic_sweep();
    return rdma_nic_open(&spec, &rdma_of(comm)->nic, error);
}

static gyre_status try_to_open(gyre_comm *comm, struct error *error)
{
    (void)error;
    rdma_of(comm)->trouble.status = open_rdma_nic(comm, &rdma_of(comm)->trouble);
    return GYRE_OK;
}

static gyre_status offer(gyre_comm *comm, struct error *error)
{
    (void)error;
    struct rdma *rdma = rdma_of(comm);
    if (rdma->nic) {
        rdma->attached = true;
        rdma->trouble.status = rdma_nic_attach(rdma->nic, comm->cstate.loop, &rdma->trouble);
    }
    for_each_candidate (peer, comm) {
        if (rdma->trouble.status == GYRE_OK)
            send_message(peer, RDMA_OFFER, NULL);
        else
            refuse(peer, &rdma->trouble);
    }
    return GYRE_OK;
}

/* ---- Connecting: application-thread work for each batch of rdmacm's events ---- */

/* Endpoints have random names, so a token is good for one direction of one pair of one
 * communicator. */
static void make_token(const gyre_comm *comm, int from, int to, uint8_t *token)
{
    static const uint8_t purpose[] = "rdma";
    crypto_generichash_state state;
    crypto_generichash_init(&state, comm->root_address.credentials.key, KEY_BYTES,
                            RDMA_NIC_TOKEN_BYTES);
    crypto_generichash_update(&state, purpose, sizeof purpose);
    crypto_generichash_update(&state, comm->cstate.members[from].endpoint, ENDPOINT_NAME_BYTES);
    crypto_generichash_update(&state, comm->cstate.members[to].endpoint, ENDPOINT_NAME_BYTES);
    crypto_generichash_final(&state, token, RDMA_NIC_TOKEN_BYTES);
}

static void begin_connections(gyre_comm *comm)
{
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (!rdma_of(comm)->pairs[rank].chosen)
            continue;
        struct rdma_nic_ticket ticket = {.address = rdma_of(comm)->pairs[rank].address};
        make_token(comm, comm->cstate.rank, rank, ticket.our_token);
        make_token(comm, rank, comm->cstate.rank, ticket.their_token);
        rdma_nic_connect(rdma_of(comm)->nic, rank, &ticket);
    }
}

static void advance_connections(gyre_comm *comm)
{
    rdma_nic_advance(rdma_of(comm)->nic);
}

/* Returns whether any connection is pending. */
static bool refuse_failures(gyre_comm *comm)
{
    bool pending = false;
    for_each_candidate (peer, comm) {
        const struct error *outcome = rdma_nic_outcome(rdma_of(comm)->nic, peer->rank);
        pending |= outcome->status == GYRE_PENDING;
        if (outcome->status > GYRE_PENDING)
            refuse(peer, outcome);
    }
    return pending;
}

static void end_connecting(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, struct rdma, timeout)->comm;
    end_waiting(comm);
    vote_end_wait(comm);
}

static void on_advanced(gyre_comm *comm);

static void on_cm_event(void *owner)
{
    gyre_comm *comm = owner;
    if (!rdma_of(comm)->look_again || comm_state_has_failed(&comm->cstate))
        return;
    end_waiting(comm); /* the application's delays count against no peer */
    comm_send_app_work(comm, advance_connections, on_advanced);
}

static void review_connections(gyre_comm *comm)
{
    if (!refuse_failures(comm))
        end_connecting(&rdma_of(comm)->timeout);
}

static void on_advanced(gyre_comm *comm)
{
    rdma_of(comm)->look_again = review_connections;
    start_timeout(comm, end_connecting);
    rdma_nic_await(rdma_of(comm)->nic, on_cm_event, comm);
    review_connections(comm);
}

static bool await_connections(gyre_comm *comm)
{
    bool any = false;
    for_each_candidate (peer, comm)
        any = pair_of(peer)->chosen = true;
    if (any)
        comm_send_app_work(comm, begin_connections, on_advanced);
    return any;
}

static gyre_status seal(gyre_comm *comm, struct error *error)
{
    (void)error;
    if (rdma_of(comm)->nic)
        rdma_nic_seal(rdma_of(comm)->nic);
    return GYRE_OK;
}

static gyre_status start_rdma_nic(gyre_comm *comm, struct error *error)
{
    (void)error;
    if (rdma_of(comm)->trouble.status != GYRE_OK)
        return GYRE_OK;
    refuse_failures(comm);
    rdma_nic_start(rdma_of(comm)->nic);
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (!is_candidate(&comm->peers[rank]))
            rdma_nic_drop(rdma_of(comm)->nic, rank);
    }
    return GYRE_OK;
}

/* ---- Probing ---- */

/* A NIC that is stopping counts as a wire, so that the communicator outlives it. */
static void stop_rdma_nic(gyre_comm *comm, void (*then)(void *comm))
{
    rdma_of(comm)->attached = false;
    comm->open_wires++;
    rdma_nic_stop(rdma_of(comm)->nic, then, comm);
}

static void retire(gyre_comm *comm)
{
    if (rdma_of(comm)->nic)
        rdma_nic_retire(rdma_of(comm)->nic);
    rdma_of(comm)->nic = NULL;
}

static void on_stopped_unused(void *owner)
{
    gyre_comm *comm = owner;
    retire(comm);
    comm_on_wire_closed(comm);
    vote_end_wait(comm);
}

static void review_probes(gyre_comm *comm)
{
    for_each_candidate (peer, comm)
        return;
    end_waiting(comm);
    if (rdma_of(comm)->any_moved)
        vote_end_wait(comm);
    else
        stop_rdma_nic(comm, on_stopped_unused);
}

static void on_probed(void *owner, const char *trouble)
{
    struct peer *peer = owner;
    struct error error;
    if (!is_candidate(peer) || comm_state_has_failed(&peer->comm->cstate))
        return;
    if (trouble) {
        error_set(&error, GYRE_ERR_SYSTEM,
                  "it connects, but a trial of traffic fails (%s); check the MTU along the path",
                  trouble);
        refuse(peer, &error);
    } else {
        pair_of(peer)->proved_here = true;
        send_message(peer, RDMA_PROVED, NULL);
        swap_if_proved(peer);
    }
    review_probes(peer->comm);
}

/* A peer that has yet to answer our proof has a timeout of its own. */
static void end_probing(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, struct rdma, timeout)->comm;
    for_each_candidate (peer, comm) {
        if (!pair_of(peer)->proved_here)
            on_probed(peer, "Time ran out");
    }
}

static bool await_probes(gyre_comm *comm)
{
    if (!rdma_of(comm)->attached)
        return false;
    rdma_of(comm)->look_again = review_probes;
    start_timeout(comm, end_probing);
    for_each_candidate (peer, comm)
        rdma_nic_probe(rdma_of(comm)->nic, peer->rank, on_probed, peer);
    review_probes(comm);
    return true;
}

static void register_memory(gyre_comm *comm, const void *name, void *base, size_t bytes,
                            bool is_private)
{
    struct error error;
    if (!rdma_of(comm)->nic)
        return;
    if (is_private && !rdma_nic_is_fork_safe())
        error_set(&error, GYRE_ERR_UNSUPPORTED,
                  "on this system a fork could move them from under the device; use gyre_alloc");
    else if (bytes == 0 ||
             rdma_nic_register(rdma_of(comm)->nic, name, base, bytes, &error) == GYRE_OK)
        return;
    log_write(LOG_WARN, "\"%s\": %zu bytes will go by RDMA with a copy: %s", comm->cstate.name,
              bytes, error.text);
}

static gyre_status register_proxy(gyre_comm *comm, struct error *error)
{
    (void)error;
    const struct comm_state *cstate = &comm->cstate;
    if (cstate->gpu && gpu_proxy_of(cstate->gpu))
        register_memory(comm, comm, gpu_proxy_of(cstate->gpu), gpu_proxy_bytes(&cstate->geometry),
                        false);
    gpudirect_prepare(comm, rdma_of(comm)->nic);
    rdma_nic_sweep();
    return GYRE_OK;
}

static const struct stage stages[] = {
    {HELD_ALWAYS, .app_work = try_to_open, .after = offer},
    {HELD_ALWAYS, .wait = await_connections, .app_work = seal, .after = start_rdma_nic},
    {HELD_ALWAYS, .wait = await_probes, .app_work = register_proxy, .after = gpudirect_announce},
};

static bool on_frame(struct peer *peer, struct reader *head)
{
    gyre_comm *comm = peer->comm;
    struct error why;
    uint8_t message = read_u8(head);
    if (head->broken || message > RDMA_PROVED || pair_of(peer)->proved_there)
        return false;
    if (!is_candidate(peer) || comm_state_has_failed(&comm->cstate))
        return true; /* it crossed our refusal */
    if (message == RDMA_OFFER) {
        if (pair_of(peer)->chosen) /* an application's thread may be reading the address */
            return false;
        pair_of(peer)->address = address_read(head);
    } else if (message == RDMA_REFUSAL) {
        read_error(head, &why, false);
        why.refusal = read_refusal(head);
        keep_refusal(peer, peer->rank, &why);
    } else {
        pair_of(peer)->proved_there = true;
        swap_if_proved(peer);
    }
    if (rdma_of(comm)->look_again)
        rdma_of(comm)->look_again(comm);
    return true;
}

/* ---- The rest of the row ---- */

static void explain(const struct peer *peer, struct error *why_not)
{
    /* With no refusal, no rank wanted RDMA, so this rank's own reason is as good as any. */
    if (pair_of(peer)->refusal[0])
        error_refuse(why_not, pair_of(peer)->refusal_code, "%s", pair_of(peer)->refusal);
    else if (check_settings(peer->comm->cstate.config, why_not) == GYRE_OK)
        error_refuse(why_not, REFUSAL_RDMA_NO_DEVICE,
                     "rank %d found no RDMA device that it can use", peer->comm->cstate.rank);
}

static bool is_wanted(const struct config *config)
{
    return config->transport == TRANSPORT_RDMA ||
           (config->transport == TRANSPORT_AUTO && config->rdma && rdma_nic_is_possible());
}

static void list_ports(path_port_visitor *visit, void *context)
{
    struct error error;
    struct port_list ports = {0};
    struct port any;
    gyre_status status = port_list_take(&ports, &error);
    if (status == GYRE_OK && ports.count == 0)
        status = port_choose(&ports, "", &(struct pci_place){0}, &any, &error);
    if (status != GYRE_OK)
        visit(context, "ports", "none", &error);
    error_refuse(&error, REFUSAL_RDMA_PORT_DOWN, "it is not active");
    for (const struct port *port = ports.items; port < ports.items + ports.count; port++) {
        visit(
            context, phrase_of("%s:%d", port->device, port->number).text,
            phrase_of("%s, %u Gb/s", address_describe_host(&port->address).text, port->speed).text,
            port->active ? NULL : &error);
    }
}

static bool close_nic(gyre_comm *comm)
{
    end_waiting(comm);
    if (!rdma_of(comm)->attached)
        return true;
    stop_rdma_nic(comm, comm_on_wire_closed);
    return false;
}

const struct path rdma_path = {
    .name = "rdma",
    .memory = GYRE_HOST,
    .remedy = "check that `rping` works between the two ports, and that their MTUs agree",
    .pins_memory = "RDMA pins its buffers",
    .state_bytes = sizeof(struct rdma),
    .state_bytes_per_rank = sizeof(struct rdma_pair),
    .is_wanted = is_wanted,
    .list_ports = list_ports,
    .applies = any_rank_wants_rdma,
    .stages = stages,
    .stage_count = COUNT_OF(stages),
    .on_frame = on_frame,
    .explain = explain,
    .register_memory = register_memory,
    .deregister_memory = rdma_nic_deregister,
    .close = close_nic,
    .retire = retire,
    .sweep = rdma_nic_sweep,
};
