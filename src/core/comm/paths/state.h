/* What the paths keep in a communicator and its peers. The loop's thread owns it. */
#pragma once

#include "base/shared_mem.h"
#include "gpu/gpu.h"
#include "net/rdma/nic.h"

enum stage_id {
    /* Forming. */
    STAGE_LINKS,
    STAGE_SHM_COLL,
    STAGE_GPU_ALLOCATE,
    STAGE_GPU_ATTACH,
    STAGE_GPU_CHECK,
    STAGE_GPU_READ,
    STAGE_GPU_ALONE,
    STAGE_RDMA_OPEN,
    STAGE_RDMA_CONNECT,
    STAGE_RDMA_PROBE,
    /* An allocation. */
    STAGE_ALLOC_CREATE,
    STAGE_ALLOC_ATTACH,
    /* A suspension, and its end. */
    STAGE_SUSPEND_DRAIN,
    STAGE_SUSPEND_SAVE,
    STAGE_SUSPEND_UNMAP,
    STAGE_RESUME_RESTORE,
    STAGE_RESUME_ATTACH,
    STAGE_RESUME_REOPEN,
    STAGES
};

/* How far a pair has got from TCP to RDMA. */
struct rdma_pair {
    struct address address; /* of the peer's port */
    bool chosen;            /* to be connected; fixed from then on, like the address */
    bool proved_here, proved_there;
    char refusal[200];
    enum refusal refusal_code;
    struct rdma_nic_target our_gpudirect_buffer; /* the peer's share of it */
};

/* A run of stages. */
struct stage_range {
    enum stage_id first, last;
    void (*conclude)(gyre_comm *comm);
};

struct agreement {
    void (*on_formed)(gyre_comm *comm);
    const struct stage_range *stage_range;
    uint64_t subject; /* ranks that vote on different ones are a mismatch */
    enum stage_id stage;
    uint64_t vote_count;       /* of this rank, in the communicator's whole life */
    bool voted;                /* in this stage */
    struct shared_mem region;  /* that this rank hands round */
    struct gpu_window *window; /* in which it maps the others' */
    /* Each is the objection of the lowest rank that has one; its status is GYRE_OK if none has. */
    struct error cast_votes[2]; /* by the vote's parity, as a peer can be one vote ahead */
    struct error vote_errors[STAGES];
};

struct rdma {
    char gpu_address[GPU_PCI_ADDRESS_BYTES];
    struct rdma_nic *nic; /* NULL unless a pair uses it; fixed once the team is open */
    struct error trouble; /* with opening it */
    bool warned;
    bool attached;                       /* to the loop */
    void (*look_again)(gyre_comm *comm); /* while a stage waits, and no errand is out */
    struct loop_timer timeout;
    uint64_t gpudirect_peers,
        gpudirect_heard;            /* to whom we open GPU memory, and who does so to us */
    struct error gpudirect_trouble; /* why we open none, though we tried */
};
