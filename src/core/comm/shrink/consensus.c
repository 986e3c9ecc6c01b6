/* Counting ranks out, and deciding. */
#include "core/comm/shrink/consensus_peer.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>

void consensus_end(struct consensus *consensus, const struct error *error)
{
    if (consensus->state == CONSENSUS_IDLE)
        return;
    loop_timer_stop(&consensus->tick);
    loop_timer_stop(&consensus->blame_tick);
    loop_timer_stop(&consensus->spreading);
    for_each_peer (them, consensus)
        consensus_peer_take_leave(them, error);
    consensus->state = CONSENSUS_IDLE;
}

/* A rank that finds no quorum is not counted out for that, as all may try again with a lower one.
 */
void consensus_fail(struct consensus *consensus, const struct error *error)
{
    if (error->status == GYRE_ERR_NO_QUORUM && consensus->state == CONSENSUS_RUNNING) {
        if (consensus->is_sparse) { /* the others need its reasons to find the same */
            consensus_publish_reach(consensus);
            consensus_spread_reports(consensus);
        }
        consensus_end(consensus, NULL);
    } else {
        consensus->state = CONSENSUS_OVER;
    }
    consensus->handler->failed(consensus->owner, error);
}

/* ---- Counting out ---- */

static void count_out(struct consensus *consensus, int rank)
{
    rank_set_add(&consensus->proposal.out, rank);
    consensus->changed = true;
    consensus->steady_ticks = 0;
}

static void log_loss(const struct consensus *consensus, int rank, const char *reason)
{
    log_write(LOG_INFO, "rank %d, shrinking \"%s\": %s %s", consensus->cstate->rank,
              consensus->cstate->name, comm_state_who(consensus->cstate, rank).text, reason);
}

void consensus_drop(struct consensus *consensus, int rank, const char *reason)
{
    if (rank == consensus->cstate->rank || rank_set_has(&consensus->proposal.out, rank))
        return;
    log_loss(consensus, rank, reason);
    count_out(consensus, rank);
}

void consensus_peer_lose(struct consensus_peer *them, const char *reason)
{
    struct consensus *consensus = them->consensus;
    if (!consensus_peer_counts(them))
        return;
    if (consensus->state == CONSENSUS_RUNNING) {
        consensus_drop(consensus, them->rank, reason);
        return;
    }
    struct phrase who = comm_state_who(consensus->cstate, them->rank);
    log_loss(consensus, them->rank, reason);
    them->lost = true;
    if (consensus->loss.status == GYRE_OK)
        error_blame(&consensus->loss, GYRE_ERR_PEER_LOST,
                    rank_without(&consensus->proposal.out, them->rank),
                    "%s %s while \"%s\" was shrinking", who.text, reason, consensus->cstate->name);
}

/* Before the decision, the fault may be the link's or may pass, so the others are asked. */
void consensus_peer_on_wire_failure(struct consensus_peer *them, const char *reason)
{
    const struct consensus *consensus = them->consensus;
    if (consensus->state != CONSENSUS_RUNNING) {
        consensus_peer_lose(them, reason);
        return;
    }
    if (!them->failed && !consensus_peer_is_out(them))
        log_loss(consensus, them->rank, reason);
    them->failed = true;
}

static bool is_accused(const struct consensus_peer *them)
{
    for_each_peer (other, them->consensus) {
        if (other->said == SAID_PROPOSAL && !other->discredited &&
            rank_set_has(&other->proposal.out, them->rank))
            return true;
    }
    return false;
}

void consensus_peer_on_proposal(struct consensus_peer *speaker)
{
    struct consensus *consensus = speaker->consensus;
    speaker->discredited = !consensus_is_running(consensus) && is_accused(speaker);
    if (speaker->said != SAID_PROPOSAL || consensus->state != CONSENSUS_RUNNING ||
        consensus_peer_is_out(speaker))
        return;
    for_each_in_set (rank, &speaker->proposal.out, consensus->cstate->size) {
        if (!rank_set_has(&consensus->proposal.out, rank))
            count_out(consensus, rank);
    }
}

/* A rank that was counted out may take that for the other's death, so the first word prevails. */
static void catch_up(struct consensus *consensus)
{
    for_each_peer (them, consensus) {
        if (!them->discredited && !consensus_peer_is_out(them))
            consensus_peer_on_proposal(them);
    }
    for_each_peer (them, consensus) {
        if (them->discredited && !consensus_peer_is_out(them))
            consensus_peer_on_proposal(them);
    }
}

/* ---- The tree ---- */

static bool is_same_set(const struct consensus *consensus, const struct rank_set *one,
                        const struct rank_set *other)
{
    return memcmp(one, other, consensus_set_bytes(consensus)) == 0;
}

static void find_tree(struct consensus *consensus)
{
    const struct comm_state *cstate = consensus->cstate;
    struct consensus_tree *tree = &consensus->tree;
    if (tree->is_known && is_same_set(consensus, &tree->out, &consensus->proposal.out))
        return;
    *tree = (struct consensus_tree){
        .is_known = true, .out = consensus->proposal.out, .parent = NO_PEER, .is_whole = true};
    if (!consensus->is_sparse) {
        tree->children = consensus->called;
        return;
    }
    int root = 0;
    while (root < cstate->rank && rank_set_has(&tree->out, root))
        root++;
    int16_t parents[MAX_RANKS];
    struct rank_set gone = tree->out;
    parents[root] = NO_PEER;
    graph_search(cstate->size, root, &gone, NULL, NULL, parents);
    tree->is_whole = is_same_set(consensus, &gone, &tree->out);
    if (!tree->is_whole)
        return;
    tree->parent = parents[cstate->rank];
    for_each_counted (them, consensus) {
        if (parents[them->rank] == cstate->rank)
            rank_set_add(&tree->children, them->rank);
    }
}

#define for_each_child(them, consensus)                                                            \
    for_each_peer_in (them, consensus, &(consensus)->tree.children)                                \
        if (!consensus_peer_is_out(them))

static struct proposal add_up(const struct consensus *consensus)
{
    struct proposal sum = consensus->proposal;
    for_each_child (them, consensus) {
        sum.nonce += them->proposal.nonce;
        for (size_t i = 0; i < COUNT_OF(sum.successes); i++)
            sum.successes[i] = least(sum.successes[i], them->proposal.successes[i]);
    }
    return sum;
}

struct proposal consensus_share(const struct consensus *consensus)
{
    return consensus->is_sparse && consensus->state == CONSENSUS_RUNNING ? add_up(consensus)
                                                                         : consensus->proposal;
}

/* ---- Deciding ---- */

static void announce(struct consensus *consensus)
{
    consensus->changed = false;
    for_each_peer (them, consensus) {
        if (consensus_peer_is_out(them))
            consensus_peer_send_away(them);
        else
            consensus_peer_send(them);
    }
}

static void decide(struct consensus *consensus, const struct proposal *decision)
{
    consensus->proposal = *decision;
    consensus->state = CONSENSUS_DECIDED;
    consensus->progress = TREE_WAITS;
    consensus->nonce = 0;
    consensus->shut_out = decision->out;
    consensus->handler->decided(consensus->owner, decision);
    announce(consensus);
}

/* Only a decision that rests on a proposal of our last session can. */
static bool keeps_unwanted(const struct consensus *consensus, const struct proposal *decision)
{
    for (size_t i = 0; i < consensus_set_bytes(consensus); i++) {
        if (consensus->unwanted.bits[i] & ~decision->out.bits[i])
            return true;
    }
    return false;
}

/* A decision may take back ranks that we have counted out since. Our wires to them may be gone. */
static void adopt(struct consensus *consensus, const struct consensus_peer *decider)
{
    const struct comm_state *cstate = consensus->cstate;
    struct rank_set ours = consensus->proposal.out;
    struct error error;
    if (keeps_unwanted(consensus, &decider->proposal)) {
        error_blame(&error, GYRE_ERR_EXCLUDED, cstate->rank,
                    "%s has already shrunk \"%s\" to ranks that %s now excludes",
                    comm_state_who(cstate, decider->rank).text, cstate->name,
                    comm_state_number(cstate, cstate->rank).text);
        consensus_fail(consensus, &error);
        return;
    }
    decide(consensus, &decider->proposal);
    for_each_counted (them, consensus) {
        if (rank_set_has(&ours, them->rank) || them->failed)
            consensus_peer_lose(them, "was lost");
    }
}

static bool is_awaited(const struct consensus_peer *them)
{
    const struct consensus *consensus = them->consensus;
    if (them->lost)
        return false;
    if (!consensus_peer_calls_back(them))
        return consensus->state == CONSENSUS_RUNNING && consensus_peer_reach(them) != REACH_GOOD;
    if (consensus->state != CONSENSUS_RUNNING)
        return them->said != SAID_DECISION || !them->outward;
    return them->said != SAID_PROPOSAL || them->progress != TREE_IS_READY ||
           them->proposal.held != consensus->proposal.held ||
           !is_same_set(consensus, &them->proposal.out, &consensus->proposal.out);
}

static bool awaits_anybody(const struct consensus *consensus)
{
    for_each_counted (them, consensus) {
        if (is_awaited(them))
            return true;
    }
    return false;
}

static bool awaits_child(const struct consensus *consensus)
{
    for_each_child (them, consensus) {
        if (is_awaited(them) || them->progress == TREE_WAITS)
            return true;
    }
    return false;
}

/* The first of the counted ranks whose word ends our own deliberation, or NULL. */
static const struct consensus_peer *find_leader(const struct consensus *consensus)
{
    for_each_counted (them, consensus) {
        bool wakes_owner =
            them->said == SAID_PROPOSAL && them->proposal.held && !consensus->proposal.held;
        if (wakes_owner || them->said == SAID_DECISION)
            return them;
    }
    return NULL;
}

static bool is_connected(const struct consensus *consensus)
{
    for_each_counted (them, consensus) {
        if (!them->outward || consensus_peer_reach(them) >= REACH_FAILED)
            return false;
    }
    return true;
}

static void follow(struct consensus *consensus, const struct consensus_peer *leader)
{
    struct error error;
    if (leader->proposal.held && !consensus->proposal.held) {
        consensus_end(consensus, NULL);
        consensus->handler->peer_began(consensus->owner);
    } else if (consensus_check_quorum(consensus, &leader->proposal.out, &error) != GYRE_OK) {
        consensus_fail(consensus, &error);
    } else {
        adopt(consensus, leader);
    }
}

static void deliberate(struct consensus *consensus)
{
    struct error error;
    const struct consensus_peer *leader = find_leader(consensus);
    if (leader) {
        follow(consensus, leader);
        return;
    }
    if (consensus_check_reach(consensus, REACH_FAILED, &error) != GYRE_OK) {
        consensus_fail(consensus, &error);
        return;
    }
    consensus_drop_unreached(consensus);
    consensus_publish_reach(consensus);
    find_tree(consensus);
    bool connected = is_connected(consensus) && consensus->tree.is_whole;
    bool is_complete = connected && !awaits_child(consensus);
    enum progress_in_tree before = consensus->progress;
    consensus->progress =
        (consensus->is_sparse ? is_complete : connected) ? TREE_IS_READY : TREE_WAITS;
    if (is_complete && consensus->tree.parent == NO_PEER) {
        struct proposal decision = add_up(consensus);
        decide(consensus, &decision);
    } else if (consensus->changed || (!consensus->is_sparse && consensus->progress != before)) {
        announce(consensus);
    } else if (consensus->progress != before && consensus->tree.parent != NO_PEER) {
        consensus_peer_send(&consensus->peers[consensus->tree.parent]);
    }
    consensus_keep_ticking(consensus);
}

/* Once the ranks that it calls have decided. A rank may call only those that listen already. */
static bool have_all_decided(struct consensus *consensus)
{
    if (!consensus->is_sparse)
        return true;
    find_tree(consensus);
    if (awaits_child(consensus))
        return false;
    if (consensus->tree.parent != NO_PEER) {
        const struct consensus_peer *parent = &consensus->peers[consensus->tree.parent];
        if (consensus->progress == TREE_WAITS) {
            consensus->progress = TREE_IS_READY;
            consensus_peer_send(parent);
        }
        if (parent->progress != TREE_ALL_READY)
            return false;
    }
    consensus->progress = TREE_ALL_READY;
    for_each_child (them, consensus)
        consensus_peer_send(them);
    return true;
}

/* A loss after the decision waits until the others have decided too. They can then all try again,
 * as the consensus of the communicator that did not form. */
void consensus_proceed(struct consensus *consensus)
{
    if (consensus_is_running(consensus) && consensus->trouble.status != GYRE_OK)
        consensus_fail(consensus, &consensus->trouble);
    if (consensus->state == CONSENSUS_RUNNING)
        deliberate(consensus);
    if (consensus->state == CONSENSUS_DECIDED && !awaits_anybody(consensus) &&
        (consensus->loss.status != GYRE_OK || have_all_decided(consensus))) {
        consensus->state = CONSENSUS_READY;
        if (consensus->loss.status == GYRE_OK)
            consensus->handler->ready(consensus->owner);
    }
    if (consensus->state == CONSENSUS_READY && consensus->loss.status != GYRE_OK) {
        consensus->state = CONSENSUS_OVER;
        consensus->handler->spoilt(consensus->owner, &consensus->loss);
    }
}

/* ---- Sessions ---- */

/* Another rank may still have the proposal of our last session, and must add up the same nonces. */
static void begin_proposal(struct consensus *consensus, const struct proposal *proposal)
{
    if (!consensus->nonce)
        randombytes_buf(&consensus->nonce, sizeof consensus->nonce);
    consensus->proposal = *proposal;
    consensus->proposal.nonce = consensus->nonce;
    for (size_t i = 0; i < consensus_set_bytes(consensus); i++)
        consensus->proposal.out.bits[i] |= consensus->shut_out.bits[i];
    consensus->unwanted = consensus->proposal.out;
    consensus->changed = true;
}

static void choose_whom_to_call(struct consensus *consensus)
{
    _Static_assert((int)MESH_RANKS <= MAX_CALLED && (int)GRAPH_MAX_DEGREE < MAX_CALLED,
                   "a report has room");
    const struct comm_state *cstate = consensus->cstate;
    struct rank_set *called = &consensus->called;
    *called = (struct rank_set){0};
    for (int rank = 0; !consensus->is_sparse && rank < cstate->size; rank++) {
        if (rank != cstate->rank)
            rank_set_add(called, rank);
    }
    struct neighbours neighbours = graph_neighbours(cstate->size, cstate->rank);
    for (int i = 0; i < neighbours.count; i++)
        rank_set_add(called, neighbours.ranks[i]);
    for_each_in_set (rank, &consensus->suspects, cstate->size) {
        if (rank_set_count(called) < MAX_CALLED)
            rank_set_add(called, rank);
    }
    for_each_in_set (rank, called, cstate->size)
        consensus_peer_open(consensus, rank);
}

void consensus_begin(struct consensus *consensus, const struct proposal *proposal)
{
    struct error error;
    consensus->state = CONSENSUS_RUNNING;
    consensus->loss.status = consensus->trouble.status = GYRE_OK;
    consensus->progress = TREE_WAITS;
    consensus->tree.is_known = false;
    (void)snprintf(consensus->note, sizeof consensus->note, "%" PRIu64, ++consensus->sessions);
    begin_proposal(consensus, proposal);
    if (!consensus_make_peers(consensus)) {
        error_no_memory(&error);
        consensus_fail(consensus, &error);
        return;
    }
    choose_whom_to_call(consensus);
    consensus_forget_reports(consensus);
    catch_up(consensus);
    consensus_start_ticking(consensus);
    for_each_counted (them, consensus) {
        if (consensus_is_running(consensus))
            consensus_peer_call(them);
    }
    consensus_proceed(consensus);
}

/* Ranks that have yet to begin hold up those that do not answer, and those hold up the rest. */
struct rank_set consensus_awaited(const struct consensus *consensus)
{
    struct rank_set idle = {0}, unanswered = {0}, all = {0};
    for_each_counted (them, consensus) {
        enum reach_level reach = consensus_peer_reach(them);
        if (!is_awaited(them))
            continue;
        if (!consensus->is_sparse) /* else it most likely waits for another */
            rank_set_add(&all, them->rank);
        if (them->said == SAID_NOTHING && reach < REACH_FAILED && consensus_peer_calls_back(them))
            rank_set_add(&idle, them->rank);
        if (reach != REACH_GOOD)
            rank_set_add(&unanswered, them->rank);
    }
    if (rank_set_first(&idle) != NO_PEER)
        return idle;
    return rank_set_first(&unanswered) != NO_PEER ? unanswered : all;
}
