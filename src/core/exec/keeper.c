/* The side of a put or a get that has the region. */
#include "core/exec/berth.h"
#include "core/exec/queue.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- The region ---- */

void keeper_settle(gyre_region *region)
{
    if (region->users > 0 || !region->closing)
        return;
    gyre_request *request = region->closing;
    struct error taint = region->taint;
    if (region->exposure.queue)
        queue_forget(region->exposure.queue);
    buffer_drop(region);
    request_finish(request, taint.status == GYRE_OK ? NULL : &taint);
}

void keeper_release(gyre_region *region)
{
    region->users--;
    keeper_settle(region);
    buffer_drop(region);
}

static void let_go(struct keeper *keeper)
{
    haul_end(&keeper->haul);
    keeper_release(keeper->region);
    keeper->region = NULL;
    keeper->lent = false;
}

PRINTF_LIKE(3, 4) static void stop(struct berth *berth, gyre_status status, const char *format, ...)
{
    const struct team *team = berth->team;
    char text[ERROR_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    error_blame(&berth->keeper.answer, status, team->rank, "%s refused a %s on \"%s\": %s",
                team_who(team, team->rank).text, berth->keeper.flags & FLAG_PUT ? "put" : "get",
                team->name, text);
    haul_stop(&berth->keeper.haul);
    berth_post(berth, FRAME_STOP, NULL);
}

void keeper_revoke(struct berth *berth, const gyre_region *region)
{
    if (berth->keeper.region == region)
        stop(berth, GYRE_ERR_DENIED, "it has deregistered the region meanwhile");
    if (!berth->keeper.ever_lent || region->memory != GYRE_GPU)
        return;
    HEAD_WRITER(head);
    write_bytes(&head, region->exposure.token, TOKEN_BYTES);
    berth_post(berth, FRAME_FORGET, &head);
}

/* ---- The answer to an ASK ---- */

static bool blocks_fit(struct berth *berth, const gyre_region *region)
{
    struct keeper *keeper = &berth->keeper;
    for (const struct extent *block = keeper->blocks; block < keeper->blocks + keeper->count;
         block++) {
        if (block->bytes == 0 || block->bytes > region->bytes ||
            block->offset > region->bytes - block->bytes ||
            __builtin_add_overflow(keeper->haul.total, block->bytes, &keeper->haul.total)) {
            stop(berth, GYRE_ERR_INVALID, "%zu bytes at %zu are not within its region of %zu",
                 block->bytes, block->offset, region->bytes);
            return false;
        }
    }
    return true;
}

static void write_reach(struct writer *head, const struct team *team, const gyre_region *region)
{
    const struct gpu_pass *pass = &region->exposure.pass;
    write_u64(head, pass->token);
    write_u64(head, pass->address);
    write_u8(head, pass->has_handle);
    write_u64(head, pass->offset);
    write_bytes(head, pass->handle, sizeof pass->handle);
    gyre_region *around = buffer_find(team->serial, GYRE_GPU, region->base, region->bytes);
    bool mapped = around && around->window && !team->geometry.relayed;
    write_u64(head, mapped ? around->serial : 0);
    write_u64(head, mapped ? (uint64_t)(region->base - around->base) : 0);
    buffer_drop(around);
}

static bool can_serve(struct berth *berth, const gyre_region *region)
{
    const struct team *team = berth->team;
    if (region->memory == GYRE_HOST)
        return true;
    if (!team->gpu || gpu_device_of(team->gpu) != region->device)
        stop(berth, GYRE_ERR_UNSUPPORTED,
             "it has not created the communicator with the region's GPU");
    else if (!(berth->keeper.flags & FLAG_DIRECT) && !region->exposure.queue)
        stop(berth, GYRE_ERR_UNSUPPORTED,
             "%s cannot map its GPU region, which therefore needs a queue in "
             "gyre_region_export",
             team_number(team, berth->peer).text);
    return berth->keeper.answer.status == GYRE_OK;
}

/* Takes over the hold. */
static void grant(struct berth *berth, gyre_region *region)
{
    struct keeper *keeper = &berth->keeper;
    struct haul *haul = &keeper->haul;
    keeper->region = region;
    region->users++;
    haul->on_gpu = region->memory == GYRE_GPU;
    haul->base = region->base;
    haul->queue = region->exposure.queue;
    haul->stopped = keeper->lent = haul->on_gpu && keeper->flags & FLAG_DIRECT;
    keeper->ever_lent |= keeper->lent;
    HEAD_WRITER(head);
    write_u8(&head, (haul->on_gpu ? FLAG_GPU : 0) | (keeper->lent ? FLAG_DIRECT : 0));
    if (keeper->lent)
        write_reach(&head, berth->team, region);
    berth_post(berth, FRAME_GRANT, &head);
}

static void answer(struct berth *berth)
{
    struct keeper *keeper = &berth->keeper;
    gyre_region *region = buffer_find_token(keeper->token);
    keeper->state = KEEPER_SERVING;
    keeper->answer.status = GYRE_OK;
    keeper->haul = (struct haul){.team = berth->team,
                                 .peer = berth->peer,
                                 .at_keeper = true,
                                 .outgoing = !(keeper->flags & FLAG_PUT),
                                 .peer_on_gpu = keeper->flags & FLAG_GPU,
                                 .blocks = keeper->blocks};
    if (!region)
        stop(berth, GYRE_ERR_DENIED, "it has no such region, or has deregistered it");
    else if (!keeper->blocks)
        stop(berth, GYRE_ERR_NO_MEMORY, "it has no memory for the list of blocks");
    else if (blocks_fit(berth, region) && can_serve(berth, region))
        grant(berth, region);
    if (!keeper->region)
        buffer_drop(region);
}

/* ---- A transfer's steps ---- */

static void end(struct berth *berth)
{
    struct keeper *keeper = &berth->keeper;
    HEAD_WRITER(head);
    write_error(&head, &keeper->answer);
    if (!team_has_failed(berth->team))
        berth_post(berth, FRAME_DONE, &head);
    free(keeper->blocks);
    keeper->blocks = NULL;
    keeper->state = KEEPER_IDLE;
}

bool keeper_advance(struct berth *berth)
{
    struct keeper *keeper = &berth->keeper;
    const struct team *team = berth->team;
    if (keeper->state == KEEPER_IDLE)
        return false;
    if (keeper->state == KEEPER_ASKED && !berth->closed && atomic_load(&team->status) == GYRE_OK) {
        answer(berth);
        return true;
    }
    bool busy = keeper->region && haul_advance(&keeper->haul);
    bool asker_is_done = keeper->finished || berth->closed;
    if (keeper->region && keeper->lent && keeper->flags & FLAG_PUT && berth->closed &&
        !keeper->finished)
        error_blame(&keeper->region->taint, GYRE_ERR_PEER_LOST, berth->peer,
                    "\"%s\" ended during a put by the GPU of %s, which may yet land; free the "
                    "region's memory, and do not reuse it",
                    team->name, team_who(team, berth->peer).text);
    if (keeper->region && (keeper->lent ? asker_is_done : haul_is_over(&keeper->haul)))
        let_go(keeper);
    if (keeper->region || !asker_is_done)
        return busy;
    end(berth);
    return true;
}

bool keeper_on_frame(struct berth *berth, enum frame_kind kind, struct reader *head,
                     size_t body_bytes)
{
    struct keeper *keeper = &berth->keeper;
    if (kind == FRAME_FINISH) {
        keeper->finished = keeper->state == KEEPER_SERVING;
        return keeper->finished;
    }
    if (keeper->state != KEEPER_IDLE || body_bytes % sizeof(struct extent) != 0 ||
        body_bytes > GYRE_MAX_BLOCKS * sizeof(struct extent))
        return false;
    read_bytes(head, keeper->token, TOKEN_BYTES);
    keeper->flags = read_u8(head);
    if (head->broken)
        return false;
    keeper->finished = false;
    keeper->count = body_bytes / sizeof(struct extent);
    keeper->blocks = malloc(greatest(body_bytes, 1));
    keeper->state = KEEPER_READING;
    wire_expect_body(berth->team->wires[berth->peer], keeper->blocks,
                     keeper->blocks ? body_bytes : 0);
    return true;
}

bool keeper_on_body(struct keeper *keeper)
{
    if (keeper->state != KEEPER_READING)
        return false;
    keeper->state = KEEPER_ASKED;
    return true;
}
