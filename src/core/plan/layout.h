/* Which ranks share a host. Hosts are numbered by their lowest rank, and a host's ranks keep their
 * order: together that fixes the order of addition. Pure data. */
#pragma once

#include "base/error.h"

struct layout {
    int size, hosts;
    int fewest, most;   /* ranks on a host */
    int *host_of;       /* by rank */
    int *local_rank_of; /* by rank: its place among its host's ranks */
    int *first;         /* by host, and one more: where its ranks start in `ranks` */
    int *ranks;
};

/* Ranks with equal `host_ids` share a host. */
gyre_status layout_init(struct layout *layout, const uint64_t *host_ids, int size,
                        struct error *error);
void layout_free(struct layout *layout);

static inline int layout_local_size(const struct layout *layout, int host)
{
    return layout->first[host + 1] - layout->first[host];
}

static inline int layout_rank(const struct layout *layout, int host, int local_rank)
{
    return layout->ranks[layout->first[host] + local_rank];
}

/* The rank on `host` that deals with `owner` for its host: the owner itself if it is there. */
static inline int layout_leader(const struct layout *layout, int host, int owner)
{
    int position = layout->first[layout->host_of[owner]] + layout->local_rank_of[owner];
    return host == layout->host_of[owner]
               ? owner
               : layout_rank(layout, host, position % layout_local_size(layout, host));
}
