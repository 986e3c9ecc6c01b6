/* User buffer registration: opening the application's own allocations to the kernels of the host's
 * other ranks. Each rank lists those that it exports in a table in shared memory, and there also
 * says where it has mapped the peers'. Mapping takes an application's thread, so a peer does it at
 * one of its later calls, and until then a buffer goes through staging. An allocation stays
 * exported until it is found to be freed, and no graph uses it. Application threads. */
#pragma once

#include "gpu/gpu.h"

/* Set-up. The GPU takes over each rank's table, which is mapped; its own comes first. */
size_t gpu_ipc_table_bytes(void);
gyre_status gpu_ipc_table_adopt(struct gpu *gpu, int rank, struct shared_mem *table,
                                uint64_t random, struct error *error);

/* Exports the allocations that hold these bytes, as far as that can be done. */
void gpu_register(struct gpu *gpu, const void *start, size_t bytes);

/* Maps what the peers have exported, unless a kernel of ours is pending. Cheap if nothing is new.
 */
void gpu_import(struct gpu *gpu);

/* Now and then withdraws what has been freed. It unmaps nothing, as that waits for the GPU. */
void gpu_notice_frees(struct gpu *gpu);

/* A graph's arguments are fixed, and there may be no later call. So ranks that capture an operation
 * meet: each arrives, and then waits for these `peers` to arrive and to map what it has exported.
 * That wait is bounded, and grows shorter each time that it is in vain. */
void gpu_capture_arrive(struct gpu *gpu, uint64_t peers);
void gpu_capture_await(struct gpu *gpu, uint64_t peers);

/* Sets at[rank] to the buffer's address for each of these ranks, if they have all mapped it. If
 * the stream is being captured, they keep it mapped for as long as the graph lives. */
bool gpu_locate(struct gpu *gpu, void *stream, const void *start, size_t bytes, uint64_t ranks,
                uint64_t at[ZERO_COPY_RANKS]);

/* Whether this rank has ever exported or mapped an allocation, and so has something to sweep. */
bool gpu_has_registered(const struct gpu *gpu);
