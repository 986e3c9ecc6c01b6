#include "core/comm/join.h"

#include "core/comm/connect.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_PAUSE MILLISECOND
#define LONGEST_PAUSE (200 * MILLISECOND)
/* A way may lead nowhere in silence, so after this the next is tried beside it. */
#define HEAD_START (250 * MILLISECOND)
#define ROUTE_TIMEOUT (5 * SECOND)
#define RIVAL_TIMEOUT SECOND
#define LOOKUP_INTERVAL SECOND
/* The root knows who is missing, so a rank that has reached it gives it a moment to say. */
#define GRACE_FOR_THE_ROOT SECOND

static void start_round(gyre_comm *comm);
static void try_way(gyre_comm *comm);

/* The root is rank 0's, unless it is an id's or a node's. */
static int host_rank(const gyre_comm *comm)
{
    if (comm->join->has_moved)
        return comm->join->new_relay.claim;
    return comm->root_address.is_id || comm->root_address.is_by_node ? NO_PEER : 0;
}

static struct phrase host_name(const gyre_comm *comm)
{
    if (comm->join->has_moved)
        return join_request_describe(&comm->join->new_relay);
    if (comm->root_address.is_by_node)
        return phrase_of("the first task on the step's first node");
    return phrase_of(comm->root_address.is_id ? "the process that made the id" : "rank 0");
}

static bool is_large(const gyre_comm *comm)
{
    return comm->cstate.size > comm->runtime->net.mesh_ranks;
}

/* Whether this rank was to host the root, and found its address taken. A communicator that grows
 * may have done that, for this very rank to join. */
static bool failed_to_host(const gyre_comm *comm)
{
    return comm->join->cannot_host.status != GYRE_OK;
}

/* ---- Connected to the root ---- */

static void note_first_place(struct member *member, int rank, const struct comm_state *cstate)
{
    if (member->first.name[0])
        return;
    member->first.rank = rank;
    memcpy(member->first.name, cstate->name, sizeof member->first.name);
}

/* A rank that reached the root over loopback is on the root's host. */
static void locate(const gyre_comm *comm, struct member *member)
{
    if (address_is_loopback(&member->address) &&
        member->identity.network != comm->self.identity.network)
        member->address = address_with_port(&comm->join->reached, address_port(&member->address));
}

static gyre_status read_table(gyre_comm *comm, struct error *error)
{
    struct join *join = comm->join;
    struct member *members = calloc((size_t)comm->cstate.size, sizeof *members);
    if (!members)
        return error_no_memory(error);
    int own = NO_PEER;
    struct member entry = {0};
    struct reader table = reader_on(join->table, join->table_bytes);
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        struct member *member = &members[rank];
        member_read_next(&table, &entry);
        *member = entry;
        note_first_place(member, rank, &comm->cstate);
        locate(comm, member);
        if (memcmp(member->endpoint, comm->self.endpoint, ENDPOINT_NAME_BYTES) == 0)
            own = rank;
    }
    if (table.broken || own == NO_PEER || (!comm->renumbered && own != comm->cstate.rank)) {
        free(members);
        return error_blame(error, GYRE_ERR_PEER_LOST, host_rank(comm),
                           "%s sent an unreadable table", host_name(comm).text);
    }
    if (comm->renumbered)
        comm_state_renumber(&comm->cstate, own, comm->cstate.size);
    comm->cstate.members = members;
    return GYRE_OK;
}

static void on_table(void *owner)
{
    gyre_comm *comm = owner;
    struct error error;
    struct join *join = comm->join;
    loop_timer_stop(&join->retry);
    gyre_status status = read_table(comm, &error);
    if (status == GYRE_OK && join->relay)
        bootstrap_pass_on_table(join->relay, join->table, join->table_bytes);
    else
        free(join->table);
    join->table = NULL;
    if (status == GYRE_OK)
        comm->events->table_known(comm);
    else
        comm_fail_setup(comm, &error);
}

static void on_relay_dialled(struct dial *dial, struct wire *wire, const struct error *error);

static bool on_redirect(gyre_comm *comm, struct reader *head)
{
    struct join *join = comm->join;
    const struct net *net = &comm->runtime->net;
    struct member *relay = &join->new_relay.member;
    if (join->moving.comm || join->table_bytes > 0)
        return false;
    join_request_read(head, &join->new_relay);
    if (head->broken)
        return false;
    locate(comm, relay);
    struct credentials credentials = comm->root_address.credentials;
    memcpy(credentials.endpoint, relay->endpoint, ENDPOINT_NAME_BYTES);
    join->moving = (struct attempt){
        comm, {.credentials = bootstrap_relay_credentials(&credentials), .done = on_relay_dialled}};
    struct error ignored;
    dial_start(&join->moving.dial, net->loop, net->tcp, &relay->address, NEVER, &ignored);
    return true;
}

static bool on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    gyre_comm *comm = owner;
    struct join *join = comm->join;
    struct error error;
    if (kind == FRAME_HEARTBEAT)
        return true;
    if (kind == FRAME_REDIRECT)
        return on_redirect(comm, head);
    if (kind == FRAME_TABLE) {
        dial_cancel(&join->moving.dial, NULL);
        if (join->table_bytes > 0 || body_bytes == 0 ||
            body_bytes > (size_t)comm->cstate.size * MEMBER_BYTES_LIMIT)
            return false;
        join->table = malloc(body_bytes);
        join->table_bytes = body_bytes;
        if (join->table)
            wire_expect_body(join->wire, join->table, body_bytes);
        else
            comm_state_blame_self(&comm->cstate, GYRE_ERR_NO_MEMORY, "ran out of memory");
        return true;
    }
    if (kind == FRAME_FAIL) {
        read_error(head, &error, false);
        comm_state_fail(&comm->cstate, &error);
    } else if (kind != FRAME_BYE || comm->phase == PHASE_JOINING) {
        return false;
    }
    wire_close(join->wire);
    join->wire = NULL;
    return true;
}

static void on_root_failed(gyre_comm *comm, const char *reason)
{
    comm_state_blame(&comm->cstate, GYRE_ERR_PEER_LOST, host_rank(comm), "%s %s during creation",
                     host_name(comm).text, reason);
}

static void on_lost(void *owner, const char *reason)
{
    gyre_comm *comm = owner;
    comm->join->wire = NULL;
    /* Once all ranks are connected, the peers' own wires tell of any death, and tell it better. */
    if (comm->phase < PHASE_AGREEING)
        on_root_failed(comm, reason);
}

static void on_own_trouble(void *owner, int code)
{
    gyre_comm *comm = owner;
    struct error error;
    error_system(&error, code, "cannot use its connection to the bootstrap root");
    comm_fail_setup(comm, &error);
}

static void on_wire_closed(void *context)
{
    gyre_comm *comm = context;
    free(comm->join->table);
    comm->join->table = NULL;
    comm_on_wire_closed(comm);
}

static void on_root_trouble(void *owner, const struct error *trouble, struct error *for_clients)
{
    gyre_comm *comm = owner;
    comm_fail_setup(comm, trouble);
    *for_clients = comm->cstate.cause;
}

static void on_relay_failed(void *owner, const struct error *error)
{
    comm_state_fail(&((gyre_comm *)owner)->cstate, error);
}

/* Unless we were told otherwise, peers will reach us by the interface through which we reached the
 * root. */
static gyre_status open_endpoints(gyre_comm *comm, const struct address *local, struct error *error)
{
    struct address bind_to = address_with_port(local, 0);
    if (comm->root_address.listening != LISTEN_AS_ROUTED)
        bind_to = comm->root_address.listen;
    else if (address_is_loopback(local) && comm->root_address.exposed)
        bind_to = address_wildcard(0);
    if (comm->events->address_known(comm, &bind_to, error) != GYRE_OK ||
        (is_large(comm) &&
         bootstrap_open_relay(&comm->runtime->net, &comm->connector->tcp_endpoint, on_root_trouble,
                              on_relay_failed, comm, &comm->join->relay, error) != GYRE_OK))
        return error->status;
    if (address_is_wildcard(&bind_to))
        comm->self.address = address_with_port(local, address_port(&comm->self.address));
    return GYRE_OK;
}

/* Until the table is out, only the root's echo shows that its host lives. */
static void on_tick(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, struct join, retry)->comm;
    struct join *join = comm->join;
    if (!join->wire)
        return;
    if (liveness_tick(&join->liveness, join->wire, comm->self.liveness,
                      join->has_moved ? &join->new_relay.member.address : &join->reached))
        liveness_schedule(comm->cstate.loop, timer, comm->self.liveness, on_tick);
    else
        on_root_failed(comm, liveness_describe_silence(comm->self.liveness).text);
}

static void take_wire(gyre_comm *comm, struct wire *wire)
{
    static const struct wire_handler handler = {on_frame, on_table, on_lost, on_own_trouble,
                                                on_wire_closed};

    comm->join->wire = wire;
    comm->join->liveness = (struct liveness){0};
    comm->open_wires++;
    wire_hand_over(wire, &handler, comm);
}

static void ask_to_join(gyre_comm *comm)
{
    HEAD_WRITER(head);
    write_u64(&head, clock_until(loop_now(comm->cstate.loop), comm->deadline));
    write_u8(&head, failed_to_host(comm));
    join_request_write(
        &head, &(struct join_request){.member = comm->self,
                                      .size = comm->cstate.size,
                                      .claim = comm->renumbered ? NO_PEER : comm->cstate.rank,
                                      .incumbents = comm->incumbents});
    wire_post(comm->join->wire, FRAME_JOIN, &head);
    liveness_schedule(comm->cstate.loop, &comm->join->retry, comm->self.liveness, on_tick);
}

static void enter(gyre_comm *comm, struct wire *wire)
{
    struct error error;
    take_wire(comm, wire);
    if (open_endpoints(comm, &wire_link(wire)->local, &error) == GYRE_OK)
        ask_to_join(comm);
    else
        comm_fail_setup(comm, &error);
}

static void on_relay_dialled(struct dial *dial, struct wire *wire, const struct error *error)
{
    static const struct wire_handler left = {.closed = comm_on_wire_closed};

    (void)error;
    gyre_comm *comm = container_of(dial, struct attempt, dial)->comm;
    struct join *join = comm->join;
    if (!wire)
        return;
    if (join->wire) {
        wire_hand_over(join->wire, &left, comm);
        wire_part(join->wire, NULL);
    }
    join->has_moved = true;
    take_wire(comm, wire);
    ask_to_join(comm);
}

/* ---- Calling the root ---- */

static void look_up(gyre_comm *comm)
{
    comm->outcome.status = root_address_resolve(&comm->root_address, &comm->outcome);
}

static void on_looked_up(gyre_comm *comm)
{
    const struct error *outcome = &comm->outcome;
    comm->join->looked_up = loop_now(comm->cstate.loop);
    if (outcome->status > GYRE_PENDING) {
        comm_fail_setup(comm, outcome);
        return;
    }
    if (outcome->status == GYRE_PENDING)
        comm->join->last_error = *outcome;
    start_round(comm);
}

static void on_retry(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, struct join, retry)->comm;
    if (comm->root_address.is_named && timer->due >= comm->join->looked_up + LOOKUP_INTERVAL)
        comm_send_app_work(comm, look_up, on_looked_up);
    else
        start_round(comm);
}

/* Whether it was for this process's own trouble that no way led anywhere. */
static bool cannot_call(const struct join *join)
{
    bool all = join->way > 0;
    for (size_t way = 0; way < join->way; way++)
        all &= join->attempts[way].dial.troubled;
    return all;
}

static void retry_later(gyre_comm *comm)
{
    struct join *join = comm->join;
    if (cannot_call(join) && (join->pause == LONGEST_PAUSE || comm->root_address.is_id)) {
        comm_fail_setup(comm, &join->last_error);
        return;
    }
    /* The kernel closes a killed rank 0's ring, and so its listener, a little after its death. */
    bool is_port_lost = comm->root_address.hosting && !join->bootstrap &&
                        comm->root_address.ways.count > 0 &&
                        (join->pause == LONGEST_PAUSE || join->any_silent);
    if (is_port_lost && root_address_try_next_port(&comm->root_address)) {
        join->pause = 0;
    } else if (failed_to_host(comm) && (is_port_lost || comm->root_address.ways.count == 0)) {
        comm_fail_setup(comm, &join->cannot_host);
        return;
    }
    if (comm->root_address.is_id && !join->any_silent && !join->any_dropped) {
        struct error error;
        error_set(&error, GYRE_ERR_PEER_LOST,
                  "%s; an id serves one communicator, and only while the process that made it "
                  "stays initialised",
                  join->last_error.text);
        comm_fail_setup(comm, &error);
        return;
    }
    join->pause = least(greatest(join->pause * 3 / 2, FIRST_PAUSE), LONGEST_PAUSE);
    loop_timer_after(comm->cstate.loop, &join->retry, join->pause, on_retry);
}

static void stop_attempts(struct join *join, const struct error *error)
{
    loop_timer_stop(&join->retry);
    for (size_t way = 0; way < join->way; way++)
        dial_cancel(&join->attempts[way].dial, error);
}

/* That nobody is at a port which the root takes only at need explains nothing. */
static void keep_error(gyre_comm *comm, const struct address *way, const struct error *error)
{
    if (!comm->root_address.job.seed || address_port(way) == comm->root_address.host_port.port)
        comm->join->last_error = *error;
}

static void on_dialled(struct dial *dial, struct wire *wire, const struct error *error)
{
    gyre_comm *comm = container_of(dial, struct attempt, dial)->comm;
    struct join *join = comm->join;
    if (wire) {
        stop_attempts(join, NULL);
        join->reached = dial->address;
        enter(comm, wire);
    } else if (!failed_to_host(comm) &&
               (error->status == GYRE_ERR_DENIED || error->status == GYRE_ERR_MISMATCH)) {
        stop_attempts(join, NULL);
        comm_fail_setup(comm, error);
    } else {
        keep_error(comm, &dial->address, error);
        join->any_silent |= error->status == GYRE_ERR_TIMEOUT;
        join->any_dropped |= dial->was_answered && is_large(comm);
        try_way(comm);
    }
}

static void on_head_start_over(struct loop_timer *timer)
{
    try_way(container_of(timer, struct join, retry)->comm);
}

static void try_way(gyre_comm *comm)
{
    struct join *join = comm->join;
    const struct net *net = &comm->runtime->net;
    loop_timer_stop(&join->retry);
    while (join->way < comm->root_address.ways.count) {
        struct attempt *attempt = &join->attempts[join->way];
        const struct address *way = &comm->root_address.ways.items[join->way++];
        struct error error;
        *attempt = (struct attempt){comm,
                                    {.credentials = comm->root_address.credentials,
                                     .job = comm->root_address.job,
                                     .rank = comm->cstate.rank,
                                     .done = on_dialled}};
        if (dial_start(&attempt->dial, net->loop, net->tcp, way,
                       failed_to_host(comm) ? RIVAL_TIMEOUT : ROUTE_TIMEOUT, &error) != GYRE_OK) {
            keep_error(comm, way, &error);
            continue;
        }
        if (join->way < comm->root_address.ways.count)
            loop_timer_after(net->loop, &join->retry, HEAD_START, on_head_start_over);
        return;
    }
    for (size_t way = 0; way < join->way; way++) {
        if (join->attempts[way].dial.wire)
            return;
    }
    retry_later(comm);
}

/* An incumbent that cannot host it is a client like the others: a newcomer may be rank 0. */
static void open_bootstrap(gyre_comm *comm)
{
    struct join *join = comm->join;
    struct error error;
    join->cannot_host.status = GYRE_OK;
    if (bootstrap_open(&comm->runtime->net, &comm->root_address.credentials,
                       &comm->root_address.job, &comm->root_address.bind_to, on_root_trouble, comm,
                       &join->bootstrap, &error) == GYRE_OK ||
        comm->incumbents > 0)
        return;
    error_set(
        &join->cannot_host, error.status,
        "%s; the address must be rank 0's own (or 0.0.0.0), with a free port, and rank 0 must "
        "not be claimed twice",
        error.text);
    if (!address_is_own(&comm->root_address.bind_to))
        comm->root_address.ways.count = 0;
}

static void start_round(gyre_comm *comm)
{
    struct join *join = comm->join;
    if (comm->root_address.hosting && !join->bootstrap && comm->root_address.ways.count > 0)
        open_bootstrap(comm);
    join->way = 0;
    join->any_silent = join->any_dropped = false;
    try_way(comm);
}

static void on_deadline(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, deadline_timer);
    struct join *join = comm->join;
    struct error error;
    if (join->wire && !join->extended) {
        join->extended = true;
        comm->deadline = loop_now(comm->cstate.loop) + GRACE_FOR_THE_ROOT;
        loop_timer_start(comm->cstate.loop, timer, comm->deadline, on_deadline);
        return;
    }
    if (failed_to_host(comm) && !join->wire)
        error = join->cannot_host;
    else if (!join->wire && cannot_call(join))
        error = join->last_error;
    else if (join->wire || join->last_error.status == GYRE_OK)
        error_blame(&error, GYRE_ERR_TIMEOUT, host_rank(comm), "%s did not answer in time",
                    host_name(comm).text);
    else
        error_blame(&error, GYRE_ERR_TIMEOUT, host_rank(comm), "%s never came: %s",
                    host_name(comm).text, join->last_error.text);
    comm_fail_setup(comm, &error);
}

void join_start(gyre_comm *comm)
{
    loop_timer_start(comm->cstate.loop, &comm->deadline_timer, comm->deadline, on_deadline);
    if (comm->cstate.size > 1 || comm->root_address.is_id) { /* an id's root waits to be used */
        comm->join->looked_up = loop_now(comm->cstate.loop);
        start_round(comm);
        return;
    }
    /* A rank alone needs no root, and no socket. */
    comm->cstate.members = malloc(sizeof(struct member));
    if (comm->cstate.members) {
        comm->cstate.members[0] = comm->self;
        note_first_place(comm->cstate.members, 0, &comm->cstate);
        comm->events->table_known(comm);
    } else {
        comm_state_blame_self(&comm->cstate, GYRE_ERR_NO_MEMORY, "ran out of memory");
    }
}

void join_stop(gyre_comm *comm, const struct error *error)
{
    struct join *join = comm->join;
    stop_attempts(join, error);
    dial_cancel(&join->moving.dial, NULL);
    if (join->wire)
        wire_part(join->wire, error);
    if (join->bootstrap)
        bootstrap_close(join->bootstrap, error);
    if (join->relay)
        bootstrap_close(join->relay, error);
    join->wire = NULL;
    join->bootstrap = join->relay = NULL;
}
