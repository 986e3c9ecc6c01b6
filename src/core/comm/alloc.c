#include "core/comm/alloc.h"

#include "base/descriptor.h"
#include "core/comm/paths/paths.h"
#include "core/comm/setup_call.h"
#include "core/op/region.h"

#include <stdio.h>
#include <unistd.h>

static gyre_region *buffer_of(const gyre_comm *comm)
{
    return comm->setup.buffer;
}

/* ---- The stages ---- */

static gyre_status create(gyre_comm *comm, struct error *error)
{
    const struct comm_state *cstate = &comm->cstate;
    gyre_region *buffer = buffer_of(comm);
    struct shared_mem *region = &comm->agreement.region;
    size_t bytes = greatest(buffer->bytes, 1);
    /* Pages come only when touched, so the kernel itself would agree to almost any size. */
    if (buffer->memory == GYRE_HOST &&
        bytes / (size_t)sysconf(_SC_PAGESIZE) > (size_t)sysconf(_SC_PHYS_PAGES))
        return error_set(error, GYRE_ERR_NO_MEMORY, "that is more memory than its host has");
    if (buffer->memory == GYRE_HOST)
        return shared_mem_create(region, bytes, error);
    if (gpu_window_create(&buffer->window, cstate->gpu, cstate->rank, cstate->size, bytes, region,
                          error) != GYRE_OK)
        return error->status;
    comm->agreement.window = buffer->window;
    return GYRE_OK;
}

/* Other kernels never reach into a peer's buffer. */
static bool needs_all_mappings(const gyre_comm *comm)
{
    return buffer_of(comm)->memory == GYRE_GPU && gpu_reaches_all_peers(&comm->cstate.geometry);
}

/* Host memory that cannot be passed or mapped goes by the wires, like any other buffer. */
static gyre_status export_memory(gyre_comm *comm, struct error *error)
{
    struct error ignored;
    if (buffer_of(comm)->memory == GYRE_HOST)
        stage_export(comm, &ignored);
    return needs_all_mappings(comm) ? stage_export(comm, error) : GYRE_OK;
}

/* Even if some rank has no region, so that the others' do not stay behind in their sockets. */
static gyre_status import(gyre_comm *comm, struct error *error)
{
    gyre_region *buffer = buffer_of(comm);
    struct error ignored;
    for (int rank = 0; buffer->memory == GYRE_HOST && rank < comm->cstate.size; rank++) {
        if (stage_shares_memory(comm, rank))
            stage_import(comm, rank, &buffer->mappings[rank], &ignored);
    }
    return needs_all_mappings(comm) ? stage_import_all(comm, error) : GYRE_OK;
}

static gyre_status attach(gyre_comm *comm, struct error *error)
{
    gyre_region *buffer = buffer_of(comm);
    struct error ignored;
    if (!stages_passed(comm))
        return GYRE_OK;
    for (struct shared_mem *theirs = buffer->mappings; theirs < buffer->mappings + buffer->size;
         theirs++) {
        if (theirs->fd >= 0)
            shared_mem_map(theirs, comm->agreement.region.bytes, &ignored);
        descriptor_close(&theirs->fd);
    }
    if (buffer->memory == GYRE_HOST)
        paths_register_memory(comm, buffer, comm->agreement.region.base, false);
    return needs_all_mappings(comm) ? stage_attach_all(comm, error) : GYRE_OK;
}

static const struct stage stages[] = {
    {.app_work = create, .after = export_memory},
    {HELD_ALWAYS, .before = import, .app_work = attach},
};

/* ---- The loop's thread ---- */

static void publish(gyre_comm *comm)
{
    gyre_region *buffer = buffer_of(comm);
    int rank = comm->cstate.rank;
    if (buffer->memory == GYRE_HOST) {
        descriptor_close(&comm->agreement.region.fd);
        buffer->mappings[rank] = comm->agreement.region;
        buffer->base = comm->agreement.region.base;
        comm->agreement.region = SHARED_MEM_NONE;
    } else {
        struct gpu_open_buffer span = gpu_window_span(buffer->window);
        buffer->base = span.window + (size_t)rank * span.stride;
        gpu_window_publish(buffer->window,
                           comm_state_token(&comm->cstate) + comm->agreement.vote_count);
    }
    buffer->serial = comm->agreement.vote_count;
    *comm->setup.result = buffer->handle ? buffer->handle : buffer->base;
    comm->setup.buffer = NULL;
    region_publish(buffer);
}

static void conclude(gyre_comm *comm)
{
    const struct error *vote_error = &comm->agreement.result.first;
    struct phrase what;
    (void)snprintf(what.text, sizeof what.text, "allocate %zu bytes on", buffer_of(comm)->bytes);
    if (vote_error->status == GYRE_OK)
        publish(comm);
    setup_call_finish(comm, vote_error, what.text);
}

/* ---- In the call ---- */

gyre_status comm_alloc(gyre_comm *comm, gyre_region *buffer, uint64_t subject, void **result,
                       const gyre_opts *opts, struct error *error)
{
    static const struct stage_range allocating = {stages, COUNT_OF(stages), conclude};

    if (setup_call_claim(comm, error) != GYRE_OK) {
        region_drop(buffer);
        return error->status;
    }
    comm->setup.buffer = buffer;
    buffer->cstate = comm->cstate.serial;
    buffer->memory = opts->memory;
    comm->setup.result = result;
    comm->setup.subject = subject << 1 | opts->memory;
    return setup_call_run(comm, SETUP_ALLOC, &allocating, opts, error);
}
