/* What the public functions share: their preconditions, and the reading of versioned structs. They
 * run on the caller's thread. */
#pragma once

#include "base/handle.h"
#include "core/comm/comm.h"
#include "core/device/group_launch.h"
#include "core/op/group.h"

/* Each of these leaves any failure in the thread's last error. */

#define api_fail(status, ...) error_set(error_last(), status, __VA_ARGS__)

/* Fails on the progress thread. */
gyre_status api_check_thread(const char *function);

/* Fails for NULL. `what` names the argument. */
gyre_status api_check_pointer(const char *function, const void *pointer, const char *what);

/* What the application calls a gyre_comm, gyre_queue, gyre_region or gyre_request is a handle
 * (base/handle.h), and must not be followed. These give its object, or fail with NULL. */
void *api_object(const char *function, const void *handle, enum handle_kind kind,
                 void *(*look_up)(const void *handle, enum handle_kind kind));
gyre_comm *api_comm(const char *function, const gyre_comm *handle);
gyre_queue *api_queue(const char *function, const gyre_queue *handle);
gyre_region *api_hold_region(const char *function, const gyre_region *handle); /* region_drop it */

/* NULL before gyre_init. */
struct runtime *api_runtime(const char *function);

/* Fails unless some release of gyre.h could give `theirs` its struct_size. */
gyre_status api_check_struct_size(size_t our_size, const void *theirs, const char *type);

/* Copies a caller's struct, which may be NULL, older or newer, into ours, which is zeroed. */
gyre_status api_read_struct(void *ours, size_t our_size, const void *theirs, const char *type);

/* The first refuses a scale. Both replace the queue's handle with the queue. */
gyre_status api_read_opts(gyre_opts *ours, const gyre_opts *theirs);
gyre_status api_read_scaled_opts(gyre_opts *ours, const gyre_opts *theirs);

/* Fails unless the communicator is formed and well. */
gyre_status api_check_working(const gyre_comm *comm);

/* Fails unless it has been formed, whatever came later. */
gyre_status api_check_formed(const gyre_comm *comm);
gyre_status api_check_listed(const gyre_comm *comm); /* its ranks are known, if not their paths */

/* Fails unless this thread may submit to the communicator's GPU. */
gyre_status api_check_gpu(const gyre_comm *comm);

/* The same, and all ranks agreed on GPU paths. */
gyre_status api_check_gpu_paths(const gyre_comm *comm);

/* The preconditions of an operation, or of a set-up call, on a working communicator. Both read the
 * options, and replace the handle in `*comm` with the communicator. */
gyre_status api_begin(const char *function, gyre_comm **comm, gyre_opts *ours,
                      const gyre_opts *theirs);
gyre_status api_begin_setup(const char *function, gyre_comm **comm, gyre_opts *ours,
                            const gyre_opts *theirs);
gyre_status api_check_setup_opts(const char *function, const gyre_opts *opts);

/* `name` may be NULL. */
gyre_status api_check_name(const char *what, const char *name);

gyre_status api_check_rank(const char *function, const gyre_comm *comm, const char *what, int rank);
gyre_status api_check_memory(gyre_memory memory);

/* ---- Operations ---- */

/* `count` elements, as bytes; `copies` times as many must fit in memory too. */
gyre_status api_measure(const char *function, size_t count, size_t copies, gyre_dtype dtype,
                        size_t *bytes);
gyre_status api_check_buffer(const char *function, const char *name, const void *buffer,
                             size_t bytes, gyre_dtype dtype);

/* For a call that has completed with no request. */
gyre_status api_report_inline_success(const struct call *call, const gyre_opts *opts);

/* Adds a word to a hash that ranks compare, which begins as 0. */
static inline uint64_t api_hash(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return hash ^ hash >> 29;
}

/* A request that is yet to be accepted or dropped. */
gyre_request *api_draft_request(gyre_comm *comm, gyre_request *stack,
                                const struct request_kind *kind, const struct call *call,
                                const gyre_opts *opts);

/* Both take over `owned`, whatever they return. */
gyre_request *api_open_request(gyre_comm *comm, gyre_request *stack,
                               const struct request_kind *kind, const struct call *call,
                               void *owned, const gyre_opts *opts);
gyre_status api_submit_gpu(gyre_comm *comm, struct gpu_op *op, const gyre_opts *opts);

/* Fails unless the GPU can reach the `used` part of the buffer. */
gyre_status api_check_gpu_buffer(const gyre_comm *comm, const gyre_opts *opts, const char *name,
                                 const char *buffer, struct extent used);
gyre_status api_check_gpu_call(const gyre_comm *comm, const struct call *call,
                               const gyre_opts *opts);
