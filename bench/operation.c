#include "bench/operation.h"

#include "base/dtype.h"
#include "base/util.h"
#include "bench/data.h"
#include "cli/common/flag.h"

#include <string.h>

static double whole(int ranks)
{
    (void)ranks;
    return 1;
}

static double others_share(int ranks)
{
    return (double)(ranks - 1) / ranks;
}

static double others_share_twice(int ranks)
{
    return 2 * others_share(ranks);
}

static const struct shaping norms = {"1x4096,4x4096,16x4096,64x4096,1x8192,4x8192,16x8192,64x8192",
                                     4096, false};
static const struct shaping experts = {"1x7168,8x7168,32x7168,128x7168", 7168, false};
static const struct shaping caches = {"4096x16K,2048x64K,1024x256K", 64 * KIB, true};

/* clang-format off */
#define ONE(party) {PARTY_##party, false}
#define EACH(party) {PARTY_##party, true}
#define FORM(text, family) .form = (text), .shaping = &(family)
#define BASELINE(text, family) FORM(text, family), .is_baseline = true
#define ROW(kind, ...) [OPERATION_##kind] = {.name = __VA_ARGS__}

const struct operation operations[OPERATION_KINDS] = {
    ROW(ALLREDUCE,     "allreduce",     others_share_twice, ONE(ALL), ONE(ALL), .reduces = true),
    /* MPI's has one buffer, and a copy at the root would burden only the others. */
    ROW(BROADCAST,     "broadcast",     whole,        ONE(ROOT),   ONE(ALL),  .in_place = true),
    ROW(REDUCE,        "reduce",        whole,        ONE(ALL),    ONE(ROOT), .reduces = true),
    ROW(ALLGATHER,     "allgather",     others_share, ONE(ALL),    EACH(ALL)),
    ROW(REDUCESCATTER, "reducescatter", others_share, EACH(ALL),   ONE(ALL),  .reduces = true),
    ROW(ALLTOALL,      "alltoall",      others_share, EACH(ALL),   EACH(ALL)),
    ROW(GATHER,        "gather",        others_share, ONE(ALL),    EACH(ROOT)),
    ROW(SCATTER,       "scatter",       others_share, EACH(ROOT),  ONE(ALL)),
    ROW(BARRIER,       "barrier",       whole,        ONE(NOBODY), ONE(NOBODY)),
    ROW(PINGPONG,      "pingpong",      whole,        ONE(ENDS),   ONE(ENDS), .round_trip = true),
    ROW(SENDRECV,      "sendrecv",      whole,        ONE(ALL),    ONE(ALL)),

    ROW(RMSNORM, "rmsnorm", others_share_twice, ONE(ALL), ONE(ALL), .reduces = true,
        FORM("fused", norms)),
    ROW(UNFUSED, "rmsnorm", others_share_twice, ONE(ALL), ONE(ALL), .reduces = true,
        BASELINE("unfused", norms)),
    ROW(MOE,     "moe", others_share, EACH(ALL), EACH(ALL), FORM("routed", experts)),
    ROW(PADDED,  "moe", others_share, EACH(ALL), EACH(ALL), BASELINE("padded", experts)),
    ROW(PUT,     "kv",  whole,        ONE(ROOT), ONE(LAST), FORM("put", caches)),
    ROW(GET,     "kv",  whole,        ONE(LAST), ONE(ROOT), FORM("get", caches)),
    ROW(SEND,    "kv",  whole,        ONE(ROOT), ONE(LAST), BASELINE("send", caches)),
};
/* clang-format on */

enum operation_kind operation_named(const char *word)
{
    const char *names[OPERATION_KINDS];
    enum operation_kind kinds[OPERATION_KINDS];
    size_t count = 0;
    for (enum operation_kind kind = 0; kind < OPERATION_KINDS; kind++) {
        if (count && strcmp(operations[kind].name, names[count - 1]) == 0)
            continue;
        names[count] = operations[kind].name;
        kinds[count++] = kind;
    }
    return kinds[flag_choice("OP", word, names, count)];
}

bool operation_is_transfer(const struct operation *operation)
{
    return operation->shaping == &caches;
}

size_t operation_most_blocks(const struct operation *operation, int ranks)
{
    return operation->in.per_rank || operation->out.per_rank ? (size_t)ranks : 1;
}

static bool belongs_to(const struct call *call, enum party party)
{
    if (party == PARTY_ENDS)
        return call->rank == ROOT || call_partner(call) == ROOT;
    if (party == PARTY_LAST)
        return call_partner(call) == ROOT;
    return party == PARTY_ALL || (party == PARTY_ROOT && call->rank == ROOT);
}

static size_t blocks_of(const struct call *call, struct side side)
{
    if (!belongs_to(call, side.holders))
        return 0;
    return side.per_rank ? (size_t)call->ranks : 1;
}

size_t call_input_blocks(const struct call *call)
{
    return blocks_of(call, operations[call->kind].in);
}

size_t call_output_blocks(const struct call *call)
{
    return blocks_of(call, operations[call->kind].out);
}

static bool is_between_ends(const struct operation *operation)
{
    return operation->in.holders == PARTY_ENDS || operation_is_transfer(operation);
}

bool call_is_idle(const struct call *call)
{
    return is_between_ends(&operations[call->kind]) && !belongs_to(call, PARTY_ENDS);
}

int call_partner(const struct call *call)
{
    return call->ranks - 1 - call->rank;
}

int call_next(const struct call *call)
{
    return (call->rank + 1) % call->ranks;
}

int call_previous(const struct call *call)
{
    return (call->rank + call->ranks - 1) % call->ranks;
}

size_t call_block_bytes(const struct call *call)
{
    return call->count * dtype_bytes(call->dtype);
}

void *call_block_at(const struct call *call, void *buffer, size_t index)
{
    return (char *)buffer + index * call_block_bytes(call);
}

/* Each block of an input has its own data, so that one that goes astray is noticed. */
static uint64_t seed_of_block(uint64_t seed, size_t index)
{
    return data_next_seed(seed + index);
}

/* Block `index` of the input of the rank `giver`. */
static void make_block(const struct call *call, uint64_t seed, int giver, size_t index, void *block)
{
    struct call theirs = *call;
    theirs.rank = giver;
    if (operations[call->kind].reduces)
        data_make_input(&theirs, seed_of_block(seed, index), block);
    else
        data_make_bits(&theirs, seed_of_block(seed, index), block);
}

void call_make_input(const struct call *call, uint64_t seed, void *input)
{
    for (size_t i = 0; i < call_input_blocks(call); i++)
        make_block(call, seed, call->rank, i, call_block_at(call, input, i));
}

static int giver_of_output(const struct call *call, size_t index)
{
    const struct operation *operation = &operations[call->kind];
    if (operation->out.per_rank)
        return (int)index;
    if (call->kind == OPERATION_SENDRECV)
        return call_previous(call);
    return is_between_ends(operation) ? call_partner(call) : ROOT;
}

void call_make_expected(const struct call *call, uint64_t seed, void *expected)
{
    const struct operation *operation = &operations[call->kind];
    size_t ours = operation->in.per_rank ? (size_t)call->rank : 0;
    for (size_t i = 0; i < call_output_blocks(call); i++) {
        void *block = call_block_at(call, expected, i);
        if (operation->reduces)
            data_make_reduced(call, seed_of_block(seed, ours), block);
        else
            make_block(call, seed, giver_of_output(call, i), ours, block);
    }
}
