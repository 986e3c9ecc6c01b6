/* In place of the rest of this folder, in a build without the verbs headers. */
#include "base/absent.h"
#include "net/rdma/nic.h"
#include "net/rdma/port.h"

const struct transport rdma_transport = {.name = "rdma"};

bool rdma_nic_is_possible(void)
{
    return false;
}

gyre_status port_list_take(struct port_list *list, struct error *error)
{
    (void)list;
    return error_refuse(error, REFUSAL_RDMA_NOT_BUILT, "this build of Gyre has no RDMA");
}

gyre_status rdma_nic_open(const struct rdma_nic_spec *spec, struct rdma_nic **opened,
                          struct error *error)
{
    (void)spec, (void)opened;
    return port_list_take(NULL, error);
}

NOTHING_TO_DO(rdma_nic_deregister);
NOTHING_TO_DO(rdma_nic_sweep);

/* The other functions need an open NIC, so they only have to link. */
ABSENT(rdma_nic_address);
ABSENT(rdma_nic_connect);
ABSENT(rdma_nic_advance);
ABSENT(rdma_nic_outcome);
ABSENT(rdma_nic_seal);
ABSENT(rdma_nic_register);
ABSENT(rdma_nic_is_fork_safe);
ABSENT(rdma_nic_gpudirect_open);
ABSENT(rdma_nic_gpudirect_close);
ABSENT(rdma_nic_gpudirect_try);
ABSENT(rdma_nic_attach);
ABSENT(rdma_nic_await);
ABSENT(rdma_nic_start);
ABSENT(rdma_nic_probe);
ABSENT(rdma_nic_link);
ABSENT(rdma_nic_drop);
ABSENT(rdma_nic_stop);
ABSENT(rdma_nic_retire);
