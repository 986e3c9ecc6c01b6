#include "site.h"

#include "dice.h"

#include "base/util.h"

#include <stdlib.h>

void site_init(struct site *site, int size, enum spread spread)
{
    struct dice dice = {(uint64_t)size};
    uint64_t ranks = (uint64_t)size, some = 2 + dice_below(&dice, least(ranks / 2, 12));
    uint64_t slots = ranks > 64 ? 8 : 2 + (ranks % 2) + 2 * (ranks % 8 == 0);
    for (uint64_t rank = 0; rank < ranks; rank++) {
        const uint64_t ids[SPREADS] = {[ALL_APART] = ranks - rank,
                                       [EVEN] = rank / slots,
                                       [INTERLEAVED] = rank % some,
                                       [ONE_APART] = rank == ranks / 2,
                                       [AT_RANDOM] = dice_below(&dice, 1 + ranks / 3)};
        site->host_ids[rank] = ids[spread];
    }
    struct error error = {0};
    if (layout_init(&site->layout, site->host_ids, size, &error) != GYRE_OK)
        abort();
}
