/* Another library's all-reduce kernels for bf16, which main.c runs without that library. A process
 * is one rank. Any failure ends it, with a message. */
#pragma once

#include "bench/driver.h"
#include "bench/ipc.h"

enum {
    PEER_MOST_RANKS = 8,
    PEER_VECTOR = 8, /* elements in 16 bytes; a call's count is rounded up to whole ones */
    PEER_FLAGS_BYTES = 64 << 10
};

enum algorithm {
    ONE_SHOT,
    TWO_SHOT,
    ALGORITHMS
};

struct peer_job {
    struct rank *rank;
    int sharing;       /* the ranks on this one's GPU */
    size_t most_bytes; /* in a call, with any padding */
    /* Every rank's. A workspace begins with PEER_FLAGS_BYTES of zeros. */
    struct ipc_buffers workspaces, inputs, outputs;
};

struct peer {
    const char *name;
    bool has_norm;
    size_t (*workspace_bytes)(const struct peer_job *job); /* beyond the flags */
    void (*open)(const struct peer_job *job, const char *file);
    bool (*takes)(const struct call *call, enum algorithm algorithm);
    void (*launch)(const struct peer_job *job, const struct call *call, enum algorithm algorithm);
};

extern const struct peer flashinfer_peer, symm_mem_peer, vllm_peer;
