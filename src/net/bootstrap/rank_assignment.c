#include "net/bootstrap/rank_assignment.h"

#include <stdio.h>
#include <stdlib.h>

void join_request_write(struct writer *writer, const struct join_request *join_request)
{
    write_u32(writer, (uint32_t)join_request->size);
    write_u32(writer, (uint32_t)join_request->claim);
    write_u32(writer, (uint32_t)join_request->incumbents);
    member_write(writer, &join_request->member);
}

void join_request_read(struct reader *reader, struct join_request *join_request)
{
    int size = join_request->size = (int)read_u32(reader);
    int claim = join_request->claim = (int)read_u32(reader);
    int incumbents = join_request->incumbents = (int)read_u32(reader);
    member_read(reader, &join_request->member);
    int former = join_request->member.former;
    bool is_sound = former == NO_PEER ? incumbents == 0 && claim >= NO_PEER && claim < size
                                      : former < incumbents && claim == NO_PEER;
    if (size < 1 || size > MAX_RANKS || incumbents > size || !is_sound)
        reader->broken = true;
}

struct phrase join_request_describe(const struct join_request *join_request)
{
    const struct member *member = &join_request->member;
    if (join_request->claim != NO_PEER || member->former != NO_PEER)
        return member_describe(member,
                               join_request->incumbents ? member->former : join_request->claim);
    struct phrase phrase;
    (void)snprintf(phrase.text, sizeof phrase.text, "a newcomer (%s, pid %u)",
                   member->identity.hostname, member->identity.pid);
    return phrase;
}

void rank_assignment_init(struct rank_assignment *rank_assignment)
{
    *rank_assignment = (struct rank_assignment){0};
    list_init(&rank_assignment->join_requests);
}

void rank_assignment_free(struct rank_assignment *rank_assignment)
{
    free((void *)rank_assignment->slots);
}

static const struct join_request *find_incumbent(const struct rank_assignment *rank_assignment,
                                                 int former)
{
    list_for_each (join_request, &rank_assignment->join_requests, struct join_request, node) {
        if (join_request->member.former == former)
            return join_request;
    }
    return NULL;
}

static gyre_status check(const struct rank_assignment *rank_assignment,
                         const struct join_request *join_request, struct error *error)
{
    const struct join_request *first =
        list_first(&rank_assignment->join_requests, struct join_request, node);
    const struct identity *who = &join_request->member.identity;
    int claim = join_request->claim;
    if (first && join_request->size != rank_assignment->size)
        return error_blame(error, GYRE_ERR_MISMATCH, claim,
                           "%s says that the size is %d, but %s says %d",
                           join_request_describe(join_request).text, join_request->size,
                           join_request_describe(first).text, rank_assignment->size);
    const struct join_request *rival = claim == NO_PEER ? NULL : rank_assignment->slots[claim];
    if (rival)
        return error_blame(error, GYRE_ERR_MISMATCH, claim,
                           "rank %d is claimed twice: by pid %u on %s and by pid %u on %s", claim,
                           rival->member.identity.pid, rival->member.identity.hostname, who->pid,
                           who->hostname);
    if (join_request->incumbents && rank_assignment->incumbents &&
        (join_request->incumbents != rank_assignment->incumbents ||
         find_incumbent(rank_assignment, join_request->member.former)))
        return error_set(error, GYRE_ERR_MISMATCH,
                         "%s grows another communicator than the ranks before it; give each an "
                         "address or a name of its own",
                         join_request_describe(join_request).text);
    return GYRE_OK;
}

gyre_status rank_assignment_add(struct rank_assignment *rank_assignment,
                                struct join_request *join_request, struct error *error)
{
    if (!rank_assignment->slots) {
        rank_assignment->slots = (const struct join_request **)calloc(
            (size_t)join_request->size, sizeof(struct join_request *));
        if (!rank_assignment->slots)
            return error_no_memory(error);
        rank_assignment->size = join_request->size;
    }
    if (check(rank_assignment, join_request, error) != GYRE_OK)
        return error->status;
    if (join_request->claim != NO_PEER)
        rank_assignment->slots[join_request->claim] = join_request;
    if (join_request->incumbents)
        rank_assignment->incumbents = join_request->incumbents;
    list_append(&rank_assignment->join_requests, &join_request->node);
    rank_assignment->count++;
    return GYRE_OK;
}

static int count_newcomers(const struct rank_assignment *rank_assignment,
                           struct join_request **latest)
{
    int count = 0;
    list_for_each (join_request, &rank_assignment->join_requests, struct join_request, node) {
        if (!join_request->incumbents) {
            count++;
            *latest = join_request;
        }
    }
    return count;
}

struct join_request *rank_assignment_take_surplus(struct rank_assignment *rank_assignment)
{
    struct join_request *latest = NULL;
    if (!rank_assignment->incumbents ||
        count_newcomers(rank_assignment, &latest) <=
            rank_assignment->size - rank_assignment->incumbents ||
        !latest)
        return NULL;
    if (latest->claim != NO_PEER)
        rank_assignment->slots[latest->claim] = NULL;
    list_remove(&latest->node);
    rank_assignment->count--;
    return latest;
}

static void take_lowest_rank(struct rank_assignment *rank_assignment, int *rank,
                             const struct join_request *join_request)
{
    while (rank_assignment->slots[*rank])
        ++*rank;
    rank_assignment->slots[*rank] = join_request;
}

void rank_assignment_settle(struct rank_assignment *rank_assignment)
{
    int rank = 0;
    for (int former = 0; former < rank_assignment->incumbents; former++)
        take_lowest_rank(rank_assignment, &rank, find_incumbent(rank_assignment, former));
    list_for_each (join_request, &rank_assignment->join_requests, struct join_request, node) {
        if (!join_request->incumbents && join_request->claim == NO_PEER)
            take_lowest_rank(rank_assignment, &rank, join_request);
    }
}

void rank_assignment_explain_absence(const struct rank_assignment *rank_assignment,
                                     struct error *error)
{
    static const char advice[] = "check that all ranks run, with one address, name and key";
    struct rank_set unclaimed = {0}, absent = {0};
    for (int rank = 0; rank < rank_assignment->size; rank++) {
        if (!rank_assignment->slots[rank])
            rank_set_add(&unclaimed, rank);
        if (rank < rank_assignment->incumbents && !find_incumbent(rank_assignment, rank))
            rank_set_add(&absent, rank);
    }
    if (rank_set_count(&unclaimed) == rank_assignment->size - rank_assignment->count)
        error_blame(error, GYRE_ERR_TIMEOUT, rank_set_first(&unclaimed), "%s of %d never came; %s",
                    rank_set_describe(&unclaimed).text, rank_assignment->size, advice);
    else if (rank_set_count(&absent) > 0)
        error_blame(error, GYRE_ERR_TIMEOUT, rank_set_first(&absent),
                    "%s of %d never called gyre_comm_grow; %s", rank_set_describe(&absent).text,
                    rank_assignment->incumbents, advice);
    else
        error_set(error, GYRE_ERR_TIMEOUT, "%d of %d ranks never came; %s",
                  rank_assignment->size - rank_assignment->count, rank_assignment->size, advice);
}
