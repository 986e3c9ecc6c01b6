/* Communicators between two processes share their link, and still fail and progress alone. */
#include "host/paths.h"
#include "host/trial.h"
#include "support/process.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum {
    COMMUNICATORS = UNDER_SANITIZER ? 17 : 40,
    LARGE_BYTES = UNDER_SANITIZER ? 4 << 20 : 64 << 20,
    POSTED = 0,
    OVER
};

static gyre_comm *duplicate(gyre_comm *comm, int key)
{
    gyre_comm *copy = NULL;
    CHECK_OK(gyre_comm_split(comm, 0, key, NULL, &copy, NULL));
    return copy;
}

static void pass_round(gyre_comm *comm, int value)
{
    int rank = gyre_comm_rank(comm), size = gyre_comm_size(comm), got = -1;
    CHECK_OK(gyre_send(comm, &value, 1, GYRE_I32, (rank + 1) % size, 0, NULL));
    CHECK_OK(gyre_recv(comm, &got, 1, GYRE_I32, (rank + size - 1) % size, 0, NULL));
    CHECK_EQUAL(got, value);
}

static gyre_comm *create_with_own_key(const struct rank *self, int number)
{
    char name[16];
    (void)snprintf(name, sizeof name, "number %d", number);
    gyre_comm_spec spec = rank_spec(self);
    spec.name = spec.key = name;
    rank_barrier(self);
    return rank_create_comm_from(self, spec);
}

/* Splits reverse the ranks too, so that both ends of a link call. */
static void make_many(const struct rank *self)
{
    gyre_comm *comms[COMMUNICATORS] = {paths_create_comm(self)};
    rank_barrier(self);
    int before = process_count_descriptors(), created = 0;
    for (int i = 1; i < COMMUNICATORS; i++) {
        created += i % 8 == 0;
        comms[i] = i % 8 == 0 ? create_with_own_key(self, i)
                              : duplicate(comms[0], i % 2 ? -self->rank : self->rank);
    }
    for (int i = 0; i < COMMUNICATORS; i++) {
        pass_round(comms[i], i);
        CHECK_OK(gyre_barrier(comms[i], NULL));
    }
    /* A creation has a listener; its wires to the bootstrap root may not have closed yet. */
    CHECK(process_count_descriptors() <= before + created + self->size + 2);
    for (int i = 0; i < COMMUNICATORS; i++) {
        CHECK_OK(gyre_comm_destroy(comms[i]));
        if (i + 1 < COMMUNICATORS)
            pass_round(comms[COMMUNICATORS - 1], i);
    }
}

TEST_EACH_TRANSPORT(sharing, more_communicators_take_no_more_connections, make_many, 4,
                    .settings = "scratch=256K")

static char *map_large(void)
{
    char *buffer =
        mmap(NULL, LARGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED);
    return buffer;
}

static gyre_request *begin_large(gyre_comm *comm, char *buffer, int sender)
{
    gyre_request *request = NULL;
    const gyre_opts *opts = GYRE_OPTS(.request = &request);
    int rank = gyre_comm_rank(comm);
    if (rank == sender) {
        memset(buffer, 1, LARGE_BYTES);
        CHECK_OK(gyre_send(comm, buffer, LARGE_BYTES, GYRE_U8, !rank, 0, opts));
    } else {
        CHECK_OK(gyre_recv(comm, buffer, LARGE_BYTES, GYRE_U8, !rank, 0, opts));
    }
    return request;
}

/* Rank 1 is stopped in the middle of a message, which the variant's rank sends. Rank 0 aborts, and
 * unmaps its buffer. The second time, TCP's link is striped, unless a sanitizer runs. */
static void abort_in_mid_frame(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned round = 1; round <= 2; round++) {
        gyre_comm *doomed = duplicate(comm, self->rank);
        char *buffer = map_large();
        gyre_request *request = begin_large(doomed, buffer, self->variant);
        event_post(POSTED);
        if (self->rank == 0) {
            event_await(POSTED, 2 * round);
            process_sleep_ms(3);
            rank_stop(1);
            process_sleep_ms(20);
            gyre_comm_abort(doomed);
        }
        gyre_status status = gyre_wait(request);
        CHECK(status == GYRE_OK || status == GYRE_ERR_ABORTED);
        munmap(buffer, LARGE_BYTES);
        if (self->rank == 0)
            rank_resume(1);
        CHECK_STATUS(gyre_barrier(doomed, NULL), GYRE_ERR_ABORTED);
        pass_round(comm, 1);
        trial_run(TRIAL(LARGE_BYTES / 16, GYRE_I32, GYRE_SUM), self, comm);
        CHECK_OK(gyre_comm_destroy(doomed));
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(sharing, an_abort_in_a_send_harms_no_other, abort_in_mid_frame, 2, .variant = 0)
TEST_EACH_PATH(sharing, an_abort_in_a_receive_harms_no_other, abort_in_mid_frame, 2, .variant = 1)

/* The variant says whether TCP's link is striped by then. The buffer fails inside a frame. */
static void send_a_bad_buffer(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *doomed = duplicate(comm, self->rank);
    gyre_result result = GYRE_RESULT_INIT;
    char *buffer = map_large();
    size_t bytes = self->variant ? LARGE_BYTES : 4 << 20;
    if (self->rank == 0) {
        CHECK(mprotect(buffer + bytes / 2 + (256 << 10), 64 << 10, PROT_NONE) == 0);
        CHECK_STATUS(gyre_send(doomed, buffer, bytes, GYRE_U8, 1, 0, NULL), GYRE_ERR_INVALID);
    } else {
        CHECK(gyre_recv(doomed, buffer, bytes, GYRE_U8, 0, 0, NULL) != GYRE_OK);
    }
    if (gyre_barrier(comm, NULL) != GYRE_OK) {
        gyre_comm_watch(comm, GYRE_OPTS(.result = &result));
        CHECK_THAT(result.peer == 0, "%s", result.message);
    }
    munmap(buffer, LARGE_BYTES);
    CHECK_OK(gyre_comm_destroy(doomed));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(sharing, a_bad_buffer_that_ends_the_link_is_blamed_on_its_rank, "transport=tcp",
        send_a_bad_buffer, 2)
TEST_ON(sharing, a_bad_buffer_that_ends_a_striped_link_is_too, "transport=tcp", send_a_bad_buffer,
        2, .variant = 1)

static void on_received(const gyre_result *result, void *user)
{
    (void)user;
    CHECK_OK(result->status);
    event_post(OVER);
}

/* Rank 0's thread polls the link for one communicator, and then only waits for an event. */
static void receive_beside_polling(const struct rank *self)
{
    enum {
        ROUNDS = 20,
        COUNT = 50000
    };
    static int values[COUNT];
    gyre_comm *polled = paths_create_comm(self), *other = duplicate(polled, self->rank);
    for (unsigned round = 1; round <= ROUNDS; round++) {
        size_t count = round % 2 ? 1 : COUNT;
        if (self->rank == 0)
            CHECK_OK(gyre_recv(other, values, count, GYRE_I32, 1, 0,
                               GYRE_OPTS(.callback = on_received)));
        for (int i = 0; i < 20; i++)
            pass_round(polled, i);
        if (self->rank == 1)
            CHECK_OK(gyre_send(other, values, count, GYRE_I32, 0, 0, NULL));
        event_await(OVER, round);
    }
    CHECK_OK(gyre_comm_destroy(other));
    CHECK_OK(gyre_comm_destroy(polled));
}

TEST_EACH_TRANSPORT(sharing, a_receive_completes_beside_a_polled_communicator,
                    receive_beside_polling, 2)

/* The link's heartbeat serves both, and each judges the silence by its own period. */
static void pause_between_two_periods(const struct rank *self)
{
    gyre_comm *patient = paths_create_comm(self);
    gyre_comm_spec spec = rank_spec(self);
    spec.name = "hasty";
    spec.liveness_ms = 1500;
    rank_barrier(self);
    gyre_comm *hasty = rank_create_comm_from(self, spec);
    rank_barrier(self);
    if (self->rank == 0)
        rank_stop(1);
    CHECK_STATUS(gyre_comm_watch(hasty, NULL), GYRE_ERR_PEER_LOST);
    if (self->rank == 0)
        rank_resume(1);
    pass_round(patient, 7);
    CHECK_OK(gyre_comm_destroy(hasty));
    CHECK_OK(gyre_comm_destroy(patient));
}

TEST_ON(sharing, each_communicator_keeps_its_liveness_period, "transport=tcp liveness=100s",
        pause_between_two_periods, 2)
