/* Shrinking and growing. */
#include "core/api/api.h"
#include "core/comm/grow.h"
#include "core/comm/shrink/shrink.h"

static const char *or_null(const char *text)
{
    return text && text[0] ? text : NULL;
}

static gyre_status check_shrink_spec(const gyre_comm *comm, const gyre_shrink_spec *spec)
{
    static const char function[] = "gyre_comm_shrink";
    const struct comm_state *cstate = &comm->cstate;
    if (spec->quorum < 0 || spec->quorum > cstate->size)
        return api_fail(GYRE_ERR_INVALID, "%s: spec.quorum is %d, but \"%s\" has %d ranks",
                        function, spec->quorum, cstate->name, cstate->size);
    if (spec->exclude_count > 0 && !spec->exclude)
        return api_fail(GYRE_ERR_INVALID, "%s: spec.exclude is NULL, but its count is not 0",
                        function);
    bool excludes_self = false;
    for (size_t i = 0; i < spec->exclude_count; i++) {
        if (api_check_rank(function, comm, "excluded rank", spec->exclude[i]) != GYRE_OK)
            return error_last()->status;
        excludes_self |= spec->exclude[i] == cstate->rank;
    }
    if (excludes_self)
        return api_fail(GYRE_ERR_EXCLUDED, "%s: spec.exclude names this rank, %d", function,
                        cstate->rank);
    return api_check_name("spec.name", spec->name);
}

gyre_status gyre_comm_shrink(gyre_comm *comm, const gyre_shrink_spec *spec, gyre_comm **smaller,
                             const gyre_opts *opts)
{
    gyre_opts options;
    gyre_shrink_spec complete = {0};
    if (api_read_opts(&options, opts) != GYRE_OK || api_check_thread(__func__) != GYRE_OK ||
        !(comm = api_comm(__func__, comm)) ||
        api_check_pointer(__func__, (void *)smaller, "smaller") != GYRE_OK ||
        api_check_setup_opts(__func__, &options) != GYRE_OK || api_check_listed(comm) != GYRE_OK ||
        api_read_struct(&complete, sizeof complete, spec, "gyre_shrink_spec") != GYRE_OK ||
        check_shrink_spec(comm, &complete) != GYRE_OK)
        return error_last()->status;
    if (!or_null(complete.name))
        complete.name = comm->cstate.name;
    return comm_shrink(comm, &complete, smaller, &options, error_last());
}

static gyre_status complete_grow_spec(const gyre_comm *comm, gyre_comm_spec *spec)
{
    const struct comm_state *cstate = &comm->cstate;
    spec->rank = cstate->rank;
    spec->size = spec->size ? spec->size : comm->full_size;
    spec->address = or_null(spec->address);
    spec->key = or_null(spec->key);
    spec->listen = or_null(spec->listen);
    spec->name = or_null(spec->name) ? spec->name : comm->full_name;
    spec->use_gpu = 0; /* it keeps its own */
    if (spec->size <= cstate->size || spec->size > MAX_RANKS)
        return api_fail(GYRE_ERR_INVALID,
                        "gyre_comm_grow: \"%s\" has %d ranks, so spec.size must be from %d to %d",
                        cstate->name, cstate->size, cstate->size + 1, MAX_RANKS);
    if (spec->id && spec->address)
        return api_fail(GYRE_ERR_INVALID, "the spec has both an address and an id; give one");
    return api_check_name("spec.name", spec->name);
}

gyre_status gyre_comm_grow(gyre_comm *comm, const gyre_comm_spec *spec, gyre_comm **grown,
                           const gyre_opts *opts)
{
    gyre_opts options;
    gyre_comm_spec complete = {0};
    if (api_begin_setup(__func__, &comm, &options, opts) != GYRE_OK ||
        api_check_pointer(__func__, (void *)grown, "grown") != GYRE_OK ||
        api_read_struct(&complete, sizeof complete, spec, "gyre_comm_spec") != GYRE_OK ||
        complete_grow_spec(comm, &complete) != GYRE_OK)
        return error_last()->status;
    return comm_grow(comm, &complete, grown, &options, error_last());
}

int gyre_comm_former_rank(const gyre_comm *comm, int rank)
{
    if (!(comm = api_comm(__func__, comm)) || api_check_listed(comm) != GYRE_OK ||
        api_check_rank(__func__, comm, "rank", rank) != GYRE_OK)
        return -1;
    return comm->cstate.members[rank].former;
}

gyre_status gyre_comm_resume_point(const gyre_comm *comm, gyre_memory memory, uint64_t *count)
{
    if (!(comm = api_comm(__func__, comm)) ||
        api_check_pointer(__func__, count, "count") != GYRE_OK ||
        api_check_listed(comm) != GYRE_OK || api_check_memory(memory) != GYRE_OK)
        return error_last()->status;
    *count = comm->resume_point[memory];
    return GYRE_OK;
}
