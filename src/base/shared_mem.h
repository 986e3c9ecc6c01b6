/* Shared memory: memory that another process can map, given its descriptor. Host and GPU memory
 * alike travel in this form; src/gpu makes and maps the GPU's. It lives until its last user lets
 * go, so a peer's death never takes it away. Any thread, one at a time. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

struct shared_mem {
    gyre_memory memory;
    int fd;     /* -1 once nobody else needs it */
    void *base; /* NULL until mapped */
    size_t bytes;
    uint64_t serial; /* tells it from the other memory that a communicator passes round */
};

#define SHARED_MEM_NONE ((struct shared_mem){.fd = -1})

/* Zeroed, mapped host memory. It is in no file system, so a small /dev/shm cannot fault it and a
 * killed process leaves nothing behind. */
gyre_status shared_mem_create(struct shared_mem *mem, size_t bytes, struct error *error);

/* Maps imported host memory, which must be of `bytes`. */
gyre_status shared_mem_map(struct shared_mem *mem, size_t bytes, struct error *error);

/* Closes the descriptor, and unmaps host memory. */
void shared_mem_close(struct shared_mem *mem);

/* Reads another process's memory, or returns false, as for process 0. It needs the right to trace
 * that process, and a PID namespace in which it is visible. */
bool process_read(pid_t process, void *to, uint64_t address, size_t bytes);
