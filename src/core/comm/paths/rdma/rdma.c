/* The RDMA path: moves each pair of ranks that is on TCP to RDMA, where that works. The votes only
 * keep the ranks in step; each pair agrees for itself. A rank opens a NIC on its best port, and on
 * others only for peers that this does not reach. */
#include "base/fork.h"
#include "config/setting.h"
#include "core/comm/paths/rdma/gpudirect.h"
#include "core/comm/paths/rdma/regions.h"
#include "core/comm/paths/rdma/state.h"
#include "core/comm/paths/vote.h"
#include "core/device/gpu_tuning.h"

#include <stdatomic.h>
#include <string.h>

static bool any_rank_wants_rdma(gyre_comm *comm)
{
    return rdma_of(comm) &&
           comm->paths.results[PATH_SHM].passed == 0; /* or else no pair is on TCP */
}

/* ---- Ports ---- */

static gyre_status check_settings(const struct config *config, struct error *error)
{
    if (config->transport == TRANSPORT_TCP)
        return error_refuse(error, REFUSAL_TRANSPORT_FORCED, "GYRE_TRANSPORT is tcp");
    if (!config->rdma)
        return error_refuse(error, REFUSAL_RDMA_OFF, "GYRE_RDMA is off");
    return GYRE_OK;
}

/* A communicator may have only one of a host's ranks, so its own numbering comes last. */
static unsigned position_on_host(const gyre_comm *comm)
{
    const struct comm_state *cstate = &comm->cstate;
    int position = pci_gpu_position(comm->paths.gpu_address);
    if (position < 0)
        position = cstate->config->local_rank;
    return (unsigned)(position < 0 ? cstate->layout.local_rank_of[cstate->rank] : position);
}

static gyre_status rank_ports(gyre_comm *comm, struct error *error)
{
    const struct config *config = comm->cstate.config;
    struct rdma *rdma = rdma_of(comm);
    if (check_settings(config, error) != GYRE_OK)
        return error->status;
    if (!comm->root_address.keyed)
        return error_refuse(error, REFUSAL_NO_KEY,
                            "Gyre stays on loopback, because there is no GYRE_KEY");
    const char *origin = setting_origin(config, SETTING_RDMA_DEVICE);
    struct port_wish wish = {.devices = config->rdma_device,
                             .variable = strstr(origin, "NCCL") ? origin : "GYRE_RDMA_DEVICE",
                             .gpu.numa_node = -1,
                             .position = position_on_host(comm)};
    if (comm->paths.gpu_address[0])
        wish.gpu = pci_place_of(phrase_of("/sys/bus/pci/devices/%s", comm->paths.gpu_address).text);
    rdma_nic_sweep();
    struct port_list ports;
    gyre_status status = port_list_read(&ports, wish.devices, config->rdma_gid_index, error);
    if (status == GYRE_OK)
        status = port_list_rank(&ports, &wish, error);
    if (status == GYRE_OK) {
        port_offer_make(&rdma->offer, &ports);
        memcpy(rdma->ports, ports.items, rdma->offer.count * sizeof *ports.items);
    }
    free(ports.items);
    return status;
}

static gyre_status find_ports(gyre_comm *comm, struct error *error)
{
    (void)error;
    rdma_of(comm)->trouble.status = rank_ports(comm, &rdma_of(comm)->trouble);
    return GYRE_OK;
}

static gyre_status offer(gyre_comm *comm, struct error *error)
{
    (void)error;
    pairs_offer(comm);
    return GYRE_OK;
}

/* ---- NICs ---- */

gyre_status rdma_open_nic(gyre_comm *comm, size_t port, struct error *error)
{
    const struct config *config = comm->cstate.config;
    struct rdma *rdma = rdma_of(comm);
    struct rdma_nic_spec spec = {.rank = comm->cstate.rank,
                                 .size = comm->cstate.size,
                                 .port = &rdma->ports[port],
                                 .traffic_class = config->rdma_traffic_class,
                                 .service_level = config->rdma_service_level,
                                 .liveness = comm->terms.liveness,
                                 .puts = proxy_most_puts(&comm->cstate.geometry)};
    return rdma->nics[port] ? GYRE_OK : rdma_nic_open(&spec, &rdma->nics[port], error);
}

gyre_status rdma_attach_nics(gyre_comm *comm, struct error *error)
{
    struct rdma *rdma = rdma_of(comm);
    for (size_t port = 0; port < OFFERED_PORTS; port++) {
        if (!rdma->nics[port] || rdma->attached[port])
            continue;
        rdma->attached[port] = true;
        if (rdma_nic_attach(rdma->nics[port], comm->cstate.loop, error) != GYRE_OK)
            return error->status;
    }
    return GYRE_OK;
}

/* A NIC that is stopping counts as a wire, so that the communicator outlives it. */
static void stop_nic(gyre_comm *comm, size_t port, void (*then)(void *comm))
{
    rdma_of(comm)->attached[port] = false;
    comm->open_wires++;
    rdma_nic_stop(rdma_of(comm)->nics[port], then, comm);
}

/* Those that have stopped, or were never attached. */
static void retire_nics(gyre_comm *comm)
{
    struct rdma *rdma = rdma_of(comm);
    for (size_t port = 0; port < OFFERED_PORTS; port++) {
        if (rdma->nics[port] && !rdma->attached[port]) {
            rdma_nic_retire(rdma->nics[port]);
            rdma->nics[port] = NULL;
        }
    }
}

static bool await_pairs(gyre_comm *comm)
{
    rdma_of(comm)->is_waiting = true;
    pairs_advance(comm);
    return true;
}

static void on_stopped_unused(void *owner)
{
    gyre_comm *comm = owner;
    bool was_last = --rdma_of(comm)->stopping == 0;
    comm_on_wire_closed(comm);
    if (was_last)
        vote_end_wait(comm);
}

void rdma_on_pairs_settled(gyre_comm *comm)
{
    struct rdma *rdma = rdma_of(comm);
    bool is_used[OFFERED_PORTS] = {0};
    rdma->is_waiting = false;
    for (int rank = 0; rank < comm->cstate.size; rank++)
        is_used[rdma->pairs[rank].work.port] |= rdma->pairs[rank].open != NULL;
    for (size_t port = 0; port < OFFERED_PORTS; port++) {
        if (rdma->attached[port] && !is_used[port]) {
            rdma->stopping++;
            stop_nic(comm, port, on_stopped_unused);
        }
    }
    if (rdma->stopping == 0)
        vote_end_wait(comm);
}

/* ---- Once the pairs have settled ---- */

static bool is_by_choice(enum refusal refusal)
{
    return refusal == REFUSAL_RDMA_OFF || refusal == REFUSAL_TRANSPORT_FORCED;
}

/* To have no RDMA is ordinary. To have some and not use it is worth a warning, once a process. */
static void warn_of_tcp(const gyre_comm *comm)
{
    static RESET_AT_FORK atomic_bool warned;
    const struct comm_state *cstate = &comm->cstate;
    const struct rdma *rdma = rdma_of(comm);
    const struct error *own = rdma->trouble.status != GYRE_OK ? &rdma->trouble : NULL;
    int peer = 0;
    while (peer < cstate->size &&
           (!rdma->pairs[peer].is_refused || is_by_choice(rdma->pairs[peer].reason_code)))
        peer++;
    if (peer == cstate->size || (own && is_by_choice(own->refusal)) ||
        !port_find_active().device[0] || atomic_exchange(&warned, true))
        return;
    log_write(LOG_WARN,
              "\"%s\": this host has an active RDMA port, but rank %d reaches rank %d by tcp: %s",
              cstate->name, cstate->rank, peer, own ? own->text : rdma->pairs[peer].reason);
}

static void register_memory(gyre_comm *comm, const void *name, void *base, size_t bytes,
                            bool is_private)
{
    struct error error = {.status = GYRE_OK};
    for (size_t port = 0; port < OFFERED_PORTS; port++) {
        struct rdma_nic *nic = rdma_of(comm)->nics[port];
        if (nic && is_private && !rdma_nic_is_fork_safe())
            error_set(
                &error, GYRE_ERR_UNSUPPORTED,
                "on this system a fork could move them from under the device; use gyre_alloc");
        else if (nic && bytes > 0)
            rdma_nic_register(nic, name, base, bytes, &error);
    }
    if (error.status != GYRE_OK)
        log_write(LOG_WARN, "\"%s\": %zu bytes will go by RDMA with a copy: %s", comm->cstate.name,
                  bytes, error.text);
}

static gyre_status finish(gyre_comm *comm, struct error *error)
{
    (void)error;
    const struct comm_state *cstate = &comm->cstate;
    for (int rank = 0; rank < cstate->size; rank++) {
        const struct rdma_pair *pair = &rdma_of(comm)->pairs[rank];
        if (pair->work.nic && !pair->open)
            rdma_nic_forget(pair->work.nic, rank);
    }
    retire_nics(comm);
    warn_of_tcp(comm);
    gpudirect_prepare(comm);
    regions_put_nics_in_service(comm);
    rdma_nic_sweep();
    return GYRE_OK;
}

static const struct stage stages[] = {
    {HELD_ALWAYS, .app_work = find_ports, .after = offer},
    {HELD_ALWAYS, .wait = await_pairs, .app_work = finish, .after = gpudirect_announce},
};

/* ---- The rest of the row ---- */

static void explain(const struct peer *peer, struct error *why_not)
{
    const struct rdma *rdma = rdma_of(peer->comm);
    const struct rdma_pair *pair = rdma ? &rdma->pairs[peer->rank] : NULL;
    /* With no refusal, no rank wanted RDMA, so this rank's own reason is as good as any. */
    if (pair && pair->is_refused)
        error_refuse(why_not, pair->reason_code, "%s", pair->reason);
    else if (check_settings(peer->comm->cstate.config, why_not) == GYRE_OK)
        error_refuse(why_not, REFUSAL_RDMA_NO_DEVICE,
                     "rank %d found no RDMA device that it can use", peer->comm->cstate.rank);
}

static bool is_wanted(const struct config *config)
{
    return config->transport == TRANSPORT_RDMA ||
           (config->transport == TRANSPORT_AUTO && config->rdma &&
            (port_has_device_file() || port_find_active().device[0]));
}

static void list_ports(path_port_visitor *visit, void *context)
{
    struct error error;
    struct port_list ports = {0};
    if (port_list_read(&ports, "", CONFIG_UNSET, &error) != GYRE_OK)
        visit(context, "ports", "none", &error);
    for (const struct port *port = ports.items; port < ports.items + ports.count; port++) {
        bool has_address = port->address_count > 0;
        struct phrase address =
            has_address ? port_address_describe(port->addresses) : phrase_of("no address");
        if (port->active)
            error_refuse(&error, REFUSAL_RDMA_NO_ADDRESS, "it has no GID");
        else
            error_refuse(&error, REFUSAL_RDMA_PORT_DOWN, "it is not active");
        visit(context, phrase_of("%s:%d", port->device, port->number).text,
              phrase_of("%s, %u Gb/s", address.text, port->speed).text,
              port->active && has_address ? NULL : &error);
    }
    free(ports.items);
}

static bool close_nics(gyre_comm *comm)
{
    struct rdma *rdma = rdma_of(comm);
    bool closed = true;
    for (int rank = 0; rdma->is_waiting && rank < comm->cstate.size; rank++)
        loop_timer_stop(&rdma->pairs[rank].timeout);
    rdma->is_waiting = false;
    for (size_t port = 0; port < OFFERED_PORTS; port++) {
        if (rdma->attached[port]) {
            closed = false;
            stop_nic(comm, port, comm_on_wire_closed);
        }
    }
    return closed;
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
    .on_frame = pairs_on_frame,
    .explain = explain,
    .register_memory = register_memory,
    .register_gpu_memory = regions_register_gpu,
    .expose_memory = regions_expose,
    .deregister_memory = rdma_nic_deregister,
    .close = close_nics,
    .retire = retire_nics,
    .sweep = rdma_nic_sweep,
};
