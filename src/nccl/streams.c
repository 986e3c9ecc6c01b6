#include "nccl/streams.h"

#include "nccl/driver.h"

static void move(const struct operation *operations, struct operation *operation)
{
    const struct operation *first = operations;
    while (first->comm != operation->comm)
        first++;
    operation->joined = operation->stream;
    operation->stream = first->stream;
    operation->joins = operation->joined != operation->stream;
    for (const struct operation *other = first; other < operation && operation->joins; other++)
        operation->joins = other->comm != operation->comm || other->joined != operation->joined;
}

/* A wait would draw a stream into the other's capture, or spoil it. */
static ncclResult_t check_captures(const char *function, const struct operation *operation)
{
    unsigned long long captures[2] = {0};
    void *context = operation->comm->context;
    if (driver_find_capture(function, context, operation->stream, &captures[0]) != ncclSuccess ||
        driver_find_capture(function, context, operation->joined, &captures[1]) != ncclSuccess)
        return ncclUnhandledCudaError;
    if (captures[0] == captures[1])
        return ncclSuccess;
    return fail(
        ncclInvalidUsage, function,
        "a communicator's streams in one group must all be in the same capture, or in none");
}

ncclResult_t streams_join(const char *function, struct operation *operations, size_t count)
{
    ncclResult_t result = ncclSuccess;
    struct operation *end = operations + count;
    for (struct operation *next = operations; next < end && result == ncclSuccess; next++) {
        move(operations, next);
        if (next->joins)
            result = check_captures(function, next);
    }
    for (struct operation *next = operations; next < end && result == ncclSuccess; next++) {
        if (next->joins)
            result = driver_link_streams(function, next->comm->context, next->joined, next->stream);
    }
    return result;
}

ncclResult_t streams_fork(const char *function, const struct operation *operations, size_t count)
{
    ncclResult_t result = ncclSuccess;
    for (const struct operation *next = operations; next < operations + count; next++) {
        if (next->joins && driver_link_streams(function, next->comm->context, next->stream,
                                               next->joined) != ncclSuccess)
            result = ncclUnhandledCudaError;
    }
    return result;
}
