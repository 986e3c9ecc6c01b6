/* Ways to place ranks on hosts. */
#pragma once

#include "config/config.h"
#include "core/plan/layout.h"

enum spread {
    ONE_HOST,
    ALL_APART,
    EVEN, /* where the size allows */
    INTERLEAVED,
    ONE_APART,
    AT_RANDOM,
    SPREADS
};

struct site {
    uint64_t host_ids[MAX_RANKS];
    struct layout layout; /* the caller frees it */
};

void site_init(struct site *site, int size, enum spread spread);
