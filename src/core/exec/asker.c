/* The side of a put or a get that was called. */
#include "core/exec/berth.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static_assert(sizeof(struct extent) == 16 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
              "blocks go on the wire as they are");

struct map {
    struct tree_node node;
    uint8_t token[TOKEN_BYTES];
    struct reach reach;
    bool fleeting; /* not to be kept */
};

static gyre_request *first_of(const struct asker *asker)
{
    return list_first(&asker->requests, gyre_request, task.node);
}

/* ---- Maps ---- */

static void free_map(struct map *map)
{
    gpu_mapping_retire(map->reach.mapping);
    free(map);
}

static struct map *take_map(struct asker *asker, const uint8_t *token)
{
    struct tree_key key = token_key(token);
    struct map *map = tree_item(tree_find(&asker->maps, key.major, key.minor), struct map, node);
    if (map)
        tree_remove(&map->node);
    return map;
}

static void keep_map(struct asker *asker, struct map *map)
{
    struct tree_key key = token_key(map->token);
    tree_insert(&asker->maps, &map->node, key.major, key.minor);
}

static struct gpu_pass read_pass(struct reader *head)
{
    struct gpu_pass pass = {.token = read_u64(head)};
    pass.address = read_u64(head);
    pass.has_handle = read_u8(head);
    pass.offset = read_u64(head);
    read_bytes(head, pass.handle, sizeof pass.handle);
    return pass;
}

/* NULL if there is no way, or memory is short. */
static struct reach *find_reach(struct berth *berth, const uint8_t *token, struct reader *head)
{
    struct asker *asker = &berth->asker;
    struct gpu_pass pass = read_pass(head);
    uint64_t serial = read_u64(head), place = read_u64(head);
    if ((asker->neighbour = buffer_find_token(token)))
        asker->neighbour->users++;
    else if (pass.token == gpu_pass_token(berth->team->gpu))
        return NULL; /* it has just been deregistered */
    if ((asker->map = take_map(asker, token)))
        return &asker->map->reach;
    if (!(asker->map = calloc(1, sizeof *asker->map)))
        return NULL;
    memcpy(asker->map->token, token, TOKEN_BYTES);
    asker->map->reach.pass = pass;
    asker->allocation = serial ? buffer_find_serial(berth->team->serial, GYRE_GPU, serial) : NULL;
    if (asker->allocation && asker->allocation->window) {
        struct gpu_open_buffer span = gpu_window_span(asker->allocation->window);
        asker->map->reach.base = span.window + (size_t)berth->peer * span.stride + place;
        asker->map->fleeting = true;
    }
    return &asker->map->reach;
}

static void put_map_back(struct asker *asker)
{
    if (asker->map && asker->map->reach.base && !asker->map->fleeting)
        keep_map(asker, asker->map);
    else if (asker->map)
        free_map(asker->map);
    if (asker->neighbour)
        keeper_release(asker->neighbour);
    buffer_drop(asker->allocation);
    asker->neighbour = NULL;
    asker->map = NULL;
    asker->allocation = NULL;
}

static bool on_forget(struct asker *asker, struct reader *head)
{
    uint8_t token[TOKEN_BYTES];
    read_bytes(head, token, sizeof token);
    struct map *map = take_map(asker, token);
    if (map)
        free_map(map);
    if (asker->map && memcmp(asker->map->token, token, sizeof token) == 0)
        asker->map->fleeting = true;
    return !head->broken;
}

void asker_free(struct asker *asker)
{
    for (struct map *map; (map = tree_take(&asker->maps, struct map, node));)
        free_map(map);
}

/* ---- Completion ---- */

void asker_finish(gyre_request *request, const struct error *error)
{
    bool attended = request->kind == &attended_transfer_kind;
    gpu_event_drop(consignment_of(request)->ready);
    expiry_remove(request);
    request_finish(request, error);
    if (attended)
        errands_announce();
}

static void on_notice_sent(struct transfer *transfer)
{
    gyre_request *request = container_of(transfer, gyre_request, transfer);
    struct error error;
    list_remove(&request->task.node);
    if (transfer->orphaned)
        team_explain_departure(request->team, &request->call.record, transfer->peer, &error);
    asker_finish(request, transfer->orphaned ? &error : NULL);
}

static void conclude(struct berth *berth, gyre_request *request)
{
    const struct consignment *consignment = consignment_of(request);
    const struct error *answer = &berth->asker.answer;
    if (consignment->notice && team_has_failed(berth->team))
        answer = &berth->team->cause;
    list_remove(&request->task.node);
    if (answer->status != GYRE_OK || !consignment->notice) {
        asker_finish(request, answer->status == GYRE_OK ? NULL : answer);
        return;
    }
    list_append(&berth->dock->notifying, &request->task.node);
    request->transfer = (struct transfer){.channel = CHANNEL_MESSAGES,
                                          .peer = berth->peer,
                                          .tag = (uint64_t)consignment->notice_tag,
                                          .buffer = consignment->notice,
                                          .bytes = consignment->notice_bytes,
                                          .on_done = on_notice_sent};
    mailbox_send(berth->dock->post->mailbox, &request->transfer);
}

/* The peer has left, or the team has failed. */
static bool abandon(struct berth *berth, gyre_request *request)
{
    struct asker *asker = &berth->asker;
    struct team *team = berth->team;
    if (asker->state == ASKER_MOVING && !haul_is_over(&asker->haul))
        return haul_advance(&asker->haul);
    haul_end(&asker->haul);
    put_map_back(asker);
    asker->state = ASKER_IDLE;
    if (team_has_failed(team))
        asker->answer = team->cause;
    else
        team_explain_departure(team, &request->call.record, berth->peer, &asker->answer);
    conclude(berth, request);
    return true;
}

/* ---- A transfer's steps ---- */

static void on_ask_sent(struct frame *frame)
{
    container_of(frame, struct asker, ask)->ask_on_wire = false;
}

static bool stream_is_ready(struct team *team, struct consignment *consignment)
{
    struct error error;
    gyre_status status = consignment->ready ? gpu_event_query(consignment->ready, &error) : GYRE_OK;
    if (status == GYRE_PENDING)
        return false;
    if (status != GYRE_OK)
        team_blame(team, status, team->rank, "at %s %s", team_who(team, team->rank).text,
                   error.text);
    gpu_event_drop(consignment->ready);
    consignment->ready = NULL;
    return status == GYRE_OK;
}

static bool ask(struct berth *berth, gyre_request *request)
{
    struct asker *asker = &berth->asker;
    struct consignment *consignment = consignment_of(request);
    struct wire *wire = berth->team->wires[berth->peer];
    if (!wire || !stream_is_ready(berth->team, consignment))
        return false;
    bool putting = record_kind(&request->call.record) == KIND_PUT;
    bool direct = consignment->on_gpu && berth_has_peer_memory(berth) && !consignment->indirect;
    asker->haul = (struct haul){.team = berth->team,
                                .peer = berth->peer,
                                .outgoing = putting,
                                .on_gpu = consignment->on_gpu,
                                .base = request->call.out,
                                .blocks = consignment->blocks,
                                .total = request->call.bytes,
                                .queue = request->queue,
                                .far_blocks = consignment->blocks + consignment->count};
    asker->ask = (struct frame){.sent = on_ask_sent};
    struct writer head = frame_head(&asker->ask);
    write_bytes(&head, consignment->token, TOKEN_BYTES);
    write_u8(&head, (putting ? FLAG_PUT : 0) | (consignment->on_gpu ? FLAG_GPU : 0) |
                        (direct ? FLAG_DIRECT : 0));
    asker->ask_on_wire = true;
    asker->state = ASKER_ASKED;
    wire_send(wire, &asker->ask, FRAME_ASK, &head, asker->haul.far_blocks,
              consignment->count * sizeof(struct extent));
    return true;
}

static bool move(struct berth *berth)
{
    struct asker *asker = &berth->asker;
    bool busy = haul_advance(&asker->haul);
    if (!haul_is_over(&asker->haul) || team_has_failed(berth->team))
        return busy;
    haul_end(&asker->haul);
    put_map_back(asker);
    asker->state = ASKER_FINISHED;
    berth_post(berth, FRAME_FINISH, NULL);
    return true;
}

bool asker_advance(struct berth *berth)
{
    struct asker *asker = &berth->asker;
    gyre_request *request = first_of(asker);
    if (!request)
        return false;
    if (asker->state == ASKER_ANSWERED && !asker->ask_on_wire) {
        asker->state = ASKER_IDLE;
        consignment_of(request)->indirect = asker->haul.unreachable;
        if (!asker->haul.unreachable || asker->answer.status != GYRE_OK)
            conclude(berth, request);
        return true;
    }
    if (berth->closed)
        return abandon(berth, request);
    if (team_has_failed(berth->team))
        return false;
    if (asker->state == ASKER_IDLE)
        return ask(berth, request);
    return asker->state == ASKER_MOVING && move(berth);
}

static bool on_grant(struct berth *berth, struct reader *head)
{
    struct haul *haul = &berth->asker.haul;
    unsigned flags = read_u8(head);
    if (flags & FLAG_DIRECT && !(haul->on_gpu && berth_has_peer_memory(berth)))
        return false;
    haul->peer_on_gpu = flags & FLAG_GPU;
    if (flags & FLAG_DIRECT) {
        haul->reach = find_reach(berth, consignment_of(first_of(&berth->asker))->token, head);
        haul->stopped = haul->unreachable = !haul->reach || head->broken;
    }
    berth->asker.state = ASKER_MOVING;
    return !head->broken;
}

bool asker_on_frame(struct berth *berth, enum frame_kind kind, struct reader *head)
{
    struct asker *asker = &berth->asker;
    if (kind == FRAME_FORGET)
        return on_forget(asker, head);
    if (kind == FRAME_GRANT)
        return asker->state == ASKER_ASKED && on_grant(berth, head);
    if (kind == FRAME_STOP) {
        haul_stop(&asker->haul);
        asker->state = asker->state == ASKER_ASKED ? ASKER_MOVING : asker->state;
        return asker->state == ASKER_MOVING || asker->state == ASKER_FINISHED;
    }
    if (asker->state != ASKER_FINISHED)
        return false;
    read_error(head, &asker->answer, true);
    asker->state = ASKER_ANSWERED;
    return true;
}
