#include "core/msg/requests.h"

#include "base/wait.h"
#include "core/op/conn.h"
#include "core/op/group.h"
#include "core/plan/tuning.h"

#include <stdlib.h>

enum {
    LOOKS_FOR_CREDIT = 16 /* enough to read through a peer's unexpected messages */
};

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

/* ---- Busy polling ---- */

/* NULL unless it can be busy-polled. */
static struct link *link_to(const struct comm_state *cstate, int rank)
{
    struct wire *wire = comm_state_has_failed(cstate) ? NULL : conn_wire(cstate, rank);
    struct link *link = wire ? wire_link(wire) : NULL;
    return link && link->transport->busy_poll ? link : NULL;
}

static bool busy_poll(const struct comm_state *cstate, int rank)
{
    struct link *link = link_to(cstate, rank);
    return link && link->transport->busy_poll(link);
}

static uint64_t bit_of(int peer)
{
    return peer == NO_PEER ? UINT64_MAX : UINT64_C(1) << peer % 64;
}

static void leave_links(struct msg_requests *requests)
{
    bool expects_more = !list_empty(&requests->queue.active);
    const struct comm_state *cstate = requests->queue.cstate;
    for (int rank = 0; rank < cstate->size; rank++) {
        struct link *link = requests->needed & bit_of(rank) ? link_to(cstate, rank) : NULL;
        if (link)
            link->transport->leave(link, expects_more);
    }
    if (expects_more)
        requests->busy_polled &= ~requests->needed;
    else
        requests->needed = 0;
}

/* Credit that has come since the last call may still lie in a busy-polled link. */
static void look_for_credit(const struct msg_requests *requests, const struct msg *msg)
{
    for (int i = 0; i < LOOKS_FOR_CREDIT; i++) {
        if (!matcher_lacks_credit(requests->matcher, msg) ||
            !busy_poll(requests->queue.cstate, msg->peer))
            return;
    }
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
    requests->needed |= bit_of(msg->peer);
    if (is_send(request) && is_driven(request))
        requests->longest_send = greatest(requests->longest_send, msg->bytes);
    if (is_send(request))
        look_for_credit(requests, msg);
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
    if (requests->busy_polled & requests->needed && !list_empty(&requests->queue.active)) {
        leave_links(requests);
        busy = true; /* the links must arm again */
    }
    return busy;
}

static uint64_t arm(struct loop_poller *poller)
{
    return poll_requests(poller) ? 0 : NEVER;
}

/* ---- A waiting thread ---- */

/* This and the next run with the loop borrowed. */
static bool step(struct msg_requests *requests)
{
    const struct comm_state *cstate = requests->queue.cstate;
    if (comm_state_has_failed(cstate)) /* the rest may be gone */
        return false;
    requests->matcher->is_driven = true;
    bool busy = request_queue_poll(&requests->queue);
    busy |= matcher_poll(requests->matcher);
    requests->busy_polled |= requests->needed;
    for (int rank = 0; rank < cstate->size; rank++)
        busy |= requests->needed & bit_of(rank) && busy_poll(cstate, rank);
    requests->matcher->is_driven = false;
    return busy;
}

static void leave(struct msg_requests *requests)
{
    const struct comm_state *cstate = requests->queue.cstate;
    if (comm_state_has_failed(cstate))
        return;
    leave_links(requests);
    requests->longest_send = 0;
    if (!list_empty(&requests->queue.fresh) || matcher_has_work(requests->matcher))
        loop_wake(cstate->loop);
}

void msg_requests_drive(struct msg_requests *requests, const gyre_request *request, uint64_t end)
{
    const struct comm_state *cstate = requests->queue.cstate;
    uint64_t budget = end ? cstate->config->spin : 0;
    struct spin spin = {.budget = budget, .until = end};
    bool has_stepped = false, is_over = false;
    for (;;) {
        enum loop_borrowing borrowing = loop_borrow(cstate->loop);
        bool busy = borrowing == LOOP_BORROWED && step(requests);
        is_over |= atomic_load(&request->finished) || comm_state_has_failed(cstate) ||
                   (busy && wait_is_over(end));
        if (borrowing == LOOP_BORROWED) {
            has_stepped = true;
            spin.budget =
                budget + single_copy_spin(budget, cstate->crowded, requests->longest_send);
            if (is_over)
                leave(requests);
            loop_give_back(cstate->loop);
        }
        if (is_over) {
            /* A loop that is awake ends the polling itself, but may have missed our request. */
            if (borrowing == LOOP_LENT || comm_state_has_failed(cstate) ||
                (!has_stepped && !atomic_load(&request->finished)))
                loop_wake(cstate->loop);
            return;
        }
        spin.crowded = cstate->crowded || (borrowing == LOOP_AWAKE && !cstate->spare_core);
        if (busy)
            spin_restart(&spin);
        else
            is_over = !spin_again(&spin);
    }
}

static void help(gyre_request *request, uint64_t end)
{
    if (is_driven(request))
        msg_requests_drive(requests_of(request), request, end);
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

const struct request_kind message_kind = {.help = help,
                                          .on_cancel = request_queue_on_cancel,
                                          .on_finish = hand_over,
                                          .describe = describe,
                                          .in_groups = true};

void msg_requests_submit(struct msg_requests *requests, gyre_request *request, int peer, int tag,
                         struct msg_destination destination, bool shares_memory)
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
    state->driven = shares_memory && peer != request->cstate->rank && will_be_driven(request);
    request->runner = requests;
    request->submitted = ticks_now();
    if (state->driven)
        request_queue_push(&requests->queue, request);
    else
        request_queue_submit(&requests->queue, request);
}

void msg_requests_init(struct msg_requests *requests, struct matcher *matcher)
{
    static const struct request_queue_ops ops = {
        begin, interrupt, {.poll = poll_requests, .arm = arm}};
    requests->matcher = matcher;
    request_queue_init(&requests->queue, matcher->cstate, &ops);
}
