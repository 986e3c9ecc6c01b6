/* The consensus's wires: two for each pair, as either rank may be the first to begin. */
#include "core/comm/shrink/consensus_peer.h"

#include <stdlib.h>

static struct credentials credentials_for_consensus(const struct credentials *to_communicator)
{
    struct credentials credentials = *to_communicator;
    credentials.endpoint[0] ^= 1;
    return credentials;
}

/* ---- Speaking ---- */

void consensus_peer_send(const struct consensus_peer *them)
{
    const struct consensus *consensus = them->consensus;
    if (!them->outward)
        return;
    HEAD_WRITER(head);
    struct proposal share = consensus_share(consensus);
    write_bytes(&head, share.out.bits, consensus_set_bytes(consensus));
    write_u8(&head, share.held);
    write_u8(&head, (uint8_t)consensus->progress);
    write_u64(&head, share.nonce);
    write_bytes(&head, share.successes, sizeof share.successes);
    wire_post(them->outward,
              consensus->state == CONSENSUS_RUNNING ? FRAME_PROPOSAL : FRAME_DECISION, &head);
}

static void close_outward(struct consensus_peer *them, const struct error *error)
{
    dial_cancel(&them->dial, error);
    if (them->outward)
        wire_part(them->outward, error);
    them->outward = NULL;
}

static void close_inward(struct consensus_peer *them, const struct error *error)
{
    if (them->inward)
        wire_part(them->inward, error);
    them->inward = NULL;
    them->said = SAID_NOTHING;
    them->reported = false;
}

/* Says so, lest it take our going for a death, and count us out before the others. */
void consensus_peer_send_away(struct consensus_peer *them)
{
    if (!dial_is_out(&them->dial) && !them->outward && !them->inward)
        return;
    const struct comm_state *cstate = them->consensus->cstate;
    struct error error;
    error_blame(&error, GYRE_ERR_EXCLUDED, them->rank, "%s shrinks \"%s\" without %s%s",
                comm_state_who(cstate, cstate->rank).text, cstate->name,
                comm_state_number(cstate, them->rank).text,
                them->reported && reach_has_cut(&them->reach) ? ", which has a link that is cut"
                                                              : "");
    close_outward(them, &error);
    if (comm_state_has_failed(cstate)) /* else the wire may be for the communicator's next shrink */
        close_inward(them, &error);
}

/* Not an exclusion: it may only be a little behind, and then follows. */
static void turn_back(struct consensus_peer *them)
{
    struct error error;
    error_set(&error, GYRE_ERR_PEER_LOST, "the shrinking has gone on to another round");
    close_inward(them, &error);
}

void consensus_supersede(struct consensus *consensus)
{
    consensus->superseded = true;
    for_each_peer (them, consensus) {
        if (them->said != SAID_ENOUGH)
            turn_back(them);
    }
}

/* A rank that gives up closes both wires, as its own may not have got through yet. */
void consensus_peer_take_leave(struct consensus_peer *them, const struct error *error)
{
    close_outward(them, error);
    if (consensus_peer_is_out(them))
        return;
    if (error)
        close_inward(them, error);
    else if (them->consensus->state != CONSENSUS_RUNNING)
        them->said = them->inward ? SAID_ENOUGH : SAID_NOTHING;
    /* A report serves the next session only while its rank keeps it up to date. */
    them->reported &= them->said == SAID_PROPOSAL;
}

/* ---- Hearing, on either wire ---- */

static void on_failure(struct consensus_peer *them, struct reader *head)
{
    struct consensus *consensus = them->consensus;
    struct error error;
    read_error(head, &error, false);
    if (!consensus_peer_counts(them))
        return;
    if (error.status == GYRE_ERR_EXCLUDED) {
        consensus_fail(consensus, &error);
        return;
    }
    /* It counts the ranks as we do, and may know more than that it is going. */
    if (them->said == SAID_DECISION && consensus->loss.status == GYRE_OK && error.peer != NO_PEER)
        consensus->loss = error;
    consensus_peer_lose(them, "gave up");
}

/* It may come inside any wire_post. */
static void on_own_trouble(void *owner, int code)
{
    struct consensus_peer *them = owner;
    struct consensus *consensus = them->consensus;
    if (consensus->trouble.status == GYRE_OK)
        error_system(&consensus->trouble, code, "cannot use its connection to %s",
                     comm_state_number(consensus->cstate, them->rank).text);
    if (consensus_is_running(consensus))
        consensus_hurry(consensus);
}

/* ---- Their wires to us ---- */

/* Unless we are in a session, and so give up and say why, the other may call again. */
static void on_inward_trouble(void *owner, int code)
{
    struct consensus_peer *them = owner;
    on_own_trouble(them, code);
    if (consensus_peer_counts(them))
        return;
    wire_close(them->inward);
    them->inward = NULL;
    close_inward(them, NULL);
}

static void on_inward_lost(void *owner, const char *reason)
{
    struct consensus_peer *them = owner;
    bool had_spoken = them->said == SAID_PROPOSAL || them->said == SAID_DECISION;
    them->inward = NULL;
    close_inward(them, NULL);
    /* Before the decision it calls again if it lives, and our own wire tells if it does not. */
    if (had_spoken && them->consensus->state != CONSENSUS_RUNNING)
        consensus_peer_lose(them, reason);
    consensus_proceed(them->consensus);
}

static bool on_proposal(struct consensus_peer *them, enum frame_kind kind, struct reader *head)
{
    struct consensus *consensus = them->consensus;
    struct proposal proposal = {0};
    read_bytes(head, proposal.out.bits, consensus_set_bytes(consensus));
    proposal.held = read_u8(head) != 0;
    unsigned progress = read_u8(head);
    proposal.nonce = read_u64(head);
    read_bytes(head, proposal.successes, sizeof proposal.successes);
    if (head->broken || progress > TREE_ALL_READY || rank_set_has(&proposal.out, them->rank) ||
        rank_set_has(&proposal.out, consensus->cstate->rank))
        return false;
    if (them->said == SAID_ENOUGH)
        return true;
    them->proposal = proposal;
    them->progress = (enum progress_in_tree)progress;
    them->reported |= kind == FRAME_PROPOSAL; /* its reach came first */
    them->said = kind == FRAME_PROPOSAL ? SAID_PROPOSAL : SAID_DECISION;
    consensus_peer_on_proposal(them);
    consensus_proceed(consensus);
    return true;
}

/* After its decision this means that it has all its wires, and so has had ours. */
static void on_goodbye(struct consensus_peer *them)
{
    wire_close(them->inward);
    them->inward = NULL;
    if (them->said != SAID_DECISION || !consensus_peer_counts(them))
        them->said = SAID_NOTHING;
}

static bool on_inward_frame(void *owner, enum frame_kind kind, struct reader *head,
                            size_t body_bytes)
{
    struct consensus_peer *them = owner;
    (void)body_bytes;
    switch (kind) {
    case FRAME_HEARTBEAT:
        wire_post(them->inward, FRAME_HEARTBEAT, NULL);
        return true;
    case FRAME_REACH:
        return them->said == SAID_ENOUGH || consensus_on_reports(them, head);
    case FRAME_PROPOSAL:
    case FRAME_DECISION:
        return on_proposal(them, kind, head);
    case FRAME_BYE:
        on_goodbye(them);
        return true;
    case FRAME_FAIL: /* the wire is lost next */
        if (them->said != SAID_ENOUGH)
            on_failure(them, head);
        return true;
    default:
        return false;
    }
}

bool consensus_make_peers(struct consensus *consensus)
{
    int size = consensus->cstate->size;
    if (consensus->peers)
        return true;
    consensus->peers = calloc((size_t)size, sizeof *consensus->peers);
    consensus->is_sparse = size > consensus->net->mesh_ranks;
    return consensus->peers != NULL;
}

struct consensus_peer *consensus_peer_open(struct consensus *consensus, int rank)
{
    struct consensus_peer *them = &consensus->peers[rank];
    them->consensus = consensus;
    them->rank = rank;
    rank_set_add(&consensus->contacts, rank);
    return them;
}

static void on_admitted(struct endpoint *endpoint, struct wire *wire, int rank, const char *note,
                        enum refusal refusal)
{
    static const struct wire_handler handler = {
        .frame = on_inward_frame, .lost = on_inward_lost, .troubled = on_inward_trouble};

    (void)refusal;
    struct consensus *consensus = endpoint->owner;
    const struct comm_state *cstate = consensus->cstate;
    uint64_t session = strtoull(note, NULL, 10);
    /* A call that was abandoned can still arrive, and even after the next. */
    if (!cstate->members || rank < 0 || rank >= cstate->size || rank == cstate->rank ||
        !consensus_make_peers(consensus) || session < consensus->peers[rank].session) {
        wire_close(wire);
        return;
    }
    struct consensus_peer *them = consensus_peer_open(consensus, rank);
    if (them->inward)
        wire_close(them->inward);
    if (them->said == SAID_DECISION)
        consensus_peer_lose(them, "began again");
    them->inward = wire;
    them->session = session;
    them->said = SAID_NOTHING;
    them->reported = false;
    wire_hand_over(wire, &handler, them);
    if (consensus->is_sparse && consensus->state == CONSENSUS_RUNNING) /* it has forgotten them */
        consensus_peer_send_reports(them);
    consensus_proceed(consensus);
    if (rank_set_has(&consensus->shut_out, rank) ||
        (consensus_is_running(consensus) && consensus_peer_is_out(them)))
        consensus_peer_send_away(them);
    if (consensus->superseded)
        turn_back(them);
}

static void on_trouble(struct endpoint *endpoint, const struct error *error)
{
    struct consensus *consensus = endpoint->owner;
    if (consensus_is_running(consensus))
        consensus_fail(consensus, error);
}

gyre_status consensus_open(struct consensus *consensus, const struct endpoint *beside,
                           struct error *error)
{
    struct net *net = consensus->net;
    consensus->endpoint =
        (struct endpoint){.credentials = credentials_for_consensus(&beside->credentials),
                          .admit = on_admitted,
                          .trouble = on_trouble,
                          .owner = consensus};
    return endpoint_open(&consensus->endpoint, net, net->tcp, &beside->address, error);
}

void consensus_close(struct consensus *consensus)
{
    endpoint_close(&consensus->endpoint);
    for_each_peer (them, consensus)
        close_inward(them, NULL);
    consensus->contacts = (struct rank_set){0};
    free(consensus->peers);
    consensus->peers = NULL;
}

/* ---- Our wires to them ---- */

static void on_outward_lost(void *owner, const char *reason)
{
    struct consensus_peer *them = owner;
    them->outward = NULL;
    consensus_peer_on_wire_failure(them, reason);
    consensus_proceed(them->consensus);
}

static bool on_outward_frame(void *owner, enum frame_kind kind, struct reader *head,
                             size_t body_bytes)
{
    (void)body_bytes;
    if (kind == FRAME_FAIL)
        on_failure(owner, head);
    return kind == FRAME_HEARTBEAT || kind == FRAME_BYE || kind == FRAME_FAIL;
}

static void on_no_answer(struct consensus_peer *them, const struct error *error)
{
    if (them->dial.troubled)
        them->consensus->trouble = *error;
    else
        consensus_peer_on_wire_failure(them, error->text);
}

static void on_answer(struct dial *dial, struct wire *wire, const struct error *error)
{
    static const struct wire_handler handler = {
        .frame = on_outward_frame, .lost = on_outward_lost, .troubled = on_own_trouble};

    struct consensus_peer *them = container_of(dial, struct consensus_peer, dial);
    them->outward = wire;
    them->blamed = false;
    if (wire) {
        them->failed = them->is_dead = false;
        them->quiet_ticks = 0;
        wire_hand_over(wire, &handler, them);
    } else {
        on_no_answer(them, error);
    }
    if (them->consensus->state == CONSENSUS_RUNNING)
        consensus_peer_send_reports(them);
    if (consensus_is_running(them->consensus))
        consensus_peer_send(them);
    consensus_proceed(them->consensus);
}

void consensus_peer_call(struct consensus_peer *them)
{
    struct consensus *consensus = them->consensus;
    const struct comm_state *cstate = consensus->cstate;
    const struct member *member = &cstate->members[them->rank];
    struct credentials credentials = consensus->endpoint.credentials;
    memcpy(credentials.endpoint, member->endpoint, ENDPOINT_NAME_BYTES);
    them->dial = (struct dial){.credentials = credentials_for_consensus(&credentials),
                               .rank = cstate->rank,
                               .note = consensus->note,
                               .liveness = consensus->liveness,
                               .done = on_answer};
    struct error error;
    if (dial_start(&them->dial, cstate->loop, consensus->net->tcp, &member->address, NEVER,
                   &error) != GYRE_OK)
        on_no_answer(them, &error);
}
