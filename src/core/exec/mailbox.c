/* The mailbox's life, its comparison of records, and the sorting of frames. */
#include "core/exec/correspondent.h"

#include <stdlib.h>

gyre_status mailbox_init(struct mailbox *mailbox, struct team *team, struct error *error)
{
    *mailbox = (struct mailbox){.team = team};
    list_init(&mailbox->orphans);
    list_init(&mailbox->pulling);
    mailbox->peers = calloc((size_t)team->size, sizeof *mailbox->peers);
    if (!mailbox->peers)
        return error_no_memory(error);
    for (int rank = 0; rank < team->size; rank++) {
        struct correspondent *peer = &mailbox->peers[rank];
        list_init(&peer->leaving);
        for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
            peer->out[channel].credit = peer->in[channel].credit = CREDIT_WINDOW;
            list_init(&peer->out[channel].waiting);
        }
    }
    return GYRE_OK;
}

void mailbox_free(struct mailbox *mailbox)
{
    for (int rank = 0; mailbox->peers && rank < mailbox->team->size; rank++)
        free(mailbox->peers[rank].keeping);
    for (struct letter *letter; (letter = tree_take(&mailbox->early, struct letter, index));)
        free(letter);
    free(mailbox->peers);
    mailbox->peers = NULL;
}

static bool agrees(struct mailbox *mailbox, int peer)
{
    const struct record *ours = &mailbox->current, *theirs = &mailbox->peers[peer].at;
    if (theirs->sequence != ours->sequence || record_matches(ours, theirs))
        return true;
    team_fail_mismatch(mailbox->team, ours, peer, theirs);
    return false;
}

bool mailbox_enter(struct mailbox *mailbox, const struct record *record)
{
    mailbox->current = *record;
    for (int peer = 0; peer < mailbox->team->size; peer++) {
        if (!agrees(mailbox, peer))
            return false;
    }
    return true;
}

void mailbox_show_record(struct mailbox *mailbox, int peer)
{
    HEAD_WRITER(head);
    write_u8(&head, CHANNEL_COLLECTIVES);
    write_record(&head, &mailbox->current);
    if (mailbox->team->wires[peer])
        wire_post(mailbox->team->wires[peer], FRAME_RECORD, &head);
}

void mailbox_call_roll(struct mailbox *mailbox)
{
    const struct team *team = mailbox->team;
    for (int peer = 0; peer < team->size; peer++) {
        mailbox->peers[peer].answered = false;
        if (peer != team->rank && team->wires[peer])
            wire_post(team->wires[peer], FRAME_ROLL_CALL, NULL);
    }
}

bool mailbox_roll_is_complete(const struct mailbox *mailbox)
{
    const struct team *team = mailbox->team;
    for (int peer = 0; peer < team->size; peer++) {
        if (peer != team->rank && team->wires[peer] && !mailbox->peers[peer].answered)
            return false;
    }
    return true;
}

bool mailbox_has_entered(const struct mailbox *mailbox, int peer, uint64_t sequence)
{
    return mailbox->peers[peer].at.sequence >= sequence;
}

int mailbox_absentee(const struct mailbox *mailbox, bool *certain)
{
    int silent = NO_PEER;
    for (int peer = 0; peer < mailbox->team->size; peer++) {
        const struct correspondent *them = &mailbox->peers[peer];
        if (peer == mailbox->team->rank || them->departed ||
            mailbox_has_entered(mailbox, peer, mailbox->current.sequence))
            continue;
        if (them->answered) {
            *certain = true;
            return peer;
        }
        silent = silent == NO_PEER ? peer : silent;
    }
    *certain = silent == NO_PEER;
    return silent;
}

static bool on_recorded_frame(struct mailbox *mailbox, int peer, enum frame_kind kind,
                              struct reader *head, size_t body_bytes)
{
    enum channel channel = read_u8(head);
    if (channel == CHANNEL_COLLECTIVES)
        mailbox->peers[peer].at = read_record(head);
    if (head->broken || channel >= CHANNEL_COUNT)
        return false;
    mailbox->peers[peer].answered |= kind == FRAME_RECORD;
    if (!agrees(mailbox, peer) || kind == FRAME_RECORD)
        return true;
    return receiving_on_letter(mailbox, peer, channel, kind == FRAME_OFFER, head, body_bytes);
}

bool mailbox_on_frame(struct mailbox *mailbox, int peer, enum frame_kind kind, struct reader *head,
                      size_t body_bytes)
{
    loop_stay_awake(mailbox->team->loop);
    switch (kind) {
    case FRAME_RECORD:
    case FRAME_MESSAGE:
    case FRAME_OFFER:
        return on_recorded_frame(mailbox, peer, kind, head, body_bytes);
    case FRAME_ROLL_CALL:
        mailbox_show_record(mailbox, peer);
        return true;
    case FRAME_PIECE:
        return receiving_on_piece(mailbox, peer, head, body_bytes);
    case FRAME_ACCEPT:
        return sending_on_accept(mailbox, peer, head);
    case FRAME_CREDIT:
        return sending_on_credit(mailbox, peer, head);
    default:
        return false;
    }
}

/* A collective with a rank that has left is its lane's business. */
static void orphan_if_message(struct transfer *transfer)
{
    if (transfer->channel != CHANNEL_MESSAGES)
        return;
    transfer_unlink(transfer);
    list_append(&transfer->mailbox->orphans, &transfer->node);
}

static void orphan_listed(struct list *transfers)
{
    list_for_each (transfer, transfers, struct transfer, node)
        orphan_if_message(transfer);
}

static void orphan_indexed(struct tree *transfers)
{
    for (struct tree_node *node = tree_first(transfers), *next; node; node = next) {
        next = tree_next(node);
        orphan_if_message(container_of(node, struct transfer, index));
    }
}

bool mailbox_poll(struct mailbox *mailbox)
{
    if (list_empty(&mailbox->orphans) || team_has_failed(mailbox->team))
        return pulling_poll(mailbox);
    for (int i = 0; i < LOOP_BATCH && !list_empty(&mailbox->orphans); i++)
        transfer_orphan(list_take(&mailbox->orphans, struct transfer, node));
    return true;
}

void mailbox_on_closed(struct mailbox *mailbox, int peer)
{
    struct correspondent *them = &mailbox->peers[peer];
    if (team_has_failed(mailbox->team))
        return;
    them->departed = true;
    /* A peer can read a message, finish and leave before we hear that the message has gone. */
    list_for_each (transfer, &them->leaving, struct transfer, node) {
        if (transfer->moved == transfer->bytes)
            transfer_finish(transfer);
    }
    orphan_listed(&them->leaving);
    orphan_indexed(&them->offered);
    orphan_listed(&them->out[CHANNEL_MESSAGES].waiting);
    orphan_indexed(&them->accepted);
    orphan_indexed(&them->in[CHANNEL_MESSAGES].posted);
    /* Its offers stay, each to end one receive, so that no later message takes their place. */
    if (++mailbox->departed == mailbox->team->size - 1)
        orphan_indexed(&mailbox->from_anybody);
}
