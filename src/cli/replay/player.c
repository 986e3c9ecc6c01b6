#include "cli/replay/player.h"

#include "base/clock.h"
#include "base/util.h"
#include "cli/common/device.h"
#include "cli/common/say.h"
#include "format/trace_format.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define REDRAW (100 * MILLISECOND)

enum {
    BAR_WIDTH = 40,
    /* An ordinary number in every type. Zeros would leave the pages shared, and so in the cache. */
    FILL = 0x38
};

struct player {
    const struct schedule *schedule;
    const struct local_ranks *local;
    const gyre_id *id; /* the unique id, for ranks that are threads */
    int rank, gpu;
    void *stream; /* with GPU memory */
    char *in, *out;
    gyre_comm *world;
    gyre_comm **groups;
    pthread_t thread;
};

/* ---- Steps ---- */

static gyre_status submit_varied(const struct player *player, const struct step *step,
                                 const gyre_opts *opts)
{
    gyre_comm *comm = player->groups[step->group];
    const size_t *counts = player->schedule->counts + step->count;
    if (step->kind == TRACE_ALLGATHER)
        return gyre_allgatherv(comm, player->in, player->out, counts, NULL, step->dtype, opts);
    if (step->kind == TRACE_REDUCESCATTER)
        return gyre_reducescatterv(comm, player->in, player->out, counts, NULL, step->dtype,
                                   step->reduction, opts);
    return gyre_alltoallv(comm, player->in, counts, NULL, player->out,
                          counts + gyre_comm_size(comm), NULL, step->dtype, opts);
}

static gyre_status submit(const struct player *player, const struct step *step,
                          gyre_request **request)
{
    const gyre_opts *opts = GYRE_OPTS(.request = request, .stream = player->stream,
                                      .memory = player->stream ? GYRE_GPU : GYRE_HOST);
    if (step->varied)
        return submit_varied(player, step, opts);
    gyre_comm *comm = player->groups[step->group];
    char *in = player->in, *out = player->out;
    size_t count = step->count;
    switch (step->kind) {
    case TRACE_ALLREDUCE:
        return gyre_allreduce(comm, in, out, count, step->dtype, step->reduction, opts);
    case TRACE_REDUCE:
        return gyre_reduce(comm, in, out, count, step->dtype, step->reduction, step->peer, opts);
    case TRACE_REDUCESCATTER:
        return gyre_reducescatter(comm, in, out, count, step->dtype, step->reduction, opts);
    case TRACE_BROADCAST:
        return gyre_broadcast(comm, in, out, count, step->dtype, step->peer, opts);
    case TRACE_ALLGATHER:
        return gyre_allgather(comm, in, out, count, step->dtype, opts);
    case TRACE_GATHER:
        return gyre_gather(comm, in, out, count, step->dtype, step->peer, opts);
    case TRACE_SCATTER:
        return gyre_scatter(comm, in, out, count, step->dtype, step->peer, opts);
    case TRACE_ALLTOALL:
        return gyre_alltoall(comm, in, out, count, step->dtype, opts);
    case TRACE_SEND:
        return gyre_send(comm, in, count, step->dtype, step->peer, step->tag, opts);
    case TRACE_RECEIVE:
        return gyre_recv(comm, out + step->offset, count, step->dtype, step->peer, step->tag, opts);
    default:
        return gyre_barrier(comm, opts);
    }
}

/* Not as a group, which a trace of the replay might take for an all-to-all. */
static void run_on_host(const struct player *player, const struct step *steps, size_t count)
{
    gyre_request *requests[BATCH_STEPS];
    for (size_t i = 0; i < count; i++)
        require_ok(submit(player, &steps[i], count > 1 ? &requests[i] : NULL));
    for (size_t i = 0; count > 1 && i < count; i++)
        require_ok(gyre_wait(requests[i]));
}

static void run_on_gpu(const struct player *player, const struct step *steps, size_t count)
{
    if (count > 1)
        require_ok(gyre_group_begin());
    for (size_t i = 0; i < count; i++)
        require_ok(submit(player, &steps[i], NULL));
    if (count > 1)
        require_ok(gyre_group_end(NULL));
    device_wait(player->stream);
    for (size_t i = 0; i < count; i++)
        if (gyre_comm_status(player->groups[steps[i].group]) != GYRE_OK)
            require_ok(gyre_comm_watch(player->groups[steps[i].group], NULL)); /* gives the cause */
}

static void draw_bar(uint64_t done, uint64_t total)
{
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '#', done * BAR_WIDTH / total);
    (void)fprintf(stderr, "\r[%-*s] %" PRIu64 " of %" PRIu64, BAR_WIDTH, bar, done, total);
}

static void run_steps(const struct player *player)
{
    const struct schedule *schedule = player->schedule;
    const struct part *part = &schedule->parts[player->rank];
    const struct step *steps = schedule->steps + part->first_step;
    bool has_bar = player->rank == 0 && isatty(STDERR_FILENO);
    uint64_t began = clock_now(), now = began, redraw = has_bar ? 0 : NEVER;
    for (size_t done = 0; done < part->step_count;) {
        if (now >= redraw) {
            draw_bar(done, part->step_count);
            now = clock_now();
            redraw = now + REDRAW;
        }
        size_t count = 1;
        while (steps[done + count - 1].joins_next)
            count++;
        (player->stream ? run_on_gpu : run_on_host)(player, steps + done, count);
        uint64_t before = now;
        for (now = clock_now(); count > 0; count--)
            schedule->times[part->first_time + done++] = now - before;
    }
    schedule->times[schedule->head->shape.times + player->rank] = now - began;
    if (has_bar)
        (void)fputs("\r\033[K", stderr);
}

/* ---- A rank's life ---- */

static char *make_buffer(const struct player *player, size_t bytes)
{
    bytes = round_up(greatest(bytes, 1), 4 * KIB);
    size_t filled = player->stream ? least(bytes, 16 * MIB) : bytes;
    char *buffer = aligned_alloc(4 * KIB, filled);
    if (!buffer)
        say_fatal("rank %d cannot allocate a buffer of %zu bytes", player->rank, filled);
    memset(buffer, FILL, filled);
    if (!player->stream)
        return buffer;
    char *on_gpu = device_allocate(bytes);
    for (size_t done = 0; done < bytes; done += filled)
        device_write(player->stream, on_gpu + done, buffer, least(filled, bytes - done));
    free(buffer);
    return on_gpu;
}

static void form_groups(struct player *player)
{
    const struct schedule *schedule = player->schedule;
    struct schedule_shape shape = schedule->head->shape;
    require_ok(gyre_comm_create(GYRE_COMM_SPEC(.rank = player->rank, .size = (int)shape.ranks,
                                               .id = player->id, .name = "replay",
                                               .use_gpu = player->stream != NULL),
                                &player->world, NULL));
    player->groups = array_zeroed(shape.groups, sizeof(void *));
    for (size_t i = 0; i < shape.groups; i++) {
        uint32_t place = schedule->places[i * shape.ranks + player->rank];
        if (schedule->groups[i].is_world)
            player->groups[i] = player->world;
        else if (schedule->groups[i].size > 0)
            require_ok(gyre_comm_split(player->world, place == NOWHERE ? GYRE_NO_COLOR : 0,
                                       (int)place, schedule->groups[i].name, &player->groups[i],
                                       NULL));
    }
}

/* Nobody's times include another rank's set-up, and no kernel waits while a rank that shares its
 * GPU allocates or frees. */
static void barrier(const struct player *player)
{
    if (player->local->has_launcher)
        require_ok(gyre_barrier(player->world, NULL));
    else
        pthread_barrier_wait(&player->schedule->head->barrier);
}

static void *run_rank(void *argument)
{
    struct player *player = argument;
    const struct schedule *schedule = player->schedule;
    struct schedule_shape shape = schedule->head->shape;
    player->stream = player->local->gpu_count ? device_open(player->gpu) : NULL;
    player->in = make_buffer(player, schedule->parts[player->rank].in_bytes);
    player->out = make_buffer(player, schedule->parts[player->rank].out_bytes);
    form_groups(player);
    for (int pass = 0; pass < 1 + schedule->head->warms_up; pass++) {
        barrier(player);
        run_steps(player);
    }
    barrier(player);
    if (player->local->has_launcher)
        require_ok(gyre_reduce(player->world, schedule->times, schedule->times,
                               shape.times + shape.ranks, GYRE_U64, GYRE_SUM, 0, NULL));

    for (size_t i = 0; i < shape.groups; i++)
        if (player->groups[i] != player->world)
            require_ok(gyre_comm_destroy(player->groups[i]));
    require_ok(gyre_comm_destroy(player->world));
    free(player->groups);
    (player->stream ? device_free : free)(player->in);
    (player->stream ? device_free : free)(player->out);
    return NULL;
}

void player_run(const struct schedule *schedule, struct local_ranks local)
{
    gyre_id id;
    require_ok(gyre_init(NULL));
    if (local.rank_count > 1)
        require_ok(gyre_id_create(&id));
    struct player *players = array_zeroed(local.rank_count, sizeof *players);
    for (int i = local.rank_count - 1; i >= 0; i--) {
        players[i] = (struct player){
            schedule, &local, local.rank_count > 1 ? &id : NULL, .rank = local.first_rank + i,
            .gpu = local.gpu_count ? (local.first_gpu + i) % local.gpu_count : 0};
        int code = i > 0 ? pthread_create(&players[i].thread, NULL, run_rank, &players[i]) : 0;
        if (code)
            say_fatal("cannot start a thread for rank %d: %s", i, error_describe(code));
    }
    run_rank(&players[0]);
    for (int i = 1; i < local.rank_count; i++)
        pthread_join(players[i].thread, NULL);
    require_ok(gyre_finalize());
    for (int i = 0; local.gpu_count && i < local.rank_count; i++)
        device_close(players[i].gpu, players[i].stream);
    free(players);
}
