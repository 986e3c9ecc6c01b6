/* Puts and gets, for any memory at either end. All ranks of a job call the same parts. */
#pragma once

#include "conformance/twin.h"

struct transfer_site {
    const struct rank *self;
    gyre_comm *comm;
    /* Where the buffers and the regions are; NULL for plain host memory. */
    struct memory *buffers, *regions;
    size_t bytes;
    bool registers_buffers;
    bool without_queue; /* the regions have none, as the peers must reach them by themselves */
};

/* Scattered blocks both ways between all neighbours at once, in each way of completion; and what is
 * refused. */
void rma_check_results(const struct transfer_site *site);

/* No put lands after a deregistration that races with it. Two ranks. */
void rma_check_deregistration(const struct transfer_site *site);

/* One of several transfers that run at once is cancelled, and nothing of it lands afterwards. Two
 * ranks. */
void rma_check_cancellation(const struct transfer_site *site);

/* Three ranks, of which the first two have `comm`. The last stands for a decoder of another job: it
 * joins rank 0 with another key, uses its region, and is killed in mid-transfer. */
void rma_check_late_decoder(const struct transfer_site *site);
