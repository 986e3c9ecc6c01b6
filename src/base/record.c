#include "base/record.h"

#include "base/dtype.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdio.h>

static const char *kind_name(const struct record *record)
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
    if (record->call & (CALL_NORMED | CALL_ROUTED))
        return record->call & CALL_NORMED ? "allreduce_rmsnorm" : "dispatch";
    if (record->call & CALL_LENGTH)
        return "broadcast_bytes";
    if (record->call & CALL_SETUP && (size_t)record_op(record) < COUNT_OF(setups))
        return setups[record_op(record)];
    enum record_kind kind = record_kind(record);
    return names[kind < COUNT_OF(names) && names[kind] ? kind : 0];
}

struct phrase record_name(const struct record *record)
{
    struct phrase phrase;
    (void)snprintf(phrase.text, sizeof phrase.text,
                   record_kind(record) >= KIND_SEND ? "%s%s" : "%s%s #%" PRIu64, kind_name(record),
                   (record->call & (CALL_VARIED | CALL_ROUTED)) == CALL_VARIED ? "v" : "",
                   record->sequence);
    return phrase;
}

static void describe_count(const struct record *record, char *text, size_t room)
{
    uint64_t count = record->count;
    if (record->call & CALL_ROUTED)
        (void)snprintf(text, room, "up to %" PRIu32 " rows of %" PRIu64, (uint32_t)count,
                       count >> 32);
    else if (record_hidden(record) > 0)
        (void)snprintf(text, room, "%" PRIu64 " rows of %u", count / record_hidden(record),
                       record_hidden(record));
    else
        (void)snprintf(text, room,
                       record->call & CALL_VARIED ? "counts with hash %" PRIx64 "," : "%" PRIu64,
                       count);
}

struct phrase record_describe(const struct record *record)
{
    enum record_kind kind = record_kind(record);
    if (kind == KIND_BARRIER || record->call & CALL_SETUP)
        return record_name(record);

    char count[48], how[16] = "", root[20] = "";
    describe_count(record, count, sizeof count);
    if (record_reduces(record))
        (void)snprintf(how, sizeof how, ", %s",
                       record->call & CALL_SCALED ? "scaled sum" : op_name(record_op(record)));
    if (kind == KIND_REDUCE || kind == KIND_BROADCAST || kind == KIND_GATHER ||
        kind == KIND_SCATTER)
        (void)snprintf(root, sizeof root, ", root %d", record_root(record));
    struct phrase phrase;
    (void)snprintf(phrase.text, sizeof phrase.text, "%.40s (%.40s %.7s%s%s)",
                   record_name(record).text, count, dtype_name(record_dtype(record)), how, root);
    return phrase;
}
