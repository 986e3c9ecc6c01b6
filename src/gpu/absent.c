/* A build without CUDA. gpu_open fails, so no struct gpu exists for the rest to be called on. */
#include "gpu/copier.h"
#include "gpu/inventory.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */

static gyre_status absent(struct error *error)
{
    return error_set(error, GYRE_ERR_UNSUPPORTED,
                     "this Gyre was built without CUDA; install nvcc and build it again");
}

#define RETURNS(type, value, name, ...)                                                            \
    type name(__VA_ARGS__)                                                                         \
    {                                                                                              \
        return value;                                                                              \
    }
#define FAILS(name, ...) RETURNS(gyre_status, absent(error), name, __VA_ARGS__)
#define DOES_NOTHING(name, ...)                                                                    \
    void name(__VA_ARGS__)                                                                         \
    {                                                                                              \
    }

FAILS(gpu_inventory, void (*visit)(const struct gpu_entry *entry, void *context), void *context,
      struct error *error)
FAILS(gpu_open, struct gpu **opened, const struct gpu *parent, struct gpu_facts *facts,
      struct error *error)
FAILS(gpu_window_create, struct gpu_window **created, const struct gpu *gpu, int rank, int size,
      size_t bytes, struct shared_mem *region, struct error *error)
FAILS(gpu_window_attach, struct gpu_window *window, int peer, const uint8_t uuid[16],
      const struct shared_mem *region, struct error *error)
FAILS(gpu_install, struct gpu *gpu, struct gpu_window *window, const struct gpu_geometry *geometry,
      struct gpu_terms terms, struct error *error)
FAILS(gpu_probe_write, struct gpu *gpu, uint64_t pattern, struct error *error)
FAILS(gpu_probe_read, struct gpu *gpu, uint64_t patterns[GPU_MAX_RANKS], struct error *error)
FAILS(gpu_gpudirect_create, struct gpu *gpu, size_t bytes, char **base, int *dma_buf,
      struct error *error)
FAILS(gpu_gpudirect_write, struct gpu *gpu, size_t offset, const void *from, size_t bytes,
      struct error *error)
FAILS(gpu_gpudirect_read, struct gpu *gpu, size_t offset, void *to, size_t bytes,
      struct error *error)
FAILS(gpu_check_pointer, const struct gpu *gpu, void *stream, const void *pointer, const char *name,
      struct error *error)
FAILS(gpu_is_capturing, const struct gpu *gpu, void *stream, bool *capturing, struct error *error)
FAILS(gpu_submit, struct gpu_job *jobs, size_t count, bool *launched, struct error *error)
FAILS(gpu_link_streams, struct gpu *gpu, void *from, void *to, struct error *error)
FAILS(gpu_count_successes, struct gpu *gpu, uint64_t *count, struct error *error)
FAILS(gpu_fetch_timings, struct gpu *gpu, gpu_timings_taker take, void *context,
      struct error *error)
FAILS(gpu_event_query, const struct gpu_event *event, struct error *error)
FAILS(gpu_doom, struct gpu *gpu, void *stream, struct error *error)
FAILS(gpu_save, struct gpu *gpu, struct error *error)
FAILS(gpu_restore, struct gpu *gpu, struct gpu_window **window, struct shared_mem *region,
      struct error *error)
FAILS(gpu_reopen, struct gpu *gpu, struct error *error)
FAILS(gpu_copier_take, struct gpu *gpu, bool with_ring, struct gpu_copier **copier,
      struct error *error)
FAILS(gpu_copy_list_launch, struct gpu_copier *copier, uint32_t count, struct gpu_event **event,
      struct error *error)

RETURNS(struct gpu_open_buffer, (struct gpu_open_buffer){0}, gpu_window_span,
        const struct gpu_window *window)
RETURNS(const struct gpu_timing *, (absent(error), NULL), gpu_host_ring_create, struct gpu *gpu,
        uint32_t timings, struct error *error)
RETURNS(uint16_t, 0, gpu_length_take, struct gpu *gpu)
RETURNS(uint64_t, 0, gpu_length_return, struct gpu *gpu, uint16_t word)
RETURNS(const struct gpu_facts *, NULL, gpu_facts_of, const struct gpu *gpu)
RETURNS(struct gpu_signals *, NULL, gpu_signals_of, const struct gpu *gpu)
RETURNS(char *, NULL, gpu_proxy_of, const struct gpu *gpu)
RETURNS(bool, true, gpu_is_idle, struct gpu *gpu)
RETURNS(bool, false, gpu_in_graphs, const struct gpu *gpu)
RETURNS(bool, false, gpu_same_device, const struct gpu *a, const struct gpu *b)
RETURNS(size_t, 0, gpu_scratch_bytes, const struct gpu *gpu)
RETURNS(size_t, 0, gpu_persistent_bytes, const struct gpu *gpu)
RETURNS(struct device *, NULL, gpu_device_of, const struct gpu *gpu)
RETURNS(char *, NULL, gpu_ipc_open, const struct gpu *gpu, const struct gpu_ipc_handle *ipc,
        struct gpu_mapping **mapping)
RETURNS(uint64_t, 0, gpu_ipc_token, const struct gpu *gpu)

DOES_NOTHING(gpu_gpudirect_retire, struct gpu *gpu)
DOES_NOTHING(gpu_gpudirect_use, struct gpu *gpu, uint64_t peers)
DOES_NOTHING(gpu_event_hold, struct gpu_event *event)
DOES_NOTHING(gpu_event_drop, struct gpu_event *event)
DOES_NOTHING(gpu_retire, struct gpu *gpu)
DOES_NOTHING(gpu_window_retire, struct gpu_window *window)
DOES_NOTHING(gpu_sweep, void)
DOES_NOTHING(gpu_sweep_if_due, void)
DOES_NOTHING(gpu_close, struct gpu *gpu, uint64_t deadline)
DOES_NOTHING(gpu_hold_streams, struct gpu *gpu, uint64_t nanoseconds)
DOES_NOTHING(gpu_unmap, struct gpu *gpu)
DOES_NOTHING(gpu_copier_return, struct gpu_copier *copier)
DOES_NOTHING(gpu_ipc_export, struct device *device, const void *base, size_t bytes, uint64_t random,
             struct gpu_ipc_handle *ipc)
DOES_NOTHING(gpu_mappings_close, void)
DOES_NOTHING(gpu_mapping_retire, struct gpu_mapping *mapping)
/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */
