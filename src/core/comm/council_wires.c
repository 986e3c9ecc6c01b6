/* The council's wires: two for each pair, as either rank may be the first to sit. */
#include "core/comm/councillor.h"

#include <stdlib.h>

static struct pass pass_to_council(const struct pass *to_communicator)
{
    struct pass pass = *to_communicator;
    pass.door[0] ^= 1;
    return pass;
}

/* ---- Speaking ---- */

void councillor_tell(const struct councillor *them)
{
    const struct council *council = them->council;
    if (!them->outward)
        return;
    HEAD_WRITER(head);
    write_bytes(&head, council->motion.out.bits, council_set_bytes(council));
    write_u8(&head, council->motion.held);
    write_u8(&head, council->connected);
    write_u64(&head, council->motion.nonce);
    write_u64(&head, council->motion.successes[GYRE_HOST]);
    write_u64(&head, council->motion.successes[GYRE_GPU]);
    wire_post(them->outward, council->state == COUNCIL_DELIBERATING ? FRAME_MOTION : FRAME_DECISION,
              &head);
}

void councillor_tell_reach(const struct councillor *them)
{
    _Static_assert(sizeof(struct reach_map) <= FRAME_HEAD_LIMIT, "one frame holds it");
    if (!them->outward)
        return;
    HEAD_WRITER(head);
    write_bytes(&head, them->council->reach.bits, council_reach_bytes(them->council));
    wire_post(them->outward, FRAME_REACH, &head);
}

static void close_outward(struct councillor *them, const struct error *error)
{
    dial_cancel(&them->dial, error);
    if (them->outward)
        wire_part(them->outward, error);
    them->outward = NULL;
}

static void close_inward(struct councillor *them, const struct error *error)
{
    if (them->inward)
        wire_part(them->inward, error);
    them->inward = NULL;
    them->said = SAID_NOTHING;
    them->reported = false;
}

/* Says so, lest it take our going for a death, and count us out before the others. */
void councillor_send_away(struct councillor *them)
{
    if (!dial_is_out(&them->dial) && !them->outward && !them->inward)
        return;
    const struct team *team = them->council->team;
    struct error error;
    error_blame(&error, GYRE_ERR_EXCLUDED, them->rank, "%s shrinks \"%s\" without %s%s",
                team_who(team, team->rank).text, team->name, team_number(team, them->rank).text,
                them->reported && them->reports_cut ? ", which has a link that is cut" : "");
    close_outward(them, &error);
    if (team_has_failed(team)) /* else the wire may be for the communicator's next shrink */
        close_inward(them, &error);
}

/* Not an exclusion: it may only be a little behind, and then follows. */
static void turn_back(struct councillor *them)
{
    struct error error;
    error_set(&error, GYRE_ERR_PEER_LOST, "the shrinking has gone on to another round");
    close_inward(them, &error);
}

void council_supersede(struct council *council)
{
    council->superseded = true;
    for_each_seat (them, council) {
        if (them->said != SAID_ENOUGH)
            turn_back(them);
    }
}

/* A rank that gives up closes both wires, as its own may not have got through yet. */
void councillor_take_leave(struct councillor *them, const struct error *error)
{
    close_outward(them, error);
    if (councillor_is_out(them))
        return;
    if (error)
        close_inward(them, error);
    else if (them->council->state != COUNCIL_DELIBERATING)
        them->said = them->inward ? SAID_ENOUGH : SAID_NOTHING;
    /* A report serves the next sitting only while its rank keeps it up to date. */
    them->reported &= them->said == SAID_MOTION;
}

/* ---- Hearing, on either wire ---- */

static void on_failure(struct councillor *them, struct reader *head)
{
    struct council *council = them->council;
    struct error error;
    read_error(head, &error, false);
    if (!councillor_counts(them))
        return;
    if (error.status == GYRE_ERR_EXCLUDED) {
        council_fail(council, &error);
        return;
    }
    /* It counts the ranks as we do, and may know more than that it is going. */
    if (them->said == SAID_DECISION && council->loss.status == GYRE_OK && error.peer != NO_PEER)
        council->loss = error;
    councillor_lose(them, "gave up");
}

/* It may come inside any wire_post. */
static void on_own_trouble(void *owner, int code)
{
    struct councillor *them = owner;
    struct council *council = them->council;
    if (council->trouble.status == GYRE_OK)
        error_system(&council->trouble, code, "cannot use its connection to %s",
                     team_number(council->team, them->rank).text);
    if (council_is_sitting(council))
        council_hurry(council);
}

/* ---- Their wires to us ---- */

/* Unless we sit, and so give up and say why, the other may call again. */
static void on_inward_trouble(void *owner, int code)
{
    struct councillor *them = owner;
    on_own_trouble(them, code);
    if (councillor_counts(them))
        return;
    wire_close(them->inward);
    them->inward = NULL;
    close_inward(them, NULL);
}

static void on_inward_lost(void *owner, const char *reason)
{
    struct councillor *them = owner;
    bool had_spoken = them->said == SAID_MOTION || them->said == SAID_DECISION;
    them->inward = NULL;
    close_inward(them, NULL);
    /* Before the decision it calls again if it lives, and our own wire tells if it does not. */
    if (had_spoken && them->council->state != COUNCIL_DELIBERATING)
        councillor_lose(them, reason);
    council_proceed(them->council);
}

static bool on_motion(struct councillor *them, enum frame_kind kind, struct reader *head)
{
    struct council *council = them->council;
    struct motion motion = {0};
    read_bytes(head, motion.out.bits, council_set_bytes(council));
    motion.held = read_u8(head) != 0;
    bool connected = read_u8(head) != 0;
    motion.nonce = read_u64(head);
    motion.successes[GYRE_HOST] = read_u64(head);
    motion.successes[GYRE_GPU] = read_u64(head);
    if (head->broken || rank_set_has(&motion.out, them->rank) ||
        rank_set_has(&motion.out, council->team->rank))
        return false;
    if (them->said == SAID_ENOUGH)
        return true;
    them->motion = motion;
    them->connected = connected;
    them->reported |= kind == FRAME_MOTION; /* its reach came first */
    them->said = kind == FRAME_MOTION ? SAID_MOTION : SAID_DECISION;
    councillor_on_motion(them);
    council_proceed(council);
    return true;
}

static bool on_reach(struct councillor *them, struct reader *head)
{
    struct council *council = them->council;
    struct reach_map reach = {0};
    read_bytes(head, reach.bits, council_reach_bytes(council));
    if (head->broken)
        return false;
    them->reported = true;
    them->reports_cut = council_take_reach(council, &them->reach, &reach);
    council_proceed(council);
    return true;
}

/* After its decision this means that it has all its wires, and so has had ours. */
static void on_goodbye(struct councillor *them)
{
    wire_close(them->inward);
    them->inward = NULL;
    if (them->said != SAID_DECISION || !councillor_counts(them))
        them->said = SAID_NOTHING;
}

static bool on_inward_frame(void *owner, enum frame_kind kind, struct reader *head,
                            size_t body_bytes)
{
    struct councillor *them = owner;
    (void)body_bytes;
    switch (kind) {
    case FRAME_HEARTBEAT:
        wire_post(them->inward, FRAME_HEARTBEAT, NULL);
        return true;
    case FRAME_REACH:
        return them->said == SAID_ENOUGH || on_reach(them, head);
    case FRAME_MOTION:
    case FRAME_DECISION:
        return on_motion(them, kind, head);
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

bool council_take_seats(struct council *council)
{
    int size = council->team->size;
    if (council->seats)
        return true;
    council->seats = calloc((size_t)size, sizeof *council->seats);
    for (int rank = 0; council->seats && rank < size; rank++)
        council->seats[rank] = (struct councillor){.council = council, .rank = rank};
    return council->seats != NULL;
}

static void on_admitted(struct door *door, struct wire *wire, int rank, const char *note)
{
    static const struct wire_handler handler = {.frame = on_inward_frame, .lost = on_inward_lost};

    struct council *council = door->owner;
    const struct team *team = council->team;
    uint64_t sitting = strtoull(note, NULL, 10);
    /* A call that was abandoned can still arrive, and even after the next. */
    if (!team->members || rank < 0 || rank >= team->size || rank == team->rank ||
        !council_take_seats(council) || sitting < council->seats[rank].sitting) {
        wire_close(wire);
        return;
    }
    struct councillor *them = &council->seats[rank];
    if (them->inward)
        wire_close(them->inward);
    if (them->said == SAID_DECISION)
        councillor_lose(them, "began again");
    them->inward = wire;
    them->sitting = sitting;
    them->said = SAID_NOTHING;
    them->reported = false;
    wire_hand_over(wire, &handler, them);
    wire_on_trouble(wire, on_inward_trouble);
    council_proceed(council);
    if (rank_set_has(&council->shunned, rank) ||
        (council_is_sitting(council) && councillor_is_out(them)))
        councillor_send_away(them);
    if (council->superseded)
        turn_back(them);
}

static void on_trouble(struct door *door, const struct error *error)
{
    struct council *council = door->owner;
    if (council_is_sitting(council))
        council_fail(council, error);
}

gyre_status council_open(struct council *council, const struct door *beside, struct error *error)
{
    struct net *net = council->net;
    council->door = (struct door){.pass = pass_to_council(&beside->pass),
                                  .admit = on_admitted,
                                  .trouble = on_trouble,
                                  .owner = council};
    return door_open(&council->door, net, net->tcp, &beside->address, error);
}

void council_close(struct council *council)
{
    door_close(&council->door);
    for (int rank = 0; council->seats && rank < council->team->size; rank++)
        close_inward(&council->seats[rank], NULL);
    free(council->seats);
    council->seats = NULL;
}

/* ---- Our wires to them ---- */

static void on_outward_lost(void *owner, const char *reason)
{
    struct councillor *them = owner;
    them->outward = NULL;
    councillor_on_wire_failure(them, reason);
    council_proceed(them->council);
}

static bool on_outward_frame(void *owner, enum frame_kind kind, struct reader *head,
                             size_t body_bytes)
{
    (void)body_bytes;
    if (kind == FRAME_FAIL)
        on_failure(owner, head);
    return kind == FRAME_HEARTBEAT || kind == FRAME_BYE || kind == FRAME_FAIL;
}

static void on_no_answer(struct councillor *them, const struct error *error)
{
    if (them->dial.troubled)
        them->council->trouble = *error;
    else
        councillor_on_wire_failure(them, error->text);
}

static void on_answer(struct dial *dial, struct wire *wire, const struct error *error)
{
    static const struct wire_handler handler = {.frame = on_outward_frame, .lost = on_outward_lost};

    struct councillor *them = container_of(dial, struct councillor, dial);
    them->outward = wire;
    them->blamed = false;
    if (wire) {
        them->failed = them->is_dead = false;
        them->quiet_ticks = 0;
        wire_hand_over(wire, &handler, them);
        wire_on_trouble(wire, on_own_trouble);
    } else {
        on_no_answer(them, error);
    }
    if (them->council->state == COUNCIL_DELIBERATING)
        councillor_tell_reach(them);
    if (council_is_sitting(them->council))
        councillor_tell(them);
    council_proceed(them->council);
}

void councillor_call(struct councillor *them)
{
    struct council *council = them->council;
    const struct team *team = council->team;
    const struct member *member = &team->members[them->rank];
    struct pass pass = council->door.pass;
    memcpy(pass.door, member->door, DOOR_NAME_BYTES);
    them->dial = (struct dial){.pass = pass_to_council(&pass),
                               .rank = team->rank,
                               .note = council->note,
                               .liveness = council->liveness,
                               .done = on_answer};
    struct error error;
    if (dial_start(&them->dial, team->loop, council->net->tcp, &member->address, NEVER, &error) !=
        GYRE_OK)
        on_no_answer(them, &error);
}
