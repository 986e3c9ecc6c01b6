#include "core/msg/requests.h"

#include "core/op/conn.h"
#include "core/op/group.h"

#include <stdlib.h>

struct message_state {
    struct msg msg;
    struct msg_destination destination;
    bool driven; /* by a thread that waits for it, or for its group */
};

static struct msg_requests *requests_of(const gyre_request *request)
{
    return request->runner;
}

static bool is_driven(const gyre_request *request)
{
    return request_state(request, const struct message_state)->driven;
}

/* ---- Running ---- */

static bool is_send(const gyre_request *request)
{
    return op_desc_kind(&request->call.desc) == KIND_SEND;
}

static void on_done(struct msg *msg)
{
    gyre_request *request = request_of_state(msg);
    const struct comm_state *cstate = request->cstate;
    struct error error = {.status = GYRE_OK};
    if (msg->orphaned && msg->peer == NO_PEER) {
        error_set(&error, GYRE_ERR_CLOSED, "all other ranks have destroyed \"%s\"", cstate->name);
    } else if (msg->orphaned) {
        comm_state_explain_departure(cstate, &request->call.desc, msg->peer, &error);
    } else if (msg->allocates && !msg->buffer) {
        return; /* the communicator's failure releases it */
    } else if (!is_send(request)) {
        if (msg->length > msg->bytes)
            comm_state_explain_truncation(cstate, msg->peer, msg->length, request->call.bytes,
                                          &error);
        request->sender = msg->peer;
        request->call.bytes = msg->length;
    }
    /* A caller can drive its next message only once the loop sleeps. */
    if (is_driven(request))
        loop_stop_spinning(cstate->loop);
    else
        loop_stay_awake(cstate->loop);
    request_queue_finish(request, error.status == GYRE_OK ? NULL : &error);
}

/* Only a receive that nothing has matched can just be dropped. */
static void interrupt(gyre_request *request, enum interruption why)
{
    struct comm_state *cstate = request->cstate;
    struct msg *msg = request_state(request, struct msg);
    if (why == REQUEST_RELEASED)
        request_queue_finish(request, &cstate->cause);
    else if (comm_state_has_failed(cstate))
        return;
    else if (!is_send(request) && matcher_withdraw(msg))
        request_queue_give_up(request, "a receive", why);
    else if (is_send(request) && why == REQUEST_CANCELLED)
        comm_state_blame_self(cstate, GYRE_ERR_CANCELLED, "cancelled a send");
    else if (is_send(request))
        comm_state_fail_timeout(cstate, &request->call.desc, msg->peer);
}

static void begin(gyre_request *request)
{
    struct msg *msg = request_state(request, struct msg);
    struct msg_requests *requests = requests_of(request);
    if (!is_driven(request))
        loop_stay_awake(request->loop);
    if (msg->peer != NO_PEER)
        conn_require(request->cstate, msg->peer);
    if (is_send(request) && is_driven(request))
        requests->drive.longest_send = greatest(requests->drive.longest_send, msg->bytes);
    if (is_send(request))
        drive_look_for_credit(&requests->drive, msg);
    if (comm_state_has_failed(request->cstate))
        return;
    if (is_send(request))
        matcher_send(requests->matcher, msg);
    else
        matcher_receive(requests->matcher, msg);
}

static bool poll_requests(struct loop_poller *poller)
{
    struct msg_requests *requests = container_of(poller, struct msg_requests, queue.poller);
    bool busy = request_queue_poll(&requests->queue);
    busy |= matcher_poll(requests->matcher);
    return drive_take_links_back(&requests->drive) || busy;
}

static uint64_t arm(struct loop_poller *poller)
{
    return poll_requests(poller) ? 0 : NEVER;
}

static void help(gyre_request *request, uint64_t end)
{
    if (is_driven(request))
        drive_until_done(&requests_of(request)->drive, request, end);
}

/* ---- Submission ---- */

/* A member of which nobody hears by itself can be left to the group's end. */
static bool will_be_driven(gyre_request *request)
{
    if (loop_is_current())
        return false;
    bool is_unobserved = !request->callback && atomic_load(&request->holds) == 1;
    return request->has_waiter ||
           (request->group && is_unobserved && group_drive_at_end(request->group, request->cstate));
}

static void address_entry(struct entry *entry, int peer, uint64_t tag)
{
    entry->call |= (uint64_t)(uint16_t)peer << 32;
    entry->sequence = tag;
}

static void describe(const gyre_request *request, struct entry *entry)
{
    const struct msg *msg = request_state(request, const struct msg);
    address_entry(entry, msg->peer, msg->tag);
    entry->bytes_out = least(entry->bytes_out, msg->bytes);
}

static void hand_over(gyre_request *request, bool succeeded)
{
    const struct message_state *state = request_state(request, const struct message_state);
    if (!state->msg.allocates)
        return;
    if (succeeded) {
        *state->destination.data = state->msg.buffer;
        *state->destination.bytes = state->msg.length;
    } else {
        free(state->msg.buffer);
    }
}

const struct request_kind message_kind = {.help = help,
                                          .on_cancel = request_queue_on_cancel,
                                          .on_finish = hand_over,
                                          .describe = describe,
                                          .in_groups = true};

static bool has_none_to_begin(const struct msg_requests *requests)
{
    return inbox_empty(&requests->queue.submitted) && list_empty(&requests->queue.fresh);
}

bool msg_requests_try_inline_send(struct msg_requests *requests, const struct call *call, int peer,
                                  int tag)
{
    const struct comm_state *cstate = requests->queue.cstate;
    bool is_on_loop = loop_is_current();
    if (!requests->drive.shares_memory ||
        (!is_on_loop && loop_borrow(cstate->loop) != LOOP_BORROWED))
        return false;
    /* As for an inline collective, a short one counts as taking no time unless it is traced. */
    uint64_t began = call->bytes > INSTANT_BYTES || cstate->recorder->tracer ? ticks_now() : 0;
    bool is_sent = !comm_state_has_failed(cstate) && has_none_to_begin(requests) &&
                   matcher_try_send(requests->matcher, peer, (uint64_t)tag, call->out, call->bytes);
    if (!is_on_loop)
        loop_give_back(cstate->loop);
    if (!is_sent)
        return false;
    struct entry entry = entry_for(call, cstate->rank, cstate->size);
    address_entry(&entry, peer, (uint64_t)tag);
    entry.ended = ticks_now();
    entry.submitted = entry.started = began ? began : entry.ended;
    entry.group = group_number(group_current());
    recorder_add(cstate->recorder, &entry);
    return true;
}

void msg_requests_submit(struct msg_requests *requests, gyre_request *request, int peer, int tag,
                         struct msg_destination destination)
{
    struct message_state *state = request_state(request, struct message_state);
    state->msg = (struct msg){.msg_class = MSG_CLASS_MESSAGES,
                              .peer = peer,
                              .allocates = destination.data != NULL,
                              .tag = (uint64_t)tag,
                              .buffer = request->call.out,
                              .bytes = request->call.bytes,
                              .on_done = on_done};
    state->destination = destination;
    state->driven = drive_is_worthwhile(&requests->drive) && peer != request->cstate->rank &&
                    will_be_driven(request);
    if (!state->driven)
        drive_leave_to_loop(&requests->drive, request);
    request->runner = requests;
    request->submitted = ticks_now();
    if (state->driven) {
        request_queue_push(&requests->queue, request);
    } else if (loop_is_current() && has_none_to_begin(requests)) { /* a turn sooner */
        comm_state_unpark(request->cstate);
        request_queue_begin(&requests->queue, request);
    } else {
        request_queue_submit(&requests->queue, request);
    }
}

void msg_requests_init(struct msg_requests *requests, struct matcher *matcher)
{
    static const struct request_queue_ops ops = {
        begin, interrupt, {.poll = poll_requests, .arm = arm}};
    requests->matcher = matcher;
    requests->drive = (struct drive){.matcher = matcher, .messages = &requests->queue};
    request_queue_init(&requests->queue, matcher->cstate, &ops);
}
