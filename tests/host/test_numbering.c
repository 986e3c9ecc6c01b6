/* An error in a part of a communicator also gives the rank's number in the first one. */
#include "host/paths.h"

#include <stdio.h>
#include <string.h>

/* In reverse order. */
static gyre_comm *split(gyre_comm *comm, int color, const char *name)
{
    gyre_comm *part = NULL;
    CHECK_OK(gyre_comm_split(comm, color, -gyre_comm_rank(comm), name, &part, NULL));
    return part;
}

static void check_blamed(gyre_comm *comm, gyre_status status, int rank, int first_rank)
{
    char words[64];
    CHECK_STATUS(gyre_comm_watch(comm, NULL), status);
    (void)snprintf(words, sizeof words, "rank %d (", rank);
    const char *mention = strstr(gyre_last_error(), words);
    CHECK_THAT(mention, "rank %d is not named", rank);
    (void)snprintf(words, sizeof words, "rank %d of \"world\")", first_rank);
    CHECK_CONTAINS(mention, words);
}

static void abort_at(gyre_comm *comm, int rank)
{
    if (gyre_comm_rank(comm) == rank)
        CHECK_OK(gyre_comm_abort(comm));
}

static void fail_nested_parts(const struct rank *self)
{
    gyre_comm *world = paths_create_comm(self);
    gyre_comm *part = split(world, self->rank > 0, "tp"); /* 0; and 3, 2, 1 */
    if (self->rank > 0) {
        gyre_comm *inner = split(part, 0, "inner"); /* 1, 2, 3 */
        gyre_comm *other = split(part, 0, "other");
        CHECK_OK(gyre_barrier(part, NULL));
        abort_at(inner, 0);
        check_blamed(inner, GYRE_ERR_ABORTED, 0, 1);
        float values[2] = {0};
        CHECK_STATUS(
            gyre_allreduce(other, values, values, 1 + (self->rank == 3), GYRE_F32, GYRE_SUM, NULL),
            GYRE_ERR_MISMATCH);
        check_blamed(other, GYRE_ERR_MISMATCH, 2, 3);
        CHECK_OK(gyre_barrier(part, NULL));
        CHECK_OK(gyre_comm_destroy(other));
        CHECK_OK(gyre_comm_destroy(inner));
    }
    rank_barrier(self);
    if (self->rank == 3)
        rank_kill(3);
    if (self->rank > 0)
        check_blamed(part, GYRE_ERR_PEER_LOST, 0, 3);
    CHECK_STATUS(gyre_comm_watch(world, NULL), GYRE_ERR_PEER_LOST);
    CHECK(!strstr(gyre_last_error(), " of \"world\")"));
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(part));
    CHECK_OK(gyre_comm_destroy(world));
}

TEST_ON(numbering, errors_in_nested_parts_give_the_first_rank, "", fail_nested_parts, 4)

/* Rank 0 leaves the world, and comes back as a newcomer to a part that has lost rank 3. */
static void fail_changed_parts(const struct rank *self)
{
    gyre_comm *comms[5] = {paths_create_comm(self)}; /* the world, and what comes of it */
    gyre_comm_spec bootstrap = rank_spec(self);
    bootstrap.size = 3;
    bootstrap.rank = GYRE_ANY_RANK;
    bootstrap.name = "grown";
    if (self->rank > 0) {
        CHECK_OK(gyre_comm_shrink(comms[0],
                                  GYRE_SHRINK_SPEC(.exclude = (int[]){0}, .exclude_count = 1),
                                  &comms[1], NULL));
        comms[2] = split(comms[1], 0, "tp"); /* 3, 2, 1 */
    }
    if (self->rank == 1 || self->rank == 2) {
        CHECK_OK(gyre_comm_shrink(comms[2],
                                  GYRE_SHRINK_SPEC(.exclude = (int[]){0}, .exclude_count = 1),
                                  &comms[3], NULL));
        CHECK_OK(gyre_comm_grow(comms[3], &bootstrap, &comms[4], NULL));
    } else if (self->rank == 0) {
        CHECK_OK(gyre_comm_create(&bootstrap, &comms[4], NULL));
    }
    rank_barrier(self);
    if (comms[3]) {
        abort_at(comms[3], 0);
        check_blamed(comms[3], GYRE_ERR_ABORTED, 0, 2);
    }
    if (comms[4]) {
        abort_at(comms[4], 0);
        check_blamed(comms[4], GYRE_ERR_ABORTED, 0, 2);
    }
    rank_barrier(self);
    for (int i = 0; i < 5; i++)
        CHECK_OK(gyre_comm_destroy(comms[i]));
}

TEST_ON(numbering, shrinks_and_growths_keep_the_first_rank, "", fail_changed_parts, 4)
