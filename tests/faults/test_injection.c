/* Each allocation and system call of the set-up calls fails in turn. */
#include "faults/life.h"
#include "faults/seam.h"
#include "support/process.h"

#include <string.h>

static void fail_each_step(const struct rank *self)
{
    life_run_rounds(self, 1, seam_fail_at, life_live_with_failures);
}

#define EACH_STEP(name, path, ...) TEST_ON(injection, name, path, LIFE(fail_each_step, __VA_ARGS__))

/* On epoll, transfers are calls that can fail too. */
EACH_STEP(each_step_of_init, "", SCENE_INIT, 0, )
EACH_STEP(each_step_of_init_on_epoll, "loop=epoll", SCENE_INIT, 1, )
EACH_STEP(each_step_of_the_maker_of_an_id, "transport=tcp", SCENE_ID, 0, )
EACH_STEP(each_step_of_creating_rank_0, "loop=epoll", SCENE_CREATE, 0, )
EACH_STEP(each_step_of_creating_another_rank, "", SCENE_CREATE, 1, )
EACH_STEP(each_step_of_alloc_and_register, "", SCENE_MEMORY, 1, )
EACH_STEP(each_step_of_messages_and_a_collective, "transport=tcp loop=epoll", SCENE_TRAFFIC, 1, )
EACH_STEP(each_step_of_split, "", SCENE_SPLIT, 1, )
EACH_STEP(each_step_of_shrink, "", SCENE_SHRINK, 1, )
EACH_STEP(each_step_of_grow, "transport=tcp", SCENE_GROW, 0, )
EACH_STEP(each_step_of_destroy, "loop=epoll", SCENE_DESTROY, 1, )

/* Returns whether the allocation failed. None is needed if the peer came first, and the progress
 * thread may take the step. A request is never released, as the next try would reuse it. */
static bool reduce_with_no_memory(gyre_comm *comm, int *value)
{
    gyre_request *request = (gyre_request *)comm;
    seam_fail_at(0);
    CHECK_OK(gyre_allreduce(comm, value, value, 1, GYRE_I32, GYRE_SUM,
                            GYRE_OPTS(.request = &request, .will_wait = 1)));
    const char *failed = seam_disarm();
    if (request)
        CHECK_OK(gyre_wait_for(request, GYRE_FOREVER));
    return !request && failed && strcmp(failed, "malloc") == 0;
}

/* The call has begun in shared memory when it finds that it needs a request: too late to refuse. */
static void wait_without_a_request(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (bool failed = false; !failed;) {
        int value = self->rank + 1;
        process_sleep_ms(self->rank == 0 ? 10 : 50);
        if (self->rank == 0)
            failed = reduce_with_no_memory(comm, &value);
        else
            CHECK_OK(gyre_allreduce(comm, &value, &value, 1, GYRE_I32, GYRE_SUM, NULL));
        CHECK_EQUAL(value, 3);
        rank_broadcast(self, 0, &failed, sizeof failed);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(injection, a_caller_that_will_wait_blocks_if_memory_is_short, "transport=shm",
        wait_without_a_request, 2, .settings = "liveness=none")
