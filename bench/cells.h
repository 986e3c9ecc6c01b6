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

/* The size of the largest buffer that any rank has for it. */
size_t cell_buffer_bytes(const struct options *options, struct cell cell, int ranks);

/* The largest of those among the cells of that mode, or with MODE_COUNT among all. */
size_t cells_most_bytes(const struct options *options, int ranks, enum mode mode);
