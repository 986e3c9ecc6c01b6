/* NCCL's results, and their explanations. Any thread. */
#pragma once

#include "gyre.h"
#include "nccl/types.h"

#include "nccl/functions.h"

#include <stdbool.h>

enum {
    TEXT_BYTES = 640
};

/* A failure that is to be reported later, or on another thread. */
struct failure {
    ncclResult_t result;
    char text[TEXT_BYTES];
};

/* Takes a status that this thread has just had from Gyre, with its explanation. */
struct failure failure_of(const char *function, gyre_status status);

/* These log the explanation, keep it for ncclGetLastError, and return the result. */
ncclResult_t report(const struct failure *failure);
ncclResult_t fail(ncclResult_t result, const char *function, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The last explanation of any thread, as in NCCL; valid until this thread calls again. */
const char *last_explanation(void);

/* Reports a status from Gyre, unless it is GYRE_OK. */
ncclResult_t translate(const char *function, gyre_status status);

/* Their results are plain to see, for the sake of static analysis. */
#define fail_invalid(...) (fail(ncclInvalidArgument, __VA_ARGS__), ncclInvalidArgument)
#define fail_null(function, what) fail_invalid(function, "%s is NULL", what)
#define fail_no_memory(function) (fail(ncclSystemError, function, "out of memory"), ncclSystemError)

static inline bool is_failure(ncclResult_t result)
{
    return result != ncclSuccess && result != ncclInProgress;
}
