/* Which ranks' GPU regions a rank has mapped. Pure. */
#pragma once

#include "core/plan/layout.h"
#include "gpu/abi/kernel_abi.h"

static inline bool is_in_p2p_domain(const struct gpu_geometry *geometry,
                                    const struct layout *layout, int rank)
{
    if (!geometry->proxied)
        return rank < geometry->size;
    return geometry->is_alone ? rank == geometry->rank
                              : layout->host_of[rank] == layout->host_of[geometry->rank];
}
