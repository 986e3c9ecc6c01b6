/* The RMA engine: a communicator's puts and gets, with this rank as their origin or their target.
 * The loop's thread, except where it says otherwise. */
#pragma once

#include "core/msg/tag_match.h"
#include "core/op/region.h"
#include "core/op/request_queue.h"

/* What a request for a put or a get owns. Its call has the buffer as `out`. */
struct rma_op {
    int peer;
    bool on_gpu;
    bool indirect; /* its region has proved to be out of reach */
    uint8_t token[TOKEN_BYTES];
    struct gpu_event *ready; /* held: the caller's stream has reached the call; or NULL */
    char *notice;            /* or NULL */
    size_t notice_bytes;
    int notice_tag;
    size_t count;
    struct extent blocks[]; /* ours, then as many of the peer's, then the notice; none is empty */
};

struct rma {
    struct request_queue queue; /* its active requests are those whose notices are on their way */
    struct matcher *matcher;
    struct list node;          /* among the engines that have a peer */
    struct rma_peer **by_peer; /* NULL until there is any */
    struct list rma_peers;
};

/* With a GPU, even a transfer of host memory may wait behind another's application-thread work. */
extern const struct request_kind plain_rma_kind, app_work_rma_kind;

void rma_init(struct rma *rma, struct matcher *matcher);

/* Any thread. The request is of one of those kinds, and accepted. */
void rma_submit(struct rma *rma, gyre_request *request);

/* Any thread. Finishes `request` when no transfer uses the region any more, which has left the
 * region table. Takes over a hold. */
void rma_revoke(gyre_region *region, gyre_request *request);

/* After the release; and once that is true. */
bool rma_is_quiet(struct rma *rma);
bool rma_is_idle(const struct rma *rma); /* it needs no polling until a request or a frame comes */
void rma_close(struct rma *rma);

/* The peer's wire calls these. The first returns false if the frame breaks the protocol. */
bool rma_on_frame(struct rma *rma, int rank, enum frame_kind kind, struct reader *head,
                  size_t body_bytes);
void rma_on_body(struct rma *rma, int rank);
void rma_on_closed(struct rma *rma, int rank);
