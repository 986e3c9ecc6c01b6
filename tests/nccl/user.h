/* A rank that knows only NCCL's header and the CUDA driver. */
#pragma once

#include "gpu/app.h"
#include "nccl/nvidia.h"
#include "support/job.h"

#include <criterion/criterion.h>

#define CHECK_RESULT(call, expected) user_check(__FILE__, __LINE__, #call, (call), (expected))
#define CHECK_NCCL(call) CHECK_RESULT(call, ncclSuccess)
#define CHECK_REFUSED(call, expected, explanation)                                                 \
    (CHECK_RESULT(call, expected), CHECK_CONTAINS(ncclGetLastError(NULL), explanation))

enum {
    BUFFER_INTS = 4096
};

struct user {
    const struct rank *self;
    int rank, size;
    CUstream stream;
    int *in, *out; /* on the GPU, of BUFFER_INTS */
    ncclComm_t comm;
};

void user_check(const char *file, int line, const char *call, ncclResult_t actual,
                ncclResult_t expected);

/* job_run for ranks that leave Gyre to the library. `variables` are "NAME=value", ending in NULL.
 */
void user_run(rank_function *function, int size, int variant, const char *const *variables);

/* Skips the test where there is no GPU. A bare one has no communicator, and uses the current
 * device if the thread has one. */
struct user user_open(const struct rank *self);
struct user user_open_bare(const struct rank *self);
struct user user_on_current_device(const struct rank *self);
void user_close(struct user *user);

/* All ranks call it, and get the id that the last one made. */
ncclUniqueId user_share_id(const struct rank *self);

/* These wait for the stream. */
void user_write(const struct user *user, void *to, const void *from, size_t bytes);
void user_read(const struct user *user, void *to, const void *from, size_t bytes);
void user_set(const struct user *user, int value); /* in[0] */
int user_get(const struct user *user);             /* out[0] */

/* All-reduces `value` on `comm`. */
int user_sum(const struct user *user, ncclComm_t comm, int value);

/* Polls ncclCommGetAsyncError for as long as it gives `state`, and returns what comes next. */
ncclResult_t user_await_change(ncclComm_t comm, ncclResult_t state);
ncclResult_t user_state(ncclComm_t comm);

void user_check_place(ncclComm_t comm, int rank, int size);
ncclCommProperties_t user_properties(ncclComm_t comm);

/* Enqueues the sum of `in[0]` into `out[0]`. */
void user_enqueue_sum(const struct user *user, ncclComm_t comm);

/* Holds `stream` up until `event` has been posted. */
void user_block(CUstream stream, int event);

/* Checks that `stream` does not come to its end within a while. */
void user_check_blocked(CUstream stream);
