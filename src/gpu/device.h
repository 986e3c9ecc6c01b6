/* What the communicators of one CUDA context share. It is never freed: unloading a module or
 * unpinning memory waits for every kernel on the GPU, and one of ours may be waiting for a peer.
 * Application threads only. */
#pragma once

#include "base/dtype.h"
#include "gpu/driver.h"
#include "gpu/gpu.h"

struct device {
    struct list node;
    const struct driver *driver;
    CUcontext context;
    unsigned long long context_id; /* a handle can come back after a reset; this cannot */
    CUdevice ordinal;
    struct gpu_facts facts;
    bool reads_any_memory; /* so no pointer can be judged wrong */
    bool starts_early;     /* see await_previous_kernel */
    CUmodule module;
    CUstream setup_stream; /* NULL until it is all set up */
    CUfunction kernels[KERNEL_KINDS][DTYPE_COUNT];
    CUdeviceptr controls; /* GPU_MAX_CONTROLS of struct gpu_control */
    atomic_bool control_taken[GPU_MAX_CONTROLS];
    struct list spare_pinned;
    _Atomic uint64_t token; /* see struct gpu_ipc_handle; 0 until there is one */
};

/* Pinned host memory. It is our own, so it stays readable after the driver shuts down. */
struct pinned {
    struct list node;
    char *base;
    size_t bytes;
    CUdeviceptr on_device;
};

/* The device of the caller's context; with none, device 0, as in the CUDA runtime. */
gyre_status device_current(const struct driver *driver, struct device **device,
                           struct error *error);

/* Between these the device's context is current, and our calls cannot spoil another thread's
 * stream capture. */
struct saved_context {
    const struct device *device;
    CUcontext before;
    CUstreamCaptureMode mode;
};

struct saved_context device_enter(const struct device *device);
void device_leave(struct saved_context *saved);

/* The same from here to the end of the block. */
#define ENTER_DEVICE(device)                                                                       \
    __attribute__((cleanup(device_leave), unused)) struct saved_context entered =                  \
        device_enter(device)

/* With the context entered. The memory is zeroed. Returning NULL is harmless. */
struct pinned *device_pin(struct device *device, size_t bytes, struct error *error);
void device_unpin(struct device *device, struct pinned *pinned);

/* With the context entered. A zeroed one, or NULL. */
struct gpu_control *device_take_control(struct device *device, struct error *error);
void device_return_control(struct device *device, const struct gpu_control *control);

/* These copy on the set-up stream, and wait. With host memory that is not pinned they may wait for
 * kernels too. */
gyre_status device_read(const struct device *device, void *to, CUdeviceptr from, size_t bytes,
                        struct error *error);
gyre_status device_write(const struct device *device, CUdeviceptr to, const void *from,
                         size_t bytes, struct error *error);

/* Whether the context has not been reset; after that its handles are not safe even to destroy. */
bool device_lives(const struct device *device);

/* With the context entered: fails if the driver says that this device cannot reach the other.
 * Sets `*by_pcie` if it says that it does so without NVLink. */
gyre_status device_check_peer(const struct device *device, const uint8_t uuid[16], bool *by_pcie,
                              struct error *error);
