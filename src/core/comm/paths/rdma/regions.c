#include "core/comm/paths/rdma/regions.h"

#include "base/descriptor.h"
#include "core/comm/paths/rdma/gpudirect.h"
#include "core/comm/paths/rdma/state.h"

typedef gyre_status pinner(struct rdma_nic *nic, const struct rdma_memory *memory,
                           struct error *error);

static void pin(pinner *pin_on, struct rdma_nic *nic, const gyre_region *region,
                const struct config *config)
{
    struct rdma_memory memory = {region, region->base, region->bytes, region->device,
                                 .dma_buf = -1};
    struct error error;
    if (region->bytes == 0 || (region->device && !config->gpudirect))
        return;
    if (region->device)
        memory.dma_buf =
            gpu_export_dma_buf(region->device, region->base, region->bytes, &memory.offset);
    if (pin_on(nic, &memory, &error) != GYRE_OK)
        log_write(LOG_WARN, "puts and gets by RDMA will copy the %zu bytes of a region: %s",
                  region->bytes, error.text);
    descriptor_close(&memory.dma_buf);
}

static gyre_status expose_on_all(struct rdma_nic *unused, const struct rdma_memory *memory,
                                 struct error *error)
{
    (void)unused;
    return rdma_nic_expose_on_all(memory, error);
}

void regions_expose(const gyre_region *region, const struct config *config)
{
    pin(expose_on_all, NULL, region, config);
}

void regions_register_gpu(gyre_comm *comm, const gyre_region *region)
{
    for (size_t port = 0; port < OFFERED_PORTS; port++) {
        if (rdma_of(comm)->nics[port])
            pin(rdma_nic_register_gpu, rdma_of(comm)->nics[port], region, comm->cstate.config);
    }
}

/* In this order, so that an export on another thread is covered by one side or both. */
void regions_put_nics_in_service(gyre_comm *comm)
{
    const struct device *gpu = gpudirect_is_proved(comm) ? gpu_device_of(comm->cstate.gpu) : NULL;
    for (size_t port = 0; port < OFFERED_PORTS; port++) {
        struct rdma_nic *nic = rdma_of(comm)->nics[port];
        if (!nic)
            continue;
        rdma_nic_put_in_service(nic, gpu);
        for (gyre_region *region = NULL; (region = region_next_export(region));)
            pin(rdma_nic_expose, nic, region, comm->cstate.config);
    }
}
