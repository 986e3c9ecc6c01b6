/* Finds the all-to-alls that were written as NCCL has them: a group on each member of a
 * communicator that sends to and receives from every rank, and only from those groups. Main thread.
 */
#pragma once

#include "cli/trace/recording.h"

/* One rank's group. */
struct exchange {
    const struct party *messages; /* its first is the first in the file */
    uint32_t count;
};

struct exchanges {
    ARRAY(struct party) messages;
    ARRAY(struct exchange) found; /* in the order of the files */
};

struct exchanges exchanges_find(const struct recording *recording);
void exchanges_free(struct exchanges *exchanges);
