#include "core/exec/post.h"

static bool is_send(const gyre_request *request)
{
    return record_kind(&request->call.record) == KIND_SEND;
}

static void finish(gyre_request *request, const struct error *error)
{
    list_remove(&request->task.node);
    expiry_remove(request);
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

/* A request is cancelled or overdue. Only a receive that nothing has matched can just be dropped.
 */
static void cut_short(gyre_request *request, bool cancelled)
{
    struct team *team = request->team;
    struct error error;
    if (team_has_failed(team))
        return;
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

static void begin(struct post *post, gyre_request *request)
{
    const struct team *team = request->team;
    struct transfer *transfer = &request->transfer;
    list_append(&post->requests, &request->task.node);
    if (team_has_failed(team) ||
        (transfer->peer == team->rank && !team->wires[team->rank] && !post->connect_self(post)))
        return;
    expiry_add(&post->expiry, request);
    transfer->on_done = on_transferred;
    if (is_send(request))
        mailbox_send(post->mailbox, transfer);
    else
        mailbox_receive(post->mailbox, transfer);
    /* If it has finished it is gone, and another is the last. */
    if (post->requests.previous == &request->task.node && atomic_load(&request->cancelled))
        cut_short(request, true);
}

static bool post_poll(struct loop_poller *poller)
{
    struct post *post = container_of(poller, struct post, poller);
    inbox_collect(&post->submitted, &post->fresh);
    bool busy = !list_empty(&post->fresh) || (post->released && !list_empty(&post->requests));
    for (int i = 0; i < LOOP_BATCH && !list_empty(&post->fresh); i++)
        begin(post, list_take(&post->fresh, gyre_request, task.node));
    busy |= mailbox_poll(post->mailbox);
    for (int i = 0; post->released && i < LOOP_BATCH && !list_empty(&post->requests); i++)
        finish(list_take(&post->requests, gyre_request, task.node), &post->mailbox->team->cause);
    if (busy)
        loop_stay_awake(post->mailbox->team->loop);
    return busy;
}

static uint64_t post_arm(struct loop_poller *poller)
{
    return post_poll(poller) ? 0 : NEVER;
}

const struct request_kind message_kind = {.on_cancel = expiry_on_cancel, .in_groups = true};

void post_submit(struct post *post, gyre_request *request)
{
    struct loop *loop = request->loop; /* the post may be gone once the request is in */
    request->submitted = ticks_now();
    inbox_push(&post->submitted, &request->task.node);
    loop_wake(loop);
}

void post_init(struct post *post, struct mailbox *mailbox, bool (*connect_self)(struct post *))
{
    *post = (struct post){.mailbox = mailbox,
                          .connect_self = connect_self,
                          .poller = {.poll = post_poll, .arm = post_arm},
                          .expiry.expire = cut_short};
    list_init(&post->fresh);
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

bool post_is_quiet(struct post *post)
{
    post_poll(&post->poller);
    return list_empty(&post->fresh) && list_empty(&post->requests);
}

void post_close(struct post *post)
{
    loop_remove_poller(post->mailbox->team->loop, &post->poller);
}
