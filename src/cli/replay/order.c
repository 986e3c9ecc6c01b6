#include "cli/replay/order.h"

#include "cli/trace/warning.h"
#include "format/trace_format.h"

struct place {
    uint32_t rank, node;
};

struct progress {
    uint32_t event; /* or NOWHERE */
    uint32_t waits;
    bool sends;
    bool finished;
};

struct candidate {
    uint32_t event, turn;
    bool is_message;
};

struct simulation {
    const struct matching *matching;
    struct progress **nodes;          /* by rank and node */
    uint32_t *arrived;                /* by event: how many of its parties wait for nothing else */
    ARRAY(struct place) unblocked;    /* nodes that have just ceased to wait */
    ARRAY(struct candidate) complete; /* events whose parties have all arrived */
    ARRAY(uint32_t) sent;             /* messages whose send has arrived */
};

static void finish(struct simulation *sim, uint32_t rank, uint32_t node)
{
    const struct graph *graph = &sim->matching->workload->files.at[rank].graph;
    struct progress *nodes = sim->nodes[rank];
    if (nodes[node].finished)
        return;
    nodes[node].finished = true;
    for (uint32_t i = graph->first_dependent[node]; i < graph->first_dependent[node + 1]; i++)
        if (--nodes[graph->dependents[i]].waits == 0)
            ARRAY_ADD(sim->unblocked, (struct place){rank, graph->dependents[i]});
}

/* Nodes that do not communicate take no time. */
static void advance(struct simulation *sim)
{
    while (sim->unblocked.count > 0) {
        struct place place = sim->unblocked.at[--sim->unblocked.count];
        const struct progress *node = &sim->nodes[place.rank][place.node];
        if (node->event == NOWHERE) {
            finish(sim, place.rank, place.node);
            continue;
        }
        const struct event *event = &sim->matching->events.at[node->event];
        const struct demand *first = matching_party(sim->matching, event, 0);
        if (++sim->arrived[node->event] == event->party_count)
            ARRAY_ADD(sim->complete,
                      (struct candidate){node->event, first->turn, first->kind == TRACE_SEND});
        else if (node->sends)
            ARRAY_ADD(sim->sent, node->event);
    }
}

/* A program can count on a small send to complete before its receive is posted; a replay cannot,
 * since it may run in other memory. So when nothing else can go on, such sends let their dependents
 * go first. */
static bool overtake_sends(struct simulation *sim)
{
    bool any = false;
    for (; sim->sent.count > 0; sim->sent.count--) {
        const struct event *event = &sim->matching->events.at[sim->sent.at[sim->sent.count - 1]];
        const struct demand *send = matching_party(sim->matching, event, 0);
        const uint32_t *first = sim->matching->workload->files.at[send->rank].graph.first_dependent;
        if (sim->nodes[send->rank][send->node].finished ||
            first[send->node] == first[send->node + 1])
            continue;
        warning_add("%s sends before its receive can be posted, so what depends on it goes first",
                    workload_name(sim->matching->workload, send).text);
        finish(sim, send->rank, send->node);
        any = true;
    }
    return any;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    ORDER_BY(a->is_message, b->is_message);
    ORDER_BY(a->turn, b->turn);
    ORDER_BY(a->event, b->event);
    return 0;
}

/* Returns how many slots it has filled. */
static uint32_t simulate(struct simulation *sim, struct slot *slots)
{
    uint32_t filled = 0;
    for (uint32_t round = 0;; round++) {
        advance(sim);
        if (sim->complete.count == 0 && !overtake_sends(sim))
            return filled;
        ARRAY_SORT(sim->complete, compare_candidates);
        for (uint32_t i = 0; i < sim->complete.count; i++) {
            const struct event *event = &sim->matching->events.at[sim->complete.at[i].event];
            slots[filled++] = (struct slot){sim->complete.at[i].event, round};
            for (uint32_t j = 0; j < event->party_count; j++) {
                const struct demand *party = matching_party(sim->matching, event, j);
                finish(sim, party->rank, party->node);
            }
        }
        sim->complete.count = 0;
    }
}

static void set_up(struct simulation *sim)
{
    const struct matching *matching = sim->matching;
    const struct workload *workload = matching->workload;
    sim->arrived = array_zeroed(matching->events.count, sizeof *sim->arrived);
    sim->nodes = array_zeroed(workload->files.count, sizeof(void *));
    for (uint32_t rank = 0; rank < workload->files.count; rank++) {
        const struct graph *graph = &workload->files.at[rank].graph;
        sim->nodes[rank] = array_zeroed(graph->ids.count, sizeof(struct progress));
        for (uint32_t node = 0; node < graph->ids.count; node++) {
            sim->nodes[rank][node] = (struct progress){.event = NOWHERE, graph->waits[node]};
            if (graph->waits[node] == 0)
                ARRAY_ADD(sim->unblocked, (struct place){rank, node});
        }
    }
    for (uint32_t i = 0; i < matching->events.count; i++) {
        for (uint32_t j = 0; j < matching->events.at[i].party_count; j++) {
            const struct demand *party = matching_party(matching, &matching->events.at[i], j);
            sim->nodes[party->rank][party->node].event = i;
            sim->nodes[party->rank][party->node].sends = party->kind == TRACE_SEND;
        }
    }
}

static gyre_status explain_deadlock(const struct simulation *sim, struct error *error)
{
    const struct matching *matching = sim->matching;
    uint32_t stuck = 0;
    while (sim->arrived[stuck] == 0 ||
           sim->arrived[stuck] == matching->events.at[stuck].party_count)
        stuck++;
    struct node_name names[2] = {0}; /* of a party that has not arrived, and of one that has */
    for (uint32_t i = 0; i < matching->events.at[stuck].party_count; i++) {
        const struct demand *party = matching_party(matching, &matching->events.at[stuck], i);
        names[sim->nodes[party->rank][party->node].waits == 0] =
            workload_name(matching->workload, party);
    }
    return error_set(error, GYRE_ERR_MISMATCH,
                     "the trace would deadlock: %s waits for %s, whose dependencies wait in turn",
                     names[1].text, names[0].text);
}

gyre_status order_events(const struct matching *matching, struct slot *slots, struct error *error)
{
    struct simulation sim = {.matching = matching};
    set_up(&sim);
    gyre_status status =
        simulate(&sim, slots) == matching->events.count ? GYRE_OK : explain_deadlock(&sim, error);
    for (uint32_t rank = 0; rank < matching->workload->files.count; rank++)
        free(sim.nodes[rank]);
    free(sim.nodes);
    free(sim.arrived);
    free(sim.unblocked.at);
    free(sim.complete.at);
    free(sim.sent.at);
    return status;
}
