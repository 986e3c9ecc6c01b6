/* Sends, receives and groups. */
#include "core/api/api.h"

struct message {
    const char *function;
    enum op_kind kind;
    void *buffer;
    size_t count;
    gyre_dtype dtype;
    int peer, tag;
    struct msg_destination destination;
};

static gyre_status check_address(const gyre_comm *comm, const struct message *message,
                                 const gyre_opts *opts)
{
    if (message->tag < 0)
        return api_fail(GYRE_ERR_INVALID, "%s: tag %d is negative", message->function,
                        message->tag);
    if (message->peer != GYRE_ANY_PEER)
        return api_check_rank(message->function, comm, "peer", message->peer);
    if (message->kind == KIND_RECEIVE && opts->memory == GYRE_HOST)
        return GYRE_OK;
    return api_fail(GYRE_ERR_INVALID, "%s: only a host receive takes GYRE_ANY_PEER",
                    message->function);
}

static gyre_status submit_gpu(gyre_comm *comm, const struct message *message,
                              const struct call *call, const gyre_opts *opts)
{
    if (api_check_gpu_paths(comm) != GYRE_OK ||
        api_check_gpu_buffer(comm, opts, "buffer", call->out, (struct extent){0, call->bytes}) !=
            GYRE_OK)
        return error_last()->status;
    return api_submit_gpu(
        comm, &(struct gpu_op){.call = *call, .peer = message->peer, .tag = message->tag}, opts);
}

/* Outside a group, a call on the progress thread that would block is to be refused. */
static bool may_send_inline(const gyre_opts *opts)
{
    if (group_current())
        return !opts_are_async(opts);
    return (!opts_are_async(opts) || opts->will_wait) && !loop_is_current();
}

static gyre_status submit(gyre_comm *comm, const struct message *message, const gyre_opts *opts)
{
    const char *function = message->function;
    struct call call = {.desc = {.call = op_desc_call(message->kind, message->dtype, GYRE_SUM, 0)},
                        .out = message->buffer};
    gyre_opts options;
    if (api_begin(function, &comm, &options, opts) != GYRE_OK ||
        api_measure(function, message->count, 1, message->dtype, &call.bytes) != GYRE_OK ||
        api_check_buffer(function, "buffer", call.out, call.bytes, message->dtype) != GYRE_OK ||
        check_address(comm, message, &options) != GYRE_OK)
        return error_last()->status;
    if (options.memory == GYRE_GPU && message->destination.data)
        return api_fail(GYRE_ERR_INVALID, "%s is for host memory only", function);
    if (options.memory == GYRE_GPU)
        return submit_gpu(comm, message, &call, &options);
    if (message->kind == KIND_SEND && may_send_inline(&options) &&
        msg_requests_try_inline_send(&comm->msg_requests, &call, message->peer, message->tag))
        return api_report_inline_success(&call, &options);

    gyre_request stack;
    gyre_request *request = api_open_request(comm, &stack, &message_kind, &call, NULL, &options);
    if (!request)
        return error_last()->status;
    msg_requests_submit(&comm->msg_requests, request, message->peer, message->tag,
                        message->destination);
    return request_conclude(request, &stack, error_last());
}

gyre_status gyre_send(gyre_comm *comm, const void *buffer, size_t count, gyre_dtype dtype, int peer,
                      int tag, const gyre_opts *opts)
{
    return submit(
        comm, &(struct message){__func__, KIND_SEND, (void *)buffer, count, dtype, peer, tag, {0}},
        opts);
}

gyre_status gyre_recv(gyre_comm *comm, void *buffer, size_t count, gyre_dtype dtype, int peer,
                      int tag, const gyre_opts *opts)
{
    return submit(comm,
                  &(struct message){__func__, KIND_RECEIVE, buffer, count, dtype, peer, tag, {0}},
                  opts);
}

gyre_status gyre_recv_bytes(gyre_comm *comm, void **data, size_t *bytes, int peer, int tag,
                            const gyre_opts *opts)
{
    if (api_check_pointer(__func__, (void *)data, "data") != GYRE_OK ||
        api_check_pointer(__func__, bytes, "bytes") != GYRE_OK)
        return error_last()->status;
    return submit(
        comm, &(struct message){__func__, KIND_RECEIVE, NULL, 0, GYRE_U8, peer, tag, {data, bytes}},
        opts);
}

gyre_status gyre_group_begin(void)
{
    if (!api_runtime(__func__))
        return error_last()->status;
    return group_begin(error_last());
}

gyre_status gyre_group_end(const gyre_opts *opts)
{
    struct group *group = group_current();
    const struct runtime *runtime = NULL;
    gyre_opts options;
    if (api_read_opts(&options, opts) != GYRE_OK || !(runtime = api_runtime(__func__)))
        return error_last()->status;
    if (!group)
        return api_fail(GYRE_ERR_USAGE, "%s has no gyre_group_begin on this thread", __func__);
    if (options.timeout_ms)
        return api_fail(GYRE_ERR_INVALID, "%s takes no time-out; give one to each operation",
                        __func__);
    if (group->depth > 1) {
        if (opts_are_async(&options) || options.result)
            return api_fail(GYRE_ERR_INVALID, "only the outermost %s reports a result", __func__);
        group->depth--;
        return GYRE_OK;
    }

    gyre_request stack;
    gyre_request *end =
        request_open_alone(&stack, &group_kind, runtime->net.loop, &options, error_last());
    if (!end)
        return error_last()->status;
    request_accept(end, &options);
    struct comm_state *driven = group->driven;
    if (driven && (end != &stack || group->launch)) /* the caller will not drive, or not at once */
        loop_wake(driven->loop);
    group_end(group, end);
    if (driven && end == &stack)
        drive_until_done(&container_of(driven, gyre_comm, cstate)->msg_requests.drive, end, NEVER);
    if (driven)
        comm_state_drop(driven);
    return request_conclude(end, &stack, error_last());
}
