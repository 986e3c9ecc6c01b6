/* The GPU completion poller: it finishes requests that wait for a point in a stream, pumps the
 * proxy, and fails the communicator when a kernel gives up. A GPU cannot wake the loop, so this
 * polls. The loop's thread, except where it says otherwise. */
#pragma once

#include "core/device/proxy.h"
#include "core/op/request_queue.h"
#include "core/trace/host_ring.h"
#include "gpu/gpu.h"

/* What a request waits for. */
struct gpu_wait {
    struct gpu_event *event; /* held */
    uint64_t ticket;         /* of a collective; else UINT64_MAX */
    uint16_t length_word;    /* of a receive; else 0 */
};

struct gpu_completion {
    struct comm_state *cstate;
    struct request_queue queue; /* messages and notifications stay in its active list */

    /* Shared. */
    atomic_size_t launching;
    atomic_bool closing;
    _Atomic(struct gpu_event *) noticed; /* held: follows the last launch that has no request */
    struct host_ring host_ring;

    /* The loop's. */
    struct proxy proxy;
    struct list collectives; /* on the GPU, and so finishing in order */
    uint64_t last_news, last_look, last_timings;
    uint64_t hold_end; /* NEVER until a kernel holds its stream */
};

extern const struct request_kind gpu_collective_kind, gpu_message_kind, notify_kind;

void gpu_completion_init(struct gpu_completion *completion, struct comm_state *cstate);

/* Any thread. Between these the poller stays open, and pumps the proxy: the launch may block until
 * its kernel has ended. `awaited` says that a request will follow. Gives false if it is too late.
 */
bool gpu_completion_begin_launch(struct gpu_completion *completion, bool awaited);
void gpu_completion_end_launch(struct gpu_completion *completion);

/* Any thread. The request is of one of those kinds, and accepted. */
void gpu_completion_submit(struct gpu_completion *completion, gyre_request *request,
                           struct gpu_wait wait);

/* Any thread: a kernel was launched for no request. Takes over the event; a capture has none. */
void gpu_completion_notice(struct gpu_completion *completion, struct gpu_event *event);

/* An application's thread. The first is for a communicator that has just got its GPU. The second
 * brings the recorder up to date with the kernels that have ended. */
gyre_status gpu_completion_open_host_ring(struct gpu_completion *completion, struct error *error);
void gpu_completion_fetch_timings(struct gpu_completion *completion);

/* Any thread. The same, but only with what the kernels have spilled; says whether there was any. */
bool gpu_completion_read_host_ring(struct gpu_completion *completion);

/* The rest is for the loop's thread. */
void gpu_completion_on_departure(struct gpu_completion *completion, int rank);

/* Returns false while requests remain. */
bool gpu_completion_close(struct gpu_completion *completion);

/* Any thread, when nothing uses the communicator any more. */
void gpu_completion_free(struct gpu_completion *completion);
