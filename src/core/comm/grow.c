#include "core/comm/grow.h"

#include "core/comm/create.h"
#include "core/comm/tracing.h"

static gyre_status find_root_address(gyre_comm *comm, const gyre_comm *parent,
                                     const gyre_comm_spec *spec, struct error *error)
{
    struct root_address *root_address = &comm->root_address;
    const struct root_address *former = &parent->root_address;
    if (spec->id)
        return root_address_from_id(root_address, spec->id, &comm->self.identity, error);
    if (root_address_from_former(root_address, former, spec, comm->cstate.config, error) != GYRE_OK)
        return error->status;
    gyre_status status = root_address_resolve(root_address, error);
    if (status <= GYRE_PENDING && parent->cstate.rank == 0 &&
        root_address_is_own(root_address, former)) {
        root_address->hosting = true;
        status = root_address_resolve(root_address, error);
    }
    return status;
}

gyre_status comm_grow(gyre_comm *parent, const gyre_comm_spec *spec, gyre_comm **created,
                      const gyre_opts *opts, struct error *error)
{
    gyre_comm *comm = comm_allocate(parent->runtime, spec, parent, error);
    if (!comm)
        return error->status;
    comm->incumbents = parent->cstate.size;
    comm->parent = parent;
    tracing_descend(comm, parent, TRACE_GROWN);
    gyre_status found = find_root_address(comm, parent, spec, error);
    return comm_begin_bootstrap(comm, found, spec, created, opts, error);
}
