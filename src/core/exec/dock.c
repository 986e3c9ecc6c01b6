/* The dock's life, its deadlines, and the sorting of frames. */
#include "core/exec/berth.h"

#include <stdlib.h>

#define EVENT_POLL (20 * MICROSECOND)
#define STREAM_POLL (200 * MICROSECOND) /* the caller's stream may take long */

const struct request_kind plain_transfer_kind = {.binding = true};
const struct request_kind attended_transfer_kind = {.help = errands_attend, .binding = true};

static struct list docks = {&docks, &docks};

/* ---- Berths ---- */

static struct berth *find_berth(const struct dock *dock, int peer)
{
    return dock->by_peer ? dock->by_peer[peer] : NULL;
}

/* Fails the team if memory is short. */
static struct berth *open_berth(struct dock *dock, int peer)
{
    struct team *team = dock->team;
    if (!dock->by_peer)
        dock->by_peer = (struct berth **)calloc((size_t)team->size, sizeof(struct berth *));
    struct berth *berth = find_berth(dock, peer);
    if (berth)
        return berth;
    if (!dock->by_peer || !(berth = calloc(1, sizeof *berth))) {
        team_blame_self(team, GYRE_ERR_NO_MEMORY, "ran out of memory");
        return NULL;
    }
    berth->dock = dock;
    berth->team = team;
    berth->peer = peer;
    berth->closed = !team->wires[peer];
    list_init(&berth->asker.requests);
    if (list_empty(&dock->berths))
        list_append(&docks, &dock->node);
    list_append(&dock->berths, &berth->node);
    return dock->by_peer[peer] = berth;
}

void berth_post(const struct berth *berth, enum frame_kind kind, const struct writer *head)
{
    if (berth->team->wires[berth->peer])
        wire_post(berth->team->wires[berth->peer], kind, head);
}

bool dock_on_frame(struct dock *dock, int peer, enum frame_kind kind, struct reader *head,
                   size_t body_bytes)
{
    struct berth *berth = kind == FRAME_ASK ? open_berth(dock, peer) : find_berth(dock, peer);
    loop_stay_awake(dock->team->loop);
    if (!berth)
        return false;
    if (kind == FRAME_ASK || kind == FRAME_FINISH)
        return keeper_on_frame(berth, kind, head, body_bytes);
    if (kind != FRAME_ROOM && kind != FRAME_CARGO)
        return asker_on_frame(berth, kind, head);

    bool for_keeper = read_u8(head);
    struct haul *haul = for_keeper ? &berth->keeper.haul : &berth->asker.haul;
    if (for_keeper ? berth->keeper.state != KEEPER_SERVING : berth->asker.state < ASKER_MOVING)
        return false;
    return kind == FRAME_ROOM ? haul_on_room(haul, head) : haul_on_cargo(haul, body_bytes);
}

bool dock_on_body(struct dock *dock, int peer)
{
    struct berth *berth = find_berth(dock, peer);
    return berth && (keeper_on_body(&berth->keeper) || haul_on_body(&berth->keeper.haul) ||
                     haul_on_body(&berth->asker.haul));
}

void dock_on_closed(struct dock *dock, int peer)
{
    struct berth *berth = find_berth(dock, peer);
    if (!berth)
        return;
    berth->closed = true;
    berth->asker.ask_on_wire = false;
    haul_on_closed(&berth->asker.haul);
    haul_on_closed(&berth->keeper.haul);
}

/* ---- Requests ---- */

void dock_submit(struct dock *dock, gyre_request *request)
{
    struct loop *loop = request->loop; /* the dock may be gone once the request is in */
    request->submitted = ticks_now();
    inbox_push(&dock->submitted, &request->task.node);
    loop_wake(loop);
}

static void take_in(struct dock *dock, gyre_request *request)
{
    struct team *team = dock->team;
    int peer = consignment_of(request)->peer;
    if (peer == team->rank && !team->wires[peer] && !team_has_failed(team))
        dock->post->connect_self(dock->post);
    struct berth *berth = team_has_failed(team) ? NULL : open_berth(dock, peer);
    if (!berth) {
        asker_finish(request, &team->cause);
        return;
    }
    list_append(&berth->asker.requests, &request->task.node);
    expiry_add(&dock->expiry, request);
}

static void time_out(gyre_request *request, bool cancelled)
{
    struct error cause;
    (void)cancelled; /* that fails the team by itself */
    team_explain_timeout(request->team, &request->call.record, consignment_of(request)->peer,
                         &cause);
    team_fail(request->team, &cause);
}

static bool dock_poll(struct loop_poller *poller)
{
    struct dock *dock = container_of(poller, struct dock, poller);
    inbox_collect(&dock->submitted, &dock->fresh);
    bool busy = !list_empty(&dock->fresh);
    for (int i = 0; i < LOOP_BATCH && !list_empty(&dock->fresh); i++)
        take_in(dock, list_take(&dock->fresh, gyre_request, task.node));
    list_for_each (berth, &dock->berths, struct berth, node) {
        busy |= keeper_advance(berth);
        busy |= asker_advance(berth);
    }
    for (gyre_request *request;
         dock->released && (request = list_take(&dock->notifying, gyre_request, task.node));)
        asker_finish(request, &dock->team->cause);
    if (busy)
        loop_stay_awake(dock->team->loop);
    return busy;
}

static bool awaits_kernel(const struct haul *haul)
{
    return !haul->errand_out && haul->event;
}

static uint64_t dock_arm(struct loop_poller *poller)
{
    struct dock *dock = container_of(poller, struct dock, poller);
    if (dock_poll(poller))
        return 0;
    uint64_t timeout = NEVER;
    list_for_each (berth, &dock->berths, struct berth, node) {
        const gyre_request *first = list_first(&berth->asker.requests, gyre_request, task.node);
        if (awaits_kernel(&berth->asker.haul) || awaits_kernel(&berth->keeper.haul))
            timeout = least(timeout, EVENT_POLL);
        if (first && consignment_of(first)->ready)
            timeout = least(timeout, STREAM_POLL);
    }
    return timeout;
}

/* ---- Deregistration ---- */

static void revoke_everywhere(struct loop_task *task)
{
    gyre_request *request = container_of(task, gyre_request, task);
    gyre_region *region = request->runner;
    list_for_each (dock, &docks, struct dock, node) {
        list_for_each (berth, &dock->berths, struct berth, node)
            keeper_revoke(berth, region);
    }
    region->closing = request;
    loop_stay_awake(request->loop);
    keeper_settle(region);
}

void dock_revoke(gyre_region *region, gyre_request *request)
{
    request->runner = region;
    loop_post(request->loop, &request->task, revoke_everywhere);
}

/* ---- Life ---- */

void dock_init(struct dock *dock, struct post *post)
{
    *dock = (struct dock){.team = post->mailbox->team,
                          .post = post,
                          .poller = {.poll = dock_poll, .arm = dock_arm},
                          .expiry.expire = time_out};
    list_init(&dock->fresh);
    list_init(&dock->berths);
    list_init(&dock->notifying);
}

void dock_start(struct dock *dock)
{
    loop_add_poller(dock->team->loop, &dock->poller);
}

void dock_release(struct dock *dock)
{
    dock->released = true;
    dock_poll(&dock->poller);
}

bool dock_is_quiet(struct dock *dock)
{
    for (int i = 1; dock_poll(&dock->poller); i++) {
        if (i == LOOP_BATCH)
            return false;
    }
    list_for_each (berth, &dock->berths, struct berth, node) {
        if (!list_empty(&berth->asker.requests) || berth->keeper.state != KEEPER_IDLE)
            return false;
    }
    return true;
}

void dock_close(struct dock *dock)
{
    list_for_each (berth, &dock->berths, struct berth, node) {
        asker_free(&berth->asker);
        free(berth);
    }
    free((void *)dock->by_peer);
    list_remove(&dock->node);
    loop_remove_poller(dock->team->loop, &dock->poller);
}
