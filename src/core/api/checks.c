#include "core/api/api.h"

#include <stdio.h>
#include <string.h>

enum {
    SMALLEST_STRUCT = 2 * sizeof(size_t),
    /* What later releases may add to a struct. Gyre reads that far on struct_size's word alone. */
    LARGEST_GROWTH = 128
};

gyre_status api_check_thread(const char *function)
{
    if (loop_is_current())
        return api_fail(GYRE_ERR_USAGE,
                        "a callback on the progress thread cannot call %s; use a queue", function);
    return GYRE_OK;
}

gyre_status api_check_pointer(const char *function, const void *pointer, const char *what)
{
    if (!pointer)
        return api_fail(GYRE_ERR_INVALID, "%s: `%s` is NULL", function, what);
    return GYRE_OK;
}

/* Each struct begins with a size_t, and so is as long as a whole number of them. */
gyre_status api_check_struct_size(size_t our_size, const void *theirs, const char *type)
{
    size_t size = *(const size_t *)theirs;
    if (size >= SMALLEST_STRUCT && size <= our_size + LARGEST_GROWTH && size % sizeof size == 0)
        return GYRE_OK;
    return api_fail(GYRE_ERR_INVALID,
                    "a %s has struct_size %zu; start from its initialiser macro in gyre.h", type,
                    size);
}

gyre_status api_read_struct(void *ours, size_t our_size, const void *theirs, const char *type)
{
    if (!theirs)
        return GYRE_OK;
    size_t size = *(const size_t *)theirs;
    if (size == our_size) {
        memcpy(ours, theirs, our_size);
        return GYRE_OK;
    }
    if (api_check_struct_size(our_size, theirs, type) != GYRE_OK)
        return GYRE_ERR_INVALID;
    for (size_t i = our_size; i < size; i++) {
        if (((const char *)theirs)[i] != 0)
            return api_fail(GYRE_ERR_UNSUPPORTED,
                            "a %s sets a field that Gyre %s does not have; upgrade the library",
                            type, gyre_version());
    }
    memcpy(ours, theirs, least(size, our_size));
    return GYRE_OK;
}

gyre_status api_read_scaled_opts(gyre_opts *ours, const gyre_opts *theirs)
{
    *ours = (gyre_opts){0};
    gyre_status status = api_read_struct(ours, sizeof *ours, theirs, "gyre_opts");
    if (status != GYRE_OK)
        return status;
    if (ours->memory != GYRE_HOST && ours->memory != GYRE_GPU)
        return api_fail(GYRE_ERR_INVALID, "opts.memory is %d, not GYRE_HOST or GYRE_GPU",
                        (int)ours->memory);
    if (ours->stream && ours->memory == GYRE_HOST)
        return api_fail(GYRE_ERR_INVALID,
                        "opts.stream is set, but opts.memory is GYRE_HOST; set it to GYRE_GPU");
    if (ours->gpu_scale && (ours->scale || ours->memory != GYRE_GPU))
        return api_fail(GYRE_ERR_INVALID, "opts.gpu_scale needs GYRE_GPU, and no opts.scale");
    if (ours->will_wait && (!ours->request || ours->callback))
        return api_fail(GYRE_ERR_INVALID, "opts.will_wait needs opts.request, and no callback");
    if (ours->queue && !ours->callback)
        return api_fail(GYRE_ERR_INVALID, "opts.queue is set, but there is no callback to run");
    if (ours->queue && !(ours->queue = api_queue("opts", ours->queue)))
        return error_last()->status;
    return ours->result ? api_check_struct_size(sizeof *ours->result, ours->result, "gyre_result")
                        : GYRE_OK;
}

gyre_status api_read_opts(gyre_opts *ours, const gyre_opts *theirs)
{
    gyre_status status = api_read_scaled_opts(ours, theirs);
    if (status == GYRE_OK && (ours->scale || ours->gpu_scale))
        return api_fail(GYRE_ERR_INVALID, "opts.scale is only for a reduction with GYRE_SUM");
    return status;
}

gyre_status api_check_working(const gyre_comm *comm)
{
    if (atomic_load(&comm->cstate.status) == GYRE_OK && !comm->cstate.gpu)
        return GYRE_OK;
    gyre_status status = comm_state_status(&comm->cstate, error_last());
    return status == GYRE_PENDING ? api_fail(GYRE_ERR_USAGE, "%s", error_last()->text) : status;
}

gyre_status api_check_formed(const gyre_comm *comm)
{
    return atomic_load(&comm->cstate.opened) ? GYRE_OK : api_check_working(comm);
}

gyre_status api_check_listed(const gyre_comm *comm)
{
    return comm->formed_elsewhere ? GYRE_OK : api_check_formed(comm);
}

gyre_status api_check_gpu(const gyre_comm *comm)
{
    if (loop_is_current())
        return api_fail(GYRE_ERR_USAGE,
                        "a callback on the progress thread cannot submit GPU work; use a queue");
    if (!comm->cstate.gpu)
        return api_fail(GYRE_ERR_UNSUPPORTED, "\"%s\" has no GPU; create it with spec.use_gpu",
                        comm->cstate.name);
    return GYRE_OK;
}

gyre_status api_check_gpu_paths(const gyre_comm *comm)
{
    gyre_status status = api_check_gpu(comm);
    if (status == GYRE_OK && comm->gpu_refusal.status != GYRE_OK)
        return api_fail(comm->gpu_refusal.status, "%s", comm->gpu_refusal.text);
    return status;
}

gyre_status api_check_setup_opts(const char *function, const gyre_opts *opts)
{
    if (opts->callback && !opts->queue)
        return api_fail(
            GYRE_ERR_INVALID,
            "the callback of %s needs a queue, where its set-up work can run too; use a "
            "queue",
            function);
    return GYRE_OK;
}

gyre_status api_begin(const char *function, gyre_comm **comm, gyre_opts *ours,
                      const gyre_opts *theirs)
{
    if (!(*comm = api_comm(function, *comm)) || api_read_opts(ours, theirs) != GYRE_OK)
        return error_last()->status;
    return api_check_working(*comm);
}

gyre_status api_begin_setup(const char *function, gyre_comm **comm, gyre_opts *ours,
                            const gyre_opts *theirs)
{
    if (api_read_opts(ours, theirs) != GYRE_OK || api_check_thread(function) != GYRE_OK ||
        !(*comm = api_comm(function, *comm)) || api_check_setup_opts(function, ours) != GYRE_OK)
        return error_last()->status;
    return api_check_working(*comm);
}

gyre_status api_check_name(const char *what, const char *name)
{
    if (name && strlen(name) >= COMM_NAME_BYTES)
        return api_fail(GYRE_ERR_INVALID, "%s is longer than %d bytes", what, COMM_NAME_BYTES - 1);
    return GYRE_OK;
}

gyre_status api_check_rank(const char *function, const gyre_comm *comm, const char *what, int rank)
{
    if (rank < 0 || rank >= comm->cstate.size)
        return api_fail(GYRE_ERR_INVALID, "%s: %s %d is out of range: \"%s\" has ranks 0 to %d",
                        function, what, rank, comm->cstate.name, comm->cstate.size - 1);
    return GYRE_OK;
}

gyre_status api_check_memory(gyre_memory memory)
{
    if (memory != GYRE_HOST && memory != GYRE_GPU)
        return api_fail(GYRE_ERR_INVALID, "`memory` is not GYRE_HOST or GYRE_GPU");
    return GYRE_OK;
}
