/* A rank that lacks descriptors or memory is the one that errors name, and the only one to go. */
#include "base/error.h"
#include "faults/life.h"
#include "faults/seam.h"
#include "recovery/survivors.h"

#include <sys/resource.h>
#include <unistd.h>

/* ---- Each allocation and system call fails in turn ---- */

static void live_and_check_blame(struct life *life)
{
    life_live_with_failures(life);
    const gyre_result *result = &life->result;
    bool is_victim = life->self->rank == life->victim;
    bool has_stopped_waiting = life->round->unheard && result->status == GYRE_ERR_CANCELLED;
    if (result->status == GYRE_OK || has_stopped_waiting)
        return;
    check_context("step %d, %s", life->step, life->round->call);
    CHECK_THAT(result->peer == life->victim || (is_victim && result->peer == NO_PEER),
               "rank %d is blamed: %s", result->peer, result->message);
    /* The others may not hear the cause if it broke a wire, or came before there was one. */
    bool is_unheard = result->status == GYRE_ERR_PEER_LOST || result->status == GYRE_ERR_ABORTED;
    CHECK_THAT(result->status == GYRE_ERR_NO_MEMORY || result->status == GYRE_ERR_SYSTEM ||
                   (is_unheard && !is_victim),
               "the cause is missing: %s", result->message);
}

static void fail_each_step(const struct rank *self)
{
    life_run_rounds(self, 1, seam_fail_at, live_and_check_blame);
}

#define EACH_STEP(name, path, ...) TEST_ON(blame, name, path, LIFE(fail_each_step, __VA_ARGS__))

EACH_STEP(each_step_of_creating_rank_0, "transport=tcp loop=epoll", SCENE_CREATE, 0, )
EACH_STEP(each_step_of_creating_another_rank, "transport=shm", SCENE_CREATE, 1, )
EACH_STEP(each_step_of_split, "transport=tcp loop=epoll", SCENE_SPLIT, 1, )
EACH_STEP(each_step_of_shrinking_rank_0, "transport=tcp loop=epoll", SCENE_SHRINK, 0, )
EACH_STEP(each_step_of_shrinking_another_rank, "transport=shm", SCENE_SHRINK, 1, )
EACH_STEP(each_step_of_grow, "", SCENE_GROW, 1, )

/* ---- A full table of descriptors ---- */

enum {
    RANKS = 5,
    LEAVER = RANKS - 1,
    TABLE = 256
};

struct hoard {
    int fds[TABLE];
    int count;
};

static void give_back(struct hoard *hoard, int count)
{
    for (; count > 0 && hoard->count > 0; count--)
        close(hoard->fds[--hoard->count]);
}

static void take_all_but(struct hoard *hoard, int spare)
{
    while ((hoard->fds[hoard->count] = dup(STDERR_FILENO)) >= 0)
        hoard->count++;
    give_back(hoard, spare);
}

/* Returns whether the victim was left out. It keeps its communicator, so the others get no hint. */
static bool shrink_with(const struct rank *self, int victim, int spare)
{
    struct hoard hoard = {0};
    gyre_result result = GYRE_RESULT_INIT;
    gyre_comm *comm = rank_create_comm(self), *smaller = NULL;
    gyre_status status = GYRE_OK;
    check_context("rank %d has %d descriptors to spare", victim, spare);
    rank_barrier(self);
    if (self->rank == victim)
        take_all_but(&hoard, spare);
    rank_barrier(self);
    if (self->rank == LEAVER)
        CHECK_OK(gyre_comm_destroy(comm));
    while (self->rank != LEAVER && gyre_barrier(comm, NULL) != GYRE_OK &&
           (status = gyre_comm_shrink(comm, NULL, &smaller, GYRE_OPTS(.result = &result))) ==
               GYRE_OK) {
        CHECK_OK(gyre_comm_destroy(comm));
        comm = smaller;
    }
    give_back(&hoard, TABLE);
    if (self->rank != victim) {
        CHECK_OK(status);
    } else if (status != GYRE_OK) {
        CHECK_CONTAINS(result.message, "Too many open files");
        CHECK_EQUAL(result.peer, gyre_comm_rank(comm));
        CHECK_OK(gyre_comm_destroy(comm));
    }
    bool is_left_out = status != GYRE_OK;
    rank_broadcast(self, victim, &is_left_out, sizeof is_left_out);
    if (self->rank != LEAVER && status == GYRE_OK) {
        CHECK_EQUAL(gyre_comm_size(comm), RANKS - 1 - is_left_out);
        CHECK_OK(gyre_comm_destroy(comm));
    }
    return is_left_out;
}

static void shrink_with_few_descriptors(const struct rank *self)
{
    struct rlimit limits;
    CHECK(getrlimit(RLIMIT_NOFILE, &limits) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){TABLE, limits.rlim_max}) == 0);
    int left_out = 0;
    for (int victim = 0; victim < LEAVER; victim++) {
        for (int spare = 0; spare <= 12; spare++)
            left_out += shrink_with(self, victim, spare);
    }
    CHECK(left_out > 0);
}

TEST_ON(blame, a_shrink_loses_only_a_rank_with_few_descriptors, "spin=0 log=off",
        shrink_with_few_descriptors, RANKS, .hosts = "aabcc")
