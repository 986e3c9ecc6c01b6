/* A put or a get at its origin, from its submission to its completion. The loop's thread. */
#pragma once

#include "core/rma/gpu_map.h"
#include "core/rma/rkey.h"

enum transfer_phase {
    TRANSFER_QUEUED,   /* behind others */
    TRANSFER_STARTING, /* it waits for the caller's stream, the connection or the region's key */
    TRANSFER_MOVING,
    TRANSFER_NOTIFYING
};

enum transfer_method {
    BY_STREAM,
    BY_KERNELS,     /* ours copy between the two GPUs' memories */
    BY_TARGET_READ, /* a put within a host: the target reads our memory */
    BY_ORIGIN_READ, /* a get within a host: we read the target's */
    BY_RDMA
};

/* One try at moving the blocks. */
struct attempt {
    enum transfer_method method;
    bool request_on_wire;
    bool awaits_grant, awaits_done;
    bool is_accessing; /* the link has `access` */
    bool is_complete;  /* all blocks have arrived */
    struct rkey *rkey; /* used; or NULL */
    struct gpu_map map;
    struct frame request_frame;
    struct remote_access access;
    struct rma_stream stream;
};

struct transfer {
    struct rma_op op;
    gyre_request *request; /* NULL once it has finished */
    struct rma_peer *peer;
    enum transfer_phase phase;
    struct tree_node by_order_key;
    struct list node; /* among the ready, or the abandoned */
    bool must_stream;
    bool notice_is_held;
    struct confirmation confirmation; /* of a cancellation */
    struct error outcome;             /* the first reason to stop */
    union {
        struct attempt attempt;
        struct msg notice;
    };
    struct extent blocks[];
};

static inline struct transfer *transfer_of(gyre_request *request)
{
    return *request_state(request, struct transfer *);
}

/* Completes its request, and frees it. `error` is NULL on success. */
void transfer_finish(struct transfer *transfer, const struct error *error);

/* Completes its request alone. */
void transfer_finish_request(struct transfer *transfer, const struct error *error);

/* ---- notice.c ---- */

/* For a transfer whose blocks have arrived. It finishes when the notice has gone. */
void notice_send(struct transfer *transfer);

/* Finishes it now. A notice that the peer has heard of goes on by itself. */
void notice_give_up(struct transfer *transfer, const struct error *error);

void notice_free_all(struct rma_origin *origin); /* once the wires have closed */
