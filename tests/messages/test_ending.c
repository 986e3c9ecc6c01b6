/* Host messages that end early: by cancellation, a time-out, a goodbye or a death. */
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"
#include "messages/payload.h"
#include "support/process.h"

enum {
    SENDER,
    RECEIVER,
    BYSTANDER
};

enum {
    TAG = 3,
    UNUSED_TAG,
    TIMEOUT_MS = 20
};

/* ---- A receive ends alone ---- */

static void cancel_a_receive(gyre_comm *comm, int source)
{
    struct pending pending;
    pending_receive(&pending, comm, source, TAG, SHORT_BYTES);
    CHECK_STATUS(gyre_test(pending.request), GYRE_PENDING);
    CHECK_OK(gyre_cancel(pending.request));
    CHECK_OK(gyre_cancel(pending.request));
    pending_finish(&pending, GYRE_ERR_CANCELLED);
    CHECK_EQUAL(pending.result.bytes, 0);
}

static void let_a_receive_time_out(gyre_comm *comm, int source)
{
    struct payload payload = payload_create_blank(SHORT_BYTES);
    uint64_t start = process_now_ms();
    CHECK_STATUS(payload_receive(&payload, comm, source, TAG, GYRE_OPTS(.timeout_ms = TIMEOUT_MS)),
                 GYRE_ERR_TIMEOUT);
    CHECK_THAT(process_now_ms() - start >= TIMEOUT_MS - 1, "the time-out came early");

    struct tally tally = {0};
    CHECK_OK(payload_receive(&payload, comm, source, TAG, TALLY_OPTS(&tally, .timeout_ms = 1)));
    CHECK_STATUS(tally_await(&tally), GYRE_ERR_TIMEOUT);
    CHECK_EQUAL(tally.result.bytes, 0);
    payload_verify(&payload, 0, 0);
}

static void give_up_on_receives(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    int peer = 1 - self->rank;
    const int sources[] = {peer, self->rank, GYRE_ANY_PEER};
    struct pending earlier, later;
    pending_receive(&earlier, comm, peer, TAG, SHORT_BYTES);
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        cancel_a_receive(comm, sources[i]);
        let_a_receive_time_out(comm, sources[i]);
    }
    pending_receive(&later, comm, peer, TAG, LONG_BYTES);
    trial_run_small(self, comm);

    message_send(comm, peer, TAG, SHORT_BYTES, 1);
    message_send(comm, peer, TAG, LONG_BYTES, 2);
    pending_expect(&earlier, peer, SHORT_BYTES, 1);
    pending_expect(&later, peer, LONG_BYTES, 2);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_PATH(ending, a_cancelled_or_timed_out_receive_harms_no_other, give_up_on_receives, 2)

static size_t racing_length(unsigned index)
{
    return index % 8 == 5 ? LONG_BYTES : index % 2 ? 60 * KIB : SHORT_BYTES;
}

/* Returns false if the receive gave up, which must have left its buffer alone. */
static bool receive_impatiently(gyre_comm *comm, unsigned index)
{
    size_t bytes = racing_length(index);
    bool cancels = index % 3 != 0;
    struct payload payload = payload_create_blank(bytes);
    gyre_request *request = NULL;
    CHECK_OK(payload_receive(&payload, comm, index % 5 ? SENDER : GYRE_ANY_PEER, TAG,
                             GYRE_OPTS(.request = &request, .timeout_ms = cancels ? 0 : 1)));
    if (cancels)
        CHECK_OK(gyre_cancel(request));
    gyre_status status = gyre_wait(request);
    if (status != GYRE_OK)
        CHECK_STATUS(status, cancels ? GYRE_ERR_CANCELLED : GYRE_ERR_TIMEOUT);
    payload_verify(&payload, status == GYRE_OK ? bytes : 0, index);
    return status == GYRE_OK;
}

static void give_up_as_messages_arrive(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    for (unsigned i = 0; i < 120; i++) {
        check_context("message %u", i);
        rank_barrier(self);
        if (self->rank == SENDER) {
            process_sleep_ms(i % 9 == 0);
            message_send(comm, RECEIVER, TAG, racing_length(i), i);
        } else if (!receive_impatiently(comm, i)) {
            message_expect(comm, SENDER, TAG, racing_length(i), i);
        }
    }
    trial_run_small(self, comm);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(ending, giving_up_just_as_a_message_arrives_loses_nothing,
                    give_up_as_messages_arrive, 2)

static void rely_on_the_default_deadline(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    CHECK_STATUS(gyre_recv(comm, NULL, 0, GYRE_U8, 1 - self->rank, TAG, NULL), GYRE_ERR_TIMEOUT);
    CHECK_OK(gyre_barrier(comm, GYRE_OPTS(.timeout_ms = GYRE_FOREVER)));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(ending, the_deadline_setting_ends_a_receive_alone, "deadline=20ms",
        rely_on_the_default_deadline, 2)

/* ---- A send does not ---- */

static void give_up_on_a_send(const struct rank *self)
{
    gyre_status expected = (gyre_status)self->variant;
    gyre_comm *comm = paths_create_comm(self);
    struct pending unrelated;
    pending_receive(&unrelated, comm, GYRE_ANY_PEER, UNUSED_TAG, SHORT_BYTES);
    rank_barrier(self);
    if (self->rank == SENDER) {
        struct payload payload = payload_create(LONG_BYTES, 1);
        gyre_request *request = NULL;
        uint64_t timeout_ms = expected == GYRE_ERR_TIMEOUT ? TIMEOUT_MS : 0;
        CHECK_OK(payload_send(&payload, comm, RECEIVER, TAG,
                              GYRE_OPTS(.request = &request, .timeout_ms = timeout_ms)));
        if (expected == GYRE_ERR_CANCELLED)
            CHECK_OK(gyre_cancel(request));
        if (expected == GYRE_ERR_ABORTED)
            CHECK_OK(gyre_comm_abort(comm));
        CHECK_STATUS(gyre_wait(request), expected);
        payload_discard(&payload);
    }
    pending_finish(&unrelated, expected);
    CHECK_STATUS(gyre_comm_status(comm), expected);
    CHECK_STATUS(gyre_send(comm, NULL, 0, GYRE_U8, self->rank, TAG, NULL), expected);
    CHECK_STATUS(gyre_recv(comm, NULL, 0, GYRE_U8, SENDER, TAG, NULL), expected);
    CHECK_OK(gyre_comm_destroy(comm));
}

#define GIVING_UP(status) give_up_on_a_send, 3, .hosts = "aab", .variant = (status)

TEST_ON(ending, a_send_that_times_out_fails_every_rank, "", GIVING_UP(GYRE_ERR_TIMEOUT))
TEST_ON(ending, a_cancelled_send_fails_every_rank, "", GIVING_UP(GYRE_ERR_CANCELLED))
TEST_ON(ending, an_abort_ends_the_messages_of_every_rank, "", GIVING_UP(GYRE_ERR_ABORTED))

/* ---- Goodbyes ---- */

static void destroy_with_messages_pending(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    if (self->rank == RECEIVER) {
        CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_CLOSED);
        CHECK_OK(gyre_comm_destroy(comm));
        return;
    }
    struct pending pending[4];
    pending_receive(&pending[0], comm, RECEIVER, TAG, SHORT_BYTES);
    pending_receive(&pending[1], comm, GYRE_ANY_PEER, UNUSED_TAG, SHORT_BYTES);
    pending_send(&pending[2], comm, RECEIVER, TAG, LONG_BYTES, 1);
    pending_send(&pending[3], comm, SENDER, TAG, LONG_BYTES, 2);
    CHECK_OK(gyre_comm_destroy(comm));
    for (size_t i = 0; i < COUNT_OF(pending); i++)
        pending_finish(&pending[i], GYRE_ERR_CANCELLED);
}

TEST_EACH_TRANSPORT(ending, destroy_cancels_pending_messages, destroy_with_messages_pending, 2)

enum {
    LAST_WORDS = 20
};

/* Short sends complete without their receives, and so must arrive. The long one never completes. */
static void say_last_words(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    if (self->rank == SENDER) {
        for (int i = 0; i < LAST_WORDS; i++)
            message_send(comm, RECEIVER, i / 2, SHORT_BYTES, i);
        struct pending unheard;
        pending_send(&unheard, comm, RECEIVER, LAST_WORDS, LONG_BYTES, 0);
        CHECK_OK(gyre_comm_destroy(comm));
        pending_finish(&unheard, GYRE_ERR_CANCELLED);
        return;
    }
    rank_await_exit(SENDER);
    CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_CLOSED);
    struct pending pending;
    pending_receive(&pending, comm, SENDER, LAST_WORDS, LONG_BYTES);
    pending_finish(&pending, GYRE_ERR_CLOSED);
    for (int tag = LAST_WORDS / 2 - 1; tag >= 0; tag--) {
        message_expect(comm, SENDER, tag, SHORT_BYTES, 2 * tag);
        pending_receive(&pending, comm, GYRE_ANY_PEER, tag, SHORT_BYTES);
        pending_expect(&pending, SENDER, SHORT_BYTES, 2 * tag + 1);
    }
    CHECK_STATUS(gyre_recv(comm, NULL, 0, GYRE_U8, SENDER, 0, NULL), GYRE_ERR_CLOSED);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_PATH(ending, a_sender_that_has_exited_is_still_heard, say_last_words, 2)

static void leave_right_after_sending(const struct rank *self)
{
    for (unsigned i = 0; i < 10; i++) {
        size_t bytes = i % 2 ? LONG_BYTES : 60 * KIB;
        gyre_comm *comm = paths_create_comm(self);
        if (self->rank == SENDER)
            message_send(comm, RECEIVER, TAG, bytes, i);
        else
            message_expect(comm, SENDER, TAG, bytes, i);
        CHECK_OK(gyre_comm_destroy(comm));
        rank_barrier(self);
    }
}

TEST_EACH_PATH(ending, both_ends_may_destroy_as_soon_as_they_complete, leave_right_after_sending, 2)

static void outlive_a_peer(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    if (self->rank == BYSTANDER) {
        CHECK_OK(gyre_barrier(comm, NULL));
        CHECK_OK(gyre_comm_destroy(comm));
        return;
    }
    int peer = 1 - self->rank;
    struct pending doomed[2], any;
    pending_receive(&doomed[0], comm, BYSTANDER, TAG, SHORT_BYTES);
    pending_send(&doomed[1], comm, BYSTANDER, TAG, LONG_BYTES, 1);
    pending_receive(&any, comm, GYRE_ANY_PEER, TAG, LONG_BYTES);
    CHECK_OK(gyre_barrier(comm, NULL));
    for (size_t i = 0; i < COUNT_OF(doomed); i++) {
        pending_finish(&doomed[i], GYRE_ERR_CLOSED);
        tally_check_blame(&doomed[i].result, GYRE_ERR_CLOSED, BYSTANDER);
    }
    CHECK_STATUS(gyre_send(comm, NULL, 0, GYRE_U8, BYSTANDER, TAG, NULL), GYRE_ERR_CLOSED);
    CHECK_STATUS(gyre_recv(comm, NULL, 0, GYRE_U8, BYSTANDER, TAG, NULL), GYRE_ERR_CLOSED);

    message_send(comm, peer, TAG, LONG_BYTES, self->rank);
    pending_expect(&any, peer, LONG_BYTES, peer);
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(ending, only_the_messages_with_a_departed_rank_end, outlive_a_peer, 3)

/* ---- Deaths ---- */

static void lose_a_peer(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    if (self->rank == BYSTANDER) {
        rank_barrier(self);
        rank_kill(self->rank);
    }
    struct pending pending[4];
    pending_receive(&pending[0], comm, BYSTANDER, TAG, SHORT_BYTES);
    pending_receive(&pending[1], comm, GYRE_ANY_PEER, UNUSED_TAG, SHORT_BYTES);
    pending_send(&pending[2], comm, BYSTANDER, TAG, LONG_BYTES, 1);
    pending_send(&pending[3], comm, 1 - self->rank, TAG, LONG_BYTES, 2);
    rank_barrier(self);
    for (size_t i = 0; i < COUNT_OF(pending); i++) {
        pending_finish(&pending[i], GYRE_ERR_PEER_LOST);
        tally_check_blame(&pending[i].result, GYRE_ERR_PEER_LOST, BYSTANDER);
    }
    CHECK_STATUS(gyre_send(comm, NULL, 0, GYRE_U8, 1 - self->rank, TAG, NULL), GYRE_ERR_PEER_LOST);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(ending, a_killed_rank_fails_every_message, lose_a_peer, 3,
                    .settings = "liveness=1000s")

/* The variant is the victim. If the message beats the death, it must be whole. */
static void die_in_mid_message(const struct rank *self)
{
    const size_t bytes = 16 * MIB;
    gyre_comm *comm = paths_create_comm(self);
    struct payload payload =
        self->rank == SENDER ? payload_create(bytes, 1) : payload_create_blank(bytes);
    gyre_request *request = NULL;
    gyre_result result = GYRE_RESULT_INIT;
    const gyre_opts *opts = GYRE_OPTS(.request = &request, .result = &result);
    rank_barrier(self);
    CHECK_OK(self->rank == SENDER ? payload_send(&payload, comm, RECEIVER, TAG, opts)
                                  : payload_receive(&payload, comm, SENDER, TAG, opts));
    rank_barrier(self);
    if (self->rank == self->variant) {
        process_sleep_ms(1);
        rank_kill(self->rank);
    }
    if (gyre_wait(request) == GYRE_OK)
        pattern_check(payload.data, bytes, bytes, 1);
    else
        tally_check_blame(&result, GYRE_ERR_PEER_LOST, self->variant);
    payload_discard(&payload);
    CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_PEER_LOST);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_TRANSPORT(ending, a_sender_dies_in_mid_message, die_in_mid_message, 2, .variant = SENDER)
TEST_EACH_TRANSPORT(ending, a_receiver_dies_in_mid_message, die_in_mid_message, 2,
                    .variant = RECEIVER)

static void leave_a_long_message_unsent(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    struct pending pending;
    if (self->rank == SENDER) {
        pending_send(&pending, comm, RECEIVER, TAG, LONG_BYTES, 1);
        message_send(comm, RECEIVER, TAG, SHORT_BYTES, 2);
        CHECK_OK(gyre_comm_destroy(comm));
        pending_finish(&pending, GYRE_ERR_CANCELLED);
        return;
    }
    pending_receive(&pending, comm, SENDER, UNUSED_TAG, SHORT_BYTES);
    pending_finish(&pending, GYRE_ERR_CLOSED);
    pending_receive(&pending, comm, SENDER, TAG, LONG_BYTES);
    pending_finish(&pending, GYRE_ERR_CLOSED);
    message_expect(comm, SENDER, TAG, SHORT_BYTES, 2);
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(ending, no_later_message_takes_the_place_of_one_that_its_sender_left_unsent, "",
        leave_a_long_message_unsent, 2)
