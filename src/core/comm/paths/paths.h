/* The paths between ranks, as the rest of the communicator sees them. The loop's thread, except
 * where a function says otherwise. */
#pragma once

#include "core/comm/comm.h"

/* Lets host memory go by RDMA without a copy, if it can, until rdma_nic_deregister of `name`. */
void rdma_paths_register(gyre_comm *comm, const void *name, void *base, size_t bytes);
/* The same for the caller's own memory, which a fork may make copy-on-write. */
void rdma_paths_register_private(gyre_comm *comm, const void *name, void *base, size_t bytes);

/* Once it has formed: why a peer is not reached by RDMA, GPU peer memory or
 * GPUDirect. */
void rdma_paths_explain(const struct peer *peer, struct error *why_not);
void gpu_paths_explain(const struct peer *peer, struct error *why_not);
void gpu_direct_explain(const struct peer *peer, struct error *why_not);

/* Proves the paths and sets up those that all ranks agree on. Ends in `done`, or in a failure. */
void paths_agree(gyre_comm *comm, void (*done)(gyre_comm *comm));
void agree_start(gyre_comm *comm, const struct stage_range *stage_range, uint64_t subject);
bool agree_on_vote(struct peer *peer, struct reader *head);
void agree_proceed(gyre_comm *comm); /* as far as the votes and departures allow */

bool rdma_paths_on_frame(struct peer *peer, enum frame_kind kind, struct reader *head);
/* Once the wires have closed. If it returns false, end_if_quiet will run again. */
bool rdma_paths_close(gyre_comm *comm);
void rdma_paths_free(gyre_comm *comm); /* leaves the fabric to the next sweep */

/* In this order, in the last stage of forming. The first is an errand's part. */
void gpu_direct_prepare(gyre_comm *comm);
gyre_status gpu_direct_announce(gyre_comm *comm, struct error *error);
bool gpu_direct_on_frame(struct peer *peer, struct reader *head);
void gpu_direct_conclude(gyre_comm *comm);
