/* The table of times by operation and size, for a summary and for a replay. Main thread. */
#pragma once

#include "base/error.h"
#include "cli/common/array.h"

#include <stdbool.h>
#include <stdio.h>

/* One rank's part in one operation. */
struct sample {
    const char *communicator; /* its name, which must outlive the table */
    uint64_t bytes;
    uint64_t nanoseconds;
    uint32_t ranks;
    uint8_t kind; /* a trace_kind */
    uint8_t memory;
    bool varied;
    bool counts; /* of a collective's samples only one counts as a call */
};

typedef ARRAY(struct sample) sample_list;

/* Prints the rows that took the most time first, and frees the samples. */
void times_print(FILE *out, sample_list *samples, bool json);

/* "allgather", or "allgatherv". */
struct phrase times_name(unsigned kind, bool varied);
