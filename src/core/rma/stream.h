/* One end of the data stream of a put or a get. The loop's thread.
 *
 * The bytes travel block after block. Host memory goes straight to and from the wire. GPU memory
 * goes through a pinned ring, by kernels that an application's thread launches. Or the stream is
 * direct: the origin's kernels copy between the two GPUs' memories, and the target moves nothing.
 * Or, within a host, its receiver reads the blocks from the sender's process.
 *
 *   CREDIT  the transfer's id, whether it is for the target, how much the receiver can take. Host
 *           memory can take all from the start, and sends none
 *   DATA    the id, whether it is for the target; the next bytes as the body
 *
 * A body lies in one piece at both ends, unless it is *packed*: it then has several short blocks,
 * which a host end copies through a buffer of the wire's. */
#pragma once

#include "core/op/app_work.h"
#include "core/op/conn.h"
#include "gpu/copier.h"

enum {
    RMA_WIRE_FRAMES = 32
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
    bool has_pack;
};

/* What the streams with one peer share. They take turns, and keep little on the wire, so that a
 * short one, and other frames, can pass. */
struct rma_wire {
    struct comm_state *cstate;
    int peer;
    struct list senders;          /* streams that may have bytes to send */
    size_t turn_bytes;            /* that the first has sent in its turn */
    struct rma_stream *receiving; /* whose body is being read */
    size_t bytes_out;
    uint64_t frames_used, frames_gone;
    char *packs; /* NULL until one is needed: PACKS to send from in turn, and one to receive in */
    uint64_t packs_used, packs_gone;
    struct data_frame frames[RMA_WIRE_FRAMES];
};

/* Memory of another process on this host. */
struct process_source {
    pid_t process;
    uint64_t base;
    /* Unless this is 0, what was read counts only if `token` is still at that address afterwards.
     */
    uint64_t guard;
    const uint8_t *token;
};

/* A peer's region, as our kernels see it. */
struct peer_mapping {
    struct gpu_ipc_handle ipc;
    char *base; /* NULL until the IPC handle has been opened */
    struct gpu_mapping *mapping;
};

struct rma_stream {
    /* The owner sets these, and zeroes the rest. */
    struct rma_wire *wire;
    uint64_t id;
    bool at_target, outgoing;
    bool on_gpu, peer_on_gpu;
    char *base;
    const struct extent *blocks; /* none is empty */
    uint64_t total;
    gyre_queue *queue;                 /* for its application-thread work; or NULL */
    struct peer_mapping *peer_mapping; /* for a direct stream; in use until it is over */
    struct process_source source;      /* for one that reads, if `process` is set */
    const struct extent *far_blocks;   /* for both */

    bool stopped;
    bool unreachable; /* why it stopped: the far memory cannot be mapped or read */

    struct cursor wired; /* handed to the wire, or come from it */
    uint64_t allowed;    /* by the receiver */
    uint64_t gone;       /* that the wire has finished with */
    struct list node;    /* among the senders */
    size_t frames_out;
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
};

/* Does what can be done now, and says whether there was anything. Trouble fails the communicator.
 */
bool rma_stream_advance(struct rma_stream *stream);

/* Nothing more will move, but what is under way. */
void rma_stream_stop(struct rma_stream *stream);

bool rma_stream_has_moved_all(const struct rma_stream *stream);

/* It has moved all or has stopped, and touches no memory any more. Then rma_stream_end is due. */
bool rma_stream_is_over(const struct rma_stream *stream);
void rma_stream_end(struct rma_stream *stream);

/* How long the loop may sleep before it looks at the stream's kernel; NEVER without one. */
uint64_t rma_stream_poll_interval(const struct rma_stream *stream);

/* These return false if the frame breaks the protocol. */
bool rma_stream_on_credit(struct rma_stream *stream, struct reader *head);
bool rma_stream_on_data(struct rma_stream *stream, size_t bytes);

void rma_wire_on_body(struct rma_wire *wire);
void rma_wire_free(struct rma_wire *wire);
void rma_stream_on_closed(struct rma_stream *stream);
