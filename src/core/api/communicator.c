/* Creating, asking and ending a communicator. */
#include "core/api/api.h"
#include "core/comm/create.h"
#include "core/comm/destroy.h"
#include "core/comm/paths/paths.h"
#include "core/comm/split.h"
#include "net/shm/shm_folder.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static gyre_status check_launchers_place(const gyre_comm_spec *spec, const struct config *config)
{
    if (config->rank == CONFIG_UNSET || config->size == CONFIG_UNSET)
        return api_fail(GYRE_ERR_INVALID,
                        "the spec has no size, and no launcher gave a rank and a size; start the "
                        "program with `gyre run`, mpirun, srun or torchrun, or set GYRE_RANK and "
                        "GYRE_SIZE");
    if (!spec->id && !spec->key[0] && config->local_size != CONFIG_UNSET &&
        config->local_size < config->size)
        return root_address_needs_key(error_last(), "the job spans hosts");
    return GYRE_OK;
}

static gyre_status complete_spec(gyre_comm_spec *spec, const struct config *config)
{
    if (spec->id && spec->address)
        return api_fail(GYRE_ERR_INVALID, "the spec has both an address and an id; give one");
    if (!spec->key || !spec->key[0])
        spec->key = config->key;
    if (!spec->name || !spec->name[0])
        spec->name = "world";
    if (spec->listen && !spec->listen[0])
        spec->listen = NULL;
    if (!spec->id && (!spec->address || !spec->address[0]))
        spec->address = config->address[0] ? config->address : NULL;
    if (!spec->liveness_ms)
        spec->liveness_ms = config->liveness == NEVER ? NEVER : config->liveness / MILLISECOND;
    if (!spec->scratch_bytes)
        spec->scratch_bytes = config->scratch;
    if (!spec->max_blocks && config->gpu_max_blocks != CONFIG_UNSET)
        spec->max_blocks = (uint64_t)config->gpu_max_blocks;
    return GYRE_OK;
}

static gyre_status check_own_place(const gyre_comm_spec *spec)
{
    if (spec->size < 1 || spec->size > MAX_RANKS)
        return api_fail(GYRE_ERR_INVALID, "spec.size is %d; it must be from 1 to %d", spec->size,
                        MAX_RANKS);
    if (spec->rank != GYRE_ANY_RANK && (spec->rank < 0 || spec->rank >= spec->size))
        return api_fail(GYRE_ERR_INVALID,
                        "spec.rank is %d, out of range: with size %d it must be from 0 to %d",
                        spec->rank, spec->size, spec->size - 1);
    return GYRE_OK;
}

static int size_of(const gyre_comm_spec *spec, const struct config *config)
{
    return spec->size ? spec->size : config->size;
}

static gyre_status check_spec(const gyre_comm_spec *spec, const struct config *config)
{
    if ((spec->size ? check_own_place(spec) : check_launchers_place(spec, config)) != GYRE_OK)
        return error_last()->status;
    if (!spec->id && !spec->address && size_of(spec, config) > 1)
        return api_fail(GYRE_ERR_INVALID,
                        "the ranks have nowhere to meet; give spec.address or spec.id, or set "
                        "GYRE_ADDRESS to host:port of rank 0");
    if (api_check_name("spec.name", spec->name) != GYRE_OK)
        return error_last()->status;
    if (spec->liveness_ms < MIN_LIVENESS_MS)
        return api_fail(GYRE_ERR_INVALID, "spec.liveness_ms is %" PRIu64 "; the least is %d",
                        spec->liveness_ms, MIN_LIVENESS_MS);
    if (spec->scratch_bytes < MIN_SCRATCH || spec->scratch_bytes > MAX_SCRATCH)
        return api_fail(GYRE_ERR_INVALID, "spec.scratch_bytes is %zu; it must be from %zu to %zu",
                        spec->scratch_bytes, MIN_SCRATCH, MAX_SCRATCH);
    if (spec->max_blocks == 1)
        return api_fail(GYRE_ERR_INVALID, "spec.max_blocks is 1; the least is 2");
    return GYRE_OK;
}

gyre_status gyre_comm_create(const gyre_comm_spec *spec, gyre_comm **comm, const gyre_opts *opts)
{
    struct runtime *runtime = NULL;
    gyre_comm_spec complete = {0};
    gyre_opts options;
    if (api_check_thread(__func__) != GYRE_OK ||
        api_check_pointer(__func__, (void *)comm, "comm") != GYRE_OK ||
        !(runtime = api_runtime(__func__)) || api_read_opts(&options, opts) != GYRE_OK ||
        api_read_struct(&complete, sizeof complete, spec, "gyre_comm_spec") != GYRE_OK ||
        complete_spec(&complete, runtime->config) != GYRE_OK ||
        check_spec(&complete, runtime->config) != GYRE_OK ||
        api_check_setup_opts(__func__, &options) != GYRE_OK)
        return error_last()->status;
    if (size_of(&complete, runtime->config) > 1 && runtime->config->shm)
        shm_folder_sweep();
    return comm_create(runtime, &complete, comm, &options, error_last());
}

gyre_status gyre_comm_split(gyre_comm *comm, int color, int key, const char *name, gyre_comm **part,
                            const gyre_opts *opts)
{
    gyre_opts options;
    char made_up[COMM_NAME_BYTES];
    if (api_begin_setup(__func__, &comm, &options, opts) != GYRE_OK ||
        api_check_pointer(__func__, (void *)part, "part") != GYRE_OK)
        return error_last()->status;
    if (color < 0 && color != GYRE_NO_COLOR)
        return api_fail(GYRE_ERR_INVALID, "%s: color is %d; give 0 or more, or GYRE_NO_COLOR",
                        __func__, color);
    if (api_check_name("gyre_comm_split: the name", name) != GYRE_OK)
        return error_last()->status;
    (void)snprintf(made_up, sizeof made_up, "%.50s/%d", comm->cstate.name, color);
    return comm_split(comm, color, key, name && name[0] ? name : made_up, part, &options,
                      error_last());
}

static const struct comm_state *numbered_comm_state(const char *function, const gyre_comm *handle)
{
    const gyre_comm *comm = api_comm(function, handle);
    return comm && (!comm->renumbered || api_check_listed(comm) == GYRE_OK) ? &comm->cstate : NULL;
}

int gyre_comm_rank(const gyre_comm *comm)
{
    const struct comm_state *cstate = numbered_comm_state(__func__, comm);
    return cstate ? cstate->rank : -1;
}

int gyre_comm_size(const gyre_comm *comm)
{
    const struct comm_state *cstate = numbered_comm_state(__func__, comm);
    return cstate ? cstate->size : -1;
}

gyre_status gyre_comm_status(const gyre_comm *comm)
{
    comm = api_comm(__func__, comm);
    return comm ? comm_state_status(&comm->cstate, error_last()) : error_last()->status;
}

gyre_status gyre_comm_path(const gyre_comm *comm, int peer, gyre_memory memory, const char **path)
{
    if (!(comm = api_comm(__func__, comm)) ||
        api_check_pointer(__func__, path, "path") != GYRE_OK || api_check_formed(comm) != GYRE_OK ||
        api_check_rank(__func__, comm, "peer", peer) != GYRE_OK ||
        api_check_memory(memory) != GYRE_OK)
        return error_last()->status;
    if (memory == GYRE_GPU && comm->gpu_refusal.status != GYRE_OK)
        return api_fail(comm->gpu_refusal.status, "%s", comm->gpu_refusal.text);
    *path = paths_name_to(comm, peer, memory);
    return GYRE_OK;
}

gyre_status gyre_comm_watch(gyre_comm *comm, const gyre_opts *opts)
{
    gyre_opts options;
    if (!(comm = api_comm(__func__, comm)) || api_read_opts(&options, opts) != GYRE_OK ||
        api_check_listed(comm) != GYRE_OK)
        return error_last()->status;
    return watches_submit(&comm->watches, &options, error_last());
}

/* A watchdog may abort while another thread destroys. */
static gyre_status abort_comm(const char *function, const gyre_comm *handle, const char *cause)
{
    gyre_comm *comm = api_object(function, handle, HANDLE_COMM, handle_pin);
    if (!comm)
        return error_last()->status;
    comm_state_abort(&comm->cstate, cause);
    handle_unpin(handle);
    return GYRE_OK;
}

gyre_status gyre_comm_abort(gyre_comm *comm)
{
    return abort_comm(__func__, comm, "");
}

gyre_status gyre_comm_abort_with(gyre_comm *comm, const char *cause)
{
    return abort_comm(__func__, comm, cause ? cause : "");
}

gyre_status gyre_comm_destroy(gyre_comm *comm)
{
    if (!comm)
        return GYRE_OK;
    if (!(comm = api_object(__func__, comm, HANDLE_COMM, handle_claim)))
        return error_last()->status;
    comm_destroy(comm);
    return GYRE_OK;
}
