/* Forming communicators from the ranks of another. */
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"
#include "messages/payload.h"
#include "messages/several.h"
#include "support/process.h"

#include <limits.h>
#include <poll.h>
#include <string.h>

/* A communicator, with the job's rank behind each of its own. */
struct part {
    gyre_comm *comm;
    int rank;
    int size;
    int members[JOB_MAX_RANKS];
};

static struct part create_whole(const struct rank *self)
{
    struct part whole = {.comm = paths_create_comm(self), .rank = self->rank, .size = self->size};
    for (int rank = 0; rank < self->size; rank++)
        whole.members[rank] = rank;
    return whole;
}

/* Each member's place is the number of members that come before it. */
static struct part predict(const struct part *whole, const int *colors, const int *keys)
{
    struct part part = {0};
    for (int rank = 0; rank < whole->size; rank++) {
        if (colors[rank] != colors[whole->rank])
            continue;
        int place = 0;
        for (int other = 0; other < whole->size; other++)
            place += colors[other] == colors[rank] &&
                     (keys[other] < keys[rank] || (keys[other] == keys[rank] && other < rank));
        part.members[place] = whole->members[rank];
        part.size++;
        if (rank == whole->rank)
            part.rank = place;
    }
    return part;
}

/* Checks the order, the paths, and sums whose bits depend on which ranks share a host. */
static void exercise(const struct rank *self, const struct part *part)
{
    int members[JOB_MAX_RANKS], hosts[JOB_MAX_RANKS], numbers[JOB_MAX_RANKS] = {0}, seen = 0;
    for (int rank = 0; rank < part->size; rank++) {
        int *number = &numbers[self->host_of_rank[part->members[rank]]];
        *number = *number ? *number : ++seen;
        hosts[rank] = *number - 1;
    }
    const struct rank inside = {
        .rank = part->rank, .size = part->size, .host_of_rank = hosts, .settings = self->settings};
    paths_check(&inside, part->comm);
    CHECK_OK(gyre_allgather(part->comm, &self->rank, members, 1, GYRE_I32, NULL));
    for (int rank = 0; rank < part->size; rank++)
        CHECK_EQUAL(members[rank], part->members[rank]);
    trial_run(TRIAL(30011, GYRE_F32, GYRE_SUM, .seed = part->members[0]), &inside, part->comm);
}

static struct part split(const struct rank *self, const struct part *whole, const int *colors,
                         const int *keys)
{
    struct part part = predict(whole, colors, keys);
    part.comm = whole->comm; /* which the call must replace, even with NULL */
    CHECK_OK(gyre_comm_split(whole->comm, colors[whole->rank], keys[whole->rank], NULL, &part.comm,
                             NULL));
    if (colors[whole->rank] == GYRE_NO_COLOR)
        CHECK(!part.comm);
    else
        exercise(self, &part);
    return part;
}

static void split_in_every_way(const struct rank *self)
{
    enum {
        NONE = GYRE_NO_COLOR
    };
    static const struct {
        const char *name;
        int colors[6];
        int keys[6];
    } cases[] = {
        {"a copy", {0, 0, 0, 0, 0, 0}, {0}},
        {"reversed", {5, 5, 5, 5, 5, 5}, {5, 4, 3, 2, 1, 0}},
        {"interleaved", {0, 1, 0, 1, 0, 1}, {0, 1, 2, 3, 4, 5}},
        {"ties", {1, 1, 1, 1, 0, 0}, {7, 3, 7, 3, 2, 2}},
        {"extremes", {INT_MAX, 0, INT_MAX, INT_MAX, 0, 0}, {INT_MAX, 0, INT_MIN, -1, -5, 5}},
        {"without rank 0", {NONE, 2, 2, NONE, 9, 2}, {0, 1, 0, 0, 0, -1}},
        {"each alone", {5, 4, 3, 2, 1, 0}, {0}},
        {"nobody", {NONE, NONE, NONE, NONE, NONE, NONE}, {0}},
    };
    struct part whole = create_whole(self);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_context("%s", cases[i].name);
        CHECK_OK(gyre_comm_destroy(split(self, &whole, cases[i].colors, cases[i].keys).comm));
    }
    exercise(self, &whole);
    CHECK_OK(gyre_comm_destroy(whole.comm));
}

TEST_EACH_TRANSPORT(split, colours_choose_the_parts_and_keys_the_order, split_in_every_way, 6)
TEST_ON(split, parts_find_their_own_paths_across_hosts, "", split_in_every_way, 6,
        .hosts = "abbaca")

static void halve_down_to_one(const struct rank *self)
{
    static const int colors[] = {0, 1, 1, 0, 1}, keys[] = {4, 3, 2, 1, 0};
    struct part part = create_whole(self);
    for (int depth = 0; depth < 4; depth++) {
        check_context("depth %d", depth);
        struct part half = split(self, &part, colors, keys);
        CHECK_OK(gyre_comm_destroy(part.comm));
        part = half;
        ring_exchange(part.comm);
        exercise(self, &part);
    }
    CHECK_EQUAL(part.size, 1);
    CHECK_OK(gyre_comm_destroy(part.comm));
}

TEST_ON(split, a_part_outlives_its_parent_and_splits_again, "", halve_down_to_one, 5,
        .hosts = "aabab")
TEST_ON(split, a_communicator_from_an_id_splits, "", halve_down_to_one, 5, .by_id = true)

/* The first rank to have its part leaves while others are still forming theirs. */
static void destroy_the_parent_at_once(const struct rank *self)
{
    for (int round = 0; round < 5; round++) {
        gyre_comm *comm = paths_create_comm(self), *part = NULL;
        int color = self->rank == round % self->size ? GYRE_NO_COLOR : self->rank % 2;
        CHECK_OK(gyre_comm_split(comm, color, 0, NULL, &part, NULL));
        CHECK_OK(gyre_comm_destroy(comm));
        if (part)
            CHECK_OK(gyre_barrier(part, NULL));
        CHECK_OK(gyre_comm_destroy(part));
        rank_barrier(self);
    }
}

TEST_EACH_TRANSPORT(split, a_parent_may_be_destroyed_as_soon_as_the_split_returns,
                    destroy_the_parent_at_once, 5)

/* The part then has no link of its parent's to share. It forms in shared memory or not at all. */
static void destroy_the_parent_meanwhile(const struct rank *self)
{
    for (unsigned round = 0; round < 20; round++) {
        gyre_comm *comm = paths_create_comm(self), *part = NULL;
        gyre_request *request = NULL;
        CHECK_OK(gyre_comm_split(comm, 0, 0, NULL, &part, GYRE_OPTS(.request = &request)));
        if (round % 2) /* it comes behind the split's own collective */
            CHECK_OK(gyre_barrier(comm, NULL));
        CHECK_OK(gyre_comm_destroy(comm));
        gyre_status status = gyre_wait(request);
        CHECK(status == GYRE_OK || round % 2 == 0);
        if (status == GYRE_OK)
            paths_check(self, part);
        CHECK_OK(gyre_comm_destroy(part));
        rank_barrier(self);
    }
}

TEST_ON(split, a_parent_may_be_destroyed_during_the_split, "", destroy_the_parent_meanwhile, 4)

static void fail_one_part(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *tp = NULL, *pp = NULL;
    char name[] = "tp";
    CHECK_OK(gyre_comm_split(comm, self->rank / 2, 0, name, &tp, NULL));
    name[0] = 'p';
    CHECK_OK(gyre_comm_split(comm, self->rank % 2, 0, name, &pp, NULL));
    rank_barrier(self);
    if (self->rank == 3)
        CHECK_OK(gyre_comm_abort(tp));
    if (self->rank >= 2) {
        gyre_result result = GYRE_RESULT_INIT;
        CHECK_STATUS(gyre_comm_watch(tp, GYRE_OPTS(.result = &result)), GYRE_ERR_ABORTED);
        tally_check_blame(&result, GYRE_ERR_ABORTED, 1);
        CHECK_CONTAINS(result.message, "\"tp\"");
    }
    trial_run_small(self, comm);
    rank_barrier(self);
    CHECK_OK(gyre_comm_abort(comm));
    rank_barrier(self);
    ring_exchange(pp);
    if (self->rank < 2)
        ring_exchange(tp);
    gyre_comm *unborn = NULL;
    CHECK_STATUS(gyre_comm_split(comm, 0, 0, NULL, &unborn, NULL), GYRE_ERR_ABORTED);
    CHECK(!unborn);
    CHECK_OK(gyre_comm_destroy(tp));
    CHECK_OK(gyre_comm_destroy(pp));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(split, a_failure_names_its_part_and_stays_there, "", fail_one_part, 4)

/* ---- Without blocking ---- */

static void split_by_request(gyre_comm *comms[SEVERAL], gyre_comm *parts[SEVERAL])
{
    gyre_request *requests[SEVERAL];
    for (int rank = 0; rank < SEVERAL; rank++) {
        CHECK_OK(gyre_comm_split(comms[rank], 0, -rank, "reversed", &parts[rank],
                                 GYRE_OPTS(.request = &requests[rank])));
        CHECK_EQUAL(gyre_comm_rank(parts[0]), -1);
        CHECK_EQUAL(gyre_comm_size(parts[0]), -1);
        CHECK_STATUS(gyre_comm_status(parts[0]), GYRE_PENDING);
    }
    for (int rank = 0; rank < SEVERAL; rank++) {
        CHECK_OK(gyre_wait(requests[rank]));
        CHECK_EQUAL(gyre_comm_rank(parts[rank]), SEVERAL - 1 - rank);
        CHECK_EQUAL(gyre_comm_size(parts[rank]), SEVERAL);
    }
}

static void split_by_queue(gyre_comm *comms[SEVERAL], gyre_comm *parts[SEVERAL])
{
    struct tally tallies[SEVERAL] = {0};
    gyre_queue *queue = NULL;
    CHECK_OK(gyre_queue_create(&queue));
    for (int rank = 0; rank < SEVERAL; rank++)
        CHECK_OK(gyre_comm_split(comms[rank], rank ? 0 : GYRE_NO_COLOR, rank, "rest", &parts[rank],
                                 TALLY_OPTS(&tallies[rank], .queue = queue)));
    struct pollfd ready = {.fd = gyre_queue_fd(queue), .events = POLLIN};
    for (int rank = 0; rank < SEVERAL; rank++) {
        while (tallies[rank].calls == 0) {
            CHECK_EQUAL(poll(&ready, 1, -1), 1);
            CHECK_OK(gyre_queue_drain(queue, NULL));
        }
        CHECK_OK(tallies[rank].result.status);
        CHECK(rank ? gyre_comm_rank(parts[rank]) == rank - 1 : !parts[rank]);
    }
    CHECK_OK(gyre_queue_destroy(queue));
}

static void split_several_ranks(const struct rank *self)
{
    gyre_comm *comms[SEVERAL], *reversed[SEVERAL], *rest[SEVERAL];
    several_create(comms, self, false);
    split_by_request(comms, reversed);
    split_by_queue(reversed, rest);
    int values[SEVERAL] = {1, 10, 100};
    CHECK_OK(gyre_group_begin());
    for (int rank = 1; rank < SEVERAL; rank++)
        CHECK_OK(
            gyre_allreduce(rest[rank], &values[rank], &values[rank], 1, GYRE_I32, GYRE_SUM, NULL));
    CHECK_OK(gyre_group_end(NULL));
    CHECK(values[1] == 110 && values[2] == 110);
    several_destroy(comms);
    several_destroy(reversed);
    several_destroy(rest);
}

TEST_EACH_TRANSPORT(split, one_thread_splits_several_ranks, split_several_ranks, 1)

static void split_twice_among_collectives(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *parts[2];
    gyre_request *requests[2];
    for (int i = 0; i < 2; i++) {
        CHECK_OK(gyre_comm_split(comm, i ? self->rank / 2 : self->rank % 2, 0, "same", &parts[i],
                                 GYRE_OPTS(.request = &requests[i])));
        trial_run_small(self, comm);
    }
    for (int i = 0; i < 2; i++)
        CHECK_OK(gyre_wait(requests[(i + self->rank) % 2]));
    for (int i = 0; i < 2; i++) {
        int sum = self->rank;
        CHECK_OK(gyre_allreduce(parts[i], &sum, &sum, 1, GYRE_I32, GYRE_SUM, NULL));
        CHECK_EQUAL(sum, self->rank + (self->rank ^ (i ? 1 : 2)));
        CHECK_OK(gyre_comm_destroy(parts[i]));
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(split, two_splits_are_under_way_at_once, "", split_twice_among_collectives, 4)

/* ---- Failures ---- */

enum {
    VICTIM = 1
};

/* In variant 1 the victim has begun its split, so it may have given its colour. */
static void die_in_a_split(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *part = NULL;
    gyre_request *request = NULL;
    gyre_result result = GYRE_RESULT_INIT;
    if (self->rank != VICTIM || self->variant)
        CHECK_OK(gyre_comm_split(comm, 0, 0, "tp", &part,
                                 GYRE_OPTS(.request = &request, .result = &result)));
    rank_barrier(self);
    if (self->rank == VICTIM) {
        process_sleep_ms(self->variant);
        rank_kill(self->rank);
    }
    if (gyre_wait(request) == GYRE_OK) { /* the part formed first */
        CHECK(self->variant);
        gyre_comm_watch(part, GYRE_OPTS(.result = &result));
    }
    tally_check_blame(&result, GYRE_ERR_PEER_LOST, VICTIM);
    CHECK_STATUS(gyre_comm_status(part), GYRE_ERR_PEER_LOST);
    CHECK_OK(gyre_comm_destroy(part));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(split, a_rank_that_dies_before_its_split_is_named, die_in_a_split, 3)
TEST_ON(split, a_rank_that_dies_in_its_split_is_named, "", die_in_a_split, 4, .hosts = "aaab",
        .variant = 1)

static void split_alone(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *part = NULL;
    rank_barrier(self);
    if (self->rank == 0)
        CHECK_STATUS(gyre_comm_split(comm, 0, 0, NULL, &part, GYRE_OPTS(.timeout_ms = 50)),
                     GYRE_ERR_TIMEOUT);
    CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_TIMEOUT);
    CHECK_OK(gyre_comm_destroy(comm));

    comm = paths_create_comm(self);
    CHECK_STATUS(self->rank == 0 ? gyre_comm_split(comm, 0, 0, NULL, &part, NULL)
                                 : gyre_barrier(comm, NULL),
                 GYRE_ERR_MISMATCH);
    CHECK(!part);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(split, a_split_that_others_do_not_call_times_out_or_is_a_mismatch, "", split_alone, 2)

static void split_badly(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *part = NULL;
    char name[65] = "";
    memset(name, 'n', 64);
    struct tally tally = {0};
    CHECK_STATUS(gyre_comm_split(NULL, 0, 0, NULL, &part, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_comm_split(comm, 0, 0, NULL, NULL, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_comm_split(comm, -2, 0, NULL, &part, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_comm_split(comm, 0, 0, name, &part, NULL), GYRE_ERR_INVALID);
    CHECK(gyre_comm_split(comm, 0, 0, NULL, &part, TALLY_OPTS(&tally, )) != GYRE_OK);
    CHECK_CONTAINS(gyre_last_error(), "queue");
    CHECK(!part);
    CHECK_OK(gyre_comm_split(comm, 0, 0, name + 1, &part, NULL));
    trial_run_small(self, part);
    CHECK_OK(gyre_comm_destroy(part));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(split, bad_splits_are_refused_and_harm_nothing, "", split_badly, 2)
