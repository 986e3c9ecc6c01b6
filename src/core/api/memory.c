/* Buffers that are open to peers. */
#include "core/api/api.h"
#include "core/comm/alloc.h"
#include "core/comm/paths/paths.h"
#include "core/op/completion_queue.h"
#include "core/op/region.h"
#include "gpu/registration.h"

static gyre_status check_bytes(const char *function, const gyre_comm *comm, size_t bytes,
                               const gyre_opts *opts)
{
    if (api_measure(function, bytes, 1, GYRE_U8, &bytes) != GYRE_OK)
        return error_last()->status;
    return opts->memory == GYRE_GPU ? api_check_gpu_paths(comm) : GYRE_OK;
}

gyre_status gyre_alloc(gyre_comm *comm, size_t bytes, void **buffer, const gyre_opts *opts)
{
    gyre_opts options;
    if (api_begin_setup(__func__, &comm, &options, opts) != GYRE_OK ||
        api_check_pointer(__func__, (void *)buffer, "buffer") != GYRE_OK ||
        check_bytes(__func__, comm, bytes, &options) != GYRE_OK)
        return error_last()->status;
    gyre_region *region = region_create(comm->cstate.size);
    if (!region)
        return error_no_memory(error_last());
    region->bytes = bytes;
    return comm_alloc(comm, region, bytes, buffer, &options, error_last());
}

gyre_status gyre_free(void *buffer)
{
    gyre_status status = api_check_thread(__func__);
    if (status != GYRE_OK || !buffer)
        return status;
    gyre_region *allocation = region_withdraw_allocation(buffer);
    if (!allocation)
        return api_fail(GYRE_ERR_INVALID, "%s: %p is not from gyre_alloc, or was freed before",
                        __func__, buffer);
    region_drop(allocation);
    paths_sweep();
    gpu_sweep();
    return GYRE_OK;
}

gyre_status gyre_register(gyre_comm *comm, void *buffer, size_t bytes, gyre_region **region,
                          const gyre_opts *opts)
{
    static const struct request_kind kind = {0};

    gyre_opts options;
    if (api_begin_setup(__func__, &comm, &options, opts) != GYRE_OK ||
        api_check_pointer(__func__, (void *)region, "region") != GYRE_OK ||
        check_bytes(__func__, comm, bytes, &options) != GYRE_OK ||
        api_check_buffer(__func__, "buffer", buffer, bytes, GYRE_U8) != GYRE_OK ||
        (options.memory == GYRE_GPU && api_check_gpu_buffer(comm, &options, "buffer", buffer,
                                                            (struct extent){0, bytes}) != GYRE_OK))
        return error_last()->status;
    gyre_region *made = region_create(0);
    gyre_region *handle = made ? handle_open(HANDLE_REGION, made) : NULL;
    if (!handle) {
        region_drop(made);
        return error_no_memory(error_last());
    }
    gyre_request stack,
        *request = request_open(&stack, &kind, &comm->cstate, &options, error_last());
    if (!request) {
        handle_close(handle);
        region_drop(made);
        return error_last()->status;
    }
    made->cstate = comm->cstate.serial;
    made->serial = REGISTERED;
    made->memory = options.memory;
    made->base = buffer;
    made->bytes = bytes;
    made->device = options.memory == GYRE_GPU ? gpu_device_of(comm->cstate.gpu) : NULL;
    if (options.memory == GYRE_HOST) {
        paths_register_memory(comm, made, buffer, true);
    } else {
        gpu_register(comm->cstate.gpu, buffer, bytes);
        paths_register_gpu_memory(comm, made);
    }
    region_publish(made);
    *region = handle;
    request_accept(request, &options);
    request_finish(request, NULL);
    return request_conclude(request, &stack, error_last());
}

/* Takes over the register's hold. `request` may be NULL if the region is not open to any peer. */
static void end_registration(gyre_region *region, gyre_request *request)
{
    if (request && region->exported) {
        rma_revoke(region, request);
        return;
    }
    if (region->exported && region->exposure.queue)
        queue_forget(region->exposure.queue);
    region_drop(region);
    if (request)
        request_finish(request, NULL);
}

static gyre_status deregister(const gyre_region *handle, gyre_region *region, const gyre_opts *opts)
{
    static const struct request_kind kind = {0};

    /* After gyre_finalize no peer is left. */
    bool reports = opts_are_async(opts) || opts->result;
    const struct runtime *runtime =
        reports || region->exported ? api_runtime("gyre_deregister") : NULL;
    gyre_request stack, *request = NULL;
    if (runtime)
        request = request_open_alone(&stack, &kind, runtime->net.loop, opts, error_last());
    if (!request && (runtime || reports))
        return error_last()->status;
    if (!region_withdraw_registration(region)) {
        if (request)
            request_drop(request);
        return api_fail(GYRE_ERR_INVALID, "gyre_deregister: another thread has just done that");
    }
    handle_close(handle);
    if (request)
        request_accept(request, opts);
    end_registration(region, request);
    if (request)
        return request_conclude(request, &stack, error_last());
    if (region->taint.status != GYRE_OK)
        *error_last() = region->taint;
    return region->taint.status;
}

gyre_status gyre_deregister(gyre_region *region, const gyre_opts *opts)
{
    gyre_opts options;
    if (api_read_opts(&options, opts) != GYRE_OK)
        return error_last()->status;
    if (!region && !opts_are_async(&options))
        return GYRE_OK;
    if (options.timeout_ms)
        return api_fail(GYRE_ERR_INVALID, "%s takes no time-out", __func__);
    gyre_region *held = api_hold_region(__func__, region);
    if (!held)
        return error_last()->status;
    gyre_status status = deregister(region, held, &options);
    region_drop(held);
    if (!loop_is_current())
        paths_sweep();
    return status;
}

gyre_status gyre_release_mappings(void)
{
    gyre_status status = api_check_thread(__func__);
    if (status != GYRE_OK)
        return status;
    gpu_sweep();
    gpu_mappings_close();
    return GYRE_OK;
}

gyre_status gyre_try_release_mappings(void)
{
    gyre_status status = api_check_thread(__func__);
    if (status == GYRE_OK)
        gpu_sweep();
    return status;
}
