/* Callbacks that run where a queue is drained. */
#include "host/paths.h"
#include "host/tally.h"
#include "host/trial.h"

#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    OPERATIONS = 50
};

static bool is_readable(const gyre_queue *queue, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = gyre_queue_fd(queue), .events = POLLIN}, 1, timeout_ms) == 1;
}

static struct tally tallies[OPERATIONS];

static void note_in_order(const gyre_result *result, void *user)
{
    struct tally *tally = user;
    CHECK(tally == tallies || tally[-1].calls == 1);
    tally_note(result, tally);
}

/* The variant holds extra epoll flags. */
static void serve_with_epoll(const struct rank *self)
{
    gyre_comm *comm = paths_create_comm(self);
    gyre_queue *queue = NULL;
    CHECK_OK(gyre_queue_create(&queue));
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {.events = EPOLLIN | (unsigned)self->variant};
    CHECK_EQUAL(epoll_ctl(epoll, EPOLL_CTL_ADD, gyre_queue_fd(queue), &event), 0);
    CHECK(!is_readable(queue, 0));

    struct trial trials[OPERATIONS];
    for (unsigned i = 0; i < OPERATIONS; i++) {
        trials[i] = TRIAL(i * i * 7, GYRE_BF16, GYRE_SUM, .seed = i);
        trial_prepare(&trials[i], self);
        CHECK_OK(trial_submit(
            &trials[i], comm,
            GYRE_OPTS(.callback = note_in_order, .user = &tallies[i], .queue = queue)));
    }
    CHECK_EQUAL(tallies[0].calls, 0);
    for (size_t total = 0, ran = 0; total != OPERATIONS; total += ran) {
        epoll_wait(epoll, &event, 1, -1);
        CHECK_OK(gyre_queue_drain(queue, &ran));
    }
    CHECK(!is_readable(queue, 0));
    for (int i = 0; i < OPERATIONS; i++) {
        CHECK(tallies[i].calls == 1 && !tallies[i].on_gyre_thread);
        CHECK_OK(tallies[i].result.status);
        trial_verify(&trials[i]);
    }
    close(epoll);
    CHECK_OK(gyre_queue_destroy(queue));
    CHECK_OK(gyre_comm_destroy(comm));
}

TEST_EACH_PATH(queue, the_descriptor_drives_an_epoll_server, serve_with_epoll, 2)
TEST_ON(queue, the_descriptor_works_edge_triggered, "", serve_with_epoll, 2,
        .variant = (int)EPOLLET)

static void drain_last_of_all(const struct rank *self)
{
    gyre_queue *queue = NULL;
    size_t ran = 1;
    CHECK_OK(gyre_queue_create(&queue));
    CHECK_OK(gyre_queue_drain(queue, &ran));
    CHECK_EQUAL(ran, 0);

    CHECK_OK(gyre_init(self->settings));
    gyre_comm *comm = paths_create_comm(self);
    struct tally summed = {0};
    struct tally watched = {0};
    gyre_request *request = NULL;
    CHECK_OK(gyre_comm_watch(comm, TALLY_OPTS(&watched, .queue = queue)));
    CHECK_STATUS(gyre_queue_destroy(queue), GYRE_ERR_BUSY);
    CHECK_OK(gyre_allreduce(comm, NULL, NULL, 0, GYRE_U8, GYRE_SUM,
                            TALLY_OPTS(&summed, .queue = queue, .request = &request)));
    CHECK_OK(gyre_wait(request));
    CHECK(is_readable(queue, -1));
    rank_barrier(self);
    CHECK_OK(gyre_comm_destroy(comm));
    CHECK_OK(gyre_finalize());

    CHECK_EQUAL(summed.calls + watched.calls, 0);
    CHECK_STATUS(gyre_queue_destroy(queue), GYRE_ERR_BUSY);
    CHECK_OK(gyre_queue_drain(queue, &ran));
    CHECK_EQUAL(ran, 2);
    CHECK_OK(summed.result.status);
    CHECK_STATUS(watched.result.status, GYRE_ERR_CLOSED);
    CHECK_OK(gyre_queue_destroy(queue));
}

TEST_ON(queue, callbacks_wait_to_be_drained_even_after_finalize, "", drain_last_of_all, 2,
        .manual_init = true)

struct app_work {
    const struct rank *self;
    gyre_comm *comm;
    gyre_queue *queue;
    bool done;
};

static void do_anything(const gyre_result *result, void *user)
{
    struct app_work *app_work = user;
    CHECK_OK(result->status);
    trial_run_small(app_work->self, app_work->comm);
    CHECK_OK(gyre_comm_destroy(app_work->comm));
    gyre_comm *another = paths_create_comm(app_work->self);
    trial_run_small(app_work->self, another);
    CHECK_OK(gyre_comm_destroy(another));
    CHECK_OK(gyre_queue_destroy(app_work->queue));
    app_work->done = true;
}

static void block_in_a_queued_callback(const struct rank *self)
{
    struct app_work app_work = {.self = self};
    CHECK_OK(gyre_queue_create(&app_work.queue));
    gyre_comm_spec spec = rank_spec(self);
    CHECK_OK(gyre_comm_create(
        &spec, &app_work.comm,
        GYRE_OPTS(.callback = do_anything, .user = &app_work, .queue = app_work.queue)));
    while (!app_work.done) {
        CHECK(is_readable(app_work.queue, -1));
        CHECK_OK(gyre_queue_drain(app_work.queue, NULL));
    }
}

TEST_EACH_TRANSPORT(queue, a_queued_callback_may_block_create_and_destroy_its_own_queue,
                    block_in_a_queued_callback, 2)
