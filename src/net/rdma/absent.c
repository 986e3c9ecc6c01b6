/* In place of the rest of this folder, in a build without the verbs headers. No fabric ever opens,
 * so the functions that take one are never reached. */
#include "net/rdma/nic.h"
#include "net/rdma/port.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

const struct transport rdma_transport = {.name = "rdma"};

bool rdma_nic_is_possible(void)
{
    return false;
}

gyre_status port_list_take(struct port_list *list, struct error *error)
{
    return error_refuse(error, REFUSAL_RDMA_NOT_BUILT, "this build of Gyre has no RDMA");
}

gyre_status rdma_nic_open(const struct rdma_nic_spec *spec, struct rdma_nic **opened,
                          struct error *error)
{
    return error_refuse(error, REFUSAL_RDMA_NOT_BUILT, "this build of Gyre has no RDMA");
}

struct address rdma_nic_address(const struct rdma_nic *nic)
{
    return address_loopback(0);
}

void rdma_nic_connect(struct rdma_nic *nic, int peer, const struct rdma_nic_ticket *ticket)
{
}

void rdma_nic_advance(struct rdma_nic *nic)
{
}

const struct error *rdma_nic_outcome(const struct rdma_nic *nic, int peer)
{
    return NULL;
}

void rdma_nic_seal(struct rdma_nic *nic)
{
}

gyre_status rdma_nic_register(struct rdma_nic *nic, const void *name, void *base, size_t bytes,
                              struct error *error)
{
    return GYRE_ERR_UNSUPPORTED;
}

bool rdma_nic_is_fork_safe(void)
{
    return false;
}

gyre_status rdma_nic_gpudirect_open(struct rdma_nic *nic, int peer,
                                    const struct rdma_nic_gpudirect *gpudirect_buffer,
                                    struct rdma_nic_target *ours, struct error *error)
{
    return GYRE_ERR_UNSUPPORTED;
}

void rdma_nic_gpudirect_close(struct rdma_nic *nic, int peer)
{
}

gyre_status rdma_nic_gpudirect_try(struct rdma_nic *nic, int peer, size_t bytes,
                                   struct error *error)
{
    return GYRE_ERR_UNSUPPORTED;
}

void rdma_nic_sweep(void)
{
}

gyre_status rdma_nic_attach(struct rdma_nic *nic, struct loop *loop, struct error *error)
{
    return GYRE_ERR_UNSUPPORTED;
}

void rdma_nic_await(struct rdma_nic *nic, void (*news)(void *owner), void *owner)
{
}

void rdma_nic_start(struct rdma_nic *nic)
{
}

void rdma_nic_probe(struct rdma_nic *nic, int peer, void (*done)(void *owner, const char *trouble),
                    void *owner)
{
}

struct link *rdma_nic_link(struct rdma_nic *nic, int peer)
{
    return NULL;
}

void rdma_nic_drop(struct rdma_nic *nic, int peer)
{
}

bool rdma_nic_put(struct rdma_nic *nic, int peer, size_t from, struct rdma_nic_target to,
                  size_t bytes)
{
    return false;
}

void rdma_nic_stop(struct rdma_nic *nic, void (*stopped)(void *owner), void *owner)
{
}

void rdma_nic_deregister(const void *name)
{
}

void rdma_nic_retire(struct rdma_nic *nic)
{
}

/* NOLINTEND(misc-unused-parameters) */
