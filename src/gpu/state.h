/* The inside of the GPU's objects, for the files of this folder. Fields are grouped by the threads
 * that use them. */
#pragma once

#include "gpu/copier.h"
#include "gpu/device.h"

#include <pthread.h>

struct gpu_window {
    struct list retired;
    struct device *device;
    CUdeviceptr base;
    size_t stride;
    int size;
    bool mapped[GPU_MAX_COMM_RANKS]; /* by rank: its region is in it */
    bool on_host, crosses_pcie;
    /* Of one from gyre_alloc. */
    struct list node; /* among those */
    uint64_t key;     /* the same on all its ranks; else 0 */
    int rank;
    atomic_int
        holds[GPU_MAX_COMM_RANKS]; /* which keep that rank's region mapped once it is retired */
};

struct gpu_event {
    struct list node;
    struct gpu *gpu;
    CUevent event;
    atomic_int holds;
    /* Under the GPU's lock. */
    CUstream stream;
    unsigned long long stream_id; /* a handle can come back, or mean another stream elsewhere */
    bool recorded;
};

/* The pinned memory that every GPU has. */
struct gpu_page {
    struct gpu_signals signals;
    uint64_t lengths[GPU_LENGTHS];
    uint64_t fetched[GPU_MAX_COMM_RANKS]; /* from the region */
};

enum {
    /* Launches that must run one after another: the collectives, and each queue of messages. */
    ORDERS = 1 + 2 * GPU_MAX_COMM_RANKS,
    SIDE_STREAMS = 16
};

/* Where jobs run beside one of the application's streams. Two streams that shared a side stream
 * would wait for each other. */
struct side_stream {
    CUstream beside;
    CUstream streams[GPU_TRAFFIC_CLASSES]; /* made when first needed */
};

struct gpu {
    /* Fixed by set-up. */
    struct device *device;
    struct pinned *page, *proxy;
    struct pinned *host_ring; /* begins with room for the fetched device rings */
    struct gpu_window *window, *gpudirect_buffer;
    struct gpu_window *host_window; /* or NULL; with one, `window` has just our second header */
    size_t scratch_bytes;
    struct gpu_route route;
    struct gpu_terms terms;
    size_t persistent_bytes;
    struct registrations *registrations; /* or NULL */

    /* The submitters', under `lock`. The progress thread never takes it: a launch can block. */
    pthread_mutex_t lock;
    struct gpu_event *latest[ORDERS]; /* held: follows the last eager launch of each order */
    CUevent launches[ORDERS];         /* see graph_capture.c; NULL while no graph has that order */
    struct list captures;             /* the newest last */
    uint64_t tickets;
    struct gpu_event *detaching; /* held: follows the kernel that keeps graphs from the window */
    struct side_stream side_streams[SIDE_STREAMS];
    size_t side_streams_taken;
    struct list spare_events, spare_copiers;

    /* For the pinned memory that copies from the region land in, and for unmapping the region. */
    pthread_mutex_t fetching;
    char *saved; /* the region, during a suspension */

    /* Shared. */
    struct inbox returned_events, returned_copiers;
    atomic_size_t graphs; /* that hold a kernel of ours */
    atomic_bool length_taken[GPU_LENGTHS];
    atomic_uint length_cursor;
    atomic_bool has_registered, closed, retired;
    struct list node; /* among all */
};

/* What the driver says of a stream. */
struct capture_info {
    CUstreamCaptureStatus status;
    cuuint64_t id;
    CUgraph graph;
};

/* These all need the context entered (ENTER_DEVICE), and all but the first need the lock. */

bool gpu_ask_capture(const struct driver *driver, CUstream stream, struct capture_info *info,
                     struct error *error);

/* Before and after a launch of that order, on a stream that is being captured. */
bool gpu_capture_follow(struct gpu *gpu, size_t order, CUstream stream, struct error *error);
bool gpu_capture_leave(struct gpu *gpu, size_t order, CUstream stream, struct error *error);

/* Counts in `*graphs`, and in the GPU's, until that graph and all its launches are gone. */
bool gpu_count_graph(struct gpu *gpu, CUgraph graph, atomic_uint *graphs, struct error *error);

/* Forgets the captures whose graphs are gone. */
void gpu_captures_prune(struct gpu *gpu);

/* Launches a job's kernels on its actual stream. Its arguments are complete. */
bool gpu_job_start(struct gpu_job *job, bool *launched, struct error *error);

bool gpu_has_ended_all(const struct gpu *gpu);

/* Enqueues KERNEL_DETACH. */
bool gpu_set_detached(struct gpu *gpu, bool detached, CUstream stream, struct error *error);

/* With the context entered, and under the lock. The event has one hold, and is yet to be
 * recorded. */
struct gpu_event *gpu_event_take(struct gpu *gpu, CUstream stream, struct error *error);
bool gpu_event_record(struct gpu_event *event, struct error *error);

/* With the context entered. */
void gpu_events_free(struct gpu *gpu);
void gpu_copiers_free(struct gpu *gpu);

/* As gpu_window_create, in pinned host memory. */
gyre_status gpu_window_create_on_host(struct gpu_window **created, const struct gpu *gpu, int rank,
                                      int size, size_t bytes, struct shared_mem *region,
                                      struct error *error);

/* Of those that are there; under the lock, once there may be launches. */
void gpu_retire_windows(struct gpu *gpu);

/* A window of one region that a NIC may reach. */
gyre_status gpu_window_create_for_nic(struct gpu_window **created, struct device *device,
                                      size_t bytes, struct error *error);

/* Frees a window's regions, and makes our own again. */
void gpu_window_unmap(struct gpu_window *window);
gyre_status gpu_window_back(struct gpu_window *window, int rank, struct shared_mem *region,
                            struct error *error);

struct gpu_own_region {
    CUdeviceptr base;
    size_t bytes;
    int rank;
};

/* The key of the window from gyre_alloc whose own region has this address, or 0. `region` may be
 * NULL. */
uint64_t gpu_window_key_at(CUdeviceptr address, struct gpu_own_region *region);

/* Finds one by its key, and holds that rank's region; or returns NULL, also if it lacks that. */
struct gpu_window *gpu_window_hold(const struct device *device, uint64_t key, int rank);

void gpu_windows_sweep(void);

/* gpu_ipc_open for another process's memory, with no sweep. */
char *gpu_ipc_map(const struct gpu *gpu, const struct gpu_ipc_handle *ipc,
                  struct gpu_mapping **mapping);

/* The same for the region of that rank in a window from gyre_alloc. */
char *gpu_ipc_map_window(const struct gpu *gpu, uint64_t key, int rank,
                         struct gpu_mapping **mapping);

/* The context's token, which is `random` if it had none. */
uint64_t gpu_ipc_claim_token(struct device *device, uint64_t random);

/* With the context entered. Withdraws freed allocations, and retires the mappings of the peers'.
 * Unless `thorough` it does so only now and then. */
void gpu_registrations_sweep(struct gpu *gpu, bool thorough);

/* The first retires all mappings, once no kernel will use them. The second is for when no call will
 * come either. */
void gpu_registrations_close(struct gpu *gpu);
void gpu_registrations_free(struct gpu *gpu);

/* Any thread. */
void gpu_enrol(struct gpu *gpu);
void gpu_ask_for_sweep(void);

/* Whether no kernel of ours on the device can be waiting for a peer. */
bool gpus_are_idle(const struct device *device);

/* gpu_mappings_close, on the devices that are idle. Says whether none is left. */
bool gpu_mappings_sweep(void);
