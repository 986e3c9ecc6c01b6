#include "cli/trace/nodes.h"

#include "base/util.h"
#include "cli/trace/warning.h"

#include <string.h>

/* ---- Which operations become nodes ---- */

static const char *find_obstacle(const struct recording *recording,
                                 const struct operation *operation)
{
    const struct trace_operation *traced = &operation->as_traced;
    if (traced->status != GYRE_OK)
        return "it did not succeed";
    /* A reader, which matches by order, would pair all later ones wrongly. */
    if (operation->is_in_gap)
        return "another rank did not record it";
    if (traced->kind == TRACE_PUT || traced->kind == TRACE_GET)
        return "Chakra has no one-sided operations";
    if (!trace_is_collective(traced->kind) &&
        recording->communicators.at[operation->communicator].ranks[traced->peer] == NOWHERE)
        return "no file says who its peer is";
    return NULL;
}

static struct node node_of(const struct operation *operation)
{
    const struct trace_operation *traced = &operation->as_traced;
    /* A stream holds an operation back long after its submission. */
    return (struct node){operation, NULL,
                         traced->memory == GYRE_GPU ? traced->started : traced->submitted,
                         traced->started, traced->ended};
}

static void add_exchange(struct nodes *nodes, const struct exchange *exchange, bool *is_taken)
{
    struct node whole = node_of(exchange->messages[0].operation);
    whole.exchange = exchange;
    for (const struct party *message = exchange->messages;
         message < exchange->messages + exchange->count; message++) {
        struct node part = node_of(message->operation);
        whole.began = least(whole.began, part.began);
        whole.started = least(whole.started, part.started);
        whole.ended = greatest(whole.ended, part.ended);
        is_taken[message->operation - message->file->operations.at] = true;
    }
    ARRAY_ADD(nodes->list, whole);
}

static void collect(struct nodes *nodes, const struct recording *recording,
                    const struct rank_file *file, const struct exchanges *exchanges)
{
    bool *is_taken = array_zeroed(file->operations.count, sizeof *is_taken);
    for (uint32_t i = 0; i < exchanges->found.count; i++)
        if (exchanges->found.at[i].messages->file == file)
            add_exchange(nodes, &exchanges->found.at[i], is_taken);
    for (uint32_t i = 0; i < file->operations.count; i++) {
        const struct operation *operation = &file->operations.at[i];
        /* What a split does is in the file of groups. */
        if (is_taken[i] || operation->as_traced.flags & TRACE_INTERNAL)
            continue;
        const char *obstacle = find_obstacle(recording, operation);
        if (obstacle)
            warning_add_about(obstacle, "%s: operation %u (%s) is left out: %s", file->path, i + 1,
                              trace_kind_name(operation->as_traced.kind), obstacle);
        else
            ARRAY_ADD(nodes->list, node_of(operation));
    }
    free(is_taken);
}

/* ---- Their order ---- */

static int compare_beginnings(const void *left, const void *right)
{
    const struct node *a = left, *b = right;
    ORDER_BY(a->began, b->began);
    ORDER_BY(a->operation->as_traced.submitted, b->operation->as_traced.submitted);
    ORDER_BY(a->operation, b->operation);
    return 0;
}

static int compare_groups(const void *left, const void *right)
{
    const struct node *a = left, *b = right;
    ORDER_BY(a->operation->as_traced.group, b->operation->as_traced.group);
    ORDER_BY(a->operation->as_traced.memory, b->operation->as_traced.memory);
    return compare_beginnings(a, b);
}

/* A group's first send may end before its last is submitted, but neither waits for the other. */
static void begin_groups_at_once(struct nodes *nodes)
{
    ARRAY_SORT(nodes->list, compare_groups);
    for (uint32_t i = 1; i < nodes->list.count; i++) {
        const struct trace_operation *own = &nodes->list.at[i].operation->as_traced;
        const struct trace_operation *before = &nodes->list.at[i - 1].operation->as_traced;
        if (own->group != 0 && own->group == before->group && own->memory == before->memory)
            nodes->list.at[i].began = nodes->list.at[i - 1].began;
    }
}

/* A communicator orders its collectives in two queues, one for each kind of memory. */
static uint64_t queue_of(const struct node *node)
{
    const struct operation *operation = node->operation;
    if (!trace_is_collective(operation->as_traced.kind))
        return UINT64_MAX;
    return 2 * (uint64_t)operation->communicator + operation->as_traced.memory;
}

static int compare_sequences(const void *left, const void *right)
{
    const struct node *a = left, *b = right;
    ORDER_BY(queue_of(a), queue_of(b));
    ORDER_BY(a->operation->as_traced.sequence, b->operation->as_traced.sequence);
    return compare_beginnings(a, b);
}

/* A reader matches collectives by their order, and threads that race to submit may have read the
 * clock in another. */
static void keep_sequences(struct nodes *nodes)
{
    ARRAY_SORT(nodes->list, compare_sequences);
    for (uint32_t i = 1; i < nodes->list.count; i++) {
        struct node *node = &nodes->list.at[i];
        if (queue_of(node) == UINT64_MAX || queue_of(node) != queue_of(node - 1) ||
            compare_beginnings(node - 1, node) < 0)
            continue;
        node->began = node[-1].began + 1;
        node->ended = greatest(node->ended, node->began);
    }
}

static int compare_endings(const void *left, const void *right)
{
    const struct ending *a = left, *b = right;
    ORDER_BY(a->ended, b->ended);
    ORDER_BY(a->node, b->node);
    return 0;
}

struct nodes nodes_make(const struct recording *recording, const struct rank_file *file,
                        const struct exchanges *exchanges)
{
    struct nodes nodes = {0};
    collect(&nodes, recording, file, exchanges);
    begin_groups_at_once(&nodes);
    keep_sequences(&nodes);
    ARRAY_SORT(nodes.list, compare_beginnings);

    size_t queues = 2 * (size_t)recording->communicators.count;
    uint32_t *latest = memset(array_zeroed(queues, sizeof *latest), 0xff, queues * sizeof *latest);
    nodes.earlier = array_zeroed(nodes.list.count, sizeof *nodes.earlier);
    nodes.endings = array_zeroed(nodes.list.count, sizeof *nodes.endings);
    for (uint32_t i = 0; i < nodes.list.count; i++) {
        uint64_t queue = queue_of(&nodes.list.at[i]);
        nodes.endings[i] = (struct ending){nodes.list.at[i].ended, i};
        nodes.earlier[i] = queue < queues ? latest[queue] : NOWHERE;
        if (queue < queues)
            latest[queue] = i;
    }
    array_sort(nodes.endings, nodes.list.count, sizeof *nodes.endings, compare_endings);
    free(latest);
    return nodes;
}

size_t nodes_dependencies(struct nodes *nodes, uint32_t node,
                          uint64_t dependencies[static NODE_DEPENDENCIES + 1])
{
    const struct node *list = nodes->list.at;
    /* The node's own ending stops this, if no other does. */
    for (; nodes->endings[nodes->ended].ended < list[node].began; nodes->ended++)
        nodes->latest_began =
            greatest(nodes->latest_began, list[nodes->endings[nodes->ended].node].began);

    size_t count = 0;
    uint32_t earlier = nodes->earlier[node];
    for (uint32_t i = nodes->ended;
         i-- > 0 && nodes->endings[i].ended >= nodes->latest_began && count < NODE_DEPENDENCIES;) {
        dependencies[count++] = nodes->endings[i].node;
        earlier = nodes->endings[i].node == earlier ? NOWHERE : earlier;
    }
    if (earlier != NOWHERE)
        dependencies[count++] = earlier;
    return count;
}

void nodes_free(struct nodes *nodes)
{
    free(nodes->list.at);
    free(nodes->earlier);
    free(nodes->endings);
}
