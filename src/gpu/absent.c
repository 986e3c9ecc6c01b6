/* A build without CUDA. gpu_open fails, so no struct gpu exists for the rest to be called on. */
#include "base/absent.h"
#include "gpu/copier.h"
#include "gpu/inventory.h"
#include "gpu/registration.h"

gyre_status gpu_inventory(void (*visit)(const struct gpu_entry *entry, void *context),
                          void *context, struct error *error)
{
    (void)visit, (void)context;
    return error_set(error, GYRE_ERR_UNSUPPORTED,
                     "this Gyre was built without CUDA; install nvcc and build it again");
}

gyre_status gpu_open(struct gpu **opened, const struct gpu *parent, struct error *error)
{
    (void)opened, (void)parent;
    return gpu_inventory(NULL, NULL, error);
}

ABSENT(gpu_window_create);
ABSENT(gpu_window_attach);
ABSENT(gpu_window_crosses_pcie);
ABSENT(gpu_install);
ABSENT(gpu_probe_write);
ABSENT(gpu_probe_read);
ABSENT(gpu_export_dma_buf);
ABSENT(gpu_gpudirect_create);
ABSENT(gpu_gpudirect_write);
ABSENT(gpu_gpudirect_read);
ABSENT(gpu_check_pointer);
ABSENT(gpu_is_capturing);
ABSENT(gpu_submit);
ABSENT(gpu_link_streams);
ABSENT(gpu_count_successes);
ABSENT(gpu_fetch_timings);
ABSENT(gpu_event_query);
ABSENT(gpu_doom);
ABSENT(gpu_save);
ABSENT(gpu_restore);
ABSENT(gpu_reopen);
ABSENT(gpu_copier_take);
ABSENT(gpu_copy_list_launch);
ABSENT(gpu_window_span);
ABSENT(gpu_window_publish);
ABSENT(gpu_host_ring_create);
ABSENT(gpu_length_take);
ABSENT(gpu_length_return);
ABSENT(gpu_facts_of);
ABSENT(gpu_signals_of);
ABSENT(gpu_proxy_of);
ABSENT(gpu_proxy_on_device);
ABSENT(gpu_set_places);
ABSENT(gpu_is_idle);
ABSENT(gpu_in_graphs);
ABSENT(gpu_same_device);
ABSENT(gpu_scratch_bytes);
ABSENT(gpu_persistent_bytes);
ABSENT(gpu_device_of);
ABSENT(gpu_ipc_open);
ABSENT(gpu_ipc_token);
ABSENT(gpu_ipc_table_bytes);
ABSENT(gpu_ipc_table_adopt);
ABSENT(gpu_register);
ABSENT(gpu_import);
ABSENT(gpu_notice_frees);
ABSENT(gpu_capture_arrive);
ABSENT(gpu_capture_await);
ABSENT(gpu_locate);

NOTHING_TO_DO(gpu_gpudirect_retire);
NOTHING_TO_DO(gpu_event_hold);
NOTHING_TO_DO(gpu_event_drop);
NOTHING_TO_DO(gpu_retire);
NOTHING_TO_DO(gpu_window_retire);
NOTHING_TO_DO(gpu_sweep);
NOTHING_TO_DO(gpu_sweep_if_due);
NOTHING_TO_DO(gpu_close);
NOTHING_TO_DO(gpu_hold_streams);
NOTHING_TO_DO(gpu_unmap);
NOTHING_TO_DO(gpu_copier_return);
NOTHING_TO_DO(gpu_ipc_export);
NOTHING_TO_DO(gpu_mappings_close);
NOTHING_TO_DO(gpu_mapping_retire);
