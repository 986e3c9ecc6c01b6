/* The collectives' conformance suite and the rest of the API, over RDMA. */
#include "base/util.h"
#include "conformance/host_memory.h"
#include "conformance/rma.h"
#include "conformance/rma_host.h"
#include "conformance/suite.h"
#include "host/paths.h"
#include "host/trial.h"
#include "rdma/guest.h"
#include "support/getenv_spy.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MTU_BYTES (4 * KIB)
#define MESSAGE_BYTES (MIB + 13)

/* Each rank has to get as many bytes as an all-reduce's buffer has, at the least. */
static void check_the_devices_counters(const struct rank *self, gyre_comm *comm)
{
    const size_t bytes = 256 * KIB;
    if (!guest_is_here())
        return;
    uint64_t packets = guest_counter("rxe0", "rcvd_pkts"), by_tcp = guest_loopback_bytes();
    rank_barrier(self);
    trial_run(TRIAL(bytes / sizeof(float), GYRE_F32, GYRE_SUM), self, comm);
    rank_barrier(self);
    CHECK(guest_counter("rxe0", "rcvd_pkts") - packets >= self->size * bytes / MTU_BYTES);
    CHECK(guest_loopback_bytes() - by_tcp < bytes / 16);
}

static void conform(const struct rank *self)
{
    struct memory memory = host_memory_open(self, 4 * KIB);
    memory.longest = MIB;
    suite_check_results(&memory);
    suite_check_broadcast_bytes(&memory);
    check_the_devices_counters(self, memory.comm);
    host_memory_close(&memory);
    getenv_spy_check();
}

TEST_EACH_LOOP(rdma_collectives, two_ranks_conform, conform, 2, .settings = OVER_RDMA)
TEST_EACH_LOOP(rdma_collectives, three_ranks_conform, conform, 3, .settings = OVER_RDMA)
TEST_EACH_LOOP(rdma_collectives, four_ranks_conform, conform, 4, .settings = OVER_RDMA)

static void put_and_get(const struct rank *self)
{
    struct transfer_site site = {.self = self, .comm = paths_create_comm(self), .bytes = 400 * KIB};
    site.registers_buffers = self->variant;
    rma_check_results(&site);
    rma_check_deregistration(&site);
    rma_check_cancellation(&site);
    CHECK_OK(gyre_comm_destroy(site.comm));
}

TEST_ON(rdma_collectives, blocks_are_put_and_got, OVER_RDMA, put_and_get, 2)
TEST_ON(rdma_collectives, blocks_are_put_and_got_one_sidedly, OVER_RDMA, put_and_get, 2,
        .variant = true)
TEST_ON(rdma_collectives, blocks_need_nothing_of_the_target, OVER_RDMA,
        a_stopped_target_serves_a_region_after_its_first_use, 2, .variant = ONE_SIDED_PUTS)
TEST_ON(rdma_collectives, blocks_need_nothing_of_the_target_on_a_later_communicator, OVER_RDMA,
        a_stopped_target_serves_a_region_after_its_first_use, 2,
        .variant = ONE_SIDED_PUTS | ON_A_LATER_COMMUNICATOR)

#define ON_RDMA(name) TEST_ON(rdma_collectives, blocks_##name, OVER_RDMA, name, 2)
RMA_HOST_CASES(ON_RDMA)

static void kill_a_decoder(const struct rank *self)
{
    struct transfer_site site = {.self = self, .bytes = 400 * KIB, .registers_buffers = true};
    gyre_comm_spec spec = rank_spec(self);
    spec.size = 2;
    site.comm = self->rank < spec.size ? rank_create_comm_from(self, spec) : NULL;
    rma_check_late_decoder(&site);
    CHECK_OK(gyre_comm_destroy(site.comm));
}

TEST_ON(rdma_collectives, blocks_reach_a_late_decoder_that_is_killed, OVER_RDMA, kill_a_decoder, 3)

static void split_across_hosts(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self), *part = NULL;
    trial_run(TRIAL(20011, GYRE_BF16, GYRE_SUM), self, comm);
    CHECK_OK(gyre_comm_split(comm, 0, self->rank, NULL, &part, NULL));
    paths_check(self, part);
    trial_run_small(self, part);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(part));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(rdma_collectives, rdma_is_chosen_between_hosts_and_by_their_parts, "rdma=on",
        split_across_hosts, 3, .hosts = "aab")

static void check_rdma_and_sum(gyre_comm *comm, int size)
{
    const char *path = NULL;
    int rank = gyre_comm_rank(comm), sum = rank + 1;
    CHECK_OK(gyre_comm_path(comm, (rank + 1) % size, GYRE_HOST, &path));
    CHECK_TEXT(path, "rdma");
    CHECK_OK(gyre_allreduce(comm, &sum, &sum, 1, GYRE_I32, GYRE_SUM, NULL));
    CHECK_EQUAL(sum, size * (size + 1) / 2);
}

/* Rank 2 of three dies, and the job's rank 3 replaces it. */
static void replace_a_dead_rank(const struct rank *self)
{
    gyre_comm *comm = NULL, *smaller = NULL;
    gyre_comm_spec spec = rank_spec(self);
    spec.size = 3;
    if (self->rank < 3)
        CHECK_OK(gyre_comm_create(&spec, &comm, NULL));
    rank_barrier(self);
    if (self->rank == 2)
        rank_kill(self->rank);
    if (comm) {
        CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_PEER_LOST);
        CHECK_OK(gyre_comm_shrink(comm, NULL, &smaller, NULL));
        CHECK_OK(gyre_comm_destroy(comm));
        check_rdma_and_sum(smaller, 2);
    }
    rank_barrier(self);
    spec.rank = 2;
    CHECK_OK(smaller ? gyre_comm_grow(smaller, NULL, &comm, NULL)
                     : gyre_comm_create(&spec, &comm, NULL));
    check_rdma_and_sum(comm, 3);
    CHECK_OK(gyre_comm_destroy(smaller));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(rdma_collectives, survivors_shrink_and_grow_onto_rdma, "rdma=on", replace_a_dead_rank, 4,
        .hosts = "abcd")

/* libc's own calls to getenv bypass the spy, but here they crash. Only verbs' set-up may look. */
static void live_with_an_unreadable_environment(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    char **readable = environ;
    void *trap = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(trap != MAP_FAILED);
    environ = trap;
    trial_run(TRIAL(20011, GYRE_BF16, GYRE_SUM), self, comm);
    rank_barrier(self);
    if (self->rank == 1)
        rank_kill(self->rank);
    CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_PEER_LOST);
    CHECK_OK(gyre_comm_destroy(comm));
    environ = readable;
    getenv_spy_check();
}

TEST_EACH_LOOP(rdma_collectives, nothing_reads_the_environment_after_creation,
               live_with_an_unreadable_environment, 2, .settings = OVER_RDMA " log=debug")

/* ---- Registered memory ---- */

/* By doubling, because an emulated processor is slow to go byte by byte. */
static void make_message(unsigned char *message, unsigned seed)
{
    size_t made = 251; /* a prime, so that a piece in the wrong place shows */
    for (size_t i = 0; i < made; i++)
        message[i] = (unsigned char)(i + seed);
    for (; made < MESSAGE_BYTES; made *= 2)
        memcpy(message + made, message, least(made, MESSAGE_BYTES - made));
}

static void pass_message(const struct rank *self, gyre_comm *comm, unsigned char *buffer,
                         unsigned seed)
{
    static unsigned char message[MESSAGE_BYTES];
    make_message(message, seed);
    if (self->rank == 0) {
        memcpy(buffer, message, MESSAGE_BYTES);
        CHECK_OK(gyre_send(comm, buffer, MESSAGE_BYTES, GYRE_U8, 1, 0, NULL));
    } else {
        memset(buffer, 0, MESSAGE_BYTES);
        CHECK_OK(gyre_recv(comm, buffer, MESSAGE_BYTES, GYRE_U8, 0, 0, NULL));
    }
    CHECK(memcmp(buffer, message, MESSAGE_BYTES) == 0);
}

/* Pieces of a ring take two SENDs for each 128 KiB at least; a window takes far fewer. */
static void pass_without_a_copy(const struct rank *self, gyre_comm *comm, unsigned char *buffer)
{
    uint64_t controls = guest_is_here() ? guest_counter("rxe0", "rdma_recvs") : 0;
    rank_barrier(self);
    pass_message(self, comm, buffer, 7);
    if (guest_is_here())
        CHECK(guest_counter("rxe0", "rdma_recvs") - controls < MESSAGE_BYTES / (64 * KIB));
}

/* New pages come at the old address each time, registered at neither end, one or both. */
static void reuse_an_address(const struct rank *self)
{
    static const unsigned registrars[] = {3, 0, 1, 2, 3};
    gyre_comm *comm = paths_create_comm(self);
    void *buffer = NULL;
    for (unsigned round = 0; round < COUNT_OF(registrars); round++) {
        gyre_region *region = NULL;
        check_context("round %u", round);
        buffer = mmap(buffer, MESSAGE_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | (buffer ? MAP_FIXED : 0), -1, 0);
        CHECK(buffer != MAP_FAILED);
        if (registrars[round] >> self->rank & 1)
            CHECK_OK(gyre_register(comm, buffer, MESSAGE_BYTES, &region, NULL));
        pass_message(self, comm, buffer, round);
        CHECK_OK(gyre_deregister(region, NULL));
    }
    CHECK_EQUAL(munmap(buffer, MESSAGE_BYTES), 0);

    CHECK_OK(gyre_alloc(comm, MESSAGE_BYTES, &buffer, NULL));
    pass_without_a_copy(self, comm, buffer);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_free(buffer));
}

TEST_ON(rdma_collectives, registrations_never_go_stale, OVER_RDMA, reuse_an_address, 2)

/* There are more messages than windows. The first is cut short, and must stay within its room. */
static void pass_many_at_once(const struct rank *self, gyre_comm *comm, unsigned char *buffer)
{
    enum {
        MESSAGES = 12
    };
    const size_t bytes = MESSAGE_BYTES / MESSAGES, room = bytes - 1000;
    static unsigned char expected[MESSAGE_BYTES];
    gyre_request *requests[MESSAGES];
    make_message(expected, 3);
    memset(buffer, 0, MESSAGE_BYTES);
    if (self->rank == 0)
        memcpy(buffer, expected, MESSAGE_BYTES);
    for (size_t i = 0; i < MESSAGES; i++) {
        const gyre_opts *opts = GYRE_OPTS(.request = &requests[i]);
        CHECK_OK(self->rank == 0
                     ? gyre_send(comm, buffer + i * bytes, bytes, GYRE_U8, 1, 0, opts)
                     : gyre_recv(comm, buffer + i * bytes, i ? bytes : room, GYRE_U8, 0, 0, opts));
    }
    for (size_t i = 0; i < MESSAGES; i++)
        CHECK_STATUS(gyre_wait(requests[i]),
                     self->rank == 1 && i == 0 ? GYRE_ERR_TRUNCATED : GYRE_OK);
    if (self->rank == 1)
        memset(expected + room, 0, bytes - room);
    CHECK(memcmp(buffer, expected, MESSAGES * bytes) == 0);
}

/* Whatever its length, a message takes an RTS, a CTS and the SEND that shuts its window. */
static void send_through_windows(const struct rank *self)
{
    const size_t bytes = 6 * MIB;
    gyre_comm *comm = paths_create_comm(self);
    unsigned char *buffer = NULL;
    CHECK_OK(gyre_alloc(comm, bytes, (void **)&buffer, NULL));
    pass_many_at_once(self, comm, buffer);
    buffer[bytes - 1] = self->rank == 0;
    rank_barrier(self);
    uint64_t controls = guest_is_here() ? guest_counter("rxe0", "rdma_recvs") : 0;
    rank_barrier(self);
    CHECK_OK(self->rank == 0 ? gyre_send(comm, buffer, bytes, GYRE_U8, 1, 0, NULL)
                             : gyre_recv(comm, buffer, bytes, GYRE_U8, 0, 0, NULL));
    CHECK_EQUAL(buffer[bytes - 1], 1);
    if (guest_is_here()) /* credits may go back too */
        CHECK(guest_counter("rxe0", "rdma_recvs") - controls <= 6);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_free(buffer));
}

TEST_ON(rdma_collectives, a_long_message_has_no_round_trip_for_each_piece,
        OVER_RDMA " liveness=none", send_through_windows, 2)

/* Those beyond the windows wait for one, and so take the same three SENDs each. */
static void send_more_than_there_are_windows(const struct rank *self)
{
    enum {
        MESSAGES = 32
    };
    const size_t bytes = 600 * KIB;
    gyre_comm *comm = paths_create_comm(self);
    gyre_request *requests[MESSAGES];
    unsigned char *buffer = NULL;
    CHECK_OK(gyre_alloc(comm, MESSAGES * bytes, (void **)&buffer, NULL));
    for (size_t i = 1; self->rank == 0 && i <= MESSAGES; i++)
        buffer[i * bytes - 1] = (unsigned char)i;
    rank_barrier(self);
    uint64_t controls = guest_is_here() ? guest_counter("rxe0", "rdma_recvs") : 0;
    rank_barrier(self);
    for (size_t i = 0; i < MESSAGES; i++) {
        const gyre_opts *opts = GYRE_OPTS(.request = &requests[i]);
        CHECK_OK(self->rank == 0 ? gyre_send(comm, buffer + i * bytes, bytes, GYRE_U8, 1, 0, opts)
                                 : gyre_recv(comm, buffer + i * bytes, bytes, GYRE_U8, 0, 0, opts));
    }
    for (size_t i = 1; i <= MESSAGES; i++) {
        CHECK_OK(gyre_wait(requests[i - 1]));
        CHECK_EQUAL(buffer[i * bytes - 1], i);
    }
    if (guest_is_here()) { /* credits go back too */
        controls = guest_counter("rxe0", "rdma_recvs") - controls;
        CHECK_THAT(controls <= (uint64_t)4 * MESSAGES, "%ju SENDs", (uintmax_t)controls);
    }
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_free(buffer));
}

TEST_ON(rdma_collectives, many_long_messages_have_no_round_trip_for_each_piece,
        OVER_RDMA " liveness=none", send_more_than_there_are_windows, 2)

static void fork_while_registered(const struct rank *self)
{
    static unsigned char buffer[MESSAGE_BYTES];
    gyre_comm *comm = paths_create_comm(self);
    gyre_region *region = NULL;
    CHECK_OK(gyre_register(comm, buffer, sizeof buffer, &region, NULL));
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        sleep(30); /* it shares the pages for as long as it lives */
        _exit(0);
    }
    pass_without_a_copy(self, comm, buffer);
    CHECK_EQUAL(kill(child, SIGKILL), 0);
    CHECK_EQUAL(waitpid(child, NULL, 0), child);
    CHECK_OK(gyre_deregister(region, NULL));
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(rdma_collectives, a_registration_outlasts_a_fork, OVER_RDMA, fork_while_registered, 2)

static void create_two_ranks_on_one_thread(const struct rank *self)
{
    (void)self;
    gyre_id id;
    gyre_comm *comms[2];
    gyre_request *requests[2];
    int values[2] = {1, 2};
    CHECK_OK(gyre_id_create(&id));
    for (int rank = 0; rank < 2; rank++)
        CHECK_OK(gyre_comm_create(GYRE_COMM_SPEC(.rank = rank, .size = 2, .id = &id), &comms[rank],
                                  GYRE_OPTS(.request = &requests[rank])));
    for (int rank = 0; rank < 2; rank++)
        CHECK_OK(gyre_wait(requests[rank]));
    CHECK_OK(gyre_send(comms[0], &values[0], 1, GYRE_I32, 1, 0, GYRE_OPTS(.request = requests)));
    CHECK_OK(gyre_recv(comms[1], &values[1], 1, GYRE_I32, 0, 0, NULL));
    CHECK_OK(gyre_wait(requests[0]));
    CHECK_EQUAL(values[1], 1);
    CHECK_OK(gyre_comm_destroy(comms[0]));
    CHECK_STATUS(gyre_comm_watch(comms[1], NULL), GYRE_ERR_CLOSED);
    CHECK_OK(gyre_comm_destroy(comms[1]));
}

TEST_ON(rdma_collectives, one_thread_makes_two_ranks_and_hears_a_goodbye, OVER_RDMA,
        create_two_ranks_on_one_thread, 1)
