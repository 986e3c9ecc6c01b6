/* In shared memory a thread that waits moves its own messages, and the progress thread sleeps. */
#include "base/clock.h"
#include "host/paths.h"
#include "host/sandbox.h"
#include "messages/payload.h"
#include "support/process.h"

#include <errno.h>
#include <pthread.h>
#include <sys/syscall.h>

enum {
    SENT,
    RECEIVED
};

static void ping_pong(gyre_comm *comm, int rank, int tag, size_t bytes, unsigned seed)
{
    if (rank == 0)
        message_send(comm, 1, tag, bytes, seed);
    message_expect(comm, !rank, tag, bytes, seed);
    if (rank == 1)
        message_send(comm, 0, tag, bytes, seed);
}

static void swap_in_a_group(gyre_comm *comm, int rank, size_t bytes, unsigned seed)
{
    struct payload out = payload_create(bytes, seed), in = payload_create_blank(bytes);
    CHECK_OK(gyre_group_begin());
    CHECK_OK(payload_send(&out, comm, !rank, 0, NULL));
    CHECK_OK(payload_receive(&in, comm, !rank, 0, NULL));
    CHECK_OK(gyre_group_end(NULL));
    payload_verify(&in, bytes, seed);
    payload_discard(&out);
}

static uint64_t processor_time(clockid_t clock)
{
    struct timespec time = {0};
    CHECK_EQUAL(clock_gettime(clock, &time), 0);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

/* With so long a spin, a progress thread that had a part in this would never rest. */
static void leave_the_loop_asleep(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    ping_pong(comm, self->rank, 0, SHORT_BYTES, 0);
    uint64_t all = processor_time(CLOCK_PROCESS_CPUTIME_ID);
    uint64_t own = processor_time(CLOCK_THREAD_CPUTIME_ID);
    for (unsigned round = 0; round < 2000; round++) {
        size_t bytes = round % 100 == 0 ? LONG_BYTES : SHORT_BYTES;
        ping_pong(comm, self->rank, 0, bytes, round);
        swap_in_a_group(comm, self->rank, bytes, round);
    }
    own = processor_time(CLOCK_THREAD_CPUTIME_ID) - own;
    all = processor_time(CLOCK_PROCESS_CPUTIME_ID) - all;
    CHECK_THAT(all < own + own / 4, "the progress thread did not rest");
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_LOOP(driving, the_progress_thread_rests, leave_the_loop_asleep, 2,
               .settings = "transport=shm spin=60s")

/* A sleeping loop looks round every 60 ms anyway. If each round took that, the watchdog would fire.
 */
static void alternate(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned round = 1; round <= 3000; round++) {
        size_t bytes = round % 2 ? 8 : 65 * KIB;
        struct pending receive;
        if (self->rank == 0 && round % 4 < 2)
            pending_receive(&receive, comm, 1, 1, bytes);
        ping_pong(comm, self->rank, 0, 8, round);
        if (self->rank == 1) {
            event_await(RECEIVED, round);
            message_send(comm, 0, 1, bytes, round);
            continue;
        }
        if (round % 4 >= 2)
            pending_receive(&receive, comm, 1, 1, bytes);
        event_post(RECEIVED);
        pending_expect(&receive, 1, bytes, round);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(driving, a_receive_that_nobody_drives_wakes_the_loop, "transport=shm spin=0", alternate, 2)

/* Each send must complete before its receive is posted, and so needs the credit of earlier ones. */
static void send_ahead(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned round = 1; round <= 100; round++) {
        if (self->rank == 0) {
            message_send(comm, 1, 0, 64 * KIB, round);
            event_post(SENT);
            event_await(RECEIVED, round);
        } else {
            event_await(SENT, round);
            message_expect(comm, 0, 0, 64 * KIB, round);
            event_post(RECEIVED);
        }
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(driving, credit_that_came_between_calls_counts, "transport=shm", send_ahead, 2)

static void time_out(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned round = 0; round < 5; round++) {
        ping_pong(comm, self->rank, 0, SHORT_BYTES, round);
        uint64_t start = process_now_ms();
        CHECK_STATUS(gyre_recv(comm, NULL, 0, GYRE_U8, !self->rank, 1, GYRE_OPTS(.timeout_ms = 5)),
                     GYRE_ERR_TIMEOUT);
        CHECK_THAT(process_now_ms() - start < 50000, "the wait lasted as long as a spin of 60 s");
    }
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(driving, a_time_out_cuts_a_spin_short, "transport=shm spin=60s", time_out, 2)

/* The peer's send completes only if rank 0's receive goes on while its thread is elsewhere. */
static void walk_away(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned round = 1; round <= 30; round++) {
        ping_pong(comm, self->rank, 0, SHORT_BYTES, round);
        if (self->rank == 1) {
            event_await(RECEIVED, round);
            message_send(comm, 0, 1, LONG_BYTES, round);
            event_post(SENT);
            continue;
        }
        struct payload in = payload_create_blank(LONG_BYTES);
        gyre_request *request = NULL;
        CHECK_OK(payload_receive(&in, comm, 1, 1, GYRE_OPTS(.request = &request, .will_wait = 1)));
        CHECK_STATUS(gyre_wait_for(request, round % 3 * UINT64_C(500)), GYRE_PENDING);
        event_post(RECEIVED);
        event_await(SENT, round);
        CHECK_OK(gyre_wait(request));
        payload_verify(&in, LONG_BYTES, round);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(driving, a_receive_goes_on_when_its_waiter_leaves, "transport=shm", walk_away, 2)

/* The filter holds for this thread alone, which with so long a spin does the reading. */
static void lose_the_right_to_read(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned round = 0; round < 6; round++) {
        if (round == 2 && self->rank == 1)
            sandbox_refuse(SYS_process_vm_readv, ANY_ARGUMENT, EPERM);
        ping_pong(comm, self->rank, 0, LONG_BYTES, round);
        struct payload block =
            self->rank == 0 ? payload_create(LONG_BYTES, round) : payload_create_blank(LONG_BYTES);
        CHECK_OK(gyre_broadcast(comm, block.data, block.data, LONG_BYTES, GYRE_U8, 0, NULL));
        payload_verify(&block, LONG_BYTES, round);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(driving, data_still_comes_once_reading_the_peer_is_refused, "transport=shm spin=60s",
        lose_the_right_to_read, 2)

struct lane {
    pthread_t thread;
    gyre_comm *comm;
    int rank, tag;
};

static void *run_lane(void *argument)
{
    const struct lane *lane = argument;
    for (unsigned round = 0; round < 500; round++)
        ping_pong(lane->comm, lane->rank, lane->tag, round * 7919 % (round % 8 ? KIB : 100 * KIB),
                  round + (unsigned)lane->tag);
    return NULL;
}

static void drive_together(const struct rank *self)
{
    gyre_comm *comms[2] = {paths_create_comm(self), NULL};
    rank_barrier(self);
    comms[1] = paths_create_comm(self);
    struct lane lanes[3];
    for (int i = 0; i < (int)COUNT_OF(lanes); i++) {
        lanes[i] = (struct lane){.comm = comms[i % 2], .rank = self->rank, .tag = i};
        CHECK_EQUAL(pthread_create(&lanes[i].thread, NULL, run_lane, &lanes[i]), 0);
    }
    for (int round = 0; round < 200; round++) {
        gyre_request *request = NULL;
        CHECK_OK(gyre_barrier(comms[0], GYRE_OPTS(.request = &request)));
        CHECK_OK(gyre_wait(request));
    }
    for (size_t i = 0; i < COUNT_OF(lanes); i++)
        CHECK_EQUAL(pthread_join(lanes[i].thread, NULL), 0);
    CHECK_OK(gyre_comm_destroy(comms[0]));
    CHECK_OK(gyre_comm_destroy(comms[1]));
}

TEST_EACH_LOOP(driving, threads_drive_beside_each_other_and_the_loop, drive_together, 2,
               .settings = "transport=shm")
