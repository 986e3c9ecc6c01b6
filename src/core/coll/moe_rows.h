/* Packing and unpacking a gyre_moe's rows on the host; gpu/abi/moe_abi.h has the workspace. For the
 * thread that has the gyre_moe's call. */
#pragma once

#include "gpu/abi/moe_abi.h"

struct moe_work {
    const struct moe_layout *layout;
    struct moe_header *header;
    int rank;
    struct moe_call call;
    uint32_t sender, done; /* how far the unpacking has come */
};

/* A send half. It leaves the blocks and counts for the dispatch in the header. After a fault it has
 * changed nothing. */
struct moe_fault moe_pack(const struct moe_work *work);

/* The first step of unpacking a dispatch: finds where each expert's rows go. */
struct moe_fault moe_group_rows(const struct moe_work *work);

/* Does a bounded part of the unpacking, and says whether any is left. */
bool moe_unpack_some(struct moe_work *work);
