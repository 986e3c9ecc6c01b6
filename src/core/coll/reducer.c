#include "core/coll/reducer.h"

#include "core/reduce/reduce.h"

#include <stdlib.h>

struct reducer *reducer_create(int ranks)
{
    struct reducer *reducer =
        calloc(1, sizeof *reducer + (size_t)ranks * (sizeof(void *) + sizeof(uint64_t)));
    if (reducer) {
        reducer->ranks = ranks;
        reducer->scales = (uint64_t *)(void *)&reducer->inputs[ranks];
    }
    return reducer;
}

void reducer_run(struct reducer *reducer, const struct op_desc *desc, void *out, size_t count,
                 bool from_partials, bool to_partials)
{
    struct reduction how = {op_desc_dtype(desc), op_desc_op(desc), from_partials, to_partials,
                            reducer->ranks};
    if (count > 0 && desc->call & CALL_SCALED && !from_partials)
        reduce_inputs_scaled(&how, out, reducer->inputs, reducer->scales, reducer->count, count);
    else if (count > 0)
        reduce_inputs(&how, out, reducer->inputs, reducer->count, count);
    reducer->count = 0;
}
