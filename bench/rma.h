/* Gyre's puts and gets, between the first rank and the last. The last keeps the region, and hears
 * of each transfer by its notice, as a decoding server would. The rank's thread owns this. */
#pragma once

#include "bench/driver.h"

struct transfer {
    gyre_comm *comm;
    void *stream;
    gyre_region *region;
    gyre_region_id id;
    gyre_queue *queue; /* with GPU memory */
};

/* All ranks call this together. The ends register their buffers, for a contiguous message too. */
void rma_bench_open(struct transfer *transfer, gyre_comm *comm, void *stream,
                    const struct call *call);

/* Leaves it zeroed, and does nothing to one that is. */
void rma_bench_close(struct transfer *transfer);

/* Either end's part in one transfer. Without `done` it blocks, or enqueues a GPU message. */
gyre_status rma_bench_submit(const struct transfer *transfer, const struct call *call,
                             gyre_callback done, void *user);

/* Drains the queue, if there is one. */
void rma_bench_serve(const struct transfer *transfer);

/* On all ranks, before their barrier. It passes through the progress thread, which serves an open
 * host region, since ThreadSanitizer sees no order that comes about only through other processes.
 */
void rma_bench_publish(const struct transfer *transfer);
