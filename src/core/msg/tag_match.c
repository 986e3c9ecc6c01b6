/* Tag matching: opening and closing it, comparing descriptors, and routing its frames. */
#include "core/msg/peer.h"
#include "core/plan/tuning.h"

#include <stdlib.h>

gyre_status matcher_init(struct matcher *matcher, struct comm_state *cstate, struct error *error)
{
    *matcher = (struct matcher){.cstate = cstate};
    list_init(&matcher->orphans);
    list_init(&matcher->rndv_gets);
    matcher->peers = calloc((size_t)cstate->size, sizeof *matcher->peers);
    return matcher->peers ? GYRE_OK : error_no_memory(error);
}

void matcher_open_peer(struct matcher *matcher, int rank)
{
    struct msg_peer *peer = &matcher->peers[rank];
    list_init(&peer->leaving);
    list_init(&peer->awaiting_window);
    for (int msg_class = 0; msg_class < MSG_CLASS_COUNT; msg_class++) {
        peer->out[msg_class].credit = peer->in[msg_class].credit = CREDIT_WINDOW;
        list_init(&peer->out[msg_class].waiting);
    }
}

void matcher_free(struct matcher *matcher)
{
    if (!matcher->peers)
        return;
    for_each_contact (rank, matcher->cstate)
        free(matcher->peers[rank].keeping);
    for (struct envelope *envelope;
         (envelope = tree_take(&matcher->unexpected, struct envelope, index));)
        free(envelope);
    free(matcher->peers);
    matcher->peers = NULL;
}

static bool agrees(struct matcher *matcher, int peer)
{
    const struct op_desc *ours = &matcher->current, *theirs = &matcher->peers[peer].at;
    if (theirs->sequence != ours->sequence || op_desc_matches(ours, theirs))
        return true;
    comm_state_fail_mismatch(matcher->cstate, ours, peer, theirs);
    return false;
}

bool matcher_enter(struct matcher *matcher, const struct op_desc *desc)
{
    matcher->current = *desc;
    for_each_contact (peer, matcher->cstate) {
        if (!agrees(matcher, peer))
            return false;
    }
    return true;
}

void matcher_send_desc(struct matcher *matcher, int peer)
{
    HEAD_WRITER(head);
    write_u8(&head, MSG_CLASS_COLLECTIVES);
    write_bytes(&head, &matcher->current, sizeof matcher->current);
    conn_post(matcher->cstate, peer, FRAME_OP_DESC, &head);
}

void matcher_start_stall_query(struct matcher *matcher)
{
    const struct comm_state *cstate = matcher->cstate;
    if (cstate->is_sparse)
        laggard_ask(&matcher->laggard, cstate, matcher->current.sequence);
    for_each_contact (peer, cstate) {
        matcher->peers[peer].answered = false;
        if (peer != cstate->rank)
            conn_post(cstate, peer, FRAME_STALL_QUERY, NULL);
    }
}

bool matcher_stall_query_is_complete(const struct matcher *matcher)
{
    const struct comm_state *cstate = matcher->cstate;
    for_each_contact (peer, cstate) {
        if (peer != cstate->rank && conn_state(cstate, peer) == CONN_UP &&
            !matcher->peers[peer].answered)
            return false;
    }
    return true;
}

bool matcher_has_entered(const struct matcher *matcher, int peer, uint64_t sequence)
{
    if (conn_state(matcher->cstate, peer) < CONN_UP)
        return laggard_before(&matcher->laggard, sequence) != peer;
    return matcher->peers[peer].at.sequence >= sequence;
}

int matcher_missing_rank(const struct matcher *matcher, bool *certain)
{
    int silent = laggard_before(&matcher->laggard, matcher->current.sequence);
    *certain = silent != NO_PEER;
    if (*certain)
        return silent;
    for_each_contact (peer, matcher->cstate) {
        const struct msg_peer *them = &matcher->peers[peer];
        if (peer == matcher->cstate->rank || them->departed ||
            matcher_has_entered(matcher, peer, matcher->current.sequence))
            continue;
        if (them->answered) {
            *certain = true;
            return peer;
        }
        silent = silent == NO_PEER ? peer : silent;
    }
    *certain = silent == NO_PEER && !matcher->cstate->is_sparse;
    return silent;
}

static bool on_frame_with_desc(struct matcher *matcher, int peer, enum frame_kind kind,
                               struct reader *head, size_t body_bytes)
{
    enum msg_class msg_class = read_u8(head);
    if (msg_class == MSG_CLASS_COLLECTIVES)
        read_bytes(head, &matcher->peers[peer].at, sizeof(struct op_desc));
    if (head->broken || msg_class >= MSG_CLASS_COUNT)
        return false;
    matcher->peers[peer].answered |= kind == FRAME_OP_DESC;
    if (!agrees(matcher, peer) || kind == FRAME_OP_DESC)
        return true;
    return recv_on_envelope(matcher, peer, msg_class, kind == FRAME_RTS, head, body_bytes);
}

bool matcher_on_frame(struct matcher *matcher, int peer, enum frame_kind kind, struct reader *head,
                      size_t body_bytes)
{
    matcher_note_news(matcher);
    switch (kind) {
    case FRAME_OP_DESC:
    case FRAME_MESSAGE:
    case FRAME_RTS:
        return on_frame_with_desc(matcher, peer, kind, head, body_bytes);
    case FRAME_STALL_QUERY:
        matcher_send_desc(matcher, peer);
        return true;
    case FRAME_LAGGARD:
        return laggard_on_frame(&matcher->laggard, matcher->cstate, matcher->current.sequence,
                                head);
    case FRAME_PIECE:
        return recv_on_piece(matcher, peer, head, body_bytes);
    case FRAME_CTS:
        return send_on_cts(matcher, peer, head);
    case FRAME_CREDIT:
        return send_on_credit(matcher, peer, head);
    default:
        return false;
    }
}

/* A collective with a rank that has left is the collective queue's business. */
static void orphan_if_message(struct msg *msg)
{
    if (msg->msg_class != MSG_CLASS_MESSAGES)
        return;
    msg_unlink(msg);
    list_append(&msg->matcher->orphans, &msg->node);
}

static void orphan_listed(struct list *msgs)
{
    list_for_each (msg, msgs, struct msg, node)
        orphan_if_message(msg);
}

static void orphan_indexed(struct tree *msgs)
{
    for (struct tree_node *node = tree_first(msgs), *next; node; node = next) {
        next = tree_next(node);
        orphan_if_message(container_of(node, struct msg, index));
    }
}

bool matcher_poll(struct matcher *matcher)
{
    if (list_empty(&matcher->orphans) || comm_state_has_failed(matcher->cstate))
        return rndv_get_poll(matcher);
    for (int i = 0; i < LOOP_BATCH && !list_empty(&matcher->orphans); i++)
        msg_orphan(list_take(&matcher->orphans, struct msg, node));
    return true;
}

bool matcher_has_work(const struct matcher *matcher)
{
    return !list_empty(&matcher->orphans) || !list_empty(&matcher->rndv_gets);
}

bool matcher_lacks_credit(const struct matcher *matcher, const struct msg *msg)
{
    return msg->bytes <= EAGER_BYTES && ENVELOPE_COST + msg->bytes + CREDIT_RESERVE >
                                            matcher->peers[msg->peer].out[msg->msg_class].credit;
}

/* Had it done its part in the collective, it would have connected. */
static void fail_for_unreached(struct matcher *matcher, int peer)
{
    struct error cause;
    comm_state_explain_departure(matcher->cstate, &matcher->current, peer, &cause);
    comm_state_fail(matcher->cstate, &cause);
}

void matcher_require(struct matcher *matcher, const struct msg *msg)
{
    if (msg->peer != NO_PEER && conn_require(matcher->cstate, msg->peer) == CONN_CLOSED &&
        matcher->peers[msg->peer].is_unreached && msg->msg_class == MSG_CLASS_COLLECTIVES)
        fail_for_unreached(matcher, msg->peer);
}

void matcher_on_unreached(struct matcher *matcher, int peer)
{
    struct msg_peer *them = &matcher->peers[peer];
    them->is_unreached = true;
    if (!list_empty(&them->out[MSG_CLASS_COLLECTIVES].waiting) ||
        !tree_empty(&them->in[MSG_CLASS_COLLECTIVES].posted))
        fail_for_unreached(matcher, peer);
    matcher_on_closed(matcher, peer);
}

void matcher_on_closed(struct matcher *matcher, int peer)
{
    struct msg_peer *them = &matcher->peers[peer];
    if (comm_state_has_failed(matcher->cstate))
        return;
    them->departed = true;
    /* A peer can read a message, finish and leave before we hear that the message has gone. */
    list_for_each (msg, &them->leaving, struct msg, node) {
        if ((msg->uses_window ? msg->transfer.posted : msg->moved) == msg->bytes)
            msg_finish(msg);
    }
    orphan_listed(&them->leaving);
    orphan_indexed(&them->awaiting_cts);
    orphan_listed(&them->out[MSG_CLASS_MESSAGES].waiting);
    orphan_indexed(&them->awaiting_data);
    orphan_indexed(&them->in[MSG_CLASS_MESSAGES].posted);
    /* Its RTS frames stay, each to end one receive, so that no later message takes their place. */
    if (++matcher->departed == matcher->cstate->size - 1)
        orphan_indexed(&matcher->from_anybody);
}
