/* The origin's mappings of a peer's GPU regions, for its kernels. The loop's thread. */
#pragma once

#include "core/rma/peer.h"

/* One transfer's use of a mapping. Zeroed if there is none. */
struct gpu_map {
    struct cached_mapping *cached;
    gyre_region *allocation; /* held, if the region lies in one from gyre_alloc */
    gyre_region *neighbour;  /* held and used, if it is in this process, and so has no mapping */
};

bool gpu_map_reaches(const struct rma_peer *peer);

/* At the target: what gpu_map_open reads. */
void gpu_map_describe(struct writer *head, const struct comm_state *cstate,
                      const gyre_region *region);

/* NULL if there is no way, or memory is short. gpu_map_close is due either way. */
struct peer_mapping *gpu_map_open(struct gpu_map *map, struct rma_peer *peer, const uint8_t *token,
                                  struct reader *head);
void gpu_map_close(struct gpu_map *map);

/* The region is gone: its mappings close once they are out of use. */
void gpu_map_forget(struct rma_origin *origin, const uint8_t *token);
void gpu_map_free_all(struct rma_origin *origin);
