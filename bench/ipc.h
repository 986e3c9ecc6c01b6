/* GPU memory that the ranks of a host map from each other, for the floor and the peers. A process
 * is one rank, and all call these together. Any failure ends the process, with a message. */
#pragma once

#include "gyre.h"

enum {
    IPC_MOST_RANKS = 64
};

struct ipc_buffers {
    char *of_rank[IPC_MOST_RANKS];
};

/* `ours` is from device_allocate. Below 2 MiB it shares a block, all of which the others get. */
struct ipc_buffers ipc_map(gyre_comm *control, void *ours);

/* Afterwards each rank may free its own. */
void ipc_unmap(gyre_comm *control, const struct ipc_buffers *buffers);
