/* What puts and gets need of a GPU: lists of copies on a stream of their own, and a way into the
 * memory that another rank's application has allocated. Functions are for an application's thread
 * unless they say otherwise. */
#pragma once

#include "base/util.h"
#include "gpu/gpu.h"

#define COPIER_RING_BYTES (4 * MIB)
#define COPIER_DESC_BYTES (64 * KIB) /* at most, so that few long blocks spread over the grid */

enum {
    COPIER_DESCS = 16384
};

struct gpu_copier {
    struct gpu_copy_desc *copy_descs;
    char *ring, *ring_on_device; /* pinned, if it was ever asked for */

    /* This folder's. */
    struct list node;
    struct gpu *gpu;
    struct pinned *pinned_copy_descs, *pinned_ring;
    void *stream;
};

/* `*copier` may be set even after a failure. */
gyre_status gpu_copier_take(struct gpu *gpu, bool with_ring, struct gpu_copier **copier,
                            struct error *error);

/* Makes the first `count` copies. The caller drops `*event`, which follows them. */
gyre_status gpu_copy_list_launch(struct gpu_copier *copier, uint32_t count,
                                 struct gpu_event **event, struct error *error);

/* Any thread, once its copies have ended. NULL is ignored. */
void gpu_copier_return(struct gpu_copier *copier);

/* How another rank's kernels may reach a buffer. */
struct gpu_ipc_handle {
    uint64_t token; /* of the CUDA context; within that, the address will do */
    uint64_t address;
    bool has_handle;
    uint64_t offset; /* in the allocation that the handle opens */
    uint8_t handle[64];
};

struct gpu_mapping;

/* Any thread. Devices are never freed. */
struct device *gpu_device_of(const struct gpu *gpu);

/* `random` is not 0. */
void gpu_ipc_export(struct device *device, const void *base, size_t bytes, uint64_t random,
                    struct gpu_ipc_handle *ipc);

/* Returns where the buffer is for our kernels, or NULL. That may hold only while `*mapping` does.
 */
char *gpu_ipc_open(const struct gpu *gpu, const struct gpu_ipc_handle *ipc,
                   struct gpu_mapping **mapping);

/* Any thread. That of the IPC handles that this GPU's context has made, or 0. */
uint64_t gpu_ipc_token(const struct gpu *gpu);

/* Any thread. NULL is ignored. */
void gpu_mapping_retire(struct gpu_mapping *mapping);

/* Closes all that are retired, which waits for every kernel on their GPUs. */
void gpu_mappings_close(void);
