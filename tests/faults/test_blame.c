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
    TABLE = 256,
    MOST_SPARE = 12
};

static int hoard[TABLE], hoarded;

static void give_back(int count)
{
    for (; count > 0 && hoarded > 0; count--)
        close(hoard[--hoarded]);
}

static void take_all_but(int spare)
{
    struct rlimit limits;
    CHECK(getrlimit(RLIMIT_NOFILE, &limits) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){TABLE, limits.rlim_max}) == 0);
    while ((hoard[hoarded] = dup(STDERR_FILENO)) >= 0)
        hoarded++;
    give_back(spare);
}

/* The parts reverse the ranks' order, so that each pair's other rank calls. */
static void split_with_no_descriptors(const struct rank *self)
{
    gyre_comm *comm = rank_create_comm(self), *part = NULL;
    take_all_but(0);
    rank_barrier(self);
    CHECK_OK(gyre_comm_split(comm, 0, -self->rank, NULL, &part, NULL));
    CHECK_OK(gyre_barrier(part, NULL));
    give_back(TABLE);
    CHECK_OK(gyre_comm_destroy(part));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(blame, a_split_across_hosts_needs_no_descriptor, "spin=0", split_with_no_descriptors, 4,
        .hosts = "aabc")

/* ---- Shrinking. Rank 0 leaves, so that all numbers change. ---- */

/* Returns whether the victim was left out. */
static bool shrink_beside(const struct rank *self, int victim, void (*harm)(int), int how)
{
    gyre_result result = GYRE_RESULT_INIT;
    gyre_comm *comm = rank_create_comm(self), *smaller = NULL;
    gyre_status status = GYRE_OK;
    rank_barrier(self);
    if (self->rank == 0)
        CHECK_OK(gyre_comm_destroy(comm));
    rank_barrier(self);
    for (int round = 0; self->rank != 0 && gyre_barrier(comm, NULL) != GYRE_OK; round++) {
        if (self->rank == victim && round == 0)
            harm(how);
        status = gyre_comm_shrink(comm, NULL, &smaller, GYRE_OPTS(.result = &result));
        seam_disarm();
        if (status != GYRE_OK)
            break;
        CHECK_OK(gyre_comm_destroy(comm));
        comm = smaller;
    }
    give_back(TABLE);
    bool is_left_out = status != GYRE_OK;
    if (is_left_out) {
        CHECK_THAT(self->rank == victim, "%s", gyre_last_error());
        CHECK_THAT(status == GYRE_ERR_SYSTEM || status == GYRE_ERR_NO_MEMORY, "%s",
                   gyre_last_error());
        CHECK(result.status == GYRE_OK || result.peer == NO_PEER ||
              result.peer == gyre_comm_rank(comm));
        CHECK_OK(gyre_comm_destroy(comm));
    }
    rank_broadcast(self, victim, &is_left_out, sizeof is_left_out);
    if (self->rank != 0 && status == GYRE_OK) {
        CHECK_EQUAL(gyre_comm_size(comm), self->size - 1 - is_left_out);
        CHECK_OK(gyre_comm_destroy(comm));
    }
    return is_left_out;
}

static void shrink_with_few_descriptors(const struct rank *self)
{
    int left_out = 0;
    for (int victim = 1; victim < self->size; victim++) {
        for (int spare = 0; spare <= MOST_SPARE; spare++) {
            check_context("rank %d has %d descriptors to spare", victim, spare);
            left_out += shrink_beside(self, victim, take_all_but, spare);
        }
    }
    CHECK(left_out > 0);
}

TEST_ON(blame, a_shrink_loses_only_a_rank_with_few_descriptors, "spin=0 log=off",
        shrink_with_few_descriptors, 5, .hosts = "aabbc")

static void shrink_with_a_failing_step(const struct rank *self)
{
    int left_out = 0;
    bool touched = true;
    for (int step = 0; touched; step++) {
        check_context("step %d", step);
        left_out += shrink_beside(self, 2, seam_fail_at, step);
        touched = seam_disarm() != NULL;
        rank_broadcast(self, 2, &touched, sizeof touched);
    }
    CHECK(left_out > 0);
}

TEST_ON(blame, a_shrink_loses_only_a_rank_whose_step_fails, "scratch=256K spin=0 log=off",
        shrink_with_a_failing_step, 5, .hosts = "abbcd")
