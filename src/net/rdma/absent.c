/* In place of the rest of this folder, in a build without the verbs headers. */
#include "base/absent.h"
#include "net/rdma/nic.h"
#include "net/rdma/port.h"

const struct transport rdma_transport = {.name = "rdma"};

gyre_status port_list_read(struct port_list *list, const char *devices, int gid_index,
                           struct error *error)
{
    (void)devices, (void)gid_index;
    *list = (struct port_list){0};
    return error_refuse(error, REFUSAL_RDMA_NOT_BUILT, "this build of Gyre has no RDMA");
}

gyre_status rdma_nic_expose_on_all(const struct rdma_memory *memory, struct error *error)
{
    (void)memory, (void)error;
    return GYRE_OK;
}

NOTHING_TO_DO(rdma_nic_deregister);
NOTHING_TO_DO(rdma_nic_sweep);

/* The other functions need a port, so they only have to link. */
ABSENT(rdma_nic_open);
ABSENT(rdma_nic_prepare);
ABSENT(rdma_nic_resolve);
ABSENT(rdma_nic_connect);
ABSENT(rdma_nic_outcome);
ABSENT(rdma_nic_endpoint);
ABSENT(rdma_nic_forget);
ABSENT(rdma_nic_register);
ABSENT(rdma_nic_register_gpu);
ABSENT(rdma_nic_expose);
ABSENT(rdma_nic_put_in_service);
ABSENT(rdma_nic_is_fork_safe);
ABSENT(rdma_nic_staging_open);
ABSENT(rdma_nic_staging_close);
ABSENT(rdma_nic_gpudirect_flush_for);
ABSENT(rdma_nic_gpudirect_try);
ABSENT(rdma_nic_attach);
ABSENT(rdma_nic_open_link);
ABSENT(rdma_nic_probe);
ABSENT(rdma_nic_link);
ABSENT(rdma_nic_watch);
ABSENT(rdma_nic_drop);
ABSENT(rdma_nic_stop);
ABSENT(rdma_nic_retire);
