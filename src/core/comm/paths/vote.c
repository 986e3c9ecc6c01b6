#include "core/comm/paths/vote.h"

#include "core/comm/graph.h"

#include <inttypes.h>

/* ---- Votes ---- */

static void keep_lowest(struct error *lowest, int rank, const struct error *vote)
{
    if (vote->status != GYRE_OK && (lowest->status == GYRE_OK || rank < lowest->peer)) {
        *lowest = *vote;
        lowest->peer = rank;
    }
}

/* `rank` is the voter, or the one that it speaks for. */
static void count_vote(struct peer *voter, int rank, uint64_t subject, const struct error *vote)
{
    struct agreement *agreement = &voter->comm->agreement;
    const struct comm_state *cstate = &voter->comm->cstate;
    size_t parity = ++voter->votes % 2;
    voter->subjects[parity] = subject;
    keep_lowest(&agreement->cast_votes[parity], rank, vote);
    /* The first vote, which is not held by host, can come before the layout is known. */
    const int *host_of = cstate->layout.host_of;
    if (host_of && host_of[voter->rank] == host_of[cstate->rank])
        keep_lowest(&agreement->cast_on_this_host[parity], voter->rank, vote);
}

static void try_part(gyre_comm *comm, gyre_status (*part)(gyre_comm *, struct error *))
{
    if (part && comm->outcome.status == GYRE_OK)
        comm->outcome.status = part(comm, &comm->outcome);
}

static void send_vote(const gyre_comm *comm, int to, int voter, const struct error *vote)
{
    HEAD_WRITER(head);
    write_u64(&head, comm->agreement.subject);
    write_u32(&head, (uint32_t)voter);
    write_error(&head, vote);
    write_u8(&head, (uint8_t)vote->refusal);
    conn_post(&comm->cstate, to, FRAME_VOTE, &head);
}

static void vote(gyre_comm *comm)
{
    struct agreement *agreement = &comm->agreement;
    const struct comm_state *cstate = &comm->cstate;
    try_part(comm, agreement->stage->after);
    for (int rank = 0; !cstate->is_sparse && rank < cstate->size; rank++) {
        if (rank != cstate->rank)
            send_vote(comm, rank, cstate->rank, &comm->outcome);
    }
    agreement->voted = true;
    agreement->is_passed_up = false;
    agreement->vote_count++;
    count_vote(&comm->peers[cstate->rank], cstate->rank, agreement->subject, &comm->outcome);
}

static void blame_for_subject(const struct peer *peer, uint64_t subject)
{
    gyre_comm *comm = peer->comm;
    struct comm_state *cstate = &comm->cstate;
    if (comm->phase == PHASE_WORKING)
        comm_state_blame(cstate, GYRE_ERR_MISMATCH, peer->rank,
                         "%s and %s gave gyre_alloc different sizes or kinds of memory, or "
                         "gyre_moe_create different specs",
                         comm_state_number(cstate, cstate->rank).text,
                         comm_state_who(cstate, peer->rank).text);
    else
        comm_state_blame(cstate, GYRE_ERR_MISMATCH, peer->rank,
                         "%s has the fingerprint %#" PRIx64 ", but %s has %#" PRIx64,
                         comm_state_who(cstate, peer->rank).text, subject,
                         comm_state_who(cstate, cstate->rank).text, comm->fingerprint);
}

/* A rank that has left fails every vote that it missed. */
static bool has_voted(gyre_comm *comm, int rank)
{
    const struct agreement *agreement = &comm->agreement;
    struct peer *peer = &comm->peers[rank];
    if (peer->votes < agreement->vote_count) {
        struct error absence;
        if (!peer->departed)
            return false;
        error_set(&absence, GYRE_ERR_CLOSED, "it has left");
        count_vote(peer, rank, agreement->subject, &absence);
    }
    uint64_t subject = peer->subjects[agreement->vote_count % 2];
    if (subject != agreement->subject)
        blame_for_subject(peer, subject);
    return subject == agreement->subject;
}

static bool hear_from_all(gyre_comm *comm)
{
    for (int rank = 0; rank < comm->cstate.size; rank++) {
        if (!has_voted(comm, rank))
            return false;
    }
    return true;
}

static void pass_on_votes(const gyre_comm *comm, int to)
{
    const struct error *lowest = &comm->agreement.cast_votes[comm->agreement.vote_count % 2];
    send_vote(comm, to, lowest->status == GYRE_OK ? comm->cstate.rank : lowest->peer, lowest);
}

/* The votes go up the tree, and their outcome comes down as the parent's vote. */
static bool hear_from_tree(gyre_comm *comm)
{
    struct neighbours children = graph_children(comm->cstate.size, comm->cstate.rank);
    int parent = graph_parent(comm->cstate.rank);
    for (int i = 0; i < children.count; i++) {
        if (!has_voted(comm, children.ranks[i]))
            return false;
    }
    if (parent != NO_PEER && !comm->agreement.is_passed_up)
        pass_on_votes(comm, parent);
    comm->agreement.is_passed_up = true;
    if (parent != NO_PEER && !has_voted(comm, parent))
        return false;
    while (children.count > 0) /* the largest subtree first */
        pass_on_votes(comm, children.ranks[--children.count]);
    return true;
}

/* Whether the stage is over. */
static bool tally(gyre_comm *comm)
{
    struct agreement *agreement = &comm->agreement;
    size_t parity = agreement->vote_count % 2;
    if (!(comm->cstate.is_sparse ? hear_from_tree : hear_from_all)(comm))
        return false;
    agreement->result.failed_somewhere |= agreement->cast_votes[parity].status != GYRE_OK;
    agreement->result.last = agreement->stage->held == HELD_BY_HOST
                                 ? agreement->cast_on_this_host[parity]
                                 : agreement->cast_votes[parity];
    if (stages_passed(comm))
        agreement->result.first = agreement->result.last;
    agreement->result.passed += stages_passed(comm);
    agreement->cast_votes[parity].status = agreement->cast_on_this_host[parity].status = GYRE_OK;
    return true;
}

bool vote_on_frame(struct peer *peer, struct reader *head)
{
    struct error vote;
    uint64_t subject = read_u64(head);
    uint32_t voter = read_u32(head);
    read_error(head, &vote, true);
    vote.refusal = read_refusal(head);
    if (head->broken || voter >= (uint32_t)peer->comm->cstate.size ||
        peer->votes > peer->comm->agreement.vote_count)
        return false;
    loop_stay_awake(peer->comm->cstate.loop);
    count_vote(peer, (int)voter, subject, &vote);
    vote_proceed(peer->comm);
    return true;
}

/* ---- Stages ---- */

static void run_app_work(gyre_comm *comm)
{
    try_part(comm, comm->agreement.stage->app_work);
}

static void on_app_work_done(gyre_comm *comm)
{
    vote(comm);
    vote_proceed(comm);
}

static void finish_stage(gyre_comm *comm)
{
    if (comm->agreement.stage->app_work && comm->outcome.status == GYRE_OK)
        comm_send_app_work(comm, run_app_work, on_app_work_done);
    else
        vote(comm);
}

void vote_end_wait(gyre_comm *comm)
{
    if (comm_state_has_failed(&comm->cstate))
        return;
    finish_stage(comm);
    vote_proceed(comm);
}

/* Begins the first stage that is to be held, from `first` on; or concludes. */
static void hold_stage(gyre_comm *comm, const struct stage *first)
{
    struct agreement *agreement = &comm->agreement;
    const struct stage_range *range = &agreement->range;
    agreement->voted = false;
    for (const struct stage *stage = first; stage < range->stages + range->count; stage++) {
        if (stage->held == HELD_IF_PASSED && !stages_passed(comm))
            continue;
        agreement->stage = stage;
        comm->outcome = (struct error){.status = GYRE_OK};
        if (stage->held == HELD_BY_HOST && !stages_passed(comm))
            comm->outcome = agreement->result.first;
        try_part(comm, stage->before);
        if (!stage->wait || comm->outcome.status != GYRE_OK || !stage->wait(comm))
            finish_stage(comm);
        return;
    }
    range->conclude(comm);
}

void vote_proceed(gyre_comm *comm)
{
    while (comm->agreement.voted && !comm_state_has_failed(&comm->cstate) && tally(comm))
        hold_stage(comm, comm->agreement.stage + 1);
}

void vote_start(gyre_comm *comm, const struct stage_range *range, uint64_t subject)
{
    comm->agreement.range = *range;
    comm->agreement.subject = subject;
    comm->agreement.result = (struct vote_result){0};
    hold_stage(comm, range->stages);
    vote_proceed(comm);
}
