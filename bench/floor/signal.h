/* The cheapest way for every rank to hear from every other, on each path. A process is one rank,
 * and all ranks are on one host. Any failure ends the process, with a message. */
#pragma once

#include "bench/driver.h"

enum {
    SIGNAL_MOST_RANKS = 64
};

struct signal {
    const char *path;
    /* All ranks call these together. */
    void (*open)(const struct rank *rank);
    void (*close)(const struct rank *rank);
    /* A barrier: it blocks on the host, and is enqueued on the GPU. */
    void (*exchange)(const struct rank *rank);
    /* Optional: enqueues the traffic that a call must cause on this path. */
    void (*move)(const struct rank *rank, const struct call *call);
};

extern const struct signal shm_signal;
extern const struct signal tcp_signal;
extern const struct signal gpu_signal;
extern const struct signal pinned_signal; /* between GPUs, through pinned host memory */

/* Zeroed host memory that all ranks map, for munmap(). They call this together. */
void *signal_share(const struct rank *rank, size_t bytes);

/* Call it in each turn of a spin. It yields where ranks outnumber cores. */
void signal_relax(void);
