/* Jobs too large for the random scenarios, whose ranks all do the same: create, sum, lose some
 * ranks, shrink, sum again and destroy. SIMULATION_RANKS=N sets their size, up to 4,096. */
#include "heap.h"
#include "network.h"
#include "trial.h"

#include "base/log.h"
#include "core/api/api.h"
#include "core/comm/create.h"

#include <criterion/criterion.h>
#include <malloc.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/resource.h>

#define PERIOD (10 * SECOND)

enum {
    USUAL_RANKS = TRIAL_SLOWDOWN > 1 ? 48 : 100,
    RANKS_A_HOST = 8,
    BOOTSTRAP_PORT = 7000,
    MOST_TABLES = 8,
    DESCRIPTORS = 256, /* few, so that the bootstrap root has to turn callers away */
    FAR = 19           /* apart, two ranks are no neighbours */
};

struct actor {
    struct process process;
    gyre_comm *comm, *smaller;
    gyre_request *request;
    gyre_result result;
    int64_t sum;
    bool is_gone;
    struct event cue;
    struct loop_task leaving;
};

static struct {
    struct world world;
    const struct config *config;
    int size, pending;
    struct actor *actors;
    struct member *tables[MOST_TABLES];
    int table_sizes[MOST_TABLES], table_count;
} job;

#define for_each_actor(actor)                                                                      \
    for (struct actor * (actor) = job.actors; (actor) < job.actors + job.size; (actor)++)          \
        if (!(actor)->is_gone)

/* Every rank has the whole member table, and 4,096 copies of it would take 9 GB. */
static void share_table(struct comm_state *cstate)
{
    size_t bytes = (size_t)cstate->size * sizeof *cstate->members;
    if (!cstate->members || heap_is_pinned(cstate->members))
        return;
    for (int i = 0; i < job.table_count; i++) {
        if (job.table_sizes[i] == cstate->size &&
            memcmp(job.tables[i], cstate->members, bytes) == 0) {
            free(cstate->members);
            cstate->members = job.tables[i];
            return;
        }
    }
    cr_assert_lt(job.table_count, MOST_TABLES, "the ranks disagree on their tables");
    heap_pin(cstate->members);
    job.table_sizes[job.table_count] = cstate->size;
    job.tables[job.table_count++] = cstate->members;
}

static bool step(void)
{
    struct process *process = world_step(&job.world);
    if (!process)
        return false;
    struct actor *actor = container_of(process, struct actor, process);
    list_for_each (comm, &process->runtime.comms, gyre_comm, listed)
        share_table(&comm->cstate);
    if (actor->request && !process->stopped && gyre_test(actor->request) != GYRE_PENDING) {
        gyre_request_release(actor->request);
        actor->request = NULL;
        job.pending--;
    }
    process_wake_if_called(process);
    return true;
}

static void rest(uint64_t time)
{
    for (uint64_t end = job.world.now + time; job.world.now < end && step();)
        continue;
}

/* ---- What every rank does ---- */

static struct actor *actor_of(struct event *cue)
{
    return container_of(cue, struct actor, cue);
}

static gyre_opts opts_of(struct actor *actor)
{
    actor->result = (gyre_result)GYRE_RESULT_INIT;
    return *GYRE_OPTS(.request = &actor->request, .result = &actor->result);
}

static void create(struct event *cue)
{
    struct actor *actor = actor_of(cue);
    struct address root = network_address(0, BOOTSTRAP_PORT);
    struct phrase address = address_describe(&root);
    gyre_opts opts = opts_of(actor);
    struct error error;
    const gyre_comm_spec *spec =
        GYRE_COMM_SPEC(.rank = actor->process.number, .size = job.size, .address = address.text,
                       .key = "simulated", .name = "world", .liveness_ms = PERIOD / MILLISECOND,
                       .scratch_bytes = MIN_SCRATCH);
    cr_assert_eq(comm_create(&actor->process.runtime, spec, &actor->comm, &opts, &error), GYRE_OK);
}

static void sum(struct event *cue)
{
    struct actor *actor = actor_of(cue);
    gyre_opts opts = opts_of(actor);
    actor->sum = actor->process.number;
    cr_assert_eq(gyre_allreduce(actor->smaller ? actor->smaller : actor->comm, &actor->sum,
                                &actor->sum, 1, GYRE_I64, GYRE_SUM, &opts),
                 GYRE_OK);
}

static void watch(struct event *cue)
{
    gyre_opts opts = opts_of(actor_of(cue));
    cr_assert_eq(gyre_comm_watch(actor_of(cue)->comm, &opts), GYRE_OK);
}

static void shrink(struct event *cue)
{
    struct actor *actor = actor_of(cue);
    gyre_opts opts = opts_of(actor);
    cr_assert_eq(gyre_comm_shrink(actor->comm, NULL, &actor->smaller, &opts), GYRE_OK);
}

/* Elsewhere than on the loop, a destroy waits by the real clock. */
static void leave(struct loop_task *task)
{
    struct actor *actor = container_of(task, struct actor, leaving);
    gyre_comm_destroy(actor->comm);
    if (actor->smaller)
        gyre_comm_destroy(actor->smaller);
}

/* Has all ranks make the call, and returns how long the last one took. */
static uint64_t play(const char *what, void (*call)(struct event *))
{
    uint64_t began = job.world.now, sends = 0;
    unsigned links = 0;
    for_each_actor (actor) {
        job.pending++;
        actor->process.sends = 0;
        actor->process.most_links = actor->process.links;
        event_schedule(&actor->cue, &actor->process, dice_scale(&job.world.dice, MILLISECOND),
                       call);
    }
    int ranks = job.pending;
    while (job.pending > 0 && job.world.now - began < 5 * PERIOD && step())
        continue;
    cr_assert_eq(job.pending, 0, "%d ranks hang: %s", job.pending, what);
    for_each_actor (actor) {
        sends += actor->process.sends;
        if (actor->process.number > 0) /* the bootstrap root has a limit of its own */
            links = (unsigned)greatest(links, actor->process.most_links);
    }
    cr_assert_leq(links, 4 * GRAPH_MAX_DEGREE + MESH_RANKS, "%s", what);
    cr_assert_leq(job.actors->process.most_links, DESCRIPTORS, "%s", what);
    if (getenv("SIMULATION_RANKS"))
        (void)fprintf(stderr,
                      "%s, %d ranks: %.1f ms, %.1f sends a rank, at most %u links (%u at rank 0)\n",
                      what, ranks, (double)(job.world.now - began) / MILLISECOND,
                      (double)sends / ranks, links, job.actors->process.most_links);
    return job.world.now - began;
}

static void expect_success(void)
{
    for_each_actor (actor)
        cr_assert_eq(actor->result.status, GYRE_OK, "%s", actor->result.message);
}

static void expect_right_sum(void)
{
    int64_t expected = 0;
    play("sum", sum);
    expect_success();
    for_each_actor (actor)
        expected += actor->process.number;
    for_each_actor (actor)
        cr_assert_eq(actor->sum, expected);
}

static void begin(void)
{
    struct error error;
    const char *ranks = getenv("SIMULATION_RANKS"), *seed = getenv("SIMULATION_SEED");
    cr_assert_geq(sodium_init(), 0);
    mallopt(M_MMAP_THRESHOLD, 128 * KIB); /* so that what is never touched takes no memory */
    mallopt(M_MMAP_MAX, 1 << 20);
    cr_assert_eq(
        config_load((char *[]){NULL}, "transport=tcp spin=0 warn_after=never", &job.config, &error),
        GYRE_OK);
    log_set_level(LOG_ERROR);
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}), 0);
    world_init(&job.world, seed ? strtoull(seed, NULL, 10) : 1);
    job.world.window = 4 * KIB;
    job.world.is_steady = true;
    job.size = ranks ? (int)strtol(ranks, NULL, 10) : USUAL_RANKS;
    job.actors = calloc((size_t)job.size, sizeof *job.actors);
    cr_assert(job.actors);
    for (int rank = 0; rank < job.size; rank++)
        process_init(&job.actors[rank].process, &job.world, rank, rank / RANKS_A_HOST, job.config);
    play("create", create);
    expect_success();
    expect_right_sum();
}

static void end(void)
{
    for (struct actor *actor = job.actors; actor < job.actors + job.size; actor++) {
        actor->is_gone = false;
        actor->process.sides = actor->process.unreached = 0;
        loop_post(&actor->process.loop, &actor->leaving, leave);
        process_continue(&actor->process);
    }
    network_resend(&job.world);
    rest(5 * PERIOD);
    for_each_actor (actor)
        cr_assert_null(process_leftover(&actor->process));
    cr_assert(network_is_empty(&job.world));
    free(job.actors);
    config_free(job.config);
}

TestSuite(scale, .init = begin);

/* ---- Losing ranks ---- */

static void expect_all_to_know(uint64_t within)
{
    cr_assert_leq(play("notice", watch), within);
    for_each_actor (actor) {
        cr_assert_eq(actor->result.status, GYRE_ERR_PEER_LOST);
        cr_assert(job.actors[actor->result.peer].is_gone, "%s", actor->result.message);
    }
}

static void expect_to_go_on(uint64_t within)
{
    cr_assert_leq(play("shrink", shrink), within);
    expect_success();
    int rank = 0;
    for_each_actor (actor)
        cr_assert_eq(gyre_comm_rank(actor->smaller), rank++);
    expect_right_sum();
    end();
}

static void kill_ranks(int first, int count)
{
    for (struct actor *actor = &job.actors[first]; count-- > 0; actor++) {
        actor->is_gone = true;
        process_stop(&actor->process);
        network_unplug(&actor->process);
    }
}

Test(scale, a_rank_dies)
{
    kill_ranks(job.size / 3, 1);
    expect_all_to_know(50 * MILLISECOND);
    expect_to_go_on(SECOND);
}

Test(scale, the_first_host_dies)
{
    kill_ranks(0, RANKS_A_HOST);
    expect_all_to_know(50 * MILLISECOND);
    expect_to_go_on(SECOND);
}

static void send_far(struct event *cue)
{
    static const int32_t value = 1;
    struct actor *actor = actor_of(cue);
    gyre_opts opts = opts_of(actor);
    int peer = (actor->process.number + FAR) % job.size;
    cr_assert_eq(gyre_send(actor->comm, &value, 1, GYRE_I32, peer, 0, &opts), GYRE_OK);
}

/* The last send over it completes, and nobody waits for its message. */
Test(scale, a_link_without_heartbeats_is_cut)
{
    struct process *first = &job.actors[0].process;
    play("send", send_far);
    rest(PERIOD);
    first->sends = 0;
    first->unreached = 1U << FAR;
    rest(2 * PERIOD);
    cr_assert_leq(first->sends, 33 * (uint64_t)graph_neighbours(job.size, 0).count);
    play("send", send_far);
    expect_success();
    cr_assert_leq(play("notice", watch), PERIOD + 50 * MILLISECOND);
    for_each_actor (actor)
        cr_assert(actor->result.status == GYRE_ERR_PEER_LOST && actor->result.peer == FAR);

    play("shrink", shrink);
    cr_assert_eq(job.actors[FAR].result.status, GYRE_ERR_EXCLUDED);
    job.actors[FAR].is_gone = true;
    expect_success();
    expect_right_sum();
    end();
}

/* All but the one that is blamed have to be silent for a period again. */
Test(scale, two_fifths_are_cut_off)
{
    for (int rank = job.size / 5; rank < job.size * 3 / 5; rank++) {
        job.actors[rank].is_gone = true;
        job.actors[rank].process.sides = 1;
    }
    expect_all_to_know(PERIOD + 50 * MILLISECOND);
    expect_to_go_on(PERIOD + SECOND);
}
