/* The origin: the rank that called the put or the get. */
#include "core/rma/peer.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static_assert(sizeof(struct extent) == 16, "blocks go on the wire as they are");

struct map {
    struct tree_node node; /* its key is the token, even outside the tree */
    struct peer_mapping peer_mapping;
    bool transient; /* not to be kept */
};

static gyre_request *first_of(const struct rma_origin *origin)
{
    return list_first(&origin->requests, gyre_request, task.node);
}

/* ---- Maps ---- */

static void free_map(struct map *map)
{
    gpu_mapping_retire(map->peer_mapping.mapping);
    free(map);
}

static struct map *take_map(struct rma_origin *origin, const uint8_t *token)
{
    struct tree_key key = token_key(token);
    struct map *map = tree_item(tree_find(&origin->maps, key.major, key.minor), struct map, node);
    if (map)
        tree_remove(&map->node);
    return map;
}

/* NULL if there is no way, or memory is short. */
static struct peer_mapping *find_peer_mapping(struct rma_peer *peer, const uint8_t *token,
                                              struct reader *head)
{
    struct rma_origin *origin = &peer->origin;
    struct gpu_ipc_handle ipc;
    read_fields(head, ipc_handle_fields, &ipc);
    uint64_t serial = read_u64(head), place = read_u64(head);
    if ((origin->neighbour = region_find_token(token)))
        origin->neighbour->users++;
    else if (ipc.token == gpu_ipc_token(peer->cstate->gpu))
        return NULL; /* it has just been deregistered */
    if ((origin->map = take_map(origin, token)))
        return &origin->map->peer_mapping;
    if (!(origin->map = calloc(1, sizeof *origin->map)))
        return NULL;
    origin->map->node.key = token_key(token);
    origin->map->peer_mapping.ipc = ipc;
    origin->allocation = serial ? region_find_serial(peer->cstate->serial, GYRE_GPU, serial) : NULL;
    if (origin->allocation && origin->allocation->window) {
        struct gpu_open_buffer span = gpu_window_span(origin->allocation->window);
        origin->map->peer_mapping.base = span.window + (size_t)peer->rank * span.stride + place;
        origin->map->transient = true;
    }
    return &origin->map->peer_mapping;
}

static void put_map_back(struct rma_origin *origin)
{
    if (origin->map && origin->map->peer_mapping.base && !origin->map->transient)
        tree_insert(&origin->maps, &origin->map->node, origin->map->node.key.major,
                    origin->map->node.key.minor);
    else if (origin->map)
        free_map(origin->map);
    if (origin->neighbour)
        target_release(origin->neighbour);
    region_drop(origin->allocation);
    origin->neighbour = NULL;
    origin->map = NULL;
    origin->allocation = NULL;
}

static bool on_forget(struct rma_origin *origin, struct reader *head)
{
    uint8_t token[TOKEN_BYTES];
    read_bytes(head, token, sizeof token);
    struct map *map = take_map(origin, token);
    if (map)
        free_map(map);
    if (origin->map && memcmp(&origin->map->node.key, token, sizeof token) == 0)
        origin->map->transient = true;
    return !head->broken;
}

void origin_free(struct rma_origin *origin)
{
    for (struct map *map; (map = tree_take(&origin->maps, struct map, node));)
        free_map(map);
}

/* ---- Completion ---- */

void origin_finish(gyre_request *request, const struct error *error)
{
    bool needs_app_work = request->kind == &app_work_rma_kind;
    gpu_event_drop(rma_op_of(request)->ready);
    request_queue_finish(request, error);
    if (needs_app_work)
        app_work_announce();
}

static void on_notice_sent(struct msg *msg)
{
    gyre_request *request = request_of_state(msg);
    struct error error;
    if (msg->orphaned)
        comm_state_explain_departure(request->cstate, &request->call.desc, msg->peer, &error);
    origin_finish(request, msg->orphaned ? &error : NULL);
}

static void conclude(struct rma_peer *peer, gyre_request *request)
{
    const struct rma_op *op = rma_op_of(request);
    const struct error *answer = &peer->origin.answer;
    if (op->notice && comm_state_has_failed(peer->cstate))
        answer = &peer->cstate->cause;
    if (answer->status != GYRE_OK || !op->notice) {
        origin_finish(request, answer->status == GYRE_OK ? NULL : answer);
        return;
    }
    list_move_node(&peer->rma->queue.active, &request->task.node);
    struct msg *notice = request_state(request, struct msg);
    *notice = (struct msg){.msg_class = MSG_CLASS_MESSAGES,
                           .peer = peer->rank,
                           .tag = (uint64_t)op->notice_tag,
                           .buffer = op->notice,
                           .bytes = op->notice_bytes,
                           .on_done = on_notice_sent};
    matcher_send(peer->rma->matcher, notice);
}

/* The peer has left, or the communicator has failed. */
static bool abandon(struct rma_peer *peer, gyre_request *request)
{
    struct rma_origin *origin = &peer->origin;
    struct comm_state *cstate = peer->cstate;
    if (origin->state == ORIGIN_MOVING && !rma_stream_is_over(&origin->stream))
        return rma_stream_advance(&origin->stream);
    rma_stream_end(&origin->stream);
    put_map_back(origin);
    origin->state = ORIGIN_IDLE;
    if (comm_state_has_failed(cstate))
        origin->answer = cstate->cause;
    else
        comm_state_explain_departure(cstate, &request->call.desc, peer->rank, &origin->answer);
    conclude(peer, request);
    return true;
}

/* ---- A transfer's steps ---- */

static void on_request_sent(struct frame *frame)
{
    container_of(frame, struct rma_origin, request_frame)->request_on_wire = false;
}

static bool stream_is_ready(struct comm_state *cstate, struct rma_op *op)
{
    struct error error;
    gyre_status status = op->ready ? gpu_event_query(op->ready, &error) : GYRE_OK;
    if (status == GYRE_PENDING)
        return false;
    if (status != GYRE_OK)
        comm_state_blame(cstate, status, cstate->rank, "at %s %s",
                         comm_state_who(cstate, cstate->rank).text, error.text);
    gpu_event_drop(op->ready);
    op->ready = NULL;
    return status == GYRE_OK;
}

static bool send_request(struct rma_peer *peer, gyre_request *request)
{
    struct rma_origin *origin = &peer->origin;
    struct rma_op *op = rma_op_of(request);
    struct wire *wire = conn_wire(peer->cstate, peer->rank);
    if (!wire || !stream_is_ready(peer->cstate, op))
        return false;
    bool putting = op_desc_kind(&request->call.desc) == KIND_PUT;
    bool direct = op->on_gpu && rma_peer_is_p2p(peer) && !op->indirect;
    origin->stream = (struct rma_stream){.cstate = peer->cstate,
                                         .peer = peer->rank,
                                         .outgoing = putting,
                                         .on_gpu = op->on_gpu,
                                         .base = request->call.out,
                                         .blocks = op->blocks,
                                         .total = request->call.bytes,
                                         .queue = request->queue,
                                         .far_blocks = op->blocks + op->count};
    origin->request_frame = (struct frame){.sent = on_request_sent};
    struct writer head = frame_head(&origin->request_frame);
    write_bytes(&head, op->token, TOKEN_BYTES);
    write_u8(&head,
             (putting ? FLAG_PUT : 0) | (op->on_gpu ? FLAG_GPU : 0) | (direct ? FLAG_DIRECT : 0));
    origin->request_on_wire = true;
    origin->state = ORIGIN_REQUESTED;
    wire_send(wire, &origin->request_frame, FRAME_RMA_REQUEST, &head, origin->stream.far_blocks,
              op->count * sizeof(struct extent));
    return true;
}

static bool move(struct rma_peer *peer)
{
    struct rma_origin *origin = &peer->origin;
    bool busy = rma_stream_advance(&origin->stream);
    if (!rma_stream_is_over(&origin->stream) || comm_state_has_failed(peer->cstate))
        return busy;
    rma_stream_end(&origin->stream);
    put_map_back(origin);
    origin->state = ORIGIN_FINISHED;
    conn_post(peer->cstate, peer->rank, FRAME_RMA_FINISH, NULL);
    return true;
}

bool origin_advance(struct rma_peer *peer)
{
    struct rma_origin *origin = &peer->origin;
    gyre_request *request = first_of(origin);
    if (!request)
        return false;
    if (origin->state == ORIGIN_ANSWERED && !origin->request_on_wire) {
        origin->state = ORIGIN_IDLE;
        rma_op_of(request)->indirect = origin->stream.unreachable;
        if (!origin->stream.unreachable || origin->answer.status != GYRE_OK)
            conclude(peer, request);
        return true;
    }
    if (peer->closed)
        return abandon(peer, request);
    if (comm_state_has_failed(peer->cstate))
        return false;
    if (origin->state == ORIGIN_IDLE)
        return send_request(peer, request);
    return origin->state == ORIGIN_MOVING && move(peer);
}

static bool on_grant(struct rma_peer *peer, struct reader *head)
{
    struct rma_stream *stream = &peer->origin.stream;
    unsigned flags = read_u8(head);
    if (flags & FLAG_DIRECT && !(stream->on_gpu && rma_peer_is_p2p(peer)))
        return false;
    stream->peer_on_gpu = flags & FLAG_GPU;
    if (flags & FLAG_DIRECT) {
        stream->peer_mapping =
            find_peer_mapping(peer, rma_op_of(first_of(&peer->origin))->token, head);
        stream->stopped = stream->unreachable = !stream->peer_mapping || head->broken;
    }
    peer->origin.state = ORIGIN_MOVING;
    return !head->broken;
}

bool origin_on_frame(struct rma_peer *peer, enum frame_kind kind, struct reader *head)
{
    struct rma_origin *origin = &peer->origin;
    if (kind == FRAME_RMA_FORGET)
        return on_forget(origin, head);
    if (kind == FRAME_RMA_GRANT)
        return origin->state == ORIGIN_REQUESTED && on_grant(peer, head);
    if (kind == FRAME_RMA_STOP) {
        rma_stream_stop(&origin->stream);
        origin->state = origin->state == ORIGIN_REQUESTED ? ORIGIN_MOVING : origin->state;
        return origin->state == ORIGIN_MOVING || origin->state == ORIGIN_FINISHED;
    }
    if (origin->state != ORIGIN_FINISHED)
        return false;
    read_error(head, &origin->answer, true);
    origin->state = ORIGIN_ANSWERED;
    return true;
}
