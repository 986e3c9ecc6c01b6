#include "faults/life.h"

#include "base/error.h"
#include "faults/seam.h"
#include "support/process.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    OUTSIDER = LIFE_RANKS - 1,
    BUFFER_BYTES = 200000,
    ROUND_TIMEOUT_S = 30,
    KEPT_BY_A_DEVICE = 5, /* its record, and pinned memory for the next communicator */
    SANITIZERS_STRIDE = 7,
    NAP_US = 200
};

static struct life *current;

static void note_table(void)
{
    current->round->assigned[current->self->rank] = true;
}

void life_note_exit(struct round *round, int rank)
{
    if (!round->assigned[rank])
        round->unheard = true;
}

/* ---- Calls ---- */

static bool called(struct life *life, gyre_status status)
{
    if (status != GYRE_OK && life->result.status != status)
        life->result = (gyre_result){
            .status = status, .peer = error_last()->peer, .message = gyre_last_error()};
    return status == GYRE_OK;
}

#define BLOCKING(life) GYRE_OPTS(.result = &(life)->result)

static bool await_bootstrap(struct life *life, gyre_request *request)
{
    while (gyre_test(request) == GYRE_PENDING && !life->round->unheard)
        usleep(NAP_US);
    CHECK_OK(gyre_cancel(request));
    return called(life, gyre_wait(request));
}

static bool create(struct life *life, const gyre_id *id, gyre_comm **comm)
{
    gyre_request *request = NULL;
    gyre_comm_spec spec = rank_spec(life->self);
    spec.use_gpu = life->memory == GYRE_GPU;
    spec.id = id;
    spec.address = id ? NULL : spec.address;
    if (!called(life, gyre_comm_create(&spec, comm,
                                       GYRE_OPTS(.request = &request, .result = &life->result))))
        return false;
    life->latest = *comm;
    return await_bootstrap(life, request);
}

static bool create_by_id(struct life *life)
{
    struct round *round = life->round;
    if (life->self->rank == 0) {
        if (!called(life, gyre_id_create(&round->id)))
            return false;
        round->has_id = true;
    }
    while (!round->has_id && !round->unheard)
        usleep(NAP_US);
    return round->has_id ? create(life, &round->id, &life->world)
                         : called(life, GYRE_ERR_CANCELLED);
}

static bool open_memory(struct life *life)
{
    return called(life, gyre_alloc(life->world, BUFFER_BYTES, &life->allocation,
                                   GYRE_OPTS(.memory = life->memory, .result = &life->result))) &&
           called(life, gyre_register(life->world, life, sizeof *life, &life->registration, NULL));
}

static bool exchange(struct life *life)
{
    static char out[BUFFER_BYTES], in[BUFFER_BYTES];

    int rank = life->self->rank, from = (rank + LIFE_RANKS - 1) % LIFE_RANKS;
    gyre_request *receive = NULL;
    gyre_result received = GYRE_RESULT_INIT;
    memset(out, rank + life->step, sizeof out);
    if (!called(life, gyre_recv(life->world, in, sizeof in, GYRE_U8, from, 0,
                                GYRE_OPTS(.request = &receive, .result = &received))))
        return false;
    bool sent = called(life, gyre_send(life->world, out, sizeof out, GYRE_U8,
                                       (rank + 1) % LIFE_RANKS, 0, BLOCKING(life)));
    if (!sent)
        CHECK_OK(gyre_comm_abort(life->world));
    if (gyre_wait(receive) != GYRE_OK && sent)
        life->result = received;
    if (life->result.status != GYRE_OK)
        return false;
    CHECK_EQUAL(in[sizeof in - 1], (char)(from + life->step));
    return called(
        life, gyre_allreduce(life->world, out, in, sizeof in, GYRE_U8, GYRE_MAX, BLOCKING(life)));
}

static bool split(struct life *life)
{
    bool formed =
        called(life, gyre_comm_split(life->world, 0, 0, NULL, &life->formed, BLOCKING(life)));
    life->latest = formed ? life->formed : life->world;
    return formed;
}

static bool shrink(struct life *life)
{
    const gyre_shrink_spec *spec =
        GYRE_SHRINK_SPEC(.exclude = &(int){OUTSIDER}, .exclude_count = 1, .quorum = 1);
    life->latest = NULL;
    if (life->self->rank == OUTSIDER)
        return true;
    if (!called(life, gyre_comm_shrink(life->world, spec, &life->smaller, BLOCKING(life))))
        return false;
    /* A rank that was left out by mishap waits for this. */
    CHECK_OK(gyre_comm_destroy(life->world));
    life->world = NULL;
    life->latest = life->smaller;
    return true;
}

static bool grow(struct life *life)
{
    gyre_request *request = NULL;
    if (life->self->rank == OUTSIDER)
        return create(life, NULL, &life->formed);
    if (!called(life, gyre_comm_grow(life->smaller, NULL, &life->formed,
                                     GYRE_OPTS(.request = &request, .result = &life->result))))
        return false;
    life->latest = life->formed;
    return await_bootstrap(life, request);
}

static bool init(struct life *life)
{
    return life->initialised = called(life, gyre_init(life->self->settings));
}

static bool work(struct life *life)
{
    int sum = 1;
    gyre_request *request = NULL;
    if (!life->latest || life->scene == SCENE_DESTROY)
        return true;
    if (!called(life,
                gyre_allreduce(life->latest, &sum, &sum, 1, GYRE_I32, GYRE_SUM, BLOCKING(life))))
        return false;
    CHECK_EQUAL(sum, gyre_comm_size(life->latest));
    if (life->memory == GYRE_HOST)
        return true;
    return called(life,
                  gyre_barrier(life->latest, GYRE_OPTS(.memory = GYRE_GPU, .request = &request))) &&
           called(life, gyre_wait(request));
}

void life_end(struct life *life)
{
    CHECK_OK(gyre_deregister(life->registration, NULL));
    CHECK_OK(gyre_comm_destroy(life->formed));
    CHECK_OK(gyre_comm_destroy(life->smaller));
    CHECK_OK(gyre_comm_destroy(life->world));
    CHECK_OK(gyre_free(life->allocation));
    if (life->initialised)
        CHECK_OK(gyre_finalize());
    life->formed = life->smaller = life->world = life->latest = NULL;
    life->registration = NULL;
    life->allocation = NULL;
    life->initialised = false;
}

/* ---- Scenes ---- */

static void set_the_stage(struct life *life)
{
    struct round *round = life->round;
    CHECK(life->scene == SCENE_INIT || init(life));
    CHECK(life->scene <= SCENE_CREATE || create(life, NULL, &life->world));
    CHECK(life->scene != SCENE_GROW || shrink(life));
    round->staged++;
    while (round->staged < LIFE_RANKS)
        usleep(NAP_US);
}

static bool play_scene(struct life *life)
{
    switch (life->scene) {
    case SCENE_INIT:
        return init(life);
    case SCENE_ID:
        return create_by_id(life);
    case SCENE_CREATE:
        return create(life, NULL, &life->world);
    case SCENE_MEMORY:
        return open_memory(life);
    case SCENE_TRAFFIC:
        return exchange(life);
    case SCENE_SPLIT:
        return split(life);
    case SCENE_SHRINK:
        return shrink(life);
    case SCENE_GROW:
        return grow(life);
    default:
        if (life->self->rank == life->victim)
            life_end(life);
        return true;
    }
}

bool life_play(struct life *life)
{
    bool is_victim = life->self->rank == life->victim;
    seam_on_table = NULL;
    set_the_stage(life);
    seam_on_table = note_table;
    if (is_victim)
        life->arm(life->step);
    bool played = play_scene(life);
    const char *call = is_victim ? seam_disarm() : NULL;
    if (call)
        (void)snprintf(life->round->call, sizeof life->round->call, "%s", call);
    /* What gyre_init fell back on must work too. */
    return played && (life->scene != SCENE_INIT || create(life, NULL, &life->world));
}

static void give_up(struct life *life)
{
    CHECK(life->result.status > GYRE_PENDING);
    CHECK(life->round->unheard || life->result.message[0] != '\0');
    life_note_exit(life->round, life->self->rank);
    gyre_comm *comms[] = {life->formed, life->smaller, life->world};
    for (size_t i = 0; i < sizeof comms / sizeof comms[0]; i++) {
        if (comms[i])
            CHECK_OK(gyre_comm_abort(comms[i]));
    }
    life_end(life);
}

void life_live_with_failures(struct life *life)
{
    bool went_well = life_play(life) && work(life);
    gyre_status status = life->result.status;
    if (!went_well)
        give_up(life);
    rank_barrier(life->self);
    CHECK_THAT(went_well || life->round->call[0], "%s with no cause", gyre_status_name(status));
    life_end(life);
}

/* ---- Rounds ---- */

static void on_alarm(int number)
{
    (void)number;
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-*): the job ends here */
    check_fail(__FILE__, __LINE__, "the round hangs after \"%s\"", current->round->call);
}

void life_run_rounds(const struct rank *self, int stride, void (*arm)(int step),
                     void (*live)(struct life *))
{
    int rounds = 0;
    stride = getenv("FAULTS_EVERY_STEP") ? 1 : stride * (UNDER_SANITIZER ? SANITIZERS_STRIDE : 1);
    struct round *round = self->shared;
    seam_warm_up();
    CHECK(signal(SIGALRM, on_alarm) != SIG_ERR);
    struct holdings before = seam_holdings();
    for (bool touched = true; touched; rounds++) {
        struct life life = {.self = self,
                            .round = round,
                            .scene = (enum scene)(self->variant / LIFE_RANKS),
                            .victim = self->variant % LIFE_RANKS,
                            .step = rounds * stride,
                            .result = GYRE_RESULT_INIT,
                            .arm = arm};
        check_context("step %d", life.step);
        current = &life;
        alarm(ROUND_TIMEOUT_S);
        live(&life);
        rank_barrier(self);
        check_context("step %d, %s", life.step, round->call);
        long kept = life.memory == GYRE_GPU ? KEPT_BY_A_DEVICE : 0;
        seam_check_holdings(
            (struct holdings){before.blocks + kept, before.mappings + kept, before.descriptors});
        touched = round->call[0] != '\0';
        rank_barrier(self);
        if (self->rank == 0)
            *round = (struct round){0};
        rank_barrier(self);
    }
    alarm(0);
    current = NULL;
    CHECK_THAT(rounds > 1, "the scene has no steps");
}
