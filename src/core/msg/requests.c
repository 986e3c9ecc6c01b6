#include "core/msg/requests.h"

#include <stdlib.h>

struct message_state {
    struct msg msg;
    struct msg_destination destination;
};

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
    if (msg->peer != NO_PEER)
        conn_require(request->cstate, msg->peer);
    if (comm_state_has_failed(request->cstate))
        return;
    if (is_send(request))
        matcher_send(request->runner, msg);
    else
        matcher_receive(request->runner, msg);
}

static bool poll_requests(struct loop_poller *poller)
{
    struct msg_requests *requests = container_of(poller, struct msg_requests, queue.poller);
    bool busy = request_queue_poll(&requests->queue);
    busy |= matcher_poll(requests->matcher);
    if (busy)
        loop_stay_awake(requests->queue.cstate->loop);
    return busy;
}

static uint64_t arm(struct loop_poller *poller)
{
    return poll_requests(poller) ? 0 : NEVER;
}

static void describe(const gyre_request *request, struct entry *entry)
{
    const struct msg *msg = request_state(request, const struct msg);
    entry->call |= (uint64_t)(uint16_t)msg->peer << 32;
    entry->sequence = msg->tag;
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

const struct request_kind message_kind = {.on_cancel = request_queue_on_cancel,
                                          .on_finish = hand_over,
                                          .describe = describe,
                                          .in_groups = true};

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
    request->runner = requests->matcher;
    request->submitted = ticks_now();
    request_queue_submit(&requests->queue, request);
}

void msg_requests_init(struct msg_requests *requests, struct matcher *matcher)
{
    static const struct request_queue_ops ops = {
        begin, interrupt, {.poll = poll_requests, .arm = arm}};
    requests->matcher = matcher;
    request_queue_init(&requests->queue, matcher->cstate, &ops);
}
