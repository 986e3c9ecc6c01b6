#include "core/msg/requests.h"

static bool is_send(const gyre_request *request)
{
    return op_desc_kind(&request->call.desc) == KIND_SEND;
}

static void finish(gyre_request *request, const struct error *error)
{
    list_remove(&request->task.node);
    expiry_remove(request);
    request_finish(request, error);
}

static void on_transferred(struct msg *msg)
{
    gyre_request *request = container_of(msg, gyre_request, msg);
    const struct comm_state *cstate = request->cstate;
    struct error error = {.status = GYRE_OK};
    if (msg->orphaned && msg->peer == NO_PEER) {
        error_set(&error, GYRE_ERR_CLOSED, "all other ranks have destroyed \"%s\"", cstate->name);
    } else if (msg->orphaned) {
        comm_state_explain_departure(cstate, &request->call.desc, msg->peer, &error);
    } else if (!is_send(request)) {
        if (msg->length > request->call.bytes)
            comm_state_explain_truncation(cstate, msg->peer, msg->length, request->call.bytes,
                                          &error);
        request->sender = msg->peer;
        request->call.bytes = msg->length;
    }
    loop_stay_awake(cstate->loop);
    finish(request, error.status == GYRE_OK ? NULL : &error);
}

/* A request is cancelled or overdue. Only a receive that nothing has matched can just be dropped.
 */
static void cut_short(gyre_request *request, bool cancelled)
{
    struct comm_state *cstate = request->cstate;
    struct error error;
    if (comm_state_has_failed(cstate))
        return;
    if (!is_send(request) && matcher_withdraw(&request->msg)) {
        error_set(&error, cancelled ? GYRE_ERR_CANCELLED : GYRE_ERR_TIMEOUT,
                  "a receive on \"%s\" %s", cstate->name,
                  cancelled ? "was cancelled" : "timed out");
        finish(request, &error);
    } else if (is_send(request) && cancelled) {
        comm_state_blame_self(cstate, GYRE_ERR_CANCELLED, "cancelled a send");
    } else if (is_send(request)) {
        comm_state_explain_timeout(cstate, &request->call.desc, request->msg.peer, &error);
        comm_state_fail(cstate, &error);
    }
}

static void begin(struct msg_requests *msg_requests, gyre_request *request)
{
    struct comm_state *cstate = request->cstate;
    struct msg *msg = &request->msg;
    list_append(&msg_requests->requests, &request->task.node);
    if (msg->peer != NO_PEER)
        conn_require(cstate, msg->peer);
    if (comm_state_has_failed(cstate))
        return;
    expiry_add(&msg_requests->expiry, request);
    msg->on_done = on_transferred;
    if (is_send(request))
        matcher_send(msg_requests->matcher, msg);
    else
        matcher_receive(msg_requests->matcher, msg);
    /* If it has finished it is gone, and another is the last. */
    if (msg_requests->requests.previous == &request->task.node && atomic_load(&request->cancelled))
        cut_short(request, true);
}

static bool msg_requests_poll(struct loop_poller *poller)
{
    struct msg_requests *msg_requests = container_of(poller, struct msg_requests, poller);
    inbox_collect(&msg_requests->submitted, &msg_requests->fresh);
    bool busy = !list_empty(&msg_requests->fresh) ||
                (msg_requests->released && !list_empty(&msg_requests->requests));
    for (int i = 0; i < LOOP_BATCH && !list_empty(&msg_requests->fresh); i++)
        begin(msg_requests, list_take(&msg_requests->fresh, gyre_request, task.node));
    busy |= matcher_poll(msg_requests->matcher);
    for (int i = 0;
         msg_requests->released && i < LOOP_BATCH && !list_empty(&msg_requests->requests); i++)
        finish(list_take(&msg_requests->requests, gyre_request, task.node),
               &msg_requests->matcher->cstate->cause);
    if (busy)
        loop_stay_awake(msg_requests->matcher->cstate->loop);
    return busy;
}

static uint64_t msg_requests_arm(struct loop_poller *poller)
{
    return msg_requests_poll(poller) ? 0 : NEVER;
}

const struct request_kind message_kind = {.on_cancel = expiry_on_cancel, .in_groups = true};

void msg_requests_submit(struct msg_requests *msg_requests, gyre_request *request)
{
    struct loop *loop = request->loop; /* the post may be gone once the request is in */
    request->submitted = ticks_now();
    inbox_push(&msg_requests->submitted, &request->task.node);
    loop_wake(loop);
}

void msg_requests_init(struct msg_requests *msg_requests, struct matcher *matcher)
{
    *msg_requests =
        (struct msg_requests){.matcher = matcher,

                              .poller = {.poll = msg_requests_poll, .arm = msg_requests_arm},
                              .expiry.expire = cut_short};
    list_init(&msg_requests->fresh);
    list_init(&msg_requests->requests);
}

void msg_requests_start(struct msg_requests *msg_requests)
{
    loop_add_poller(msg_requests->matcher->cstate->loop, &msg_requests->poller);
}

void msg_requests_release(struct msg_requests *msg_requests)
{
    msg_requests->released = true;
    msg_requests_poll(&msg_requests->poller);
}

bool msg_requests_is_quiet(struct msg_requests *msg_requests)
{
    msg_requests_poll(&msg_requests->poller);
    return list_empty(&msg_requests->fresh) && list_empty(&msg_requests->requests);
}

void msg_requests_close(struct msg_requests *msg_requests)
{
    loop_remove_poller(msg_requests->matcher->cstate->loop, &msg_requests->poller);
}
