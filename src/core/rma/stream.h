/* One end of the data stream of a put or a get. The loop's thread.
 *
 * The bytes travel block after block. Host memory goes straight to and from the wire. GPU memory
 * goes through a pinned ring, by kernels that an application's thread launches. Or the stream is
 * direct: the origin's kernels copy between the two GPUs' memories, and the target moves nothing.
 *
 *   CREDIT  whether it is for the target, how much of the stream the receiver can take
 *   DATA    whether it is for the target; the next bytes as the body
 *
 * A body lies in one piece at both ends. */
#pragma once

#include "core/op/app_work.h"
#include "gpu/copier.h"
#include "net/wire.h"

enum {
    RMA_STREAM_FRAMES = 32
};

/* A place in the stream. */
struct cursor {
    uint64_t at;
    size_t block, into;
};

struct data_frame {
    struct frame frame;
    struct rma_stream *stream;
    size_t bytes;
};

/* A peer's region, as our kernels see it. */
struct peer_mapping {
    struct gpu_ipc_handle ipc;
    char *base; /* NULL until the IPC handle has been opened */
    struct gpu_mapping *mapping;
};

struct rma_stream {
    /* The owner sets these, and zeroes the rest. */
    struct comm_state *cstate;
    int peer;
    bool at_target, outgoing;
    bool on_gpu, peer_on_gpu;
    char *base;
    const struct extent *blocks; /* none is empty */
    uint64_t total;
    gyre_queue *queue;                 /* for its application-thread work; or NULL */
    struct peer_mapping *peer_mapping; /* for a direct stream; in use until it is over */
    const struct extent *far_blocks;

    bool stopped;
    bool unreachable; /* why a direct stream stopped; it moved nothing */

    struct cursor wired; /* handed to the wire, or come from it */
    uint64_t allowed;    /* by the receiver */
    uint64_t gone;       /* that the wire has finished with */
    uint64_t frames_used, frames_gone;
    size_t coming; /* the body that is being read */

    uint64_t copied; /* by kernels that have ended */
    bool app_work_out;
    /* The application thread's, while `app_work_out`. */
    struct app_work app_work;
    struct cursor launched;
    uint64_t goal;
    struct gpu_copier *copier;
    struct gpu_event *event;
    struct error trouble;

    struct data_frame frames[RMA_STREAM_FRAMES];
};

/* Does what can be done now, and says whether there was anything. Trouble fails the communicator.
 */
bool rma_stream_advance(struct rma_stream *stream);

/* Nothing more will move, but what is under way. */
void rma_stream_stop(struct rma_stream *stream);

/* It has moved all or has stopped, and touches no memory any more. Then rma_stream_end is due. */
bool rma_stream_is_over(const struct rma_stream *stream);
void rma_stream_end(struct rma_stream *stream);

/* These return false if the frame breaks the protocol. */
bool rma_stream_on_credit(struct rma_stream *stream, struct reader *head);
bool rma_stream_on_data(struct rma_stream *stream, size_t bytes);

void rma_stream_on_body(struct rma_stream *stream);
void rma_stream_on_closed(struct rma_stream *stream);
