#include "core/comm/split.h"

#include "core/comm/create.h"
#include "core/comm/lifecycle.h"
#include "core/comm/tracing.h"

#include <stdlib.h>

enum {
    ENTRY_BYTES = 2 * sizeof(uint32_t) + MEMBER_BYTES_LIMIT
};

/* The all-gather's. */
struct split {
    gyre_comm *comm; /* held; NULL for a rank that joins no part */
    int color;
    uint8_t entries[]; /* by the parent's rank */
};

struct candidate {
    int key, rank; /* in the parent */
};

static struct call gathering(const gyre_comm *parent, uint8_t *entries)
{
    return (struct call){
        .desc = {.count = ENTRY_BYTES,
                 .call = op_desc_call(KIND_ALLGATHER, GYRE_U8, GYRE_SUM, 0) | CALL_SETUP},
        .in = (char *)entries + (size_t)parent->cstate.rank * ENTRY_BYTES,
        .out = (char *)entries,
        .bytes = (size_t)parent->cstate.size * ENTRY_BYTES};
}

static struct writer begin_entry(const gyre_comm *parent, uint8_t *entries, int color, int key)
{
    struct writer entry =
        writer_on(entries + (size_t)parent->cstate.rank * ENTRY_BYTES, ENTRY_BYTES);
    write_u32(&entry, (uint32_t)color);
    write_u32(&entry, (uint32_t)key);
    return entry;
}

/* ---- On the loop ---- */

static int compare(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

static struct reader entry_of(const struct split *split, int rank)
{
    return reader_on(split->entries + (size_t)rank * ENTRY_BYTES, ENTRY_BYTES);
}

static int choose_ranks(const struct split *split, struct candidate *chosen)
{
    int count = 0;
    for (int rank = 0; rank < split->comm->parent->cstate.size; rank++) {
        struct reader entry = entry_of(split, rank);
        if ((int)read_u32(&entry) == split->color)
            chosen[count++] = (struct candidate){(int)read_u32(&entry), rank};
    }
    qsort(chosen, (size_t)count, sizeof *chosen, compare);
    return count;
}

static gyre_status read_table(const struct split *split, struct candidate *chosen,
                              struct error *error)
{
    gyre_comm *comm = split->comm;
    const struct comm_state *parent = &comm->parent->cstate;
    int size = choose_ranks(split, chosen), own = 0;
    struct member *members = calloc(greatest((size_t)size, 1), sizeof *members);
    if (!members)
        return error_no_memory(error);
    for (int rank = 0; rank < size; rank++) {
        struct reader entry = entry_of(split, chosen[rank].rank);
        read_u64(&entry);
        member_read(&entry, &members[rank]);
        if (entry.broken) {
            free(members);
            return error_blame(error, GYRE_ERR_PEER_LOST, chosen[rank].rank,
                               "%s sent an unreadable entry",
                               comm_state_who(parent, chosen[rank].rank).text);
        }
        members[rank].address = parent->members[chosen[rank].rank].address;
        own = chosen[rank].rank == parent->rank ? rank : own;
    }
    comm_state_renumber(&comm->cstate, own, size);
    comm->full_size = size;
    comm->cstate.members = members;
    return GYRE_OK;
}

static void on_gathered(const gyre_result *result, void *user)
{
    struct split *split = user;
    gyre_comm *comm = split->comm;
    struct error error;
    if (result->status != GYRE_OK) {
        error_blame(&error, result->status, result->peer, "%s", result->message);
        comm_state_fail(&comm->cstate, &error);
    } else if (!comm_state_has_failed(&comm->cstate)) {
        struct candidate *chosen = calloc((size_t)comm->cstate.size, sizeof *chosen);
        if ((chosen ? read_table(split, chosen, &error) : error_no_memory(&error)) == GYRE_OK)
            comm->events->table_known(comm);
        else
            comm_fail_setup(comm, &error);
        free(chosen);
    }
    free(split);
    comm_state_drop(&comm->cstate);
}

struct start {
    gyre_comm *comm;
    struct writer entry;
};

static void start(void *argument)
{
    struct start *start = argument;
    gyre_comm *comm = start->comm, *parent = comm->parent;
    struct error error;
    lifecycle_start(comm);
    comm->root_address = parent->root_address;
    if (parent->cstate.size > 1 && lifecycle_listen_beside(comm, parent, &error) != GYRE_OK)
        comm_fail_setup(comm, &error);
    comm->self.address = address_loopback(0); /* the others have it from the parent's table */
    member_write(&start->entry, &comm->self);
}

/* ---- In the call ---- */

static void report_no_bytes(gyre_request *request, bool succeeded)
{
    (void)succeeded;
    request->call.bytes = 0;
}

static const struct request_kind gathering_kind = {
    .help = coll_queue_help, .on_finish = report_no_bytes, .binding = true};

static gyre_status stay_out(gyre_comm *parent, struct split *split, uint64_t deadline,
                            gyre_comm **created, const gyre_opts *opts, struct error *error)
{
    gyre_request stack,
        *request = request_open(&stack, &gathering_kind, &parent->cstate, opts, error);
    if (!request) {
        free(split);
        return error->status;
    }
    begin_entry(parent, split->entries, GYRE_NO_COLOR, 0);
    request->owned = split;
    request->call = gathering(parent, split->entries);
    request->deadline = deadline;
    request_accept(request, opts);
    if (request != &stack)
        *created = NULL;
    coll_queue_submit(&parent->coll_queue, request);
    gyre_status status = request_conclude(request, &stack, error);
    if (status == GYRE_OK && request == &stack)
        *created = NULL;
    return status;
}

gyre_status comm_split(gyre_comm *parent, int color, int key, const char *name, gyre_comm **created,
                       const gyre_opts *opts, struct error *error)
{
    struct comm_state *cstate = &parent->cstate;
    uint64_t deadline = comm_setup_deadline(parent, opts);
    struct split *split = calloc(1, sizeof *split + (size_t)cstate->size * ENTRY_BYTES);
    if (!split)
        return error_no_memory(error);
    if (color == GYRE_NO_COLOR)
        return stay_out(parent, split, deadline, created, opts, error);

    gyre_comm_spec spec = {.rank = cstate->rank, .size = cstate->size, .name = name};
    gyre_comm *comm = comm_allocate(parent->runtime, &spec, parent, error);
    gyre_opts to_part = {.callback = on_gathered, .user = split};
    gyre_request *gather =
        comm ? request_open(NULL, &gathering_kind, cstate, &to_part, error) : NULL;
    gyre_request stack, *request = gather ? comm_accept(comm, &stack, created, opts, error) : NULL;
    if (!request) {
        if (gather)
            request_drop(gather);
        if (comm)
            comm_state_drop(&comm->cstate);
        free(split);
        return error->status;
    }

    comm_state_hold(cstate);
    comm_state_hold(&comm->cstate); /* for on_gathered */
    split->comm = comm;
    split->color = color;
    comm->parent = parent;
    comm->self.first.is_split = true;
    comm->self.gpu_blocks = cstate->geometry.blocks;
    comm->deadline = gather->deadline = deadline;
    gather->call = gathering(parent, split->entries);
    tracing_descend(comm, parent, TRACE_SPLIT);
    loop_call(cstate->loop, start,
              &(struct start){comm, begin_entry(parent, split->entries, color, key)});
    coll_queue_submit(&parent->coll_queue, gather);
    return request == &stack ? comm_await(comm, &stack, created, error) : GYRE_OK;
}
