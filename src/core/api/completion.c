/* Requests and queues. */
#include "core/api/api.h"
#include "core/op/completion_queue.h"

static gyre_status check_may_wait(const char *function, const gyre_request *request)
{
    if (request_is_done(request))
        return GYRE_OK;
    if (group_holds_back(request))
        return api_fail(GYRE_ERR_USAGE, "%s: that operation starts only at gyre_group_end",
                        function);
    return api_check_thread(function);
}

gyre_status gyre_wait(gyre_request *request)
{
    gyre_request *found = api_object(__func__, request, HANDLE_REQUEST, handle_find);
    if (!found || check_may_wait(__func__, found) != GYRE_OK ||
        !api_object(__func__, request, HANDLE_REQUEST, handle_claim))
        return error_last()->status;
    gyre_status status = request_await(found, error_last());
    if (!loop_is_current())
        gpu_sweep_if_due();
    return status;
}

gyre_status gyre_test(gyre_request *request)
{
    gyre_request *found = api_object(__func__, request, HANDLE_REQUEST, handle_find);
    return found ? request_wait_for(found, 0, error_last()) : error_last()->status;
}

gyre_status gyre_wait_for(gyre_request *request, uint64_t timeout_us)
{
    gyre_request *found = api_object(__func__, request, HANDLE_REQUEST, handle_find);
    if (!found || (timeout_us > 0 && check_may_wait(__func__, found) != GYRE_OK))
        return error_last()->status;
    uint64_t timeout = timeout_us > NEVER / MICROSECOND ? NEVER : timeout_us * MICROSECOND;
    return request_wait_for(found, timeout, error_last());
}

/* Another thread's gyre_wait may return at any moment. */
gyre_status gyre_cancel(gyre_request *request)
{
    gyre_request *found = api_object(__func__, request, HANDLE_REQUEST, handle_pin);
    gyre_status status = GYRE_OK;
    if (!found)
        return error_last()->status;
    if (found->kind == &group_kind)
        status = api_fail(GYRE_ERR_USAGE, "a group cannot be cancelled; cancel its operations");
    else
        request_cancel(found);
    handle_unpin(request);
    return status;
}

gyre_status gyre_request_release(gyre_request *request)
{
    if (!request)
        return GYRE_OK;
    gyre_request *found = api_object(__func__, request, HANDLE_REQUEST, handle_claim);
    if (!found)
        return error_last()->status;
    request_release(found);
    return GYRE_OK;
}

gyre_status gyre_queue_create(gyre_queue **queue)
{
    gyre_status status = api_check_pointer(__func__, queue, "queue");
    return status == GYRE_OK ? queue_create(queue, error_last()) : status;
}

int gyre_queue_fd(const gyre_queue *queue)
{
    queue = api_queue(__func__, queue);
    return queue ? queue_fd(queue) : -1;
}

gyre_status gyre_queue_drain(gyre_queue *queue, size_t *ran)
{
    if (!(queue = api_queue(__func__, queue)) || api_check_thread(__func__) != GYRE_OK)
        return error_last()->status;
    gpu_sweep_if_due();
    size_t count = queue_drain(queue, app_work_run_for_queue);
    if (ran)
        *ran = count;
    return GYRE_OK;
}

gyre_status gyre_queue_destroy(gyre_queue *queue)
{
    if (!queue)
        return GYRE_OK;
    queue = api_queue(__func__, queue);
    return queue ? queue_destroy(queue, error_last()) : error_last()->status;
}
