/* The few calls to the CUDA driver that an application of gyre.h makes for itself. None of these
 * needs the GIL or sets an exception. */
#pragma once

#include <stdbool.h>

enum {
    CURRENT_DEVICE = -1
};

/* Whether anything in the process has loaded the driver. */
bool device_driver_is_loaded(void);

/* Makes `*device` current until device_leave. For CURRENT_DEVICE it sets `*device` to this
 * thread's, and first gives a thread that has none the device of `local_rank`, for good. Returns
 * NULL, or why it cannot. */
const char *device_enter(int *device, int local_rank);
void device_leave(void);

/* Waits for all work on the device. */
void device_synchronize(int device);

/* Only after a device_enter that succeeded. */
bool device_stream_is_capturing(void *stream);
