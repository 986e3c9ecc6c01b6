#include "base/op_table.h"

#define ROW(id, number, trace_name, name, pattern, traits)                                         \
    [number] = {trace_name, name, KIND_##pattern, traits},
const struct op_info op_table[OP_KINDS] = {{"unknown", "an unknown collective", .traits = 0},
                                           OP_TABLE(ROW)};
