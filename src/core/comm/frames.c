#include "core/comm/frames.h"

#include "core/comm/paths/paths.h"
#include "core/comm/paths/vote.h"
#include "core/comm/peers.h"

static bool on_goodbye(struct peer *peer, enum frame_kind kind, struct reader *head,
                       size_t body_bytes)
{
    (void)kind, (void)body_bytes;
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

static bool on_failure(struct peer *peer, enum frame_kind kind, struct reader *head,
                       size_t body_bytes)
{
    (void)kind, (void)body_bytes;
    struct error cause;
    read_error(head, &cause, false);
    peers_hang_up(peer);
    comm_state_fail(&peer->comm->cstate, &cause);
    return true;
}

static bool on_heartbeat(struct peer *peer, enum frame_kind kind, struct reader *head,
                         size_t body_bytes)
{
    (void)head, (void)body_bytes;
    if (peer->comm->phase == PHASE_JOINING) /* without the table we do not know when to tick */
        conn_post(&peer->comm->cstate, peer->rank, kind, NULL);
    return true;
}

static bool on_path_frame(struct peer *peer, enum frame_kind kind, struct reader *head,
                          size_t body_bytes)
{
    (void)body_bytes;
    return kind == FRAME_VOTE ? vote_on_frame(peer, head) : paths_on_frame(peer, head);
}

static bool on_msg_frame(struct peer *peer, enum frame_kind kind, struct reader *head,
                         size_t body_bytes)
{
    return matcher_on_frame(&peer->comm->matcher, peer->rank, kind, head, body_bytes);
}

static void on_msg_body(struct peer *peer)
{
    matcher_on_body(&peer->comm->matcher, peer->rank);
}

static bool on_proxy_frame(struct peer *peer, enum frame_kind kind, struct reader *head,
                           size_t body_bytes)
{
    return proxy_on_frame(&peer->comm->gpu_completion.proxy, peer->rank, kind, head, body_bytes);
}

static void on_proxy_body(struct peer *peer)
{
    proxy_on_body(&peer->comm->gpu_completion.proxy, peer->rank);
}

static bool on_rma_frame(struct peer *peer, enum frame_kind kind, struct reader *head,
                         size_t body_bytes)
{
    return rma_on_frame(&peer->comm->rma, peer->rank, kind, head, body_bytes);
}

static void on_rma_body(struct peer *peer)
{
    rma_on_body(&peer->comm->rma, peer->rank);
}

const struct frame_route frame_routes[FRAME_KINDS] = {
    [FRAME_BYE] = {on_goodbye, .needs_formed_sender = true},
    [FRAME_FAIL] = {.on_frame = on_failure},
    [FRAME_HEARTBEAT] = {.on_frame = on_heartbeat},
    [FRAME_VOTE] = {.on_frame = on_path_frame},
    [FRAME_PATH] = {.on_frame = on_path_frame},
    [FRAME_OP_DESC... FRAME_CREDIT] = {on_msg_frame, .on_body = on_msg_body},
    [FRAME_STALL_QUERY] = {.on_frame = on_msg_frame},
    [FRAME_GPU_OP_DESC... FRAME_GPU_FREED] = {on_proxy_frame, on_proxy_body, true},
    [FRAME_RMA_REQUEST... FRAME_RMA_FORGET] = {on_rma_frame, on_rma_body, true},
};
