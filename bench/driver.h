/* A library under test, as a small table. The timing and checking code sees nothing else of it, so
 * Gyre and its peers are measured alike. Any failure ends the process, with a message. */
#pragma once

#include "bench/options.h"

/* One rank. One thread owns it. */
struct rank {
    const struct options *options;
    const struct driver *driver;
    int rank;
    int size;                /* 0 until `open` if the launcher knows it */
    void *stream;            /* with GPU memory, whose device is current on the thread */
    struct kernels *kernels; /* the benchmark's own, with GPU memory */
    gyre_comm *comm;         /* from gyre_driver_join */
    void *state;             /* the driver's own */
    /* When the library began to start. An `open` that first sets up something else moves it. */
    uint64_t began;
};

struct driver {
    const char *name;
    bool is_floor; /* it does only the least that any library must, and so has no output to check */

    /* Optional: once a process, around all its ranks. */
    void (*init)(const struct options *options);
    void (*finalize)(void);

    /* Joins the other ranks, and sets rank and size. */
    void (*open)(struct rank *rank);
    void (*close)(struct rank *rank);

    /* The sum or maximum of a number from each rank, for the benchmark's own decisions. */
    uint64_t (*agree)(struct rank *rank, uint64_t value, gyre_op op);

    /* Optional: around all the calls of a row, on all ranks together. */
    void (*prepare)(struct rank *rank, const struct call *call);
    void (*conclude)(struct rank *rank);

    /* Blocks with host memory; enqueues on the stream with GPU memory. A ping-pong's call is the
     * whole round trip, and only its two ends make it. */
    void (*call)(struct rank *rank, const struct call *call);

    /* Optional: begins the call and has another thread run `done`. Without it, callback mode is
     * `call` on the host, and `call` then cuLaunchHostFunc on the GPU. */
    void (*start)(struct rank *rank, const struct call *call, gyre_callback done, void *user);

    /* Optional: whatever the caller's thread must keep doing until a `start` is done. */
    void (*progress)(struct rank *rank);

    /* Optional: the two halves of a `call` that begins the work and then waits for it. */
    void (*begin)(struct rank *rank, const struct call *call);
    void (*finish)(struct rank *rank);

    /* Buffers of the library's own kind, for --buffers alloc. All ranks call these together. */
    void *(*allocate)(struct rank *rank, size_t bytes);
    void (*release)(struct rank *rank, void *buffer);

    /* Optional: names for the report. */
    const char *(*transport)(struct rank *rank);
    const char *(*loop)(void);
};

extern const struct driver gyre_driver;

/* Gives the rank its communicator, on which a peer's driver can run its own set-up and `agree`. */
void gyre_driver_join(struct rank *rank, int use_gpu);
uint64_t gyre_driver_agree(struct rank *rank, uint64_t value, gyre_op op);
