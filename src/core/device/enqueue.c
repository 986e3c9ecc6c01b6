#include "core/device/enqueue.h"

#include "core/device/zero_copy.h"
#include "core/op/group.h"

#include <stdlib.h>

static gyre_status refuse_capture(const struct gpu *gpu, void *stream, struct error *error)
{
    bool capturing = false;
    if (gpu_is_capturing(gpu, stream, &capturing, error) != GYRE_OK)
        return error->status;
    if (!capturing)
        return GYRE_OK;
    return error_set(error, GYRE_ERR_USAGE,
                     "a stream that is being captured takes no callback, request or notification; "
                     "call gyre_stream_notify after launching the graph");
}

static gyre_status give_request(struct gpu_op *op, const gyre_opts *opts, struct error *error)
{
    const struct request_kind *kind =
        gpu_op_is_message(op) ? &gpu_message_kind : &gpu_collective_kind;
    op->request = request_open(NULL, kind, op->cstate, opts, error);
    if (!op->request)
        return error->status;
    op->request->call = (struct call){.desc = op->call.desc, .bytes = op->call.bytes};
    return GYRE_OK;
}

gyre_status enqueue_open(struct gpu_op *op, const gyre_opts *opts, struct error *error)
{
    if (refuse_capture(op->cstate->gpu, op->stream, error) != GYRE_OK ||
        give_request(op, opts, error) != GYRE_OK)
        return error->status;
    if (op_desc_kind(&op->call.desc) != KIND_RECEIVE)
        return GYRE_OK;
    op->request->sender = op->peer;
    op->length_word = gpu_length_take(op->cstate->gpu);
    if (op->length_word)
        return GYRE_OK;
    enqueue_discard(op);
    return error_set(
        error, GYRE_ERR_BUSY,
        "\"%s\" has %d GPU receives with a callback or a request pending; wait for some",
        op->cstate->name, GPU_LENGTHS);
}

static gyre_request *take_request(struct gpu_op *op)
{
    gyre_request *request = op->request;
    if (op->length_word)
        gpu_length_return(op->cstate->gpu, op->length_word);
    op->length_word = 0;
    op->request = NULL;
    return request;
}

void enqueue_discard(struct gpu_op *op)
{
    if (op->request)
        request_drop(take_request(op));
}

/* The ranks are out of step, if this one's peers count on the operation. */
static void blame_launch(struct comm_state *cstate, const struct error *error)
{
    comm_state_blame(cstate, error->status, cstate->rank, "%s could not launch a kernel (%s)",
                     comm_state_who(cstate, cstate->rank).text, error->text);
}

static void follow(struct gpu_op *op)
{
    struct gpu_event *event = op->job->events[op->route];
    struct error error;
    /* The proxy works only while the completion poller has a request to follow. */
    if (event && !op->request && op->cstate->geometry.proxied &&
        give_request(op, &(gyre_opts){0}, &error) != GYRE_OK)
        blame_launch(op->cstate, &error);
    if (event)
        gpu_event_hold(event);
    if (!op->request) {
        gpu_completion_notice(op->gpu_completion, event);
        return;
    }
    uint64_t ticket = gpu_op_is_message(op) ? UINT64_MAX : op->job->launch.ticket;
    gpu_completion_submit(op->gpu_completion, op->request,
                          (struct gpu_wait){event, ticket, op->length_word});
}

/* Tells the job's kernel what only the recorder needs. */
static void label(const struct gpu_op *op, struct gpu_label label)
{
    if (gpu_op_is_message(op)) {
        op->job->messages.label = label;
        return;
    }
    struct entry entry = entry_for(&op->call, op->cstate->rank, op->cstate->size);
    op->job->launch.label = label;
    op->job->launch.bytes_in = entry.bytes_in;
    op->job->launch.bytes_out = entry.bytes_out;
}

/* The caller holds the communicators, which a callback may have destroyed by now. */
static void drop_events(struct gpu_job *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t route = 0; route < GPU_MAX_ROUTES; route++)
            gpu_event_drop(jobs[i].events[route]);
    }
}

gyre_status enqueue_launch(struct gpu_op *op, const gyre_opts *opts, struct error *error)
{
    struct comm_state *cstate = op->cstate;
    struct gpu_job job;
    bool launched = false;
    comm_state_hold(cstate);
    gpu_completion_begin_launch(op->gpu_completion, op->request != NULL);
    gpu_jobs_make(&job, &op, 1);
    zero_copy_offer(&op, 1);
    label(op, (struct gpu_label){.submitted = ticks_now()});
    gyre_status status = gpu_submit(&job, 1, &launched, error);
    if (status == GYRE_OK) {
        if (op->request)
            request_accept(op->request, opts);
        follow(op);
    } else {
        if (launched)
            blame_launch(cstate, error);
        enqueue_discard(op);
    }
    drop_events(&job, 1);
    gpu_completion_end_launch(op->gpu_completion);
    comm_state_drop(cstate);
    return status;
}

static void abandon(struct gpu_op *op, const struct error *error)
{
    if (op->request)
        request_finish(take_request(op), error);
}

static gyre_status enrol(struct gpu_op *op, struct group *group, struct error *error)
{
    if (!op->request && (refuse_capture(op->cstate->gpu, op->stream, error) != GYRE_OK ||
                         give_request(op, &(gyre_opts){0}, error) != GYRE_OK))
        return error->status;
    op->request->group = group;
    group_expect(group);
    return GYRE_OK;
}

/* Whether to launch it. That goes for one whose communicator has failed since it was accepted too,
 * as its kernel then poisons the outputs; but after a destroy the buffers may be gone. */
static bool prepare(struct gpu_op *op, struct group *group, bool is_open, struct error *obstacle)
{
    struct error later;
    if (comm_state_status(op->cstate, obstacle) == GYRE_OK)
        return !group || enrol(op, group, obstacle) == GYRE_OK;
    return is_open && (!group || enrol(op, group, &later) == GYRE_OK) &&
           gpu_doom(op->cstate->gpu, op->stream, &later) == GYRE_OK;
}

/* For messages that run on another stream than their own: before them, or after. */
static gyre_status tie_to_homes(struct gpu_op *const *ops, size_t count, bool before,
                                struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        const struct gpu_op *op = ops[i];
        if (op->home != op->stream &&
            gpu_link_streams(op->cstate->gpu, before ? op->stream : op->home,
                             before ? op->home : op->stream, error) != GYRE_OK)
            return error->status;
    }
    return GYRE_OK;
}

static gyre_status launch_ready(struct gpu_op **ops, size_t count, uint32_t group,
                                struct error *error)
{
    struct gpu_job *jobs = malloc(count * sizeof *jobs);
    bool launched = false;
    size_t made = jobs ? gpu_jobs_make(jobs, ops, count) : 0;
    zero_copy_offer(ops, jobs ? count : 0);
    struct gpu_label common = {ticks_now(), group};
    for (size_t i = 0; jobs && i < count; i++)
        label(ops[i], common);
    gyre_status status = jobs ? tie_to_homes(ops, count, true, error) : error_no_memory(error);
    if (status == GYRE_OK)
        status = gpu_submit(jobs, made, &launched, error);
    if (status == GYRE_OK)
        status = tie_to_homes(ops, count, false, error);
    for (size_t i = 0; i < count; i++) {
        if (status != GYRE_OK)
            blame_launch(ops[i]->cstate, error);
        /* A kernel that was launched must end before its request completes. */
        if (status == GYRE_OK || (jobs && ops[i]->job->events[ops[i]->route]))
            follow(ops[i]);
        else
            abandon(ops[i], error);
    }
    drop_events(jobs, made);
    free(jobs);
    return status;
}

gyre_status enqueue_launch_all(struct gpu_op *ops, size_t count, uint32_t number,
                               struct group *group, struct error *error)
{
    if (count == 0)
        return GYRE_OK;
    struct gpu_op **ready = (struct gpu_op **)malloc(count * sizeof(struct gpu_op *));
    size_t ready_count = 0;
    gyre_status status = GYRE_OK;
    for (struct gpu_op *op = ops; op < ops + count; op++) {
        struct error obstacle = {.status = GYRE_OK};
        bool is_open = gpu_completion_begin_launch(op->gpu_completion, group || op->request);
        if (!ready)
            error_no_memory(&obstacle);
        bool launches = ready && prepare(op, group, is_open, &obstacle);
        if (obstacle.status != GYRE_OK)
            blame_launch(op->cstate, &obstacle);
        if (launches)
            ready[ready_count++] = op;
        else
            abandon(op, &obstacle);
        if (status == GYRE_OK && obstacle.status != GYRE_OK) {
            *error = obstacle;
            status = obstacle.status;
        }
    }
    struct error later;
    if (ready_count > 0 &&
        launch_ready(ready, ready_count, number, status == GYRE_OK ? error : &later) != GYRE_OK)
        status = error->status;
    for (struct gpu_op *op = ops; op < ops + count; op++)
        gpu_completion_end_launch(op->gpu_completion);
    free((void *)ready);
    return status;
}

gyre_status enqueue_mark(struct gpu_completion *gpu_completion, void *stream, gyre_request *request,
                         const gyre_opts *opts, struct error *error)
{
    struct gpu_job job = {
        .stream = stream, .kernel = KERNEL_NONE, .gpus = {gpu_completion->cstate->gpu}};
    bool launched = false;
    loop_wake(request->loop);
    if (refuse_capture(job.gpus[0], stream, error) != GYRE_OK ||
        gpu_submit(&job, 1, &launched, error) != GYRE_OK) {
        drop_events(&job, 1);
        request_drop(request);
        return error->status;
    }
    request_accept(request, opts);
    gpu_completion_submit(gpu_completion, request, (struct gpu_wait){job.events[0], UINT64_MAX, 0});
    return GYRE_OK;
}
