/* The rows that a run measures, in order: from OP and its sizes or shapes, or from --cells. */
#pragma once

#include "bench/options.h"

struct cell {
    enum operation_kind kind;
    enum mode mode;
    struct shape shape; /* of a block */
};

/* Returns an array for free(). A cell that makes no sense ends the process, with a message. */
struct cell *cells_list(const struct options *options, int ranks, size_t *count);
