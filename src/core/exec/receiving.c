/* The mailbox's receiving half. */
#include "core/exec/correspondent.h"
#include "core/plan/tuning.h"

#include <stdlib.h>
#include <string.h>

static size_t cost_of(const struct letter *letter)
{
    return LETTER_COST + (letter->is_offer ? 0 : letter->length);
}

/* Letters that nobody receives can leave less than a batch in circulation. */
static void return_credit(struct mailbox *mailbox, int peer, enum channel channel)
{
    struct wire *wire = mailbox->team->wires[peer];
    __auto_type in = &mailbox->peers[peer].in[channel];
    if (in->owed < (in->credit < LETTER_COST ? 1 : CREDIT_BATCH) || !wire)
        return;
    HEAD_WRITER(head);
    write_u8(&head, (uint8_t)channel);
    write_u32(&head, (uint32_t)in->owed);
    wire_post(wire, FRAME_CREDIT, &head);
    in->credit += in->owed;
    in->owed = 0;
}

/* Asks for whatever has not been pulled. */
void receiving_accept(struct transfer *transfer)
{
    struct correspondent *peer = &transfer->mailbox->peers[transfer->peer];
    struct wire *wire = transfer->mailbox->team->wires[transfer->peer];
    transfer_index(&peer->accepted, transfer, transfer->id);
    HEAD_WRITER(head);
    write_u64(&head, transfer->id);
    write_u64(&head, transfer->bytes - transfer->moved);
    if (wire)
        wire_post(wire, FRAME_ACCEPT, &head);
    else if (peer->departed && transfer->channel == CHANNEL_MESSAGES)
        transfer_orphan(transfer);
}

/* Binds a receive to a letter, and leaves in `bytes` how much is to come. */
static void match(struct transfer *transfer, const struct letter *letter)
{
    struct mailbox *mailbox = transfer->mailbox;
    int peer = letter->peer;
    transfer_unlink(transfer);
    transfer->matched = true;
    transfer->peer = peer;
    transfer->length = letter->length;
    transfer->scale = letter->scale;
    transfer->bytes = least(transfer->bytes, letter->length);
    transfer->id = letter->id;
    transfer->source = letter->source;
    mailbox->peers[peer].in[letter->channel].owed += cost_of(letter);
    return_credit(mailbox, peer, letter->channel);
    if (!letter->is_offer)
        transfer_index(&mailbox->peers[peer].accepted, transfer, transfer->id);
    else if (letter->source.serial && transfer->bytes > 0)
        list_append(&mailbox->pulling, &transfer->node);
    else
        receiving_accept(transfer);
}

static void deliver_kept(struct transfer *transfer, struct letter *letter)
{
    tree_remove(&letter->index);
    match(transfer, letter);
    if (!letter->is_offer) {
        if (transfer->bytes > 0)
            memcpy(transfer->buffer, letter->body, transfer->bytes);
        transfer_finish(transfer);
    }
    free(letter);
}

/* The second half of an early letter's key. */
static uint64_t origin(enum channel channel, int peer)
{
    return (uint64_t)channel << 32 | (uint32_t)peer;
}

/* The oldest letter for the receive from the first rank, from `peer` on, that has sent any. */
static struct letter *find_early_from(const struct transfer *transfer, int peer)
{
    struct letter *letter = tree_item(
        tree_lower_bound(&transfer->mailbox->early, transfer->tag, origin(transfer->channel, peer)),
        struct letter, index);
    return letter && letter->tag == transfer->tag && letter->channel == transfer->channel ? letter
                                                                                          : NULL;
}

static struct letter *find_early(const struct transfer *transfer)
{
    bool anybody = transfer->peer == NO_PEER;
    struct letter *oldest = find_early_from(transfer, anybody ? 0 : transfer->peer);
    if (!anybody)
        return oldest && oldest->peer == transfer->peer ? oldest : NULL;
    for (struct letter *other = oldest; other; other = find_early_from(transfer, other->peer + 1))
        oldest = other->turn < oldest->turn ? other : oldest;
    return oldest;
}

void mailbox_receive(struct mailbox *mailbox, struct transfer *transfer)
{
    int size = mailbox->team->size;
    bool anybody = transfer->peer == NO_PEER;
    transfer->mailbox = mailbox;
    struct letter *letter = find_early(transfer);
    if (letter) {
        deliver_kept(transfer, letter);
        return;
    }
    transfer->id = ++mailbox->turns;
    transfer_index(anybody ? &mailbox->from_anybody
                           : &mailbox->peers[transfer->peer].in[transfer->channel].posted,
                   transfer, transfer->tag);
    bool hopeless = anybody ? size > 1 && mailbox->departed == size - 1
                            : mailbox->peers[transfer->peer].departed;
    if (hopeless && transfer->channel == CHANNEL_MESSAGES)
        transfer_orphan(transfer);
}

bool mailbox_withdraw(struct transfer *transfer)
{
    if (!transfer->matched)
        transfer_unlink(transfer);
    return !transfer->matched;
}

/* The receive that was posted first, of those that would take the letter. */
static struct transfer *find_posted(const struct mailbox *mailbox, const struct letter *letter)
{
    struct transfer *named =
        transfer_find(&mailbox->peers[letter->peer].in[letter->channel].posted, letter->tag);
    struct transfer *open = letter->channel == CHANNEL_MESSAGES
                                ? transfer_find(&mailbox->from_anybody, letter->tag)
                                : NULL;
    return open && (!named || open->id < named->id) ? open : named;
}

static void fill(struct mailbox *mailbox, struct transfer *transfer, size_t bytes)
{
    struct correspondent *peer = &mailbox->peers[transfer->peer];
    peer->filling = transfer;
    peer->coming = bytes;
    wire_expect_body(mailbox->team->wires[transfer->peer],
                     bytes > 0 ? transfer->buffer + transfer->moved : NULL, bytes);
}

static void keep(struct mailbox *mailbox, int peer, const struct letter *letter, size_t body_bytes)
{
    struct letter *kept = malloc(sizeof *kept + body_bytes);
    if (!kept) {
        team_blame_self(mailbox->team, GYRE_ERR_NO_MEMORY, "ran out of memory");
        return;
    }
    *kept = *letter;
    mailbox->peers[peer].keeping = kept;
    wire_expect_body(mailbox->team->wires[peer], kept->body, body_bytes);
}

bool receiving_on_letter(struct mailbox *mailbox, int peer, enum channel channel, bool is_offer,
                         struct reader *head, size_t body_bytes)
{
    struct correspondent *them = &mailbox->peers[peer];
    struct letter letter = {.peer = (uint16_t)peer,
                            .channel = (uint16_t)channel,
                            .is_offer = is_offer,
                            .tag = read_u64(head)};
    letter.length = is_offer ? read_u64(head) : body_bytes;
    letter.turn = ++mailbox->turns;
    letter.scale = them->at.scale;
    if (is_offer) {
        letter.id = read_u64(head);
        letter.source.serial = read_u64(head);
        letter.source.place = read_u64(head);
    }
    if (head->broken || body_bytes > (is_offer ? 0 : EAGER_BYTES) ||
        cost_of(&letter) > them->in[channel].credit)
        return false;
    them->in[channel].credit -= cost_of(&letter);

    struct transfer *transfer = find_posted(mailbox, &letter);
    if (!transfer) {
        return_credit(mailbox, peer, channel);
        keep(mailbox, peer, &letter, body_bytes);
        return true;
    }
    match(transfer, &letter);
    if (!is_offer)
        fill(mailbox, transfer, transfer->bytes);
    return true;
}

bool receiving_on_piece(struct mailbox *mailbox, int peer, struct reader *head, size_t body_bytes)
{
    struct transfer *transfer = transfer_find(&mailbox->peers[peer].accepted, read_u64(head));
    if (head->broken || !transfer || body_bytes > transfer->bytes - transfer->moved)
        return false;
    fill(mailbox, transfer, body_bytes);
    return true;
}

void mailbox_on_body(struct mailbox *mailbox, int peer)
{
    struct correspondent *them = &mailbox->peers[peer];
    struct letter *letter = them->keeping;
    struct transfer *transfer = letter ? find_posted(mailbox, letter) : them->filling;
    them->keeping = NULL;
    them->filling = NULL;

    if (letter && transfer) { /* posted while the body was coming */
        deliver_kept(transfer, letter);
    } else if (letter) {
        tree_insert(&mailbox->early, &letter->index, letter->tag, origin(letter->channel, peer));
    } else {
        transfer->moved += them->coming;
        if (transfer->moved == transfer->bytes)
            transfer_finish(transfer);
    }
}
