/* One rank's GPU in one communicator: its peer memory, its launches and its events. No CUDA type
 * appears here. Functions are for an application's thread unless they say otherwise, because a CUDA
 * call can block behind a kernel that waits for the progress thread. */
#pragma once

#include "base/list.h"
#include "base/shared_mem.h"
#include "gpu/abi/kernel_args.h"
#include "gpu/abi/kernel_table.h"

struct device;
struct gpu;
struct gpu_event;
struct gpu_window;

enum {
    GPU_PCI_ADDRESS_BYTES = 32
};

struct gpu_facts {
    char pci_address[GPU_PCI_ADDRESS_BYTES]; /* as sysfs has it: "0000:3b:00.0" */
    uint8_t uuid[16];
    uint32_t processors;
    uint32_t lanes, block_threads; /* of a warp, and of a block at most */
    uint32_t cluster_blocks;       /* at most; 0 without kernels/prims/cluster.cuh */
};

/* ---- Set-up, in this order ---- */

/* Takes the device of `parent`, or with NULL the caller's current one, and loads the kernels. */
gyre_status gpu_open(struct gpu **opened, const struct gpu *parent, struct error *error);

/* See gyre_comm_spec's hold_ms. A GPU with a parent has that one's time. */
void gpu_hold_streams(struct gpu *gpu, uint64_t nanoseconds);

/* Pins a host ring of `timings` for each traffic class, and returns its address on the host, or
 * NULL. */
const struct gpu_timing *gpu_host_ring_create(struct gpu *gpu, uint32_t timings,
                                              struct error *error);

/* A window is one range of addresses with a place for each rank's region, so that a kernel needs no
 * table of pointers. This makes one, with our own region in it, zeroed, for the caller to export
 * and close. */
gyre_status gpu_window_create(struct gpu_window **created, const struct gpu *gpu, int rank,
                              int size, size_t bytes, struct shared_mem *region,
                              struct error *error);

/* Maps a peer's region, which the caller still closes. */
gyre_status gpu_window_attach(struct gpu_window *window, int peer, const uint8_t uuid[16],
                              const struct shared_mem *region, struct error *error);

/* Any thread. Where rank 0's region would be, and how far apart the regions are. */
struct gpu_open_buffer gpu_window_span(const struct gpu_window *window);

struct gpu_terms {
    size_t proxy_bytes;
    uint32_t sharers; /* the communicator's ranks on this GPU */
    bool overlaps;    /* kernels may, with their neighbours in a stream */
};

/* Whether an attached peer is over PCIe, as far as the driver says. */
bool gpu_window_crosses_pcie(const struct gpu_window *window);

/* Any thread. Lets its own region be registered. `key` is the same on all its ranks, and unique. */
void gpu_window_publish(struct gpu_window *window, uint64_t key);

/* Makes the kernels' own window, in place of any before, as gpu_window_create does; and pins the
 * proxy. The GPU keeps `*installed`. */
gyre_status gpu_install(struct gpu *gpu, const struct gpu_geometry *geometry,
                        struct gpu_terms terms, struct gpu_window **installed,
                        struct shared_mem *region, struct error *error);

/* Gives a proxied rank's header its `places`, one for each rank. */
gyre_status gpu_set_places(struct gpu *gpu, const uint16_t *places, struct error *error);

/* Writes `pattern` into the P2P domain's regions; and reads what its ranks wrote into ours. A
 * pattern of 0 replaces those with what this GPU reads of each rank's own. */
gyre_status gpu_probe_write(struct gpu *gpu, uint64_t pattern, struct error *error);
gyre_status gpu_probe_read(struct gpu *gpu, uint64_t patterns[GPU_MAX_COMM_RANKS],
                           struct error *error);

/* A dma-buf of the pages that hold these bytes, for the caller to close, or -1. */
int gpu_export_dma_buf(const struct device *device, const void *base, size_t bytes, size_t *offset);

/* Makes the GPUDirect buffer: memory for a NIC. The caller closes `*dma_buf`, which may be -1. */
gyre_status gpu_gpudirect_create(struct gpu *gpu, size_t bytes, char **base, int *dma_buf,
                                 struct error *error);
gyre_status gpu_gpudirect_write(struct gpu *gpu, size_t offset, const void *from, size_t bytes,
                                struct error *error);
gyre_status gpu_gpudirect_read(struct gpu *gpu, size_t offset, void *to, size_t bytes,
                               struct error *error);
void gpu_gpudirect_retire(struct gpu *gpu);

/* ---- Suspension. No rank's kernels may be running. ---- */

/* Makes the kernels of later graph launches fail, and keeps a copy of our region on the host. */
gyre_status gpu_save(struct gpu *gpu, struct error *error);

/* Unmaps all regions, but keeps their addresses. */
void gpu_unmap(struct gpu *gpu);

/* Makes our region again from the copy, as gpu_window_create does. The peers' go in `*window`. */
gyre_status gpu_restore(struct gpu *gpu, struct gpu_window **window, struct shared_mem *region,
                        struct error *error);

/* Undoes gpu_save, once all regions are mapped. */
gyre_status gpu_reopen(struct gpu *gpu, struct error *error);

/* Any thread. The GPU memory that a suspension frees, and the rest. */
size_t gpu_scratch_bytes(const struct gpu *gpu);
size_t gpu_persistent_bytes(const struct gpu *gpu);

/* ---- Work ---- */

/* Fails for memory that the GPU cannot reach: a wrong pointer in a kernel would cost the
 * application its context. */
gyre_status gpu_check_pointer(const struct gpu *gpu, void *stream, const void *pointer,
                              const char *name, struct error *error);

/* Whether the stream is being captured. */
gyre_status gpu_is_capturing(const struct gpu *gpu, void *stream, bool *capturing,
                             struct error *error);

struct gpu_job {
    void *stream;
    enum gpu_kernel kernel;
    gyre_dtype dtype;
    uint32_t blocks, threads;
    uint32_t row_blocks; /* that wait for each other; or 0 */
    bool clustered;      /* those are a cluster, as are so many before the first row */
    struct {
        enum gpu_kernel kernel; /* or KERNEL_NONE */
        uint32_t blocks, threads;
        bool follows_ll_packets;      /* whose kernels let the next one start early */
    } before, after;                  /* these wait for no peer, and have the same arguments */
    struct gpu *gpus[GPU_MAX_ROUTES]; /* by route, on one device; the rest are NULL */
    union {
        struct gpu_launch launch; /* gpu_submit fills in the routes, LL buffers and ticket */
        struct gpu_large_launch large;
        struct gpu_hierarchical_launch hierarchical;
        struct gpu_move_launch move;
        struct gpu_moe_launch moe;
        struct gpu_message_launch messages;
    };

    /* Zero these. gpu_submit sets, by route, an event that follows the job, which the caller drops
     * whatever the status; there are none in a capture. */
    struct gpu_event *events[GPU_MAX_ROUTES];
    void *actual_stream;
};

/* Enqueues the jobs so that they all progress together: where several that are not ordered anyway
 * share a stream, all but the first run beside it. The collectives of one GPU keep the order
 * in which the host issued them, eagerly or by launching a graph, on whatever streams; and so do
 * the messages of one queue. `*launched` says whether any kernel was. */
gyre_status gpu_submit(struct gpu_job *jobs, size_t count, bool *launched, struct error *error);

/* Makes all kernels fail that come after what the stream holds now. */
gyre_status gpu_doom(struct gpu *gpu, void *stream, struct error *error);

/* Makes `to` wait for all that `from` holds now. */
gyre_status gpu_link_streams(struct gpu *gpu, void *from, void *to, struct error *error);

/* Whether every kernel has ended, those of graph launches too. */
bool gpu_is_idle(struct gpu *gpu);

/* How many of this rank's collectives have ended well so far. Waits for no kernel. */
gyre_status gpu_count_successes(struct gpu *gpu, uint64_t *count, struct error *error);

/* Shows `take` a copy of the device rings, and how many collectives had ended before it was made,
 * well or not. Waits for no kernel. */
typedef void (*gpu_timings_taker)(void *context, const struct gpu_device_ring *rings,
                                  uint64_t collectives);
gyre_status gpu_fetch_timings(struct gpu *gpu, gpu_timings_taker take, void *context,
                              struct error *error);

/* ---- Any thread, with no CUDA call but the query, which is for the progress thread ---- */

/* GYRE_OK, GYRE_PENDING or a failure. */
gyre_status gpu_event_query(const struct gpu_event *event, struct error *error);
void gpu_event_hold(struct gpu_event *event);
void gpu_event_drop(struct gpu_event *event);

/* A pinned word in which a receive reports its length: from 1, or 0 if all are in use. */
uint16_t gpu_length_take(struct gpu *gpu);
uint64_t gpu_length_return(struct gpu *gpu, uint16_t word);

const struct gpu_facts *gpu_facts_of(const struct gpu *gpu);
struct gpu_signals *gpu_signals_of(const struct gpu *gpu);
char *gpu_proxy_of(const struct gpu *gpu); /* or NULL */
char *gpu_proxy_on_device(const struct gpu *gpu);
bool gpu_in_graphs(const struct gpu *gpu);
bool gpu_same_device(const struct gpu *a, const struct gpu *b);

/* These give something up. It stays until a gpu_sweep finds that no kernel is using it. */
void gpu_retire(struct gpu *gpu);
void gpu_window_retire(struct gpu_window *window);

/* ---- Freeing. None of these waits for a kernel that waits for a peer. ---- */

void gpu_sweep(void);

/* The same if there is something to free, and the last try is not too recent. Else it is cheap. */
void gpu_sweep_if_due(void);

/* For one that will get no more work. Sweeps until its GPU memory is free, or the deadline. */
void gpu_close(struct gpu *gpu, uint64_t deadline);
