/* Handles after their end, and failures' texts long after the failure. */
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define CHECK_STALE(call)                                                                          \
    (CHECK_STATUS(call, GYRE_ERR_INVALID), CHECK_CONTAINS(gyre_last_error(), "before"))

enum {
    MANY = 5000 /* more than any pool or ring holds */
};

static gyre_comm *create_alone(void)
{
    gyre_comm *comm = NULL;
    CHECK_OK(gyre_comm_create(GYRE_COMM_SPEC(.size = 1), &comm, NULL));
    return comm;
}

static gyre_request *begin_receive(gyre_comm *comm)
{
    gyre_request *request = NULL;
    CHECK_OK(gyre_recv(comm, NULL, 0, GYRE_U8, 0, 0, GYRE_OPTS(.request = &request)));
    return request;
}

static void send_nothing(gyre_comm *comm)
{
    CHECK_OK(gyre_send(comm, NULL, 0, GYRE_U8, 0, 0, NULL));
}

static void check_stale_request(gyre_request *request)
{
    CHECK_STALE(gyre_test(request));
    CHECK_STALE(gyre_cancel(request));
    CHECK_STALE(gyre_wait(request));
    CHECK_STALE(gyre_request_release(request));
}

static void use_stale_requests(const struct rank *self)
{
    static gyre_request *requests[MANY];
    CHECK_OK(gyre_init(self->settings));
    gyre_comm *comm = create_alone();
    gyre_request *released = begin_receive(comm), *awaited = begin_receive(comm);
    CHECK_OK(gyre_request_release(released));
    check_stale_request(released); /* while its operation goes on */
    send_nothing(comm);
    send_nothing(comm);
    CHECK_OK(gyre_wait(awaited));
    check_stale_request(awaited);

    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < MANY; i++) {
            gyre_request *stale = round ? requests[i] : awaited;
            requests[i] = begin_receive(comm);
            check_stale_request(stale);
            check_stale_request(released);
        }
        for (int i = 0; i < MANY; i++) {
            send_nothing(comm);
            CHECK_OK(gyre_wait(requests[i]));
        }
        CHECK_OK(gyre_comm_destroy(comm));
        CHECK_OK(gyre_finalize());
        check_stale_request(awaited);
        CHECK_OK(gyre_init(self->settings));
        comm = create_alone();
    }
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_finalize());
}

TEST_ON(handles, a_stale_request_is_refused_and_harms_no_newer_one, "", use_stale_requests, 1,
        .manual_init = true)

static void ignore_fact(const gyre_fact *fact, void *user)
{
    (void)fact;
    (void)user;
}

static void check_stale_comm(gyre_comm *comm)
{
    gyre_comm *made = NULL;
    gyre_region *region = NULL;
    void *data = NULL;
    float x = 0;
    int32_t counts[2] = {0};
    CHECK(gyre_comm_rank(comm) == -1 && gyre_comm_size(comm) == -1);
    CHECK_EQUAL(gyre_comm_former_rank(comm, 0), -1);
    CHECK_STALE(gyre_comm_status(comm));
    CHECK_STALE(gyre_comm_path(comm, 0, GYRE_HOST, &(const char *){NULL}));
    CHECK_STALE(gyre_comm_survey(comm, 0, GYRE_HOST, ignore_fact, NULL));
    CHECK_STALE(gyre_comm_counters(comm, GYRE_HOST, &(gyre_counters)GYRE_COUNTERS_INIT));
    CHECK_STALE(gyre_comm_resume_point(comm, GYRE_HOST, &(uint64_t){0}));
    CHECK_STALE(gyre_comm_watch(comm, NULL));
    CHECK_STALE(gyre_comm_idle(comm));
    CHECK_STALE(gyre_comm_split(comm, 0, 0, NULL, &made, NULL));
    CHECK_STALE(gyre_comm_shrink(comm, NULL, &made, NULL));
    CHECK_STALE(gyre_comm_grow(comm, NULL, &made, NULL));
    CHECK_STALE(gyre_barrier(comm, NULL));
    CHECK_STALE(gyre_broadcast_bytes(comm, &data, &(size_t){0}, 0, NULL));
    CHECK_STALE(gyre_allreduce_rmsnorm(comm, &x, &x, &x, &x, &x, 1, 1, GYRE_F32, 0, NULL));
    CHECK_STALE(gyre_dispatch(comm, NULL, counts, NULL, counts + 1, 0, 1, GYRE_U8, NULL));
    CHECK_STALE(gyre_moe_create(comm, GYRE_MOE_SPEC(.experts = 1), &(gyre_moe *){NULL}, NULL));
    CHECK_STALE(gyre_send(comm, NULL, 0, GYRE_U8, 0, 0, NULL));
    CHECK_STALE(gyre_alloc(comm, 1, &data, NULL));
    CHECK_STALE(gyre_register(comm, &x, sizeof x, &region, NULL));
    CHECK_STALE(gyre_put(comm, NULL, 0, GYRE_TRANSFER(.peer = 0), NULL));
    CHECK_STALE(gyre_stream_notify(NULL, &comm, 1, NULL));
    CHECK_STALE(gyre_comm_abort(comm));
    CHECK_STALE(gyre_comm_abort_with(comm, "late"));
    CHECK_STALE(gyre_comm_destroy(comm));
}

static void use_stale_comms(const struct rank *self)
{
    CHECK_OK(gyre_init(self->settings));
    gyre_comm *first = create_alone(), *previous = first;
    gyre_request *request = begin_receive(first);
    CHECK_OK(gyre_comm_destroy(first));
    check_stale_comm(first); /* while the request keeps its memory */
    CHECK_STATUS(gyre_wait(request), GYRE_ERR_CANCELLED);
    for (int round = 0; round < 20; round++) {
        gyre_comm *comm = create_alone();
        check_stale_comm(first);
        check_stale_comm(previous);
        trial_run_small(self, comm);
        CHECK_OK(gyre_comm_destroy(comm));
        previous = comm;
        if (round % 5 == 0) {
            CHECK_OK(gyre_finalize());
            check_stale_comm(previous);
            CHECK_OK(gyre_init(self->settings));
        }
    }
    CHECK_OK(gyre_finalize());
}

TEST_ON(handles, a_stale_communicator_is_refused_by_every_call, "", use_stale_comms, 1,
        .manual_init = true)

static void use_stale_queues_and_regions(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_queue *old_queue = NULL, *queue = NULL;
    gyre_region *old_region = NULL, *region = NULL;
    gyre_region_id id;
    struct tally tally = {0};
    CHECK_OK(gyre_queue_create(&old_queue));
    CHECK_OK(gyre_queue_destroy(old_queue));
    CHECK_OK(gyre_queue_create(&queue));
    CHECK_OK(gyre_register(comm, &tally, sizeof tally, &old_region, NULL));
    CHECK_OK(gyre_deregister(old_region, NULL));
    CHECK_OK(gyre_register(comm, &tally, sizeof tally, &region, NULL));

    CHECK_EQUAL(gyre_queue_fd(old_queue), -1);
    CHECK_STALE(gyre_queue_drain(old_queue, NULL));
    CHECK_STALE(gyre_barrier(comm, TALLY_OPTS(&tally, .queue = old_queue)));
    CHECK_STALE(gyre_region_export(region, old_queue, &id));
    CHECK_STALE(gyre_queue_destroy(old_queue));
    CHECK_STALE(gyre_region_export(old_region, NULL, &id));
    CHECK_STALE(gyre_deregister(old_region, NULL));

    check_stale_comm((gyre_comm *)queue);
    check_stale_comm((gyre_comm *)&tally);
    check_stale_request((gyre_request *)comm);

    CHECK_OK(gyre_deregister(region, NULL));
    CHECK_OK(gyre_queue_destroy(queue));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(handles, stale_queues_and_regions_and_what_is_no_handle_are_refused, "",
        use_stale_queues_and_regions, 1)

static void *cancel_until_stale(void *request)
{
    while (gyre_cancel(request) == GYRE_OK)
        sched_yield();
    return NULL;
}

static void *abort_until_stale(void *comm)
{
    while (gyre_comm_abort(comm) == GYRE_OK)
        sched_yield();
    return NULL;
}

static void race_with_the_end(const struct rank *self)
{
    (void)self;
    for (int round = 0; round < 50; round++) {
        pthread_t rival;
        gyre_comm *comm = create_alone();
        gyre_request *request = begin_receive(comm);
        CHECK_EQUAL(pthread_create(&rival, NULL, cancel_until_stale, request), 0);
        CHECK_STATUS(gyre_wait(request), GYRE_ERR_CANCELLED);
        request = begin_receive(comm);
        CHECK_EQUAL(pthread_join(rival, NULL), 0);
        send_nothing(comm);
        CHECK_OK(gyre_wait(request));

        CHECK_EQUAL(pthread_create(&rival, NULL, abort_until_stale, comm), 0);
        CHECK_STATUS(gyre_comm_watch(comm, NULL), GYRE_ERR_ABORTED);
        CHECK_OK(gyre_comm_destroy(comm));
        CHECK_EQUAL(pthread_join(rival, NULL), 0);
    }
}

TEST_ON(handles, a_cancel_may_race_with_a_wait_and_an_abort_with_a_destroy, "", race_with_the_end,
        1)

/* ---- Failures' texts ---- */

/* A receive that fails with a text of its own, which has `length` in it. */
static void truncate_message(gyre_comm *comm, size_t length, const gyre_opts *opts)
{
    static const char message[MANY + 1];
    CHECK_OK(gyre_recv(comm, NULL, 0, GYRE_U8, 0, 0, opts));
    CHECK_OK(gyre_send(comm, message, length, GYRE_U8, 0, 0, NULL));
}

static void check_length_in(const char *text, size_t length)
{
    char words[64];
    (void)snprintf(words, sizeof words, "sent %zu bytes", length);
    CHECK_CONTAINS(text, words);
}

static void check_own_text(const gyre_result *result, void *count)
{
    CHECK_STATUS(result->status, GYRE_ERR_TRUNCATED);
    check_length_in(result->message, result->bytes ? result->bytes : MANY - 1);
    ++*(size_t *)count;
}

static void fail_many_times(gyre_comm *comm, gyre_queue *queue)
{
    gyre_request *old = NULL, *group = NULL, *last = NULL;
    gyre_result result = GYRE_RESULT_INIT;
    size_t count = 0;
    const gyre_opts *queued = GYRE_OPTS(.callback = check_own_text, .user = &count, .queue = queue);
    truncate_message(comm, MANY, GYRE_OPTS(.request = &old, .result = &result));
    CHECK_OK(gyre_group_begin());
    truncate_message(comm, MANY - 1, NULL);
    CHECK_OK(gyre_group_end(
        GYRE_OPTS(.callback = check_own_text, .user = &count, .queue = queue, .request = &group)));
    for (size_t length = 2; length < MANY - 1; length++)
        truncate_message(comm, length, queued);
    truncate_message(comm, 1, GYRE_OPTS(.request = &last));
    CHECK_STATUS(gyre_wait(last), GYRE_ERR_TRUNCATED);

    while (count < MANY - 2)
        CHECK_OK(gyre_queue_drain(queue, NULL));
    CHECK_STATUS(gyre_wait(group), GYRE_ERR_TRUNCATED);
    check_length_in(gyre_last_error(), MANY - 1);
    CHECK_STATUS(gyre_test(old), GYRE_ERR_TRUNCATED);
    check_length_in(gyre_last_error(), MANY);
    CHECK_STATUS(gyre_wait(old), GYRE_ERR_TRUNCATED);
    check_length_in(gyre_last_error(), MANY);

    for (size_t length = 1; length <= 1024; length++) {
        truncate_message(comm, length, GYRE_OPTS(.request = &last));
        CHECK_STATUS(gyre_wait(last), GYRE_ERR_TRUNCATED);
    }
    check_length_in(result.message, MANY);
}

static void read_old_failures(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_queue *queue = NULL;
    size_t heap[3];
    CHECK_OK(gyre_queue_create(&queue));
    for (int round = 0; round < 3; round++) {
        fail_many_times(comm, queue);
        heap[round] = mallinfo2().uordblks;
    }
    CHECK_THAT(heap[2] < heap[1] + MANY * 100, "the heap grew from %zu to %zu", heap[1], heap[2]);
    CHECK_OK(gyre_queue_destroy(queue));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_ON(handles, a_failure_keeps_its_text_however_many_come_before_it_is_read, "",
        read_old_failures, 1)
