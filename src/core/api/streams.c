/* Notification: a completion for whatever a stream holds. */
#include "core/api/api.h"

#include <stdlib.h>

enum {
    MAX_NOTIFIED = 16
};

static bool find_notified(gyre_comm *const *handles, size_t count, gyre_comm **comms)
{
    if (!handles || count < 1 || count > MAX_NOTIFIED) {
        api_fail(GYRE_ERR_INVALID, "gyre_stream_notify needs from 1 to %d communicators",
                 MAX_NOTIFIED);
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!(comms[i] = api_comm("gyre_stream_notify", handles[i])) ||
            api_check_gpu(comms[i]) != GYRE_OK || api_check_formed(comms[i]) != GYRE_OK)
            return false;
        if (!gpu_same_device(comms[i]->cstate.gpu, comms[0]->cstate.gpu)) {
            api_fail(GYRE_ERR_INVALID,
                     "gyre_stream_notify: \"%s\" and \"%s\" are on different devices",
                     comms[0]->cstate.name, comms[i]->cstate.name);
            return false;
        }
    }
    return true;
}

gyre_status gyre_stream_notify(void *stream, gyre_comm *const *comms, size_t count,
                               const gyre_opts *opts)
{
    gyre_comm *found[MAX_NOTIFIED] = {0};
    gyre_opts options;
    gyre_request stack, *request = NULL;
    if (!find_notified(comms, count, found) || api_read_opts(&options, opts) != GYRE_OK)
        return error_last()->status;
    if (options.stream && options.stream != stream)
        return api_fail(GYRE_ERR_INVALID, "%s: opts.stream names another stream", __func__);
    if (group_current())
        return api_fail(GYRE_ERR_USAGE,
                        "%s cannot follow a group's operations before the group has ended",
                        __func__);
    struct comm_state *cstate = &found[0]->cstate;
    if (!(request = request_open(&stack, &notify_kind, cstate, &options, error_last())))
        return error_last()->status;
    if (count > 1 && !(request->others = (struct comm_state **)malloc(
                           (count - 1) * sizeof(struct comm_state *)))) {
        request_drop(request);
        return error_no_memory(error_last());
    }
    for (size_t i = 1; i < count; i++) {
        comm_state_hold(&found[i]->cstate);
        request->others[request->other_count++] = &found[i]->cstate;
    }
    request->deadline = deadline_after(cstate->loop, opts_timeout(&options, NEVER));
    if (enqueue_mark(&found[0]->gpu_completion, stream, request, &options, error_last()) != GYRE_OK)
        return error_last()->status;
    gyre_status status = request_conclude(request, &stack, error_last());
    gpu_sweep_if_due();
    return status;
}

gyre_status gyre_comm_idle(const gyre_comm *comm)
{
    if (!(comm = api_comm(__func__, comm)) || api_check_thread(__func__) != GYRE_OK)
        return error_last()->status;
    return !comm->cstate.gpu || gpu_is_idle(comm->cstate.gpu) ? GYRE_OK : GYRE_PENDING;
}
