/* Running the stages. Every rank sends its vote to every other, so all reach the same verdict with
 * no leader, and a vote also says that the rank's work in that stage is done. */
#include "core/comm/paths/stage.h"

#include <inttypes.h>

static const struct stage *const stages[STAGES] = {
    [STAGE_LINKS] = &links_stage,
    [STAGE_SHM_COLL] = &shm_coll_stage,
    [STAGE_GPU_ALLOCATE] = &gpu_allocate_stage,
    [STAGE_GPU_ATTACH] = &gpu_attach_stage,
    [STAGE_GPU_CHECK] = &gpu_check_stage,
    [STAGE_GPU_READ] = &gpu_read_stage,
    [STAGE_GPU_ALONE] = &gpu_alone_stage,
    [STAGE_RDMA_OPEN] = &rdma_open_stage,
    [STAGE_RDMA_CONNECT] = &rdma_connect_stage,
    [STAGE_RDMA_PROBE] = &rdma_probe_stage,
    [STAGE_ALLOC_CREATE] = &alloc_create_stage,
    [STAGE_ALLOC_ATTACH] = &alloc_attach_stage,
    [STAGE_SUSPEND_DRAIN] = &suspend_drain_stage,
    [STAGE_SUSPEND_SAVE] = &suspend_save_stage,
    [STAGE_SUSPEND_UNMAP] = &suspend_unmap_stage,
    [STAGE_RESUME_RESTORE] = &resume_restore_stage,
    [STAGE_RESUME_ATTACH] = &resume_attach_stage,
    [STAGE_RESUME_REOPEN] = &resume_reopen_stage,
};

/* ---- Votes ---- */

static void count_vote(struct peer *voter, uint64_t subject, const struct error *vote)
{
    size_t parity = ++voter->votes % 2;
    struct error *cast_vote = &voter->comm->agreement.cast_votes[parity];
    voter->subjects[parity] = subject;
    if (vote->status != GYRE_OK &&
        (cast_vote->status == GYRE_OK || voter->rank < cast_vote->peer)) {
        *cast_vote = *vote;
        cast_vote->peer = voter->rank;
    }
}

static void try_part(gyre_comm *comm, gyre_status (*part)(gyre_comm *, struct error *))
{
    if (part && comm->outcome.status == GYRE_OK)
        comm->outcome.status = part(comm, &comm->outcome);
}

static void vote(gyre_comm *comm)
{
    struct agreement *agreement = &comm->agreement;
    const struct comm_state *cstate = &comm->cstate;
    try_part(comm, stages[agreement->stage]->after);
    HEAD_WRITER(head);
    write_u64(&head, agreement->subject);
    write_error(&head, &comm->outcome);
    write_u8(&head, (uint8_t)comm->outcome.refusal);
    for (int rank = 0; rank < cstate->size; rank++) {
        if (rank != cstate->rank)
            conn_post(cstate, rank, FRAME_VOTE, &head);
    }
    agreement->voted = true;
    agreement->vote_count++;
    count_vote(&comm->peers[cstate->rank], agreement->subject, &comm->outcome);
}

static void blame_for_subject(const struct peer *peer, uint64_t subject)
{
    gyre_comm *comm = peer->comm;
    struct comm_state *cstate = &comm->cstate;
    if (comm->phase == PHASE_WORKING)
        comm_state_blame(cstate, GYRE_ERR_MISMATCH, peer->rank,
                         "%s and %s gave gyre_alloc different sizes or kinds of memory",
                         comm_state_number(cstate, cstate->rank).text,
                         comm_state_who(cstate, peer->rank).text);
    else
        comm_state_blame(cstate, GYRE_ERR_MISMATCH, peer->rank,
                         "%s has the fingerprint %#" PRIx64 ", but %s has %#" PRIx64,
                         comm_state_who(cstate, peer->rank).text, subject,
                         comm_state_who(cstate, cstate->rank).text, comm->fingerprint);
}

/* Whether the stage is over. A rank that has left objects to all that it did not vote on. */
static bool tally(gyre_comm *comm)
{
    struct agreement *agreement = &comm->agreement;
    size_t parity = agreement->vote_count % 2;
    for (struct peer *peer = comm->peers; peer < comm->peers + comm->cstate.size; peer++) {
        struct error absence;
        if (peer->votes < agreement->vote_count && !peer->departed)
            return false;
        if (peer->votes < agreement->vote_count) {
            error_set(&absence, GYRE_ERR_CLOSED, "it has left");
            count_vote(peer, agreement->subject, &absence);
        }
        if (peer->subjects[parity] != agreement->subject) {
            blame_for_subject(peer, peer->subjects[parity]);
            return false;
        }
    }
    agreement->vote_errors[agreement->stage] = agreement->cast_votes[parity];
    agreement->cast_votes[parity].status = GYRE_OK;
    return true;
}

bool agree_on_vote(struct peer *peer, struct reader *head)
{
    struct error vote;
    uint64_t subject = read_u64(head);
    read_error(head, &vote, true);
    vote.refusal = read_refusal(head);
    if (head->broken || peer->votes > peer->comm->agreement.vote_count)
        return false;
    count_vote(peer, subject, &vote);
    agree_proceed(peer->comm);
    return true;
}

/* ---- Stages ---- */

static void run_app_work(struct app_work *app_work)
{
    gyre_comm *comm = container_of(app_work, gyre_comm, app_work);
    try_part(comm, stages[comm->agreement.stage]->app_work);
}

static void on_app_work_done(struct loop_task *task)
{
    gyre_comm *comm = comm_app_work_returned(task);
    if (!comm)
        return;
    vote(comm);
    agree_proceed(comm);
}

static void finish_stage(gyre_comm *comm)
{
    if (stages[comm->agreement.stage]->app_work && comm->outcome.status == GYRE_OK)
        comm_send_app_work(comm, run_app_work, on_app_work_done);
    else
        vote(comm);
}

void agree_end_wait(gyre_comm *comm)
{
    if (comm_state_has_failed(&comm->cstate))
        return;
    finish_stage(comm);
    agree_proceed(comm);
}

/* Begins the first stage that applies, from `first` on; or concludes. */
static void hold_stage(gyre_comm *comm, enum stage_id first)
{
    struct agreement *agreement = &comm->agreement;
    agreement->voted = false;
    for (agreement->stage = first; agreement->stage <= agreement->stage_range->last;
         agreement->stage++) {
        const struct stage *stage = stages[agreement->stage];
        if (stage->applies && !stage->applies(comm)) {
            agreement->vote_errors[agreement->stage].status = GYRE_PENDING; /* not passed either */
            continue;
        }
        comm->outcome = (struct error){.status = GYRE_OK};
        try_part(comm, stage->before);
        if (!stage->wait || comm->outcome.status != GYRE_OK || !stage->wait(comm))
            finish_stage(comm);
        return;
    }
    agreement->stage_range->conclude(comm);
}

void agree_proceed(gyre_comm *comm)
{
    while (comm->agreement.voted && !comm_state_has_failed(&comm->cstate) && tally(comm))
        hold_stage(comm, comm->agreement.stage + 1);
}

void agree_start(gyre_comm *comm, const struct stage_range *stage_range, uint64_t subject)
{
    comm->agreement.stage_range = stage_range;
    comm->agreement.subject = subject;
    hold_stage(comm, stage_range->first);
    agree_proceed(comm);
}

static void conclude_forming(gyre_comm *comm)
{
    struct error error;
    stage_close_memory(comm);
    gpu_direct_conclude(comm);
    if (gpu_paths_conclude(comm, &error) == GYRE_OK && host_paths_conclude(comm, &error) == GYRE_OK)
        comm->agreement.on_formed(comm);
    else
        comm_fail_setup(comm, &error);
}

static const struct stage_range forming = {STAGE_LINKS, STAGE_RDMA_PROBE, conclude_forming};

void paths_agree(gyre_comm *comm, void (*done)(gyre_comm *comm))
{
    comm->agreement.on_formed = done;
    agree_start(comm, &forming, comm->fingerprint);
}
