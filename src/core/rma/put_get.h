/* The RMA engine: a communicator's puts and gets, with this rank as their origin or their target.
 * The loop's thread, except where it says otherwise. */
#pragma once

#include "core/rma/engine.h"

/* With a GPU, even a transfer of host memory may wait behind another's application-thread work. */
extern const struct request_kind plain_rma_kind, app_work_rma_kind;

void rma_init(struct rma *rma, struct matcher *matcher, const uint64_t *liveness);

/* Any thread. A zeroed one, with room at `blocks` for twice `count` extents and then for a notice,
 * or NULL if memory is short. It goes to rma_submit or to rma_op_free. */
struct rma_op *rma_op_create(size_t count, size_t notice_bytes);
void rma_op_free(struct rma_op *op);

/* Any thread. The request is of one of those kinds, and accepted. */
void rma_submit(struct rma *rma, gyre_request *request, struct rma_op *op);

/* Any thread. Finishes `request` when no peer can reach the region any more, which has left the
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
