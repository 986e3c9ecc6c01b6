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

gyre_status gpu_inventory(void (*visit)(const struct gpu_entry *entry, void *context),
                          void *context, struct error *error)
{
    return absent(error);
}

gyre_status gpu_open(struct gpu **opened, const struct gpu *parent, struct gpu_facts *facts,
                     struct error *error)
{
    return absent(error);
}

gyre_status gpu_window_create(struct gpu_window **created, const struct gpu *gpu, int rank,
                              int size, size_t bytes, struct shared_mem *region,
                              struct error *error)
{
    return absent(error);
}

gyre_status gpu_window_attach(struct gpu_window *window, int peer, const uint8_t uuid[16],
                              const struct shared_mem *region, struct error *error)
{
    return absent(error);
}

struct gpu_open_buffer gpu_window_span(const struct gpu_window *window)
{
    return (struct gpu_open_buffer){0};
}

gyre_status gpu_install(struct gpu *gpu, struct gpu_window *window,
                        const struct gpu_geometry *geometry, struct gpu_terms terms,
                        struct error *error)
{
    return absent(error);
}

gyre_status gpu_probe_write(struct gpu *gpu, uint64_t pattern, struct error *error)
{
    return absent(error);
}

gyre_status gpu_probe_read(struct gpu *gpu, uint64_t patterns[GPU_MAX_RANKS], struct error *error)
{
    return absent(error);
}

gyre_status gpu_gpudirect_create(struct gpu *gpu, size_t bytes, char **base, int *dma_buf,
                                 struct error *error)
{
    return absent(error);
}

gyre_status gpu_gpudirect_write(struct gpu *gpu, size_t offset, const void *from, size_t bytes,
                                struct error *error)
{
    return absent(error);
}

gyre_status gpu_gpudirect_read(struct gpu *gpu, size_t offset, void *to, size_t bytes,
                               struct error *error)
{
    return absent(error);
}

void gpu_gpudirect_retire(struct gpu *gpu)
{
}

void gpu_gpudirect_use(struct gpu *gpu, uint64_t peers)
{
}

gyre_status gpu_check_pointer(const struct gpu *gpu, void *stream, const void *pointer,
                              const char *name, struct error *error)
{
    return absent(error);
}

gyre_status gpu_is_capturing(const struct gpu *gpu, void *stream, bool *capturing,
                             struct error *error)
{
    return absent(error);
}

gyre_status gpu_submit(struct gpu_job *jobs, size_t count, bool *launched, struct error *error)
{
    return absent(error);
}

gyre_status gpu_link_streams(struct gpu *gpu, void *from, void *to, struct error *error)
{
    return absent(error);
}

gyre_status gpu_count_successes(struct gpu *gpu, uint64_t *count, struct error *error)
{
    return absent(error);
}

const struct gpu_timing *gpu_host_ring_create(struct gpu *gpu, uint32_t timings,
                                              struct error *error)
{
    absent(error);
    return NULL;
}

gyre_status gpu_fetch_timings(struct gpu *gpu, gpu_timings_taker take, void *context,
                              struct error *error)
{
    return absent(error);
}

gyre_status gpu_event_query(const struct gpu_event *event, struct error *error)
{
    return absent(error);
}

void gpu_event_hold(struct gpu_event *event)
{
}

void gpu_event_drop(struct gpu_event *event)
{
}

uint16_t gpu_length_take(struct gpu *gpu)
{
    return 0;
}

uint64_t gpu_length_return(struct gpu *gpu, uint16_t word)
{
    return 0;
}

const struct gpu_facts *gpu_facts_of(const struct gpu *gpu)
{
    return NULL;
}

struct gpu_signals *gpu_signals_of(const struct gpu *gpu)
{
    return NULL;
}

char *gpu_proxy_of(const struct gpu *gpu)
{
    return NULL;
}

bool gpu_is_idle(struct gpu *gpu)
{
    return true;
}

bool gpu_in_graphs(const struct gpu *gpu)
{
    return false;
}

bool gpu_same_device(const struct gpu *a, const struct gpu *b)
{
    return false;
}

void gpu_retire(struct gpu *gpu)
{
}

void gpu_window_retire(struct gpu_window *window)
{
}

void gpu_sweep(void)
{
}

void gpu_sweep_if_due(void)
{
}

void gpu_close(struct gpu *gpu, uint64_t deadline)
{
}

void gpu_hold_streams(struct gpu *gpu, uint64_t nanoseconds)
{
}

gyre_status gpu_doom(struct gpu *gpu, void *stream, struct error *error)
{
    return absent(error);
}

gyre_status gpu_save(struct gpu *gpu, struct error *error)
{
    return absent(error);
}

void gpu_unmap(struct gpu *gpu)
{
}

gyre_status gpu_restore(struct gpu *gpu, struct gpu_window **window, struct shared_mem *region,
                        struct error *error)
{
    return absent(error);
}

gyre_status gpu_reopen(struct gpu *gpu, struct error *error)
{
    return absent(error);
}

size_t gpu_scratch_bytes(const struct gpu *gpu)
{
    return 0;
}

size_t gpu_persistent_bytes(const struct gpu *gpu)
{
    return 0;
}

gyre_status gpu_copier_take(struct gpu *gpu, bool with_ring, struct gpu_copier **copier,
                            struct error *error)
{
    return absent(error);
}

gyre_status gpu_copy_list_launch(struct gpu_copier *copier, uint32_t count,
                                 struct gpu_event **event, struct error *error)
{
    return absent(error);
}

void gpu_copier_return(struct gpu_copier *copier)
{
}

struct device *gpu_device_of(const struct gpu *gpu)
{
    return NULL;
}

void gpu_ipc_export(struct device *device, const void *base, size_t bytes, uint64_t random,
                    struct gpu_ipc_handle *ipc)
{
}

char *gpu_ipc_open(const struct gpu *gpu, const struct gpu_ipc_handle *ipc,
                   struct gpu_mapping **mapping)
{
    return NULL;
}

uint64_t gpu_ipc_token(const struct gpu *gpu)
{
    return 0;
}

void gpu_mappings_close(void)
{
}

void gpu_mapping_retire(struct gpu_mapping *mapping)
{
}
/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */
