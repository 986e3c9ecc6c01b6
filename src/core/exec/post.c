#include "core/exec/post.h"

static bool is_send(const gyre_request *request)
{
    return record_kind(&request->call.record) == KIND_SEND;
}

static void finish(gyre_request *request, const struct error *error)
{
    list_remove(&request->task.node);
    request_finish(request, error);
}

static void on_transferred(struct transfer *transfer)
{
    gyre_request *request = container_of(transfer, gyre_request, transfer);
    const struct team *team = request->team;
    struct error error = {.status = GYRE_OK};
    if (transfer->orphaned && transfer->peer == NO_PEER) {
        error_set(&error, GYRE_ERR_CLOSED, "all other ranks have destroyed \"%s\"", team->name);
    } else if (transfer->orphaned) {
        team_explain_departure(team, &request->call.record, transfer->peer, &error);
    } else if (!is_send(request)) {
        if (transfer->length > request->call.bytes)
            team_explain_truncation(team, transfer->peer, transfer->length, request->call.bytes,
                                    &error);
        request->sender = transfer->peer;
        request->call.bytes = transfer->length;
    }
    loop_stay_awake(team->loop);
    finish(request, error.status == GYRE_OK ? NULL : &error);
}

static void begin(struct post *post, gyre_request *request)
{
    const struct team *team = request->team;
    struct transfer *transfer = &request->transfer;
    list_append(&post->requests, &request->task.node);
    post->deadline = least(post->deadline, request->deadline);
    if (atomic_load(&request->cancelled))
        post->deadline = 0;
    if (team_has_failed(team) ||
        (transfer->peer == team->rank && !team->wires[team->rank] && !post->connect_self(post)))
        return;
    transfer->on_done = on_transferred;
    if (is_send(request))
        mailbox_send(post->mailbox, transfer);
    else
        mailbox_receive(post->mailbox, transfer);
}

/* A request is cancelled or overdue. Only a receive that nothing has matched can just be dropped.
 */
static void cut_short(gyre_request *request, bool cancelled)
{
    struct team *team = request->team;
    struct error error;
    if (!is_send(request) && mailbox_withdraw(&request->transfer)) {
        error_set(&error, cancelled ? GYRE_ERR_CANCELLED : GYRE_ERR_TIMEOUT,
                  "a receive on \"%s\" %s", team->name, cancelled ? "was cancelled" : "timed out");
        finish(request, &error);
    } else if (is_send(request) && cancelled) {
        team_blame_self(team, GYRE_ERR_CANCELLED, "cancelled a send");
    } else if (is_send(request)) {
        team_explain_timeout(team, &request->call.record, request->transfer.peer, &error);
        team_fail(team, &error);
    }
}

static bool review(struct post *post)
{
    const struct team *team = post->mailbox->team;
    bool overdue = post->deadline != NEVER && loop_now(team->loop) >= post->deadline;
    if (!overdue && !atomic_load(&post->cancellations))
        return false;
    atomic_store(&post->cancellations, false);
    post->deadline = NEVER;
    uint64_t now = loop_now(team->loop);
    list_for_each (request, &post->requests, gyre_request, task.node) {
        bool cancelled = atomic_load(&request->cancelled);
        if (!cancelled && now < request->deadline)
            post->deadline = least(post->deadline, request->deadline);
        else if (!team_has_failed(team))
            cut_short(request, cancelled);
    }
    return true;
}

static bool post_poll(struct loop_poller *poller)
{
    struct post *post = container_of(poller, struct post, poller);
    bool busy = !inbox_empty(&post->submitted);
    if (busy) {
        struct list fresh;
        list_init(&fresh);
        inbox_collect(&post->submitted, &fresh);
        for (gyre_request *request; (request = list_take(&fresh, gyre_request, task.node));)
            begin(post, request);
    }
    busy |= mailbox_poll(post->mailbox);
    busy |= review(post);
    for (gyre_request *request;
         post->released && (request = list_first(&post->requests, gyre_request, task.node));)
        finish(request, &post->mailbox->team->cause);
    if (busy)
        loop_stay_awake(post->mailbox->team->loop);
    return busy;
}

static uint64_t post_arm(struct loop_poller *poller)
{
    struct post *post = container_of(poller, struct post, poller);
    if (post_poll(poller))
        return 0;
    return post->deadline == NEVER
               ? NEVER
               : clock_until(loop_now(post->mailbox->team->loop), post->deadline);
}

static void on_cancel(gyre_request *request)
{
    atomic_store(&((struct post *)request->runner)->cancellations, true);
}

const struct request_kind message_kind = {.on_cancel = on_cancel, .in_groups = true};

void post_submit(struct post *post, gyre_request *request)
{
    struct loop *loop = request->loop; /* the post may be gone once the request is in */
    request->runner = post;
    request->submitted = ticks_now();
    inbox_push(&post->submitted, &request->task.node);
    loop_wake(loop);
}

void post_init(struct post *post, struct mailbox *mailbox, bool (*connect_self)(struct post *))
{
    *post = (struct post){.mailbox = mailbox,
                          .connect_self = connect_self,
                          .poller = {.poll = post_poll, .arm = post_arm},
                          .deadline = NEVER};
    list_init(&post->requests);
}

void post_start(struct post *post)
{
    loop_add_poller(post->mailbox->team->loop, &post->poller);
}

void post_release(struct post *post)
{
    post->released = true;
    post_poll(&post->poller);
}

void post_close(struct post *post)
{
    post_poll(&post->poller);
    loop_remove_poller(post->mailbox->team->loop, &post->poller);
}
