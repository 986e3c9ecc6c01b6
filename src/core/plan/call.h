/* One collective's arguments, and where each rank's share of its buffers lies. Pure. */
#pragma once

#include "base/extent.h"
#include "base/op_desc.h"

struct call {
    struct op_desc desc;
    const char *in;
    char *out;
    size_t bytes; /* of the output */
    /* With CALL_VARIED, by rank: its block of `in` and of `out`. NULL where there is one block. */
    const struct extent *in_blocks, *out_blocks;
};

/* What of `from`'s input goes to, or counts towards, `to`; and where that lands in `to`'s output.
 * With CALL_VARIED they hold only on the rank whose buffer it is. */
struct extent call_source(const struct call *call, int from, int to);
struct extent call_target(const struct call *call, int from, int to);

/* The extents of `rank`'s input and output that the call uses, from their first byte to the last.
 */
struct extent call_input(const struct call *call, int rank, int size);
struct extent call_output(const struct call *call, int rank, int size);
