#include "cli/trace/exchange.h"

#include "base/util.h"

/* A message, as its sender and its receiver both see it. */
struct end {
    uint32_t communicator, from, to, tag;
    uint8_t memory;
    bool receives;
    const struct operation *operation;
    uint32_t candidate; /* or NOWHERE */
};

static int compare_groups(const struct party *a, const struct party *b)
{
    ORDER_BY(a->file, b->file);
    ORDER_BY(a->operation->as_traced.group, b->operation->as_traced.group);
    ORDER_BY(a->operation->communicator, b->operation->communicator);
    ORDER_BY(a->operation->as_traced.memory, b->operation->as_traced.memory);
    return 0;
}

static int compare_messages(const void *left, const void *right)
{
    const struct party *a = left, *b = right;
    ORDER_BY(compare_groups(a, b), 0);
    ORDER_BY(a->operation, b->operation);
    return 0;
}

/* A rank may copy its own block itself, except where two ranks that swap messages would then be an
 * all-to-all. */
static bool reaches_all(const struct recording *recording, struct exchange group)
{
    const struct operation *first = group.messages[0].operation;
    uint32_t size = recording->communicators.at[first->communicator].size, missing = 0;
    if (first->as_traced.group == 0 || size < 2 || group.count < 2 * (size - 1))
        return false;
    bool(*seen)[2] = array_zeroed(size, sizeof *seen);
    for (uint32_t i = 0; i < group.count; i++) {
        const struct trace_operation *message = &group.messages[i].operation->as_traced;
        seen[message->peer][message->kind == TRACE_RECEIVE] = true;
    }
    for (uint32_t place = 0; place < size; place++)
        missing += !(seen[place][0] && seen[place][1]) && (place != first->place || size == 2);
    free(seen);
    return missing == 0;
}

static int compare_channels(const struct end *a, const struct end *b)
{
    ORDER_BY(a->communicator, b->communicator);
    ORDER_BY(a->memory, b->memory);
    ORDER_BY(a->from, b->from);
    ORDER_BY(a->to, b->to);
    ORDER_BY(a->tag, b->tag);
    return 0;
}

static int compare_ends(const void *left, const void *right)
{
    const struct end *a = left, *b = right;
    ORDER_BY(compare_channels(a, b), 0);
    ORDER_BY(a->receives, b->receives);
    ORDER_BY(a->operation->as_traced.submitted, b->operation->as_traced.submitted);
    ORDER_BY(a->operation, b->operation);
    return 0;
}

/* The caller frees them. */
static struct end *list_ends(const struct exchanges *exchanges)
{
    struct end *ends = array_zeroed(exchanges->messages.count, sizeof *ends);
    for (uint32_t i = 0; i < exchanges->messages.count; i++) {
        const struct operation *operation = exchanges->messages.at[i].operation;
        const struct trace_operation *traced = &operation->as_traced;
        bool receives = traced->kind == TRACE_RECEIVE;
        ends[i] = (struct end){.communicator = operation->communicator,
                               .from = receives ? (uint32_t)traced->peer : operation->place,
                               .to = receives ? operation->place : (uint32_t)traced->peer,
                               .tag = traced->tag,
                               .memory = traced->memory,
                               .receives = receives,
                               .operation = operation,
                               .candidate = NOWHERE};
    }
    for (uint32_t i = 0; i < exchanges->found.count; i++)
        for (uint32_t j = 0; j < exchanges->found.at[i].count; j++)
            ends[exchanges->found.at[i].messages - exchanges->messages.at + j].candidate = i;
    array_sort(ends, exchanges->messages.count, sizeof *ends, compare_ends);
    return ends;
}

/* Joins the candidates that have a message in common. One more set stands for all that are none. */
static uint32_t *join_candidates(const struct exchanges *exchanges)
{
    uint32_t none = exchanges->found.count, count = exchanges->messages.count;
    uint32_t *sets = sets_create(none + 1);
    struct end *ends = list_ends(exchanges);
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        uint32_t sends = 0;
        for (; end < count && compare_channels(&ends[first], &ends[end]) == 0; end++)
            sends += !ends[end].receives;
        for (uint32_t i = first; i < first + sends && i + sends < end; i++)
            sets_join(sets, (uint32_t)least(ends[i].candidate, none),
                      (uint32_t)least(ends[i + sends].candidate, none));
    }
    free(ends);
    return sets;
}

/* The middle of a star also reaches every rank, but its peers do not. */
static void keep_mutual(struct exchanges *exchanges, const struct recording *recording)
{
    uint32_t count = exchanges->found.count, kept = 0;
    uint32_t *sets = join_candidates(exchanges);
    uint32_t *sizes = array_zeroed(count + (size_t)1, sizeof *sizes);
    for (uint32_t i = 0; i < count; i++)
        sizes[sets_find(sets, i)]++;
    for (uint32_t i = 0; i < count; i++) {
        struct exchange exchange = exchanges->found.at[i];
        uint32_t set = sets_find(sets, i),
                 communicator = exchange.messages->operation->communicator;
        if (set != sets_find(sets, count) &&
            sizes[set] == recording->communicators.at[communicator].present)
            exchanges->found.at[kept++] = exchange;
    }
    exchanges->found.count = kept;
    free(sizes);
    free(sets);
}

struct exchanges exchanges_find(const struct recording *recording)
{
    struct exchanges exchanges = {0};
    for (uint32_t i = 0; i < recording->files.count; i++) {
        const struct rank_file *file = &recording->files.at[i];
        for (uint32_t j = 0; j < file->operations.count; j++) {
            const struct trace_operation *traced = &file->operations.at[j].as_traced;
            if (traced->status == GYRE_OK &&
                (traced->kind == TRACE_SEND || traced->kind == TRACE_RECEIVE))
                ARRAY_ADD(exchanges.messages, (struct party){file, &file->operations.at[j]});
        }
    }
    ARRAY_SORT(exchanges.messages, compare_messages);
    const struct party *messages = exchanges.messages.at;
    for (uint32_t first = 0, end = 0; first < exchanges.messages.count; first = end) {
        while (end < exchanges.messages.count &&
               compare_groups(&messages[first], &messages[end]) == 0)
            end++;
        struct exchange group = {&messages[first], end - first};
        if (reaches_all(recording, group))
            ARRAY_ADD(exchanges.found, group);
    }
    if (exchanges.found.count > 0)
        keep_mutual(&exchanges, recording);
    return exchanges;
}

void exchanges_free(struct exchanges *exchanges)
{
    free(exchanges->messages.at);
    free(exchanges->found.at);
}
