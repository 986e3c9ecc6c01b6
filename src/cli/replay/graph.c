#include "cli/replay/graph.h"

#include "base/util.h"
#include "cli/trace/warning.h"

#include <inttypes.h>
#include <string.h>

/* ---- From ids to places ---- */

struct entry {
    uint64_t id;
    uint32_t node;
};

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    ORDER_BY(a->id, b->id);
    ORDER_BY(a->node, b->node);
    return 0;
}

static int compare_ids(const void *id, const void *entry)
{
    ORDER_BY(*(const uint64_t *)id, ((const struct entry *)entry)->id);
    return 0;
}

static void resolve_ids(struct graph *graph, const char *path)
{
    uint32_t count = graph->ids.count, kept = 0;
    struct entry *index = array_zeroed(count, sizeof *index);
    for (uint32_t node = 0; node < count; node++)
        index[node] = (struct entry){graph->ids.at[node], node};
    array_sort(index, count, sizeof *index, compare_entries);
    for (uint32_t i = 1; i < count; i++) {
        if (index[i].id != index[i - 1].id)
            continue;
        warning_add("%s: there is more than one node %" PRIu64 "; dependencies mean the first",
                    path, index[i].id);
        index[i] = index[i - 1];
    }

    for (uint32_t i = 0; i < graph->dependencies.count; i++) {
        struct dependency given = graph->dependencies.at[i];
        const struct entry *on = bsearch(&given.on, index, count, sizeof *index, compare_ids);
        if (!on)
            warning_add("%s: node %" PRIu64 " depends on node %" PRIu64 ", which is not there",
                        path, graph->ids.at[given.node], given.on);
        else
            graph->dependencies.at[kept++] = (struct dependency){on->node, given.node};
    }
    graph->dependencies.count = kept;
    free(index);
}

static void list_dependents(struct graph *graph)
{
    uint32_t *first = graph->first_dependent;
    memset(first, 0, (graph->ids.count + (size_t)1) * sizeof *first);
    for (uint32_t i = 0; i < graph->dependencies.count; i++)
        first[graph->dependencies.at[i].on]++;
    for (uint32_t node = 0; node < graph->ids.count; node++)
        first[node + 1] += first[node];
    for (uint32_t i = graph->dependencies.count; i-- > 0;)
        graph->dependents[--first[graph->dependencies.at[i].on]] = graph->dependencies.at[i].node;
}

/* ---- Cycles ---- */

/* Tarjan's search for strongly connected components, with its call stack in the marks. */
struct mark {
    uint32_t number; /* in the order of discovery, from 1 */
    uint32_t lowest;
    uint32_t next; /* in `dependents` */
    uint32_t caller;
    uint32_t component; /* the number of its first node, or 0 while it is open */
};

struct search {
    const struct graph *graph;
    struct mark *marks;
    ARRAY(uint32_t) open;
    uint32_t discovered;
};

static uint32_t enter(struct search *search, uint32_t node, uint32_t caller)
{
    uint32_t number = ++search->discovered;
    search->marks[node] =
        (struct mark){number, number, search->graph->first_dependent[node], caller, 0};
    ARRAY_ADD(search->open, node);
    return node;
}

static uint32_t leave(struct search *search, uint32_t node)
{
    struct mark *marks = search->marks, *mark = &marks[node];
    while (mark->lowest == mark->number && !mark->component)
        marks[search->open.at[--search->open.count]].component = mark->number;
    if (mark->caller != NOWHERE && mark->lowest < marks[mark->caller].lowest)
        marks[mark->caller].lowest = mark->lowest;
    return mark->caller;
}

static void search_from(struct search *search, uint32_t start)
{
    const struct graph *graph = search->graph;
    for (uint32_t node = enter(search, start, NOWHERE); node != NOWHERE;) {
        struct mark *mark = &search->marks[node];
        if (mark->next == graph->first_dependent[node + 1]) {
            node = leave(search, node);
            continue;
        }
        uint32_t other = graph->dependents[mark->next++];
        if (!search->marks[other].number)
            node = enter(search, other, node);
        else if (!search->marks[other].component)
            mark->lowest = (uint32_t)least(mark->lowest, search->marks[other].number);
    }
}

/* Every cycle has a node that depends on itself or on one later in the file, and that is the false
 * dependency. One on a later node is true where it closes no cycle. */
static void break_cycles(struct graph *graph, const char *path)
{
    struct search search = {graph, array_zeroed(graph->ids.count, sizeof(struct mark)), {0}, 0};
    for (uint32_t node = 0; node < graph->ids.count; node++)
        if (!search.marks[node].number)
            search_from(&search, node);

    uint32_t kept = 0;
    for (uint32_t i = 0; i < graph->dependencies.count; i++) {
        struct dependency given = graph->dependencies.at[i];
        if (given.on >= given.node &&
            search.marks[given.on].component == search.marks[given.node].component)
            warning_add("%s: the dependency of node %" PRIu64 " on node %" PRIu64
                        " closes a cycle, and is dropped",
                        path, graph->ids.at[given.node], graph->ids.at[given.on]);
        else
            graph->dependencies.at[kept++] = given;
    }
    graph->dependencies.count = kept;
    free(search.marks);
    free(search.open.at);
}

/* ---- The graph ---- */

void graph_link(struct graph *graph, const char *path)
{
    resolve_ids(graph, path);
    graph->first_dependent = array_zeroed(graph->ids.count + (size_t)1, sizeof(uint32_t));
    graph->dependents = array_zeroed(graph->dependencies.count, sizeof(uint32_t));
    list_dependents(graph);
    break_cycles(graph, path);
    list_dependents(graph);

    graph->waits = array_zeroed(graph->ids.count, sizeof(uint32_t));
    for (uint32_t i = 0; i < graph->dependencies.count; i++)
        graph->waits[graph->dependencies.at[i].node]++;
    free(graph->dependencies.at);
    memset(&graph->dependencies, 0, sizeof graph->dependencies);
}

uint32_t *graph_turns(const struct graph *graph)
{
    uint32_t count = graph->ids.count, taken = 0, queued = 0;
    uint32_t *turns = array_zeroed(count, sizeof *turns);
    uint32_t *queue = array_zeroed(count, sizeof *queue);
    uint32_t *met = array_zeroed(count, sizeof *met);
    for (uint32_t reached = 0; reached < count; reached++) {
        if (met[reached] == graph->waits[reached])
            queue[queued++] = reached;
        /* Nodes that the scan had to pass over follow as soon as they can. */
        for (; taken < queued; taken++) {
            uint32_t node = queue[taken];
            turns[node] = taken;
            for (uint32_t i = graph->first_dependent[node]; i < graph->first_dependent[node + 1];
                 i++) {
                uint32_t other = graph->dependents[i];
                if (++met[other] == graph->waits[other] && other < reached)
                    queue[queued++] = other;
            }
        }
    }
    free(queue);
    free(met);
    return turns;
}

void graph_free(struct graph *graph)
{
    free(graph->ids.at);
    free(graph->dependencies.at);
    free(graph->first_dependent);
    free(graph->dependents);
    free(graph->waits);
}
