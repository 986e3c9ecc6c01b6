/* A gyre_moe: a workspace, and how it is laid out. The workspace's region owns it. */
#pragma once

#include "core/op/region.h"
#include "gpu/abi/moe_abi.h"

struct gyre_moe {
    /* Fixed by creation. */
    gyre_comm *comm; /* the handle, as the communicator may go first */
    gyre_region *workspace;
    gyre_moe_spec spec;
    struct moe_layout layout;

    /* On the host. A call takes it, and with it the workspace, until it completes. */
    atomic_bool busy;
};

static inline struct moe_header *moe_header_of(const gyre_moe *moe)
{
    return (struct moe_header *)(void *)moe->workspace->base;
}

/* The rows of the dispatch that carries a call's data. */
static inline uint32_t moe_wire_row_bytes(const struct moe_layout *layout, bool combines)
{
    return combines ? layout->result_bytes : GPU_LINE;
}

static inline uint32_t moe_wire_capacity(const struct moe_layout *layout, bool combines)
{
    return (uint32_t)(combines ? least(layout->capacity, (size_t)layout->max_tokens * layout->top_k)
                               : layout->batch_bytes / GPU_LINE);
}
