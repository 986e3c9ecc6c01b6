/* From GPU operations to the jobs that gpu_submit takes. No CUDA call; any thread. */
#pragma once

#include "core/device/completion.h"

struct gpu_op {
    struct comm_state *cstate;
    struct gpu_completion *gpu_completion;
    void *stream;
    uint64_t timeout;
    struct call call; /* of a message: its kind, and its buffer as `out` and `bytes` */
    int peer, tag;    /* of a message */
    void *owned;      /* what the call's blocks are in */
    const void *scale_at;
    struct norm norm;
    struct gpu_routing routing;
    const struct gpu_moe *moe; /* or NULL; in a group it is `owned` */

    /* These two are for an operation that somebody will hear of. */
    gyre_request *request;
    uint16_t length_word;

    /* Where gpu_jobs_make put it. */
    void *home;  /* the stream that it runs on: that of the first message in its queue */
    size_t wave; /* see make_waves */
    struct gpu_job *job;
    size_t route;
    struct gpu_task *task; /* of a message */

    bool registers_input; /* zero_copy_offer's */
};

static inline bool gpu_op_is_message(const struct gpu_op *op)
{
    return !op_desc_has(&op->call.desc, OP_COLLECTIVE);
}

/* Makes a job of each collective, and as few as it can of each stream's messages; never more than
 * `count`. The pointers are into one array, in the order of submission, and may be rearranged.
 * Returns the number of jobs. */
size_t gpu_jobs_make(struct gpu_job *jobs, struct gpu_op **ops, size_t count);
