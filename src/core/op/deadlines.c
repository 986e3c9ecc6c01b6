#include "core/op/deadlines.h"

#include "core/op/request.h"

static gyre_request *soonest(const struct expiry *expiry)
{
    return tree_item(tree_first(&expiry->deadlines), gyre_request, expiry.deadline);
}

/* What is still overdue after a batch goes behind the timers that are due by now. */
static void on_timer(struct loop_timer *timer)
{
    struct expiry *expiry = container_of(timer, struct expiry, timer);
    gyre_request *request = soonest(expiry);
    uint64_t now = loop_now(request->loop);
    for (int i = 0; i < LOOP_BATCH && request && request->deadline <= now; i++) {
        tree_remove(&request->expiry.deadline);
        expiry->expire(request, false);
        request = soonest(expiry);
    }
    if (request)
        loop_timer_start(request->loop, timer, greatest(request->deadline, now), on_timer);
}

void expiry_add(struct expiry *expiry, gyre_request *request)
{
    request->expiry.expiry = expiry;
    if (request->deadline == NEVER)
        return;
    tree_insert(&expiry->deadlines, &request->expiry.deadline, 0, request->deadline);
    if (!loop_timer_is_running(&expiry->timer) || request->deadline < expiry->timer.due)
        loop_timer_start(request->loop, &expiry->timer, request->deadline, on_timer);
}

void expiry_remove(gyre_request *request)
{
    struct expiry *expiry = request->expiry.expiry;
    if (!expiry)
        return;
    request->expiry.expiry = NULL;
    tree_remove(&request->expiry.deadline);
    if (tree_empty(&expiry->deadlines))
        loop_timer_stop(&expiry->timer);
}

static void on_cancelled(struct loop_task *task)
{
    gyre_request *request = container_of(task, gyre_request, expiry.cancellation);
    if (request->expiry.expiry)
        request->expiry.expiry->expire(request, true);
    request_drop(request);
}

void expiry_on_cancel(gyre_request *request)
{
    atomic_fetch_add(&request->holds, 1);
    loop_post(request->loop, &request->expiry.cancellation, on_cancelled);
}
