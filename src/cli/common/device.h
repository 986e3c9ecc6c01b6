/* What the commands and benchmarks ask of a GPU. Any failure ends the process, with a message.
 * A stream belongs to the thread that opened it.
 *
 * Allocating, freeing, copying and making graphs can each wait for the whole device. Use them only
 * while no kernel of this process is waiting for a rank. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* As --memory and all output name it. */
static inline const char *memory_name(bool on_gpu)
{
    return on_gpu ? "gpu" : "host";
}

struct device_survey {
    int count;
    bool mps;          /* processes share a GPU side by side, not in time slices */
    char why_not[256]; /* with a count of 0 */
};

/* Starts CUDA in this process, if it is there. */
struct device_survey device_survey(void);

/* Makes a device's primary context current on this thread, and returns a non-blocking stream. */
void *device_open(int ordinal);
void device_close(int ordinal, void *stream);

/* The multiprocessors of the current device. */
int device_count_processors(void);

void *device_allocate(size_t bytes);
void device_free(void *buffer);

/* These return when the stream is empty. */
void device_write(void *stream, void *to_device, const void *from, size_t bytes);
void device_read(void *stream, void *to, const void *from_device, size_t bytes);
void *device_upload(void *stream, const void *from, size_t bytes); /* to a new allocation */
void device_wait(void *stream);

/* These enqueue a copy within the device, and the setting of bytes. */
void device_copy(void *stream, void *to, const void *from, size_t bytes);
void device_set(void *stream, void *to, unsigned char value, size_t bytes);

/* Enqueues a call of `function` on one of the driver's threads. */
void device_call_host(void *stream, void (*function)(void *), void *user);

/* What this thread enqueues between these two becomes a graph, uploaded and ready to launch. */
void device_graph_begin(void *stream);
void *device_graph_end(void *stream);
void device_graph_launch(void *stream, void *graph);
void device_graph_free(void *graph);
