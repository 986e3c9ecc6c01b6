#include "conformance/way.h"

#include "support/check.h"

#include <poll.h>
#include <sched.h>

static void note_call(const gyre_result *result, void *user)
{
    struct submission *pending = user;
    CHECK_THAT(pending->calls == 0, "an operation completed twice");
    pending->result = *result;
    pending->calls++;
    CHECK_EQUAL(sem_post(&pending->called), 0);
}

static bool has_callback(enum way way)
{
    return way == WAY_CALLBACK || way == WAY_QUEUE || way == WAY_CALLBACK_AND_WAIT;
}

static bool has_request(enum way way)
{
    return way == WAY_WAIT || way == WAY_TEST || way == WAY_CALLBACK_AND_WAIT;
}

gyre_opts way_plain_opts(const struct memory *memory)
{
    return *GYRE_OPTS(.memory = memory->kind, .stream = memory->stream);
}

gyre_opts pending_begin(struct submission *pending, struct memory *memory, enum way way)
{
    *pending = (struct submission){
        .memory = memory,
        .way = way,
        .has_result = memory->kind == GYRE_HOST || has_callback(way) || has_request(way),
        .result = GYRE_RESULT_INIT,
    };
    CHECK_EQUAL(sem_init(&pending->called, 0, 0), 0);
    if (way == WAY_QUEUE)
        CHECK_OK(gyre_queue_create(&pending->queue));
    if (way == WAY_GROUP)
        CHECK_OK(gyre_group_begin());

    gyre_opts opts = way_plain_opts(memory);
    opts.queue = pending->queue;
    opts.request = has_request(way) ? &pending->request : NULL;
    if (has_callback(way)) {
        opts.callback = note_call;
        opts.user = pending;
    } else if (pending->has_result) {
        opts.result = &pending->result;
    }
    return opts;
}

void pending_submitted(struct submission *pending, gyre_status status)
{
    gyre_status ended = pending->way == WAY_GROUP ? gyre_group_end(NULL) : GYRE_OK;
    pending->submitted = status == GYRE_OK ? ended : status;
}

static gyre_status await_by_testing(struct submission *pending)
{
    gyre_status status;
    while ((status = gyre_test(pending->request)) == GYRE_PENDING)
        sched_yield();
    CHECK_OK(gyre_request_release(pending->request));
    return status;
}

static gyre_status await_callback(struct submission *pending)
{
    while (pending->queue && pending->calls == 0) {
        poll(&(struct pollfd){.fd = gyre_queue_fd(pending->queue), .events = POLLIN}, 1, -1);
        CHECK_OK(gyre_queue_drain(pending->queue, NULL));
    }
    while (sem_wait(&pending->called) != 0)
        continue;
    return pending->result.status;
}

static gyre_status await_accepted(struct submission *pending)
{
    struct memory *memory = pending->memory;
    if (pending->way == WAY_TEST)
        return await_by_testing(pending);
    if (has_request(pending->way))
        return gyre_wait(pending->request);
    if (has_callback(pending->way))
        return await_callback(pending);
    if (pending->has_result)
        return GYRE_OK;
    memory->functions->synchronize(memory);
    return gyre_comm_status(memory->comm);
}

gyre_status pending_await(struct submission *pending)
{
    gyre_status status = pending->submitted;
    if (status == GYRE_OK) {
        status = await_accepted(pending);
        CHECK_EQUAL(pending->calls, has_callback(pending->way));
        if (pending->has_result)
            CHECK_STATUS(pending->result.status, status);
    } else {
        CHECK_THAT(pending->calls == 0 && !pending->request, "a refused call went ahead");
    }
    CHECK_OK(gyre_queue_destroy(pending->queue));
    CHECK_EQUAL(sem_destroy(&pending->called), 0);
    return status;
}
