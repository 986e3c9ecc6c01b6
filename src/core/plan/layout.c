#include "core/plan/layout.h"

#include <stdlib.h>

gyre_status layout_init(struct layout *layout, const uint64_t *host_ids, int size,
                        struct error *error)
{
    size_t n = (size_t)size;
    int *numbers = calloc(4 * n + 1, sizeof(int));
    if (!numbers)
        return error_no_memory(error);
    *layout = (struct layout){.size = size,
                              .fewest = size,
                              .host_of = numbers,
                              .local_rank_of = numbers + n,
                              .ranks = numbers + 2 * n,
                              .first = numbers + 3 * n};

    for (int rank = 0; rank < size; rank++) {
        int local_peer = rank - 1;
        while (local_peer >= 0 && host_ids[local_peer] != host_ids[rank])
            local_peer--;
        layout->host_of[rank] = local_peer < 0 ? layout->hosts++ : layout->host_of[local_peer];
        layout->local_rank_of[rank] = layout->first[layout->host_of[rank] + 1]++;
    }
    for (int host = 0; host < layout->hosts; host++) {
        int local_size = layout->first[host + 1];
        layout->fewest = local_size < layout->fewest ? local_size : layout->fewest;
        layout->most = local_size > layout->most ? local_size : layout->most;
        layout->first[host + 1] += layout->first[host];
    }
    for (int rank = 0; rank < size; rank++)
        layout->ranks[layout->first[layout->host_of[rank]] + layout->local_rank_of[rank]] = rank;
    return GYRE_OK;
}

void layout_free(struct layout *layout)
{
    free(layout->host_of);
    *layout = (struct layout){0};
}
