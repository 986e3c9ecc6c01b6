#include "core/msg/laggard.h"

#include "core/op/conn.h"

/* All ranks ask at about the same time, and one query serves them. */
#define QUERY_LIFETIME SECOND

static void spread(const struct laggard *laggard, const struct comm_state *cstate)
{
    HEAD_WRITER(head);
    write_u64(&head, laggard->query);
    write_u32(&head, (uint32_t)laggard->rank);
    write_u64(&head, laggard->entered);
    for_each_contact (rank, cstate) {
        if (rank != cstate->rank)
            conn_post(cstate, rank, FRAME_LAGGARD, &head);
    }
}

static struct laggard own_answer(const struct comm_state *cstate, uint64_t query, uint64_t entered)
{
    return (struct laggard){query, cstate->rank, entered, loop_now(cstate->loop), entered};
}

void laggard_ask(struct laggard *laggard, const struct comm_state *cstate, uint64_t entered)
{
    if (laggard->query > 0 && laggard->heard_in == entered &&
        loop_now(cstate->loop) - laggard->heard_at < QUERY_LIFETIME)
        return;
    *laggard = own_answer(cstate, laggard->query + 1, entered);
    spread(laggard, cstate);
}

bool laggard_on_frame(struct laggard *laggard, const struct comm_state *cstate, uint64_t entered,
                      struct reader *head)
{
    uint64_t query = read_u64(head);
    uint32_t rank = read_u32(head);
    uint64_t theirs = read_u64(head);
    if (head->broken || rank >= (uint32_t)cstate->size)
        return false;
    bool is_new = query > laggard->query;
    if (is_new)
        *laggard = own_answer(cstate, query, entered);
    bool is_better = query == laggard->query && theirs < laggard->entered;
    if (is_better) {
        laggard->rank = (int)rank;
        laggard->entered = theirs;
    }
    if (is_new || is_better)
        spread(laggard, cstate);
    return true;
}
