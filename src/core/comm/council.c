/* Counting ranks out, and deciding. */
#include "core/comm/councillor.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>

void council_adjourn(struct council *council, const struct error *error)
{
    if (council->state == COUNCIL_IDLE)
        return;
    loop_timer_stop(&council->tick);
    loop_timer_stop(&council->blame_tick);
    if (council->seats) {
        for_each_seat (them, council)
            councillor_take_leave(them, error);
    }
    council->state = COUNCIL_IDLE;
}

/* A rank that finds no quorum is not counted out for that, as all may try again with a lower one.
 */
void council_fail(struct council *council, const struct error *error)
{
    if (error->status == GYRE_ERR_NO_QUORUM && council->state == COUNCIL_DELIBERATING)
        council_adjourn(council, NULL);
    else
        council->state = COUNCIL_OVER;
    council->handler->failed(council->owner, error);
}

/* ---- Counting out ---- */

static void count_out(struct councillor *them)
{
    rank_set_add(&them->council->motion.out, them->rank);
    them->council->moved = true;
    them->council->steady_ticks = 0;
}

void councillor_lose(struct councillor *them, const char *reason)
{
    struct council *council = them->council;
    if (!councillor_counts(them))
        return;
    struct phrase who = team_who(council->team, them->rank);
    log_write(LOG_INFO, "rank %d, shrinking \"%s\": %s %s", council->team->rank,
              council->team->name, who.text, reason);
    if (council->state == COUNCIL_DELIBERATING) {
        count_out(them);
        return;
    }
    them->lost = true;
    if (council->loss.status == GYRE_OK)
        error_blame(&council->loss, GYRE_ERR_PEER_LOST,
                    rank_without(&council->motion.out, them->rank),
                    "%s %s while \"%s\" was shrinking", who.text, reason, council->team->name);
}

/* Before the decision, the fault may be the link's or may pass, so the others are asked. */
void councillor_on_wire_failure(struct councillor *them, const char *reason)
{
    const struct council *council = them->council;
    if (council->state != COUNCIL_DELIBERATING) {
        councillor_lose(them, reason);
        return;
    }
    if (!them->failed && !councillor_is_out(them))
        log_write(LOG_INFO, "rank %d, shrinking \"%s\": %s %s", council->team->rank,
                  council->team->name, team_who(council->team, them->rank).text, reason);
    them->failed = true;
}

static bool is_accused(const struct councillor *them)
{
    for_each_seat (other, them->council) {
        if (other->said == SAID_MOTION && !other->discredited &&
            rank_set_has(&other->motion.out, them->rank))
            return true;
    }
    return false;
}

void councillor_on_motion(struct councillor *speaker)
{
    struct council *council = speaker->council;
    speaker->discredited = !council_is_sitting(council) && is_accused(speaker);
    if (speaker->said != SAID_MOTION || council->state != COUNCIL_DELIBERATING ||
        councillor_is_out(speaker))
        return;
    for_each_counted (them, council) {
        if (rank_set_has(&speaker->motion.out, them->rank))
            count_out(them);
    }
}

/* A rank that was counted out may take that for the other's death, so the first word prevails. */
static void catch_up(struct council *council)
{
    for_each_counted (them, council) {
        if (!them->discredited)
            councillor_on_motion(them);
    }
    for_each_counted (them, council) {
        if (them->discredited)
            councillor_on_motion(them);
    }
}

/* ---- Deciding ---- */

static void announce(struct council *council)
{
    council->moved = false;
    for_each_seat (them, council) {
        if (councillor_is_out(them))
            councillor_send_away(them);
        else
            councillor_tell(them);
    }
}

static void decide(struct council *council, const struct motion *decision)
{
    council->motion = *decision;
    council->state = COUNCIL_DECIDED;
    council->nonce = 0;
    council->shunned = decision->out;
    council->handler->decided(council->owner, decision);
    announce(council);
}

/* Only a decision that rests on a motion of our last sitting can. */
static bool keeps_unwanted(const struct council *council, const struct motion *decision)
{
    for (size_t i = 0; i < council_set_bytes(council); i++) {
        if (council->unwanted.bits[i] & ~decision->out.bits[i])
            return true;
    }
    return false;
}

/* A decision may take back ranks that we have counted out since. Our wires to them may be gone. */
static void adopt(struct council *council, const struct councillor *decider)
{
    const struct team *team = council->team;
    struct rank_set ours = council->motion.out;
    struct error error;
    if (keeps_unwanted(council, &decider->motion)) {
        error_blame(&error, GYRE_ERR_EXCLUDED, team->rank,
                    "%s has already shrunk \"%s\" to ranks that %s now excludes",
                    team_who(team, decider->rank).text, team->name,
                    team_number(team, team->rank).text);
        council_fail(council, &error);
        return;
    }
    decide(council, &decider->motion);
    for_each_counted (them, council) {
        if (rank_set_has(&ours, them->rank) || them->failed)
            councillor_lose(them, "was lost");
    }
}

static bool is_awaited(const void *context, int rank)
{
    const struct council *council = context;
    const struct councillor *them = &council->seats[rank];
    if (rank == council->team->rank || councillor_is_out(them) || them->lost)
        return false;
    if (council->state != COUNCIL_DELIBERATING)
        return them->said != SAID_DECISION || !them->outward;
    return them->said != SAID_MOTION || !them->connected ||
           them->motion.held != council->motion.held ||
           memcmp(&them->motion.out, &council->motion.out, council_set_bytes(council)) != 0;
}

static bool awaits_anybody(const struct council *council)
{
    for (int rank = 0; rank < council->team->size; rank++) {
        if (is_awaited(council, rank))
            return true;
    }
    return false;
}

static void add_up_and_decide(struct council *council)
{
    struct motion decision = council->motion;
    for_each_counted (them, council) {
        decision.nonce += them->motion.nonce;
        for (size_t i = 0; i < COUNT_OF(decision.successes); i++)
            decision.successes[i] = least(decision.successes[i], them->motion.successes[i]);
    }
    decide(council, &decision);
}

/* The first of the counted ranks whose word ends our own deliberation, or NULL. */
static const struct councillor *find_overruler(const struct council *council)
{
    for_each_counted (them, council) {
        bool summons = them->said == SAID_MOTION && them->motion.held && !council->motion.held;
        if (summons || them->said == SAID_DECISION)
            return them;
    }
    return NULL;
}

static bool is_connected(const struct council *council)
{
    for_each_counted (them, council) {
        if (!them->outward || councillor_reach(them) >= REACH_FAILED)
            return false;
    }
    return true;
}

static void follow(struct council *council, const struct councillor *overruler)
{
    struct error error;
    if (overruler->motion.held && !council->motion.held) {
        council_adjourn(council, NULL);
        council->handler->summoned(council->owner);
    } else if (council_check_quorum(council, &overruler->motion.out, &error) != GYRE_OK) {
        council_fail(council, &error);
    } else {
        adopt(council, overruler);
    }
}

static void deliberate(struct council *council)
{
    struct error error;
    const struct councillor *overruler = find_overruler(council);
    if (overruler) {
        follow(council, overruler);
        return;
    }
    if (council_check_reach(council, REACH_FAILED, &error) != GYRE_OK) {
        council_fail(council, &error);
        return;
    }
    council_drop_unreached(council);
    council_publish_reach(council);
    bool connected = is_connected(council);
    council->moved |= connected != council->connected;
    council->connected = connected;
    if (connected && !awaits_anybody(council))
        add_up_and_decide(council);
    else if (council->moved)
        announce(council);
    council_keep_ticking(council);
}

/* A loss after the decision waits until the others have decided too. They can then all try again,
 * as the council of the communicator that did not form. */
void council_proceed(struct council *council)
{
    if (council_is_sitting(council) && council->trouble.status != GYRE_OK)
        council_fail(council, &council->trouble);
    if (council->state == COUNCIL_DELIBERATING)
        deliberate(council);
    if (council->state == COUNCIL_DECIDED && !awaits_anybody(council)) {
        council->state = COUNCIL_READY;
        if (council->loss.status == GYRE_OK)
            council->handler->ready(council->owner);
    }
    if (council->state == COUNCIL_READY && council->loss.status != GYRE_OK) {
        council->state = COUNCIL_OVER;
        council->handler->spoilt(council->owner, &council->loss);
    }
}

/* ---- Sitting ---- */

/* Another rank may still have the motion of our last sitting, and must add up the same nonces. */
static void begin_motion(struct council *council, const struct motion *motion)
{
    if (!council->nonce)
        randombytes_buf(&council->nonce, sizeof council->nonce);
    council->motion = *motion;
    council->motion.nonce = council->nonce;
    for (size_t i = 0; i < council_set_bytes(council); i++)
        council->motion.out.bits[i] |= council->shunned.bits[i];
    council->unwanted = council->motion.out;
    council->moved = true;
}

void council_sit(struct council *council, const struct motion *motion)
{
    struct error error;
    council->state = COUNCIL_DELIBERATING;
    council->loss.status = council->trouble.status = GYRE_OK;
    council->connected = false;
    (void)snprintf(council->note, sizeof council->note, "%" PRIu64, ++council->sittings);
    begin_motion(council, motion);
    if (!council_take_seats(council)) {
        error_no_memory(&error);
        council_fail(council, &error);
        return;
    }
    catch_up(council);
    council_start_ticking(council);
    for_each_seat (them, council) {
        if (councillor_counts(them))
            councillor_call(them);
    }
    council_proceed(council);
}

static bool has_yet_to_sit(const void *context, int rank)
{
    const struct councillor *them = &((const struct council *)context)->seats[rank];
    return is_awaited(context, rank) && them->said == SAID_NOTHING &&
           councillor_reach(them) < REACH_FAILED;
}

static bool is_unanswered(const void *context, int rank)
{
    const struct councillor *them = &((const struct council *)context)->seats[rank];
    return is_awaited(context, rank) && councillor_reach(them) != REACH_GOOD;
}

/* Those of the first kind that has any hold up the later kinds. */
struct phrase council_describe_awaited(const struct council *council, int *first)
{
    static bool (*const kinds[])(const void *, int) = {has_yet_to_sit, is_unanswered};
    int size = council->team->size;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        for (int rank = 0; rank < size; rank++) {
            if (kinds[i](council, rank))
                return ranks_describe(size, kinds[i], council, first);
        }
    }
    return ranks_describe(size, is_awaited, council, first);
}
