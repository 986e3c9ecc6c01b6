#include "core/comm/frames.h"

#include "core/comm/paths/paths.h"
#include "core/comm/paths/vote.h"
#include "core/comm/peers.h"

static bool on_goodbye(struct peer *peer, struct reader *head)
{
    gyre_comm *comm = peer->comm;
    uint64_t completed = read_u64(head);
    uint32_t leaver = read_u32(head);
    if (head->broken || leaver >= (uint32_t)comm->cstate.size)
        return false;
    peers_hang_up(peer);
    peer->departed = true;
    atomic_store(&comm->cstate.leavers[peer->rank], (int)leaver);
    coll_queue_on_departure(&comm->coll_queue, peer->rank, completed);
    gpu_completion_on_departure(&comm->gpu_completion, peer->rank);
    watches_on_departure(&comm->watches, peer->rank);
    vote_proceed(comm);
    return true;
}

static void on_failure(struct peer *peer, struct reader *head)
{
    struct error cause;
    read_error(head, &cause, false);
    peers_hang_up(peer);
    comm_state_fail(&peer->comm->cstate, &cause);
}

bool frames_on_frame(void *owner, enum frame_kind kind, struct reader *head, size_t body_bytes)
{
    struct peer *peer = owner;
    gyre_comm *comm = peer->comm;
    /* A peer cannot have formed before this rank has voted. */
    bool may_have_formed = comm->phase >= PHASE_WORKING || comm->agreement.voted;
    peer->latest_frame = kind;
    switch (kind) {
    case FRAME_BYE:
        return may_have_formed && on_goodbye(peer, head);
    case FRAME_FAIL:
        on_failure(peer, head);
        return true;
    case FRAME_HEARTBEAT:
        if (comm->phase == PHASE_JOINING) /* without the table we do not know when to tick */
            conn_post(&comm->cstate, peer->rank, kind, NULL);
        return true;
    case FRAME_VOTE:
        return vote_on_frame(peer, head);
    case FRAME_PATH:
        return paths_on_frame(peer, head);
    case FRAME_OP_DESC ... FRAME_CREDIT:
    case FRAME_STALL_QUERY:
        return matcher_on_frame(&comm->matcher, peer->rank, kind, head, body_bytes);
    case FRAME_GPU_OP_DESC ... FRAME_GPU_FREED:
        return may_have_formed &&
               proxy_on_frame(&comm->gpu_completion.proxy, peer->rank, kind, head, body_bytes);
    case FRAME_RMA_REQUEST ... FRAME_RMA_KEY:
        return may_have_formed && rma_on_frame(&comm->rma, peer->rank, kind, head, body_bytes);
    default:
        return false;
    }
}

void frames_on_body(void *owner)
{
    struct peer *peer = owner;
    if (peer->latest_frame <= FRAME_CREDIT)
        matcher_on_body(&peer->comm->matcher, peer->rank);
    else if (peer->latest_frame <= FRAME_GPU_FREED)
        proxy_on_body(&peer->comm->gpu_completion.proxy, peer->rank);
    else
        rma_on_body(&peer->comm->rma, peer->rank);
}
