#include "base/moe_fault.h"

struct phrase moe_fault_describe(struct moe_fault fault)
{
    const long long value = fault.value, limit = fault.limit;
    switch (fault.kind) {
    case MOE_FAULT_COUNT:
        return phrase_of("the token count is %lld, not 0 to %lld", value, limit);
    case MOE_FAULT_ID:
        return phrase_of("an expert id is %lld, not -1 to %lld", value, limit - 1);
    case MOE_FAULT_SLOT:
        return phrase_of("an expert is placed in slot %lld, not -1 to %lld", value, limit - 1);
    case MOE_FAULT_RANK:
        return phrase_of("the rank map has %lld, not -1 to %lld", value, limit - 1);
    case MOE_FAULT_ROWS:
        return phrase_of("the experts need %lld rows, but the capacity is %lld", value, limit);
    case MOE_FAULT_EXPERT_ROWS:
        return phrase_of("an expert needs %lld rows, but its share of the capacity is %lld", value,
                         limit);
    case MOE_FAULT_TOKENS:
        return phrase_of("the combine has %lld tokens, but its dispatch had %lld", value, limit);
    default:
        return phrase_of("the call is out of order: each send needs its receive, and each combine "
                         "a dispatch");
    }
}
