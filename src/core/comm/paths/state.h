/* The list of paths, and what they and the votes keep in a communicator. The loop's thread. */
#pragma once

#include "base/shared_mem.h"
#include "gpu/gpu.h"

/* The ways in which two ranks reach each other; `name`_path is each one's row (path.h). Among the
 * paths for one kind of memory the best comes first. Forming goes through them in this order, and
 * the GPU's come before the NIC's, which registers the proxy's memory. */
#define PATH_LIST(X)                                                                               \
    X(PATH_SHM, shm)                                                                               \
    X(PATH_GPU_PEER, gpu_peer)                                                                     \
    X(PATH_GPU_PINNED, gpu_pinned)                                                                 \
    X(PATH_GPUDIRECT, gpudirect)                                                                   \
    X(PATH_GPU_PROXY, gpu_proxy)                                                                   \
    X(PATH_RDMA, rdma)                                                                             \
    X(PATH_TCP, tcp)

enum path_id {
#define ID(id, name) id,
    PATH_LIST(ID)
#undef ID
    PATHS
};

/* Stages that are voted on one after another. */
struct stage_range {
    const struct stage *stages;
    size_t count;
    void (*conclude)(gyre_comm *comm);
};

/* How the votes on a range went. A failed vote has the error of the lowest rank that had one. */
struct vote_result {
    size_t passed;         /* how many stages did, before the first failure */
    bool failed_somewhere; /* even if only on another host */
    struct error first;    /* that failure; its status is GYRE_OK if there was none */
    struct error last;     /* the outcome of the last stage that was held */
};

struct agreement {
    struct stage_range range;
    const struct stage *stage; /* the current one */
    struct vote_result result;
    uint64_t subject;          /* ranks that vote on different ones are a mismatch */
    uint64_t vote_count;       /* of this rank, in the communicator's whole life */
    bool voted;                /* in this stage */
    bool is_passed_up;         /* the vote of its subtree, in a sparse communicator */
    struct shared_mem region;  /* that this rank exports */
    struct gpu_window *window; /* in which it maps the others' */
    /* By the vote's parity, as a peer can be one vote ahead. */
    struct error cast_votes[2], cast_on_this_host[2];
};

struct paths {
    char gpu_address[GPU_PCI_ADDRESS_BYTES]; /* for choosing a NIC that is near it */
    enum path_id connecting;
    void (*on_formed)(gyre_comm *comm);
    struct vote_result results[PATHS];
    void *states[PATHS]; /* each is private to its path */
};
