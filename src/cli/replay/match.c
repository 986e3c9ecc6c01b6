#include "cli/replay/match.h"

#include "cli/common/escape.h"
#include "cli/trace/warning.h"
#include "format/trace_format.h"

#include <inttypes.h>

/* ---- Agreement ---- */

static bool sizes_may_differ(unsigned kind)
{
    /* Only the root has the input of the last two. */
    return kind == TRACE_ALLGATHER || kind == TRACE_ALLTOALL || kind == TRACE_BROADCAST ||
           kind == TRACE_SCATTER;
}

static const char *find_difference(const struct demand *first, const struct demand *other)
{
    if (!trace_is_collective(first->kind))
        return NULL;
    if (other->kind != first->kind)
        return "kind";
    if (other->bytes != first->bytes && !sizes_may_differ(first->kind))
        return "size";
    if (other->peer != first->peer)
        return "root";
    return other->reduction != first->reduction ? "reduction" : NULL;
}

static bool is_made_of(const struct workload *workload, const struct demand *demand, size_t width)
{
    for (uint32_t i = 0; i < demand->block_count; i++)
        if (workload->blocks.at[demand->first_block + i] % width)
            return false;
    return demand->bytes % width == 0 &&
           (demand->output_bytes == NO_SIZE || demand->output_bytes % width == 0);
}

static bool is_varied(const struct matching *matching, const struct event *event)
{
    const struct demand *first = matching_party(matching, event, 0);
    bool differ = false, all_have_outputs = true;
    for (uint32_t i = 0; i < event->party_count; i++) {
        const struct demand *party = matching_party(matching, event, i);
        differ |= party->bytes != first->bytes || party->block_count > 0;
        all_have_outputs &= party->output_bytes != NO_SIZE;
    }
    if (matching->workload->is_lone)
        return false;
    if (first->kind == TRACE_ALLGATHER || first->kind == TRACE_ALLTOALL)
        return differ || all_have_outputs;
    return first->kind == TRACE_REDUCESCATTER && all_have_outputs;
}

static gyre_status settle(const struct matching *matching, struct event *event, struct error *error)
{
    const struct workload *workload = matching->workload;
    const struct demand *first = matching_party(matching, event, 0);
    const struct process_group *group = &workload->groups.at[first->group];
    bool fits = true;
    event->varied = is_varied(matching, event);
    for (uint32_t i = 0; i < event->party_count; i++) {
        const struct demand *party = matching_party(matching, event, i);
        const char *difference = find_difference(first, party);
        if (difference)
            return error_set(error, GYRE_ERR_MISMATCH,
                             "%s (%s of %" PRIu64 " bytes) and %s (%s of %" PRIu64
                             " bytes) have the same turn in their group, but differ in %s",
                             workload_name(workload, first).text, trace_kind_name(first->kind),
                             first->bytes, workload_name(workload, party).text,
                             trace_kind_name(party->kind), party->bytes, difference);
        if (event->varied && party->block_count > 0 && party->block_count != group->size)
            return error_set(error, GYRE_ERR_INVALID, "%s has %u blocks for a group of %u",
                             workload_name(workload, party).text, party->block_count, group->size);
        fits &= is_made_of(workload, party, first->width);
    }
    event->dtype = fits ? first->dtype : GYRE_U8;
    event->width = fits ? first->width : 1;
    if (trace_has_root(first->kind) && first->peer >= group->size && !workload->is_lone)
        return error_set(error, GYRE_ERR_INVALID, "%s has the root %u in a group of %u",
                         workload_name(workload, first).text, first->peer, group->size);
    return GYRE_OK;
}

/* ---- Channels ---- */

/* Within a channel, each party's nth demand belongs to the nth event. */
static int compare_channels(const struct demand *a, const struct demand *b)
{
    ORDER_BY(a->group, b->group);
    ORDER_BY(a->memory, b->memory);
    ORDER_BY(trace_is_collective(b->kind), trace_is_collective(a->kind));
    if (trace_is_collective(a->kind))
        return 0;
    ORDER_BY(a->kind == TRACE_SEND ? a->rank : a->peer, b->kind == TRACE_SEND ? b->rank : b->peer);
    ORDER_BY(a->kind == TRACE_SEND ? a->peer : a->rank, b->kind == TRACE_SEND ? b->peer : b->rank);
    ORDER_BY(a->tag, b->tag);
    return 0;
}

static int compare_demands(const void *left, const void *right)
{
    const struct demand *a = left, *b = right;
    ORDER_BY(compare_channels(a, b), 0);
    ORDER_BY(a->kind == TRACE_RECEIVE, b->kind == TRACE_RECEIVE);
    ORDER_BY(a->rank, b->rank);
    ORDER_BY(a->turn, b->turn);
    return 0;
}

static uint32_t party_of(const struct workload *workload, const struct demand *demand)
{
    if (trace_is_collective(demand->kind))
        return workload->groups.at[demand->group].places[demand->rank];
    return demand->kind == TRACE_RECEIVE;
}

static void warn_of_leftover(const struct workload *workload, const struct demand *demand,
                             uint32_t absent_party)
{
    const struct process_group *group = &workload->groups.at[demand->group];
    if (trace_is_collective(demand->kind))
        warning_add("%s is left out: rank %u has no more collectives in group \"%s\"",
                    workload_name(workload, demand).text, group->members[absent_party],
                    escape(group->name, ESCAPE_TERMINAL).text);
    else
        warning_add("%s is left out: rank %u lacks the other end of this message",
                    workload_name(workload, demand).text, demand->peer);
}

static void match_channel(struct matching *matching, uint32_t first, uint32_t end)
{
    const struct workload *workload = matching->workload;
    const struct demand *demands = workload->demands.at;
    uint32_t party_count = 2, shortest = 0;
    if (trace_is_collective(demands[first].kind))
        party_count = workload->is_lone ? 1 : workload->groups.at[demands[first].group].size;
    struct {
        uint32_t first, count;
    } *runs = array_zeroed(party_count, sizeof *runs);
    for (uint32_t i = end; i-- > first;) {
        uint32_t party = party_of(workload, &demands[i]);
        runs[party].first = i;
        runs[party].count++;
    }
    for (uint32_t party = 0; party < party_count; party++)
        shortest = runs[party].count < runs[shortest].count ? party : shortest;

    for (uint32_t nth = 0; nth < runs[shortest].count; nth++) {
        ARRAY_ADD(matching->events, (struct event){.first_party = matching->parties.count,
                                                   .party_count = party_count});
        for (uint32_t party = 0; party < party_count; party++)
            ARRAY_ADD(matching->parties, runs[party].first + nth);
    }
    for (uint32_t party = 0; party < party_count; party++)
        for (uint32_t nth = runs[shortest].count; nth < runs[party].count; nth++)
            warn_of_leftover(workload, &demands[runs[party].first + nth], shortest);
    free(runs);
}

gyre_status matching_make(struct matching *matching, struct workload *workload, struct error *error)
{
    *matching = (struct matching){.workload = workload};
    ARRAY_SORT(workload->demands, compare_demands);
    const struct demand *demands = workload->demands.at;
    for (uint32_t first = 0, end = 0; first < workload->demands.count; first = end) {
        while (end < workload->demands.count &&
               compare_channels(&demands[first], &demands[end]) == 0)
            end++;
        match_channel(matching, first, end);
    }
    for (uint32_t i = 0; i < matching->events.count; i++)
        if (settle(matching, &matching->events.at[i], error) != GYRE_OK)
            return error->status;
    return GYRE_OK;
}
