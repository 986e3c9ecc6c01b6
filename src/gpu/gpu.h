/* One rank's GPU in one communicator: its peer memory, its launches and its events. No CUDA type
 * appears here. Functions are for an application's thread unless they say otherwise, because a CUDA
 * call can block behind a kernel that waits for the progress thread. */
#pragma once

#include "base/kernel_args.h"
#include "base/list.h"
#include "base/region.h"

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
    uint32_t cluster_blocks;       /* at most; 0 without kernels/cluster.cuh */
};

/* ---- Set-up, in this order ---- */

/* Takes the device of `parent`, or with NULL the caller's current one, and loads the kernels. */
gyre_status gpu_open(struct gpu **opened, const struct gpu *parent, struct gpu_facts *facts,
                     struct error *error);

/* Pins a logbook of `notes` for each lane, and returns its address on the host, or NULL. */
const struct gpu_note *gpu_logbook_create(struct gpu *gpu, uint32_t notes, struct error *error);

/* A window is one range of addresses with a place for each rank's region, so that a kernel needs no
 * table of pointers. This makes one, with our own region in it, zeroed, for the caller to export
 * and close. */
gyre_status gpu_window_create(struct gpu_window **created, const struct gpu *gpu, int rank,
                              int size, size_t bytes, struct region *region, struct error *error);

/* Maps a peer's region, which the caller still closes. */
gyre_status gpu_window_attach(struct gpu_window *window, int peer, const uint8_t uuid[16],
                              const struct region *region, struct error *error);

/* Any thread. Where rank 0's region would be, and how far apart the regions are. */
struct gpu_open_buffer gpu_window_span(const struct gpu_window *window);

/* Takes over the window for the kernels' own use, in place of any before, and pins `relay_bytes`.
 */
gyre_status gpu_install(struct gpu *gpu, struct gpu_window *window,
                        const struct gpu_geometry *geometry, size_t relay_bytes,
                        struct error *error);

/* Writes `pattern` into the island's regions; and reads what its ranks wrote into ours. A pattern
 * of 0 replaces those with what this GPU reads of each rank's own. */
gyre_status gpu_probe_write(struct gpu *gpu, uint64_t pattern, struct error *error);
gyre_status gpu_probe_read(struct gpu *gpu, uint64_t patterns[GPU_MAX_RANKS], struct error *error);

/* Makes the depot: memory for a NIC. The caller closes `*dma_buf`, which may be -1. */
gyre_status gpu_depot_create(struct gpu *gpu, size_t bytes, char **base, int *dma_buf,
                             struct error *error);
gyre_status gpu_depot_write(struct gpu *gpu, size_t offset, const void *from, size_t bytes,
                            struct error *error);
gyre_status gpu_depot_read(struct gpu *gpu, size_t offset, void *to, size_t bytes,
                           struct error *error);
void gpu_depot_retire(struct gpu *gpu);

/* Any thread, before the first launch: the peers whose slots lie in the depot. */
void gpu_depot_use(struct gpu *gpu, uint64_t peers);

/* ---- Work ---- */

/* Fails for memory that the GPU cannot reach: a wrong pointer in a kernel would cost the
 * application its context. */
gyre_status gpu_check_pointer(const struct gpu *gpu, void *stream, const void *pointer,
                              const char *name, struct error *error);

/* Whether the stream is being captured. */
gyre_status gpu_is_capturing(const struct gpu *gpu, void *stream, bool *capturing,
                             struct error *error);

enum gpu_kernel {
    KERNEL_NONE, /* the job only marks the stream */
    KERNEL_PROBE,
    KERNEL_BLOCKS,
    KERNEL_MESSAGES,
    KERNEL_SMALL_MOVE,
    KERNEL_LARGE_MOVE,
    KERNEL_SMALL_DISPATCH,
    KERNEL_LARGE_DISPATCH,
    KERNEL_FERRY,
    /* One for each dtype. */
    KERNEL_ONE_SHOT,
    KERNEL_SMALL,
    KERNEL_LARGE,
    KERNEL_PIPED,
    /* One for each dtype of norm_takes. */
    KERNEL_SUM_WITH_ALL,
    KERNEL_SUM_WITH_PEER,
    KERNEL_SUM_BY_OWNERS,
    KERNEL_BLOCK_WITH_ALL,
    KERNEL_BLOCK_WITH_PEER,
    KERNEL_BLOCK_BY_OWNERS,
    KERNEL_INBOX_WITH_ALL,
    KERNEL_INBOX_WITH_PEER,
    KERNEL_INBOX_BY_OWNERS,
    KERNEL_CLUSTER_WITH_ALL,
    KERNEL_CLUSTER_WITH_PEER,
    KERNEL_CLUSTER_BY_OWNERS,
    KERNEL_NORM_ROWS,
    KERNEL_NORM_RAGGED,
    KERNEL_KINDS
};

struct gpu_job {
    void *stream;
    enum gpu_kernel kernel;
    gyre_dtype dtype;
    uint32_t blocks, threads;
    uint32_t cluster;                 /* its blocks; or 0 */
    struct gpu *gpus[GPU_MAX_ROUTES]; /* by route, on one device; the rest are NULL */
    union {
        struct gpu_launch launch; /* gpu_submit fills in the routes, inboxes and ticket */
        struct gpu_piped_launch piped;
        struct gpu_move_launch move;
        struct gpu_message_launch messages;
    };

    /* Zero these. gpu_submit sets, by route, an event that follows the job, which the caller drops
     * whatever the status; there are none in a capture. */
    struct gpu_event *events[GPU_MAX_ROUTES];
    void *actual_stream;
};

/* Enqueues the jobs so that they all progress together: where several that are not ordered anyway
 * share a stream, all but the first run beside it. Eager collectives of one GPU keep their order
 * across streams, and so do eager messages of one queue. `*launched` says whether any kernel was.
 */
gyre_status gpu_submit(struct gpu_job *jobs, size_t count, bool *launched, struct error *error);

/* Makes `to` wait for all that `from` holds now. */
gyre_status gpu_link_streams(struct gpu *gpu, void *from, void *to, struct error *error);

/* Whether every eager kernel has ended. */
bool gpu_is_idle(struct gpu *gpu);

/* How many of this rank's collectives have ended well so far. Waits for no kernel. */
gyre_status gpu_count_successes(struct gpu *gpu, uint64_t *count, struct error *error);

/* Shows `take` a copy of the notebooks, and how many collectives had ended before it was made,
 * well or not. Waits for no kernel. */
typedef void (*gpu_notes_taker)(void *context, const struct gpu_notebook *books,
                                uint64_t collectives);
gyre_status gpu_fetch_notes(struct gpu *gpu, gpu_notes_taker take, void *context,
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
char *gpu_relay_of(const struct gpu *gpu); /* or NULL */
bool gpu_in_graphs(const struct gpu *gpu);
bool gpu_same_device(const struct gpu *a, const struct gpu *b);

/* These give something up. A GPU's memory stays until no kernel and no graph can use it; and all
 * stays until the next gpu_sweep, which is for an application's thread and waits for no kernel. */
void gpu_retire(struct gpu *gpu);
void gpu_window_retire(struct gpu_window *window);
void gpu_sweep(void);
