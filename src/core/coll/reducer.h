/* Gathers the inputs of one reduction, and runs it as a call's descriptor says. One thread at a
 * time. */
#pragma once

#include "base/op_desc.h"

struct reducer {
    int ranks;
    size_t count;
    uint64_t *scales;
    const void *inputs[];
};

/* With room for an input from each of `ranks`; the caller frees it. NULL if memory is short. */
struct reducer *reducer_create(int ranks);

/* `scale` counts only for the elements of a scaled sum. */
static inline void reducer_add(struct reducer *reducer, const void *input, uint64_t scale)
{
    reducer->scales[reducer->count] = scale;
    reducer->inputs[reducer->count++] = input;
}

void reducer_run(struct reducer *reducer, const struct op_desc *desc, void *out, size_t count,
                 bool from_partials, bool to_partials);
