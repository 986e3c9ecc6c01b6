/* Moving each pair of ranks that is on TCP to RDMA, where that works. The votes only keep the ranks
 * in step; each pair agrees for itself, over its TCP wire:
 *
 *   RDMA_OFFER    where the sender's port listens
 *   RDMA_REFUSAL  why not; at any time before the sender's RDMA_PROVED, and final
 *   RDMA_PROVED   the sender has had the peer's pattern
 *
 * A rank that has both sent and heard RDMA_PROVED swaps the wire. */
#include "core/comm/paths/stage.h"
#include "core/comm/peers.h"
#include "core/device/gpu_tuning.h"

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

static struct wire *wire_to(const struct peer *peer)
{
    return conn_wire(&peer->comm->cstate, peer->rank);
}

/* Whether the pair may yet move. */
static bool is_candidate(const struct peer *peer)
{
    const gyre_comm *comm = peer->comm;
    return wire_to(peer) && peer->transport == comm->runtime->net.tcp && !peer->rdma.refusal[0];
}

static bool any_rank_wants_rdma(gyre_comm *comm)
{
    bool any = false;
    for (int rank = 0; rank < comm->cstate.size; rank++)
        any |= comm->cstate.members[rank].wants_rdma;
    return any && !stage_passed(comm, STAGE_LINKS);
}

/* ---- A pair's verdict ---- */

static void keep_refusal(struct peer *peer, int refuser, const struct error *why)
{
    gyre_comm *comm = peer->comm;
    struct comm_state *cstate = &comm->cstate;
    struct error error;
    (void)snprintf(peer->rdma.refusal, sizeof peer->rdma.refusal, "at rank %d, %.160s", refuser,
                   why->text);
    peer->rdma.refusal_code = why->refusal;
    if (comm->rdma.attached)
        rdma_nic_drop(comm->rdma.nic, peer->rank);
    if (cstate->config->transport != TRANSPORT_RDMA) {
        /* To have no RDMA is ordinary. To have some that does not work is worth one warning. */
        bool warn =
            refuser == cstate->rank && why->status != GYRE_ERR_UNSUPPORTED && !comm->rdma.warned;
        comm->rdma.warned |= warn;
        log_write(warn ? LOG_WARN : LOG_INFO,
                  "\"%s\": rank %d reaches rank %d by tcp, not rdma: %s", cstate->name,
                  cstate->rank, peer->rank, peer->rdma.refusal);
        return;
    }
    error_blame(&error, GYRE_ERR_UNSUPPORTED, refuser,
                "GYRE_TRANSPORT is rdma, but RDMA does not reach %s: %s",
                comm_state_who(cstate, peer->rank).text, peer->rdma.refusal);
    comm_fail_setup(comm, &error);
}

static void refuse(struct peer *peer, const struct error *why)
{
    const struct comm_state *cstate = &peer->comm->cstate;
    HEAD_WRITER(head);
    write_error(&head, why);
    write_u8(&head, (uint8_t)why->refusal);
    wire_post(wire_to(peer), FRAME_RDMA_REFUSAL, &head);
    keep_refusal(peer, cstate->rank, why);
}

static void swap_if_proved(struct peer *peer)
{
    const struct comm_state *cstate = &peer->comm->cstate;
    if (!peer->rdma.proved_here || !peer->rdma.proved_there)
        return;
    log_write(LOG_INFO, "\"%s\": rank %d reaches rank %d by rdma", cstate->name, cstate->rank,
              peer->rank);
    peers_move(peer, rdma_nic_link(peer->comm->rdma.nic, peer->rank));
}

static void start_timeout(gyre_comm *comm, void (*lose)(struct loop_timer *))
{
    struct loop *loop = comm->cstate.loop;
    uint64_t timeout = greatest(LEAST_TIMEOUT, least(comm->terms.liveness, MOST_TIMEOUT));
    loop_timer_start(loop, &comm->rdma.timeout, loop_now(loop) + timeout, lose);
}

static void end_waiting(gyre_comm *comm)
{
    comm->rdma.look_again = NULL;
    loop_timer_stop(&comm->rdma.timeout);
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
                                 .gpu = comm->rdma.gpu_address,
                                 .traffic_class = config->rdma_traffic_class,
                                 .resilience = comm->terms.liveness};
    rdma_nic_sweep();
    return rdma_nic_open(&spec, &comm->rdma.nic, error);
}

static gyre_status try_to_open(gyre_comm *comm, struct error *error)
{
    (void)error;
    comm->rdma.trouble.status = open_rdma_nic(comm, &comm->rdma.trouble);
    return GYRE_OK;
}

static gyre_status offer(gyre_comm *comm, struct error *error)
{
    (void)error;
    struct rdma *rdma = &comm->rdma;
    HEAD_WRITER(head);
    if (rdma->nic) {
        struct address address = rdma_nic_address(rdma->nic);
        address_write(&head, &address);
        rdma->attached = true;
        rdma->trouble.status = rdma_nic_attach(rdma->nic, comm->cstate.loop, &rdma->trouble);
    }
    for_each_candidate (peer, comm) {
        if (rdma->trouble.status == GYRE_OK)
            wire_post(wire_to(peer), FRAME_RDMA_OFFER, &head);
        else
            refuse(peer, &rdma->trouble);
    }
    return GYRE_OK;
}

const struct stage rdma_open_stage = {
    .applies = any_rank_wants_rdma, .app_work = try_to_open, .after = offer};

/* ---- Connecting: an errand for each batch of rdmacm's news ---- */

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

static void begin_connections(struct app_work *app_work)
{
    gyre_comm *comm = container_of(app_work, gyre_comm, app_work);
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (!comm->peers[rank].rdma.chosen)
            continue;
        struct rdma_nic_ticket ticket = {.address = comm->peers[rank].rdma.address};
        make_token(comm, comm->cstate.rank, rank, ticket.our_token);
        make_token(comm, rank, comm->cstate.rank, ticket.their_token);
        rdma_nic_connect(comm->rdma.nic, rank, &ticket);
    }
}

static void advance_connections(struct app_work *app_work)
{
    rdma_nic_advance(container_of(app_work, gyre_comm, app_work)->rdma.nic);
}

/* Returns whether any connection is pending. */
static bool refuse_failures(gyre_comm *comm)
{
    bool pending = false;
    for_each_candidate (peer, comm) {
        const struct error *outcome = rdma_nic_outcome(comm->rdma.nic, peer->rank);
        pending |= outcome->status == GYRE_PENDING;
        if (outcome->status > GYRE_PENDING)
            refuse(peer, outcome);
    }
    return pending;
}

static void end_connecting(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, rdma.timeout);
    end_waiting(comm);
    agree_end_wait(comm);
}

static void on_advanced(struct loop_task *task);

static void on_news(void *owner)
{
    gyre_comm *comm = owner;
    if (!comm->rdma.look_again || comm_state_has_failed(&comm->cstate))
        return;
    end_waiting(comm); /* the application's delays count against no peer */
    comm_send_app_work(comm, advance_connections, on_advanced);
}

static void review_connections(gyre_comm *comm)
{
    if (!refuse_failures(comm))
        end_connecting(&comm->rdma.timeout);
}

static void on_advanced(struct loop_task *task)
{
    gyre_comm *comm = comm_app_work_returned(task);
    if (!comm)
        return;
    comm->rdma.look_again = review_connections;
    start_timeout(comm, end_connecting);
    rdma_nic_await(comm->rdma.nic, on_news, comm);
    review_connections(comm);
}

static bool await_connections(gyre_comm *comm)
{
    bool any = false;
    for_each_candidate (peer, comm)
        any = peer->rdma.chosen = true;
    if (any)
        comm_send_app_work(comm, begin_connections, on_advanced);
    return any;
}

static gyre_status seal(gyre_comm *comm, struct error *error)
{
    (void)error;
    if (comm->rdma.nic)
        rdma_nic_seal(comm->rdma.nic);
    return GYRE_OK;
}

static gyre_status start_rdma_nic(gyre_comm *comm, struct error *error)
{
    (void)error;
    if (comm->rdma.trouble.status != GYRE_OK)
        return GYRE_OK;
    refuse_failures(comm);
    rdma_nic_start(comm->rdma.nic);
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (!is_candidate(&comm->peers[rank]))
            rdma_nic_drop(comm->rdma.nic, rank);
    }
    return GYRE_OK;
}

const struct stage rdma_connect_stage = {.applies = any_rank_wants_rdma,
                                         .wait = await_connections,
                                         .app_work = seal,
                                         .after = start_rdma_nic};

/* ---- Probing ---- */

static bool any_moved(const gyre_comm *comm)
{
    bool any = false;
    for (int rank = 0; rank < comm->cstate.size; rank++)
        any |= comm->peers[rank].transport == &rdma_transport;
    return any;
}

/* A fabric that is stopping counts as a wire, so that the communicator outlives it. */
static void stop_rdma_nic(gyre_comm *comm, void (*then)(void *comm))
{
    comm->rdma.attached = false;
    comm->open_wires++;
    rdma_nic_stop(comm->rdma.nic, then, comm);
}

static void on_stopped_unused(void *owner)
{
    gyre_comm *comm = owner;
    rdma_paths_free(comm);
    comm_on_wire_closed(comm);
    agree_end_wait(comm);
}

static void review_probes(gyre_comm *comm)
{
    for_each_candidate (peer, comm)
        return;
    end_waiting(comm);
    if (any_moved(comm))
        agree_end_wait(comm);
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
        peer->rdma.proved_here = true;
        wire_post(wire_to(peer), FRAME_RDMA_PROVED, NULL);
        swap_if_proved(peer);
    }
    review_probes(peer->comm);
}

/* A peer that has yet to answer our proof has a patience of its own. */
static void end_probing(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, rdma.timeout);
    for_each_candidate (peer, comm) {
        if (!peer->rdma.proved_here)
            on_probed(peer, "Time ran out");
    }
}

static bool await_probes(gyre_comm *comm)
{
    if (!comm->rdma.attached)
        return false;
    comm->rdma.look_again = review_probes;
    start_timeout(comm, end_probing);
    for_each_candidate (peer, comm)
        rdma_nic_probe(comm->rdma.nic, peer->rank, on_probed, peer);
    review_probes(comm);
    return true;
}

static gyre_status settle(gyre_comm *comm, struct error *error)
{
    (void)error;
    const struct comm_state *cstate = &comm->cstate;
    if (cstate->gpu && gpu_proxy_of(cstate->gpu))
        rdma_paths_register(comm, comm, gpu_proxy_of(cstate->gpu),
                            gpu_proxy_bytes(&cstate->geometry));
    gpu_direct_prepare(comm);
    rdma_nic_sweep();
    return GYRE_OK;
}

const struct stage rdma_probe_stage = {.applies = any_rank_wants_rdma,
                                       .wait = await_probes,
                                       .app_work = settle,
                                       .after = gpu_direct_announce};

/* ---- For the other phases ---- */

bool rdma_paths_on_frame(struct peer *peer, enum frame_kind kind, struct reader *head)
{
    gyre_comm *comm = peer->comm;
    struct error why;
    if (comm->phase != PHASE_AGREEING || peer->rdma.proved_there)
        return false;
    if (!is_candidate(peer) || comm_state_has_failed(&comm->cstate))
        return true; /* it crossed our refusal */
    if (kind == FRAME_RDMA_OFFER) {
        if (peer->rdma.chosen) /* an errand may be reading the address */
            return false;
        peer->rdma.address = address_read(head);
    } else if (kind == FRAME_RDMA_REFUSAL) {
        read_error(head, &why, false);
        why.refusal = read_refusal(head);
        keep_refusal(peer, peer->rank, &why);
    } else {
        peer->rdma.proved_there = true;
        swap_if_proved(peer);
    }
    if (comm->rdma.look_again)
        comm->rdma.look_again(comm);
    return !head->broken;
}

void rdma_paths_explain(const struct peer *peer, struct error *why_not)
{
    /* With no refusal, no rank wanted RDMA, so this rank's own reason is as good as any. */
    if (peer->rdma.refusal[0])
        error_refuse(why_not, peer->rdma.refusal_code, "%s", peer->rdma.refusal);
    else if (check_settings(peer->comm->cstate.config, why_not) == GYRE_OK)
        error_refuse(why_not, REFUSAL_RDMA_NO_DEVICE,
                     "rank %d found no RDMA device that it can use", peer->comm->cstate.rank);
}

static void warn_of_copy(const gyre_comm *comm, size_t bytes, const char *reason)
{
    log_write(LOG_WARN, "\"%s\": %zu bytes will go by RDMA with a copy: %s", comm->cstate.name,
              bytes, reason);
}

void rdma_paths_register(gyre_comm *comm, const void *name, void *base, size_t bytes)
{
    struct error error;
    if (comm->rdma.nic && bytes > 0 &&
        rdma_nic_register(comm->rdma.nic, name, base, bytes, &error) != GYRE_OK)
        warn_of_copy(comm, bytes, error.text);
}

void rdma_paths_register_private(gyre_comm *comm, const void *name, void *base, size_t bytes)
{
    if (comm->rdma.nic && !rdma_nic_is_fork_safe())
        warn_of_copy(comm, bytes,
                     "on this system a fork could move them from under the device; use gyre_alloc");
    else
        rdma_paths_register(comm, name, base, bytes);
}

bool rdma_paths_close(gyre_comm *comm)
{
    end_waiting(comm);
    if (!comm->rdma.attached)
        return true;
    stop_rdma_nic(comm, comm_on_wire_closed);
    return false;
}

void rdma_paths_free(gyre_comm *comm)
{
    if (comm->rdma.nic)
        rdma_nic_retire(comm->rdma.nic);
    comm->rdma.nic = NULL;
}
