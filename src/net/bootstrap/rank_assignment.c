#include "net/bootstrap/rank_assignment.h"

#include <stdio.h>
#include <stdlib.h>

void join_request_write(struct writer *writer, const struct join_request *request)
{
    write_u32(writer, (uint32_t)request->size);
    write_u32(writer, (uint32_t)request->claim);
    write_u32(writer, (uint32_t)request->incumbents);
    member_write(writer, &request->member);
}

void join_request_read(struct reader *reader, struct join_request *request)
{
    int size = request->size = (int)read_u32(reader);
    int claim = request->claim = (int)read_u32(reader);
    int incumbents = request->incumbents = (int)read_u32(reader);
    member_read(reader, &request->member);
    int former = request->member.former;
    bool is_sound = former == NO_PEER ? incumbents == 0 && claim >= NO_PEER && claim < size
                                      : former < incumbents && claim == NO_PEER;
    if (size < 1 || size > MAX_RANKS || incumbents > size || !is_sound)
        reader->broken = true;
}

struct phrase join_request_describe(const struct join_request *request)
{
    const struct member *member = &request->member;
    if (request->claim != NO_PEER || member->former != NO_PEER)
        return member_describe(member, request->incumbents ? member->former : request->claim);
    return phrase_of("a newcomer (%s, pid %u)", member->identity.hostname, member->identity.pid);
}

static const struct join_request *find_incumbent(const struct rank_assignment *ranks, int former)
{
    list_for_each (request, &ranks->requests, struct join_request, node) {
        if (request->member.former == former)
            return request;
    }
    return NULL;
}

static gyre_status check(const struct rank_assignment *ranks, const struct join_request *request,
                         struct error *error)
{
    const struct join_request *first = list_first(&ranks->requests, struct join_request, node);
    const struct identity *who = &request->member.identity;
    int claim = request->claim;
    if (first && request->size != ranks->size)
        return error_blame(error, GYRE_ERR_MISMATCH, claim,
                           "%s says that the size is %d, but %s says %d",
                           join_request_describe(request).text, request->size,
                           join_request_describe(first).text, ranks->size);
    const struct join_request *rival = claim == NO_PEER ? NULL : ranks->slots[claim];
    if (rival)
        return error_blame(error, GYRE_ERR_MISMATCH, claim,
                           "rank %d is claimed twice: by pid %u on %s and by pid %u on %s", claim,
                           rival->member.identity.pid, rival->member.identity.hostname, who->pid,
                           who->hostname);
    if (request->incumbents && ranks->incumbents &&
        (request->incumbents != ranks->incumbents || find_incumbent(ranks, request->member.former)))
        return error_set(error, GYRE_ERR_MISMATCH,
                         "%s grows another communicator than the ranks before it; give each an "
                         "address or a name of its own",
                         join_request_describe(request).text);
    return GYRE_OK;
}

gyre_status rank_assignment_add(struct rank_assignment *ranks, struct join_request *request,
                                struct error *error)
{
    if (!ranks->slots) {
        ranks->slots = (const struct join_request **)calloc((size_t)request->size,
                                                            sizeof(struct join_request *));
        if (!ranks->slots)
            return error_no_memory(error);
        ranks->size = request->size;
    }
    if (check(ranks, request, error) != GYRE_OK)
        return error->status;
    if (request->claim != NO_PEER)
        ranks->slots[request->claim] = request;
    if (request->incumbents)
        ranks->incumbents = request->incumbents;
    list_append(&ranks->requests, &request->node);
    ranks->count++;
    return GYRE_OK;
}

static int count_newcomers(const struct rank_assignment *ranks, struct join_request **latest)
{
    int count = 0;
    list_for_each (request, &ranks->requests, struct join_request, node) {
        if (!request->incumbents) {
            count++;
            *latest = request;
        }
    }
    return count;
}

struct join_request *rank_assignment_take_surplus(struct rank_assignment *ranks)
{
    struct join_request *latest = NULL;
    if (!ranks->incumbents || count_newcomers(ranks, &latest) <= ranks->size - ranks->incumbents ||
        !latest)
        return NULL;
    if (latest->claim != NO_PEER)
        ranks->slots[latest->claim] = NULL;
    list_remove(&latest->node);
    ranks->count--;
    return latest;
}

static void take_lowest_rank(struct rank_assignment *ranks, int *rank,
                             const struct join_request *request)
{
    while (ranks->slots[*rank])
        ++*rank;
    ranks->slots[*rank] = request;
}

void rank_assignment_settle(struct rank_assignment *ranks)
{
    int rank = 0;
    for (int former = 0; former < ranks->incumbents; former++)
        take_lowest_rank(ranks, &rank, find_incumbent(ranks, former));
    list_for_each (request, &ranks->requests, struct join_request, node) {
        if (!request->incumbents && request->claim == NO_PEER)
            take_lowest_rank(ranks, &rank, request);
    }
}

void rank_assignment_explain_absence(const struct rank_assignment *ranks, struct error *error)
{
    static const char advice[] = "check that all ranks run, with one address, name and key";
    struct rank_set unclaimed = {0}, absent = {0};
    for (int rank = 0; rank < ranks->size; rank++) {
        if (!ranks->slots[rank])
            rank_set_add(&unclaimed, rank);
        if (rank < ranks->incumbents && !find_incumbent(ranks, rank))
            rank_set_add(&absent, rank);
    }
    if (rank_set_count(&unclaimed) == ranks->size - ranks->count)
        error_blame(error, GYRE_ERR_TIMEOUT, rank_set_first(&unclaimed), "%s of %d never came; %s",
                    rank_set_describe(&unclaimed).text, ranks->size, advice);
    else if (rank_set_count(&absent) > 0)
        error_blame(error, GYRE_ERR_TIMEOUT, rank_set_first(&absent),
                    "%s of %d never called gyre_comm_grow; %s", rank_set_describe(&absent).text,
                    ranks->incumbents, advice);
    else
        error_set(error, GYRE_ERR_TIMEOUT, "%d of %d ranks never came; %s",
                  ranks->size - ranks->count, ranks->size, advice);
}
