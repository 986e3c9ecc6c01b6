/* A rank that is busy with many things, each of them brief, is not taken for dead. */
#include "host/paths.h"
#include "support/process.h"

enum {
    COMMUNICATORS = 100,
    CALLBACK_MS = 50,
    CALLBACKS = 60, /* which take one and a half liveness periods */
    CALLED = 0
};

/* A barrier of one rank completes in the loop's next turn. */
static void dawdle(const gyre_result *result, void *alone)
{
    CHECK_STATUS(result->status, alone ? GYRE_OK : GYRE_ERR_TIMEOUT);
    process_sleep_ms(CALLBACK_MS);
    event_post(CALLED);
    if (alone && event_count(CALLED) < CALLBACKS)
        CHECK_OK(gyre_barrier(alone, GYRE_OPTS(.callback = dawdle, .user = alone)));
}

/* The variant says whether the callbacks are all due at once, or each starts the next. */
static void keep_the_loop_busy(const struct rank *self)
{
    gyre_comm *comms[COMMUNICATORS] = {paths_create_comm(self)}, *alone = NULL;
    size_t count = self->variant ? 1 : COMMUNICATORS;
    for (size_t i = 1; i < count; i++)
        CHECK_OK(gyre_comm_split(comms[0], 0, self->rank, NULL, &comms[i], NULL));
    CHECK_OK(gyre_comm_split(comms[0], self->rank, 0, NULL, &alone, NULL));
    if (self->rank == 0 && !self->variant)
        CHECK_OK(gyre_barrier(alone, GYRE_OPTS(.callback = dawdle, .user = alone)));
    for (int i = 0; self->rank == 0 && self->variant && i < CALLBACKS; i++)
        CHECK_OK(gyre_comm_watch(alone, GYRE_OPTS(.callback = dawdle, .timeout_ms = 10)));
    event_await(CALLED, CALLBACKS);
    for (size_t i = 0; i < count; i++)
        CHECK_OK(gyre_barrier(comms[i], NULL));
    for (size_t i = 0; i < count; i++)
        CHECK_OK(gyre_comm_destroy(comms[i]));
    CHECK_OK(gyre_comm_destroy(alone));
}

TEST_EACH_LOOP(heartbeats, many_communicators_beat_beside_slow_callbacks, keep_the_loop_busy, 2,
               .settings = "transport=tcp liveness=2s spin=0 scratch=256K")
TEST_ON(heartbeats, a_heap_of_callbacks_stops_none, "liveness=2s", keep_the_loop_busy, 2,
        .variant = 1)

static void pause_a_rank(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    rank_barrier(self);
    if (self->rank == 0) {
        rank_stop(1);
        process_sleep_ms(2100);
        rank_resume(1);
    }
    CHECK_OK(gyre_barrier(comm, NULL));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(heartbeats, a_pause_of_most_of_a_period_is_survived, "liveness=3s", pause_a_rank, 3,
        .hosts = "aab")
