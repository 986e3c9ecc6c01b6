/* A thread that waits moves its own messages and runs its own plans, and the progress thread
 * sleeps. */
#include "base/clock.h"
#include "host/paths.h"
#include "host/sandbox.h"
#include "messages/payload.h"
#include "support/process.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>

enum {
    SENT,
    RECEIVED,
    SUMMED
};

static void post_summed(const gyre_result *result, void *user)
{
    (void)user;
    CHECK_OK(result->status);
    event_post(SUMMED);
}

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

static void sum(gyre_comm *comm, unsigned value)
{
    uint32_t total = value;
    CHECK_OK(gyre_allreduce(comm, &total, &total, 1, GYRE_U32, GYRE_SUM, NULL));
    CHECK_EQUAL(total, value * (unsigned)gyre_comm_size(comm));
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
        sum(comm, round);
    }
    own = processor_time(CLOCK_THREAD_CPUTIME_ID) - own;
    all = processor_time(CLOCK_PROCESS_CPUTIME_ID) - all;
    CHECK_THAT(all < own + own / 4, "the progress thread did not rest");
    CHECK_OK(gyre_comm_destroy(comm));
}

/* A rank with a core to spare may leave its plans to a progress thread that is awake anyway. */
static void leave_the_loop_asleep_on_one_core(const struct rank *self)
{
    cpu_set_t cores;
    CHECK_EQUAL(sched_getaffinity(0, sizeof cores, &cores), 0);
    for (int core = 0, seen = 0, count = CPU_COUNT(&cores); core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &cores) && seen++ != self->rank % count)
            CPU_CLR(core, &cores);
    }
    CHECK_EQUAL(sched_setaffinity(0, sizeof cores, &cores), 0);
    CHECK_OK(gyre_init(self->settings));
    leave_the_loop_asleep(self);
    CHECK_OK(gyre_finalize());
}

TEST_EACH_LOOP(driving, the_progress_thread_rests, leave_the_loop_asleep, 2,
               .settings = "transport=shm spin=60s")
TEST_EACH_LOOP(driving, the_progress_thread_rests_over_tcp, leave_the_loop_asleep_on_one_core, 2,
               .settings = "transport=tcp spin=60s", .manual_init = true)

/* No heartbeat, and no call of this rank's, makes the loop look at the socket. */
static void abort_after_calls(const struct rank *self)
{
    gyre_comm_spec spec = rank_spec(self);
    spec.liveness_ms = GYRE_FOREVER;
    gyre_comm *comm = rank_create_comm_from(self, spec);
    for (unsigned round = 0; round < 200; round++)
        sum(comm, round);
    rank_barrier(self);
    if (self->rank == 0)
        CHECK_OK(gyre_comm_abort(comm));
    while (gyre_comm_status(comm) == GYRE_OK)
        process_sleep_ms(1);
    CHECK_STATUS(gyre_comm_status(comm), GYRE_ERR_ABORTED);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_LOOP(driving, a_socket_that_was_polled_is_heard_afterwards, abort_after_calls, 2,
               .settings = "transport=tcp spin=5ms")

/* The filter holds for this thread alone. */
static void lose_the_right_to_the_ring(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned round = 0; round < 40; round++) {
        if (round == 20 && self->rank == 1)
            sandbox_refuse(SYS_io_uring_enter, ANY_ARGUMENT, EPERM);
        ping_pong(comm, self->rank, 0, round % 4 ? SHORT_BYTES : LONG_BYTES, round);
        sum(comm, round);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(driving, the_loop_moves_the_bytes_of_a_thread_that_io_uring_refuses,
        "transport=tcp loop=uring", lose_the_right_to_the_ring, 2)

/* The blocking calls read the plan's messages, and leave the rest of it to the loop. */
static void overlap_a_plan(const struct rank *self)
{
    static uint32_t values[128 * KIB];
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned round = 1; round <= 40; round++) {
        size_t count = round % 2 ? 1 : COUNT_OF(values);
        for (size_t i = 0; i < count; i++)
            values[i] = round + (uint32_t)i;
        sum(comm, round);
        CHECK_OK(gyre_allreduce(comm, values, values, count, GYRE_U32, GYRE_SUM,
                                GYRE_OPTS(.callback = post_summed)));
        for (unsigned turn = 0; turn < round % 5 && self->rank < 2; turn++)
            ping_pong(comm, self->rank, 0, SHORT_BYTES, round);
        event_await(SUMMED, round * (unsigned)self->size);
        for (size_t i = 0; i < count; i++)
            CHECK_EQUAL(values[i], (round + i) * (size_t)self->size);
    }
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_LOOP(driving, a_plan_goes_on_beside_blocking_messages, overlap_a_plan, 4, .hosts = "abab")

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

TEST_EACH_TRANSPORT(driving, a_time_out_cuts_a_spin_short, time_out, 2, .settings = "spin=60s")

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

TEST_EACH_TRANSPORT(driving, a_receive_goes_on_when_its_waiter_leaves, walk_away, 2)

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

TEST_EACH_PATH(driving, threads_drive_beside_each_other_and_the_loop, drive_together, 2)
