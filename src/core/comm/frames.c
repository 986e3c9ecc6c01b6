#include "core/comm/frames.h"

#include "core/comm/departure.h"
#include "core/comm/paths/paths.h"
#include "core/comm/paths/vote.h"
#include "core/comm/peers.h"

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
        return may_have_formed && departure_on_goodbye(peer, head);
    case FRAME_DEPARTURE:
        return may_have_formed && departure_on_news(peer, head);
    case FRAME_FAIL:
        on_failure(peer, head);
        return true;
    case FRAME_HEARTBEAT:
        if (comm->phase == PHASE_JOINING) /* without the table we do not know when to tick */
            conn_post(&comm->cstate, peer->rank, kind, NULL);
        return true;
    case FRAME_PING:
        conn_post(&comm->cstate, peer->rank, FRAME_PONG, NULL);
        return true;
    case FRAME_PONG:
        peer->pongs++;
        return true;
    case FRAME_VOTE:
        return vote_on_frame(peer, head);
    case FRAME_PATH:
        return paths_on_frame(peer, head);
    case FRAME_OP_DESC ... FRAME_CREDIT:
    case FRAME_STALL_QUERY:
    case FRAME_LAGGARD:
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
