#include "base/op_desc.h"

#include "base/dtype.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdio.h>

static const char *kind_name(const struct op_desc *desc)
{
    static const char *const names[] = {
        "an unknown collective",        [KIND_ALLREDUCE] = "allreduce",
        [KIND_REDUCE] = "reduce",       [KIND_REDUCESCATTER] = "reducescatter",
        [KIND_BROADCAST] = "broadcast", [KIND_ALLGATHER] = "allgather",
        [KIND_GATHER] = "gather",       [KIND_SCATTER] = "scatter",
        [KIND_ALLTOALL] = "alltoall",   [KIND_BARRIER] = "barrier",
        [KIND_SEND] = "a send",         [KIND_RECEIVE] = "a receive",
        [KIND_PUT] = "a put",           [KIND_GET] = "a get"};
    static const char *const setups[] = {[SETUP_SPLIT] = "split",
                                         [SETUP_ALLOC] = "alloc",
                                         [SETUP_SUSPEND] = "suspend",
                                         [SETUP_RESUME] = "resume"};
    if (desc->call & (CALL_RMSNORM | CALL_DISPATCH))
        return desc->call & CALL_RMSNORM ? "allreduce_rmsnorm" : "dispatch";
    if (desc->call & CALL_LENGTH)
        return "broadcast_bytes";
    if (desc->call & CALL_SETUP && (size_t)op_desc_op(desc) < COUNT_OF(setups))
        return setups[op_desc_op(desc)];
    enum op_kind kind = op_desc_kind(desc);
    return names[kind < COUNT_OF(names) && names[kind] ? kind : 0];
}

struct phrase op_desc_name(const struct op_desc *desc)
{
    struct phrase phrase;
    (void)snprintf(phrase.text, sizeof phrase.text,
                   op_desc_kind(desc) >= KIND_SEND ? "%s%s" : "%s%s #%" PRIu64, kind_name(desc),
                   (desc->call & (CALL_VARIED | CALL_DISPATCH)) == CALL_VARIED ? "v" : "",
                   desc->sequence);
    return phrase;
}

static void describe_count(const struct op_desc *desc, char *text, size_t room)
{
    uint64_t count = desc->count;
    if (desc->call & CALL_DISPATCH)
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
    enum op_kind kind = op_desc_kind(desc);
    if (kind == KIND_BARRIER || desc->call & CALL_SETUP)
        return op_desc_name(desc);

    char count[48], how[16] = "", root[20] = "";
    describe_count(desc, count, sizeof count);
    if (op_desc_reduces(desc))
        (void)snprintf(how, sizeof how, ", %s",
                       desc->call & CALL_SCALED ? "scaled sum" : op_name(op_desc_op(desc)));
    if (kind == KIND_REDUCE || kind == KIND_BROADCAST || kind == KIND_GATHER ||
        kind == KIND_SCATTER)
        (void)snprintf(root, sizeof root, ", root %d", op_desc_root(desc));
    struct phrase phrase;
    (void)snprintf(phrase.text, sizeof phrase.text, "%.40s (%.40s %.7s%s%s)",
                   op_desc_name(desc).text, count, dtype_name(op_desc_dtype(desc)), how, root);
    return phrase;
}
