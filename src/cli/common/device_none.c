/* device.h for a build without CUDA. The survey finds no GPU, so the rest is never reached. */
#include "cli/common/device.h"

#include <glob.h>
#include <stdbool.h>
#include <stdlib.h>

struct device_survey device_survey(void)
{
    /* The driver makes a node for each GPU; under WSL they share the second. */
    glob_t nodes;
    bool has_gpu = glob("/dev/{nvidia[0-9]*,dxg}", GLOB_BRACE, NULL, &nodes) == 0;
    globfree(&nodes);
    if (!has_gpu)
        return (struct device_survey){.why_not = "there is no GPU on this machine"};
    return (struct device_survey){.why_not = "this build lacks CUDA; rebuild with nvcc installed"};
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
/* clang-format off */
void *device_open(int ordinal) { abort(); }
void device_close(int ordinal, void *stream) { abort(); }
int device_count_processors(void) { abort(); }
void *device_allocate(size_t bytes) { abort(); }
void device_free(void *buffer) { abort(); }
void device_write(void *stream, void *to_device, const void *from, size_t bytes) { abort(); }
void device_read(void *stream, void *to, const void *from_device, size_t bytes) { abort(); }
void *device_upload(void *stream, const void *from, size_t bytes) { abort(); }
void device_wait(void *stream) { abort(); }
void device_copy(void *stream, void *to, const void *from, size_t bytes) { abort(); }
void device_set(void *stream, void *to, unsigned char value, size_t bytes) { abort(); }
void device_call_host(void *stream, void (*function)(void *), void *user) { abort(); }
void device_graph_begin(void *stream) { abort(); }
void *device_graph_end(void *stream) { abort(); }
void device_graph_launch(void *stream, void *graph) { abort(); }
void device_graph_free(void *graph) { abort(); }
/* clang-format on */
/* NOLINTEND(misc-unused-parameters) */
