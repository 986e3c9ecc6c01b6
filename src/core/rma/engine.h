/* The RMA engine's state, and what it is asked to do. The loop's thread. */
#pragma once

#include "core/msg/tag_match.h"
#include "core/op/region.h"
#include "core/op/request_queue.h"

/* A put or a get, as the call describes it. Its request's call has the buffer as `out`. */
struct rma_op {
    int peer;
    uint64_t order_key;
    bool on_gpu, region_on_gpu;
    uint8_t token[TOKEN_BYTES];
    struct gpu_event *ready; /* held: the caller's stream has reached the call; or NULL */
    char *notice;            /* or NULL */
    size_t notice_bytes;
    int notice_tag;
    struct extent *blocks; /* ours, then as many of the peer's; none is empty */
    size_t count;
    struct extent span; /* of the buffer: the least that holds all our blocks */
    size_t far_end;     /* of the last of the peer's in its region */
};

struct rma {
    /* Its active requests are those that wait for their turn, or whose notices are on their way. */
    struct request_queue queue;
    struct matcher *matcher;
    const uint64_t *liveness;  /* the communicator's period */
    struct list node;          /* among the engines that have a peer */
    struct rma_peer **by_peer; /* NULL until there is any */
    struct list rma_peers;
    struct list busy_peers; /* those that may have a transfer */
};
