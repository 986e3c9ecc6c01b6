#include "base/op_desc.h"

#include "base/dtype.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdio.h>

static const char *kind_name(const struct op_desc *desc)
{
    static const char *const setups[] = {[SETUP_SPLIT] = "split",
                                         [SETUP_ALLOC] = "alloc",
                                         [SETUP_SUSPEND] = "suspend",
                                         [SETUP_RESUME] = "resume"};
    if (desc->call & CALL_LENGTH && op_desc_kind(desc) == KIND_BROADCAST)
        return "broadcast_bytes";
    if (desc->call & CALL_SETUP && (size_t)op_desc_op(desc) < COUNT_OF(setups))
        return setups[op_desc_op(desc)];
    if (op_desc_is_moe(desc))
        return (int)op_desc_op(desc) == DISPATCH_MOE ? "moe_dispatch" : "moe_combine";
    return op_info(op_desc_kind(desc))->name;
}

struct phrase op_desc_name(const struct op_desc *desc)
{
    bool is_v = desc->call & CALL_VARIED && op_desc_kind(desc) != KIND_DISPATCH;
    bool is_numbered = op_desc_has(desc, OP_COLLECTIVE) || !op_desc_pattern(desc); /* unknown */
    return phrase_of(is_numbered ? "%s%s #%" PRIu64 : "%s%s", kind_name(desc), is_v ? "v" : "",
                     desc->sequence);
}

static void describe_count(const struct op_desc *desc, char *text, size_t room)
{
    uint64_t count = desc->count;
    if (op_desc_is_moe(desc))
        (void)snprintf(text, room, "gyre_moe %u,", op_desc_hidden(desc));
    else if (op_desc_kind(desc) == KIND_DISPATCH)
        (void)snprintf(text, room, "up to %" PRIu32 " rows of %" PRIu64, (uint32_t)count,
                       count >> 32);
    else if (op_desc_hidden(desc) > 0)
        (void)snprintf(text, room, "%" PRIu64 " rows of %u", count / op_desc_hidden(desc),
                       op_desc_hidden(desc));
    else
        (void)snprintf(text, room,
                       desc->call & CALL_VARIED ? "counts with hash %" PRIx64 "," : "%" PRIu64,
                       count);
}

struct phrase op_desc_describe(const struct op_desc *desc)
{
    if (op_desc_kind(desc) == KIND_BARRIER || desc->call & CALL_SETUP)
        return op_desc_name(desc);

    char count[48], how[16] = "", root[20] = "";
    describe_count(desc, count, sizeof count);
    if (op_desc_reduces(desc))
        (void)snprintf(how, sizeof how, ", %s",
                       desc->call & CALL_SCALED ? "scaled sum" : op_name(op_desc_op(desc)));
    if (op_desc_has(desc, OP_ROOTED))
        (void)snprintf(root, sizeof root, ", root %d", op_desc_root(desc));
    return phrase_of("%.40s (%.40s %.7s%s%s)", op_desc_name(desc).text, count,
                     dtype_name(op_desc_dtype(desc)), how, root);
}
