/* What a rank has completed outlives it. Rank 0 leaves while rank 1 is stopped. */
#include "host/paths.h"
#include "messages/payload.h"
#include "support/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PAUSE_MS = 1300, /* longer than any fixed wait of a destroy */
    MESSAGES = 3,    /* as many as complete with no receive */
    MESSAGE_BYTES = 60000,
    BLOCKS = 100000
};

enum {
    STOPPED,
    SENT,
    DESTROYED
};

enum way_out {
    BY_FINALIZE,
    BY_IMMEDIATE_EXIT,
    BY_CALLBACK_AND_EXIT,
    BEHIND_A_CANCELLED_SEND
};

/* What was not cleaned up is no leak. */
static const char *const untidy[] = {"ASAN_OPTIONS=detect_leaks=0", NULL};

static void send_last_messages(gyre_comm *comm)
{
    for (int tag = 0; tag < MESSAGES; tag++)
        message_send(comm, 1, tag, MESSAGE_BYTES, (unsigned)tag);
}

static void receive_after_the_end(gyre_comm *comm)
{
    CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_CLOSED);
    CHECK_OK(gyre_comm_status(comm));
    for (int tag = 0; tag < MESSAGES; tag++)
        message_expect(comm, 0, tag, MESSAGE_BYTES, (unsigned)tag);
}

static void destroy_in_callback(const gyre_result *result, void *comm)
{
    (void)result;
    CHECK_OK(gyre_comm_destroy(comm));
    event_post(DESTROYED);
}

static void leave(gyre_comm *comm, enum way_out way)
{
    struct pending cancelled;
    if (way == BY_CALLBACK_AND_EXIT) {
        CHECK_OK(gyre_comm_watch(
            comm, GYRE_OPTS(.callback = destroy_in_callback, .user = comm, .timeout_ms = 1)));
        event_await(DESTROYED, 1);
        exit(EXIT_SUCCESS);
    }
    if (way == BEHIND_A_CANCELLED_SEND)
        pending_send(&cancelled, comm, 1, 99, LONG_BYTES, 0);
    CHECK_OK(gyre_comm_destroy(comm));
    if (way == BY_IMMEDIATE_EXIT)
        _exit(EXIT_SUCCESS);
    if (way == BEHIND_A_CANCELLED_SEND)
        pending_finish(&cancelled, GYRE_ERR_CANCELLED);
}

/* Else the kernel may find room for all that comes while the process is stopped. */
static void keep_receive_buffers_small(void)
{
    for (int fd = 0; fd < 256; fd++)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){32 * KIB}, sizeof(int));
}

/* Rank 2 is outside the communicator. */
static void outlive_the_sender(const struct rank *self)
{
    struct rank member = *self;
    member.size = 2;
    gyre_comm *comm = self->rank < 2 ? paths_create_comm(&member) : NULL;
    keep_receive_buffers_small();
    rank_barrier(self);
    if (self->rank == 0) {
        event_await(STOPPED, 1);
        send_last_messages(comm);
        leave(comm, self->variant);
    } else if (self->rank == 1) {
        receive_after_the_end(comm);
        CHECK_OK(gyre_comm_destroy(comm));
    } else {
        rank_stop(1);
        event_post(STOPPED);
        process_sleep_ms(PAUSE_MS);
        rank_resume(1);
    }
}

#define LEAVING(way) outlive_the_sender, 3, .variant = (way), .environment = untidy

TEST_EACH_TRANSPORT(goodbye, messages_outlive_a_sender_that_finalizes, LEAVING(BY_FINALIZE))
TEST_ON(goodbye, messages_outlive_a_sender_that_exits_at_once, "transport=tcp loop=epoll",
        LEAVING(BY_IMMEDIATE_EXIT))
TEST_ON(goodbye, exit_waits_for_a_destroy_from_a_callback, "transport=tcp",
        LEAVING(BY_CALLBACK_AND_EXIT))
TEST_ON(goodbye, the_end_is_clean_behind_a_cancelled_send, "transport=tcp",
        LEAVING(BEHIND_A_CANCELLED_SEND))

static void give_up_on_the_receiver(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    keep_receive_buffers_small();
    rank_barrier(self);
    if (self->rank == 1)
        event_await(DESTROYED, 1);
    rank_stop(1);
    send_last_messages(comm);
    uint64_t start = process_now_ms();
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK(process_now_ms() - start < 8000);
    rank_kill(1);
}

TEST_ON(goodbye, destroy_waits_no_longer_than_the_peer_counts_as_alive, "transport=tcp liveness=2s",
        give_up_on_the_receiver, 2)

/* ---- A rank that says no goodbye ---- */

enum ending {
    BY_ABORT,
    BY_DEATH
};

static void keep_send_buffers_small(void)
{
    for (int fd = 0; fd < 256; fd++)
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){32 * KIB}, sizeof(int));
}

/* A put's list of blocks goes without asking, and this one is longer than the link has room for. */
static gyre_request *fill_the_link(gyre_comm *comm, const gyre_region_id *id, char *buffer)
{
    static gyre_block blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = (gyre_block){2 * i, 2 * i, 1};
    gyre_request *put = NULL;
    keep_send_buffers_small();
    CHECK_OK(
        gyre_put(comm, buffer, 2 * (size_t)BLOCKS,
                 GYRE_TRANSFER(.peer = 1, .region = id, .blocks = blocks, .block_count = BLOCKS),
                 GYRE_OPTS(.request = &put)));
    CHECK_STATUS(gyre_comm_watch(comm, GYRE_OPTS(.timeout_ms = 200)), GYRE_ERR_TIMEOUT);
    return put;
}

/* Rank 1 is stopped, and rank 0 fills the link to it. Then rank 0 aborts, or rank 2 is at fault if
 * there is one. That has sent a message first, so that rank 1 does not come to its end at once. */
static void fail_behind_a_full_link(const struct rank *self)
{
    static char buffer[2 * BLOCKS];
    int culprit = self->size > 2 ? 2 : 0;
    gyre_status expected = self->variant == BY_DEATH ? GYRE_ERR_PEER_LOST : GYRE_ERR_ABORTED;
    gyre_comm *comm = paths_create_comm(self);
    gyre_region *region = NULL;
    gyre_region_id id;
    gyre_request *put = NULL;
    CHECK_OK(gyre_register(comm, buffer, sizeof buffer, &region, NULL));
    CHECK_OK(gyre_region_export(region, NULL, &id));
    rank_broadcast(self, 1, &id, sizeof id);
    rank_barrier(self);
    if (self->rank == 0) {
        rank_stop(1);
        put = fill_the_link(comm, &id, buffer);
        event_post(STOPPED);
    } else if (self->rank == 2) {
        event_await(STOPPED, 1);
        for (int tag = 0; tag < 70; tag++)
            message_send(comm, 1, tag, KIB, 0);
        event_post(SENT);
    }
    if (self->rank == 0 && self->variant == BY_DEATH) {
        event_await(SENT, 1);
        rank_kill(2);
    } else if (self->rank == culprit && self->variant == BY_ABORT) {
        CHECK_OK(gyre_comm_abort_with(comm, "out of KV blocks"));
    }
    if (self->rank == 0) {
        CHECK_STATUS(gyre_wait(put), expected);
        rank_resume(1);
    }
    gyre_result result = GYRE_RESULT_INIT;
    CHECK_STATUS(gyre_comm_watch(comm, GYRE_OPTS(.result = &result)), expected);
    CHECK_THAT(result.peer == culprit, "%s", result.message);
    if (self->variant == BY_ABORT)
        CHECK_CONTAINS(result.message, "out of KV blocks");
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_deregister(region, NULL));
}

TEST_ON(goodbye, a_stopped_rank_learns_the_cause_behind_a_full_link, "transport=shm log=off",
        fail_behind_a_full_link, 2, .variant = BY_ABORT)
TEST_ON(goodbye, a_full_link_does_not_hide_who_aborted, "transport=tcp log=off",
        fail_behind_a_full_link, 3, .variant = BY_ABORT)
TEST_ON(goodbye, a_full_link_does_not_hide_who_died, "transport=tcp log=off",
        fail_behind_a_full_link, 3, .variant = BY_DEATH)

static void exit_with_many_communicators(const struct rank *self)
{
    gyre_comm *comms[5] = {paths_create_comm(self)};
    for (size_t i = 1; i < COUNT_OF(comms); i++)
        CHECK_OK(gyre_comm_split(comms[0], 0, (self->rank + (int)i) % self->size, NULL, &comms[i],
                                 NULL));
    for (size_t i = 0; i < COUNT_OF(comms); i++)
        CHECK_OK(gyre_barrier(comms[i], NULL));
    pid_t leaver = getpid();
    rank_broadcast(self, 1, &leaver, sizeof leaver);
    rank_barrier(self);
    if (self->rank == 1)
        exit(EXIT_SUCCESS);
    if (self->rank == 2)
        CHECK_STATUS(gyre_barrier(comms[1], NULL), GYRE_ERR_PEER_LOST);
    for (size_t i = 0; i < COUNT_OF(comms); i++) {
        CHECK_STATUS(gyre_comm_watch(comms[i], NULL), GYRE_ERR_PEER_LOST);
        CHECK_OK(gyre_comm_destroy(comms[i]));
    }
    char *output = rank_output(), name[32];
    (void)snprintf(name, sizeof name, "pid %d", leaver);
    CHECK_CONTAINS(output, name);
    CHECK_THAT(strchr(output, '\n') == output + strlen(output) - 1, "it logged:\n%s", output);
    free(output);
}

TEST_ON(goodbye, a_rank_that_just_exits_costs_each_peer_one_log_line, "log=warn",
        exit_with_many_communicators, 3, .hosts = "aab", .environment = untidy)

/* ---- What is left ---- */

static void fail_and_count(const struct rank *self)
{
    int descriptors = process_count_descriptors();
    for (int round = 0; round < 30; round++) {
        gyre_comm *comm = NULL;
        gyre_comm_spec spec = rank_spec(self);
        spec.fingerprint = round % 3 == 1 ? (uint64_t)self->rank : 0;
        spec.size += round % 3 == 2;
        check_context("round %d", round);
        rank_barrier(self);
        gyre_status status =
            gyre_comm_create(&spec, &comm, GYRE_OPTS(.timeout_ms = round % 3 == 2 ? 30 : 0));
        CHECK_EQUAL(status == GYRE_OK, round % 3 == 0);
        CHECK_OK(gyre_comm_destroy(comm));
        CHECK_EQUAL(process_count_descriptors(), descriptors);
    }
}

TEST_EACH_LOOP(goodbye, no_descriptor_outlasts_a_destroy_or_a_failed_creation, fail_and_count, 3,
               .hosts = "aab")
