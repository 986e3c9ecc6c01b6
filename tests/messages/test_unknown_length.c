/* Receives that allocate their buffer. */
#include "host/paths.h"
#include "messages/payload.h"
#include "support/process.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum {
    SENDER,
    RECEIVER
};

enum {
    TAG = 5
};

#define UNTOUCHED ((size_t)12345)

struct receipt {
    void *data;
    size_t bytes;
    gyre_result result;
    gyre_request *request;
};

static void receipt_post(struct receipt *receipt, gyre_comm *comm, int peer, uint64_t timeout_ms)
{
    *receipt = (struct receipt){receipt, UNTOUCHED, GYRE_RESULT_INIT, NULL};
    CHECK_OK(gyre_recv_bytes(comm, &receipt->data, &receipt->bytes, peer, TAG,
                             GYRE_OPTS(.request = &receipt->request, .result = &receipt->result,
                                       .timeout_ms = timeout_ms)));
}

static void receipt_expect(struct receipt *receipt, int peer, size_t bytes, unsigned seed)
{
    CHECK_OK(gyre_wait(receipt->request));
    result_check_receipt(&receipt->result, peer, bytes, bytes);
    CHECK_EQUAL(receipt->bytes, bytes);
    CHECK(receipt->data && receipt->data != receipt);
    pattern_check(receipt->data, bytes, bytes, seed);
    free(receipt->data);
}

static void receipt_expect_failure(struct receipt *receipt, gyre_status status)
{
    CHECK_STATUS(gyre_wait(receipt->request), status);
    CHECK(receipt->data == receipt);
    CHECK_EQUAL(receipt->bytes, UNTOUCHED);
}

/* The barrier travels behind what the first rank has submitted. */
static void pass(const struct rank *self, gyre_comm *comm, size_t bytes, int first, int source)
{
    check_context("%zu bytes from %d, rank %d first", bytes, source, first);
    struct pending pending;
    struct receipt receipt;
    if (self->rank != first)
        CHECK_OK(gyre_barrier(comm, NULL));
    if (self->rank == SENDER)
        pending_send(&pending, comm, RECEIVER, TAG, bytes, (unsigned)first);
    else
        receipt_post(&receipt, comm, source, 0);
    if (self->rank == first)
        CHECK_OK(gyre_barrier(comm, NULL));
    if (self->rank == SENDER)
        pending_finish(&pending, GYRE_OK);
    else
        receipt_expect(&receipt, SENDER, bytes, (unsigned)first);
}

static void pass_every_length(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    const size_t lengths[] = {0, 1, SHORT_BYTES, 64 * KIB, 64 * KIB + 1, LONG_BYTES};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        for (int way = 0; way < 4; way++)
            pass(self, comm, lengths[i], way % 2, way / 2 ? GYRE_ANY_PEER : SENDER);
    }
    gyre_counters counters = GYRE_COUNTERS_INIT;
    size_t total = 0;
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        total += 4 * lengths[i];
    CHECK_OK(gyre_comm_counters(comm, GYRE_HOST, &counters));
    CHECK_EQUAL(self->rank == SENDER ? counters.bytes_in : counters.bytes_out, total);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(unknown_length, any_length_arrives_early_or_late, pass_every_length, 2)

static void receive_from_shared_memory(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    void *source = NULL, *data = NULL;
    size_t bytes = 0;
    CHECK_OK(gyre_alloc(comm, LONG_BYTES, &source, NULL));
    pattern_fill(source, LONG_BYTES, (unsigned)self->rank);
    CHECK_OK(gyre_group_begin());
    CHECK_OK(gyre_send(comm, source, LONG_BYTES, GYRE_U8, self->size - 1 - self->rank, TAG, NULL));
    CHECK_OK(gyre_recv_bytes(comm, &data, &bytes, GYRE_ANY_PEER, TAG, NULL));
    CHECK_OK(gyre_group_end(NULL));
    CHECK_EQUAL(bytes, LONG_BYTES);
    pattern_check(data, bytes, bytes, (unsigned)(self->size - 1 - self->rank));
    free(data);
    CHECK_OK(gyre_free(source));
    CHECK_OK(gyre_comm_destroy(comm));
}

/* The middle rank sends to itself. */
TEST_ON(unknown_length, works_in_a_group_and_by_get, "", receive_from_shared_memory, 3)

static void give_up(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    struct receipt receipt;
    receipt_post(&receipt, comm, GYRE_ANY_PEER, 1);
    receipt_expect_failure(&receipt, GYRE_ERR_TIMEOUT);
    receipt_post(&receipt, comm, SENDER, 0);
    CHECK_OK(gyre_cancel(receipt.request));
    receipt_expect_failure(&receipt, GYRE_ERR_CANCELLED);

    void **data = &receipt.data;
    size_t *bytes = &receipt.bytes;
    CHECK_STATUS(gyre_recv_bytes(comm, NULL, bytes, SENDER, TAG, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_recv_bytes(comm, data, NULL, SENDER, TAG, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_recv_bytes(comm, data, bytes, self->size, TAG, NULL), GYRE_ERR_INVALID);
    CHECK_STATUS(gyre_recv_bytes(comm, data, bytes, SENDER, TAG, GYRE_OPTS(.memory = GYRE_GPU)),
                 GYRE_ERR_INVALID);
    pass(self, comm, SHORT_BYTES, RECEIVER, SENDER);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(unknown_length, giving_up_and_refusals_harm_nothing, "", give_up, 2)

#define HUGE_BYTES (1024 * MIB)

/* Announces a message whose pages are never touched, and is stopped before it can send them. */
static void announce_a_huge_message(const struct rank *self, gyre_comm *comm)
{
    gyre_request *send = NULL;
    if (self->rank == SENDER) {
        void *zeros = mmap(NULL, HUGE_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(zeros != MAP_FAILED);
        CHECK_OK(gyre_send(comm, zeros, HUGE_BYTES, GYRE_U8, RECEIVER, TAG,
                           GYRE_OPTS(.request = &send)));
        message_send(comm, RECEIVER, TAG + 1, 1, 0);
        CHECK(gyre_wait(send) != GYRE_OK);
    } else {
        message_expect(comm, SENDER, TAG + 1, 1, 0);
        rank_stop(SENDER);
    }
}

static void lose_the_sender(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    announce_a_huge_message(self, comm);
    struct receipt receipt;
    receipt_post(&receipt, comm, SENDER, 0);
    while (!UNDER_SANITIZER && mallinfo2().hblkhd < HUGE_BYTES) /* a sanitizer finds leaks itself */
        process_sleep_ms(1);
    rank_kill(SENDER);
    receipt_expect_failure(&receipt, GYRE_ERR_PEER_LOST);
    CHECK(mallinfo2().hblkhd < HUGE_BYTES);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(unknown_length, a_failure_after_the_match_frees_the_memory, lose_the_sender, 2)

#if !UNDER_SANITIZER
static void run_out_of_memory(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    announce_a_huge_message(self, comm);
    CHECK_EQUAL(setrlimit(RLIMIT_DATA, &(struct rlimit){HUGE_BYTES, HUGE_BYTES}), 0);
    struct receipt receipt;
    receipt_post(&receipt, comm, SENDER, 0);
    receipt_expect_failure(&receipt, GYRE_ERR_NO_MEMORY);
    CHECK_STATUS(gyre_comm_status(comm), GYRE_ERR_NO_MEMORY);
    rank_kill(SENDER);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(unknown_length, lack_of_memory_fails_the_communicator, "", run_out_of_memory, 2)
#endif
