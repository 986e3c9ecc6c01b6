/* Allocation, registration and windows. */
#include "nccl/comm.h"
#include "nccl/driver.h"
#include "nccl/thread.h"

#include <stdlib.h>

/* The driver aligns such sizes to themselves, and callers count on NCCL's alignment to pages. */
#define GRAIN ((size_t)2 << 20)

/* With no communicator it cannot be gyre_alloc, whose buffers all ranks allocate together. */
ncclResult_t ncclMemAlloc(void **buffer, size_t bytes)
{
    if (!buffer)
        return fail_null(__func__, "the place for the pointer");
    *buffer = NULL;
    if (bytes > SIZE_MAX - GRAIN)
        return fail_invalid(__func__, "%zu bytes are too many", bytes);
    if (bytes == 0)
        return ncclSuccess;
    return driver_allocate(__func__, (bytes + GRAIN - 1) / GRAIN * GRAIN, buffer);
}

/* It waits for the GPU anyway, so it is a moment to unmap what peers have freed. */
ncclResult_t ncclMemFree(void *buffer)
{
    if (!buffer)
        return ncclSuccess;
    ncclResult_t result = driver_free(__func__, buffer);
    return result == ncclSuccess ? translate(__func__, gyre_release_mappings()) : result;
}

static ncclResult_t add(const char *function, struct comm *comm, void *buffer, size_t bytes,
                        void **handle)
{
    struct registration made = {.buffer = buffer};
    gyre_status status =
        gyre_register(comm->core, buffer, bytes, &made.region, GYRE_OPTS(.memory = GYRE_GPU));
    if (status != GYRE_OK)
        return translate(function, status);
    if (!handle_add(&comm->registrations, &made.handle, sizeof made)) {
        gyre_deregister(made.region, NULL);
        return fail_no_memory(function);
    }
    *handle = made.handle.value;
    return ncclSuccess;
}

static ncclResult_t register_buffer(const char *function, ncclComm_t comm, void *buffer,
                                    size_t bytes, void **handle)
{
    struct comm *held = NULL;
    ncclResult_t result = handle ? comm_hold(function, comm, WORKING, &held)
                                 : fail_null(function, "the place for the handle");
    if (result != ncclSuccess)
        return result;
    *handle = NULL;
    if (bytes > 0)
        result = add(function, held, buffer, bytes, handle);
    comm_drop(held);
    return result;
}

/* It works after a failure too: PyTorch deregisters before it aborts. */
static ncclResult_t deregister_buffer(const char *function, ncclComm_t comm, void *handle)
{
    struct comm *held = NULL;
    ncclResult_t result = comm_hold(function, comm, FORMED | DEPARTED, &held);
    if (result != ncclSuccess)
        return result;
    struct registration *found = handle_take(&held->registrations, handle);

    if (found)
        result = translate(function, gyre_deregister(found->region, NULL));
    else if (handle)
        result = fail(ncclInvalidUsage, function, "this communicator has no such registration");
    free(found);
    comm_drop(held);
    return result;
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buffer, size_t bytes, void **handle)
{
    return register_buffer(__func__, comm, buffer, bytes, handle);
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
    return deregister_buffer(__func__, comm, handle);
}

/* Without the device API a window is a registration, and its flags are promises that we need not
 * rely on. */
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes,
                                    ncclWindow_t *window, int flags)
{
    (void)flags;
    void *handle = NULL;
    ncclResult_t result = register_buffer(__func__, comm, buffer, bytes, window ? &handle : NULL);
    if (window)
        *window = handle;
    return result;
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window)
{
    return deregister_buffer(__func__, comm, window);
}

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **buffer)
{
    struct comm *held = NULL;
    ncclResult_t result = buffer ? comm_hold(__func__, comm, FORMED | DEPARTED, &held)
                                 : fail_null(__func__, "the place for the pointer");
    if (result != ncclSuccess)
        return result;
    lock_take();
    const struct registration *found = handle_find(&held->registrations, window);
    if (found)
        *buffer = found->buffer;
    lock_give();
    comm_drop(held);
    return found ? ncclSuccess : fail_invalid(__func__, "this communicator has no such window");
}
