#include "core/msg/drive.h"

#include "base/wait.h"
#include "core/plan/tuning.h"

enum {
    LOOKS_FOR_CREDIT = 16, /* enough to read through a peer's unexpected messages */
    LOOKS_A_STEP = 8       /* at links in shared memory, which cost far less than a step */
};

/* ---- Links ---- */

/* NULL unless it can be busy-polled. */
static struct link *link_to(const struct comm_state *cstate, int rank)
{
    struct wire *wire = comm_state_has_failed(cstate) ? NULL : conn_wire(cstate, rank);
    struct link *link = wire ? wire_link(wire) : NULL;
    return link && link->transport->busy_poll ? link : NULL;
}

void drive_study_paths(struct drive *drive, bool shares_memory)
{
    const struct comm_state *cstate = drive->matcher->cstate;
    drive->shares_memory = shares_memory;
    drive->needs_loop = !shares_memory && cstate->crowded && cstate->size > CROWDED_POLLING_RANKS;
    for_each_contact (rank, cstate)
        drive->needs_loop |=
            rank != cstate->rank && conn_wire(cstate, rank) && !link_to(cstate, rank);
}

static bool busy_poll(const struct comm_state *cstate, int rank)
{
    struct link *link = link_to(cstate, rank);
    return link && link->transport->busy_poll(link);
}

static bool busy_poll_needed(const struct matcher *matcher)
{
    bool busy = false;
    for_each_contact (rank, matcher->cstate)
        busy |= matcher->needed & matcher_bit(rank) && busy_poll(matcher->cstate, rank);
    return busy;
}

static void leave_links(struct drive *drive)
{
    struct matcher *matcher = drive->matcher;
    for_each_contact (rank, matcher->cstate) {
        struct link *link =
            matcher->needed & matcher_bit(rank) ? link_to(matcher->cstate, rank) : NULL;
        if (link)
            link->transport->leave(link);
    }
    if (matcher->pending > 0)
        drive->busy_polled &= ~matcher->needed;
    else
        matcher->needed = 0;
}

void drive_look_for_credit(const struct drive *drive, const struct msg *msg)
{
    const struct comm_state *cstate = drive->matcher->cstate;
    for (int i = 0; i < LOOKS_FOR_CREDIT && matcher_lacks_credit(drive->matcher, msg); i++) {
        if (!(drive->shares_memory || loop_is_borrowed(cstate->loop)) ||
            !busy_poll(cstate, msg->peer))
            return;
    }
}

bool drive_take_links_back(struct drive *drive)
{
    if (!(drive->busy_polled & drive->matcher->needed) || drive->matcher->pending == 0)
        return false;
    leave_links(drive);
    return true;
}

/* ---- A waiting thread. The first three run with the loop borrowed. ---- */

static bool advance_plans(const struct drive *drive)
{
    return !drive->shares_memory && drive->plans->poll(drive->plans);
}

static bool step(struct drive *drive)
{
    struct matcher *matcher = drive->matcher;
    if (comm_state_has_failed(matcher->cstate)) /* the rest may be gone */
        return false;
    matcher->is_driven = true;
    bool busy = request_queue_poll(drive->messages);
    busy |= matcher_poll(matcher);
    busy |= advance_plans(drive);
    drive->busy_polled |= matcher->needed;
    int looks = drive->shares_memory && !matcher->cstate->crowded ? LOOKS_A_STEP : 1;
    do
        busy |= busy_poll_needed(matcher);
    while (!busy && --looks > 0);
    if (busy)
        advance_plans(drive);
    matcher->is_driven = false;
    return busy;
}

static void leave(struct drive *drive)
{
    const struct comm_state *cstate = drive->matcher->cstate;
    if (comm_state_has_failed(cstate))
        return;
    drive->matcher->is_driven = true;
    leave_links(drive);
    drive->matcher->is_driven = false;
    drive->longest_send = 0;
    if (!list_empty(&drive->messages->fresh) || matcher_has_work(drive->matcher) ||
        (!drive->shares_memory && !drive->plans->is_idle(drive->plans)))
        loop_wake(cstate->loop);
}

void drive_until_done(struct drive *drive, const gyre_request *request, uint64_t end)
{
    const struct comm_state *cstate = drive->matcher->cstate;
    uint64_t budget = end ? cstate->config->spin : 0;
    struct spin spin = {.budget = budget, .until = end};
    bool has_stepped = false, is_over = false;
    enum loop_borrowing borrowing;
    if (!drive->shares_memory)
        loop_begin_polling(cstate->loop);
    for (;;) {
        borrowing = loop_borrow(cstate->loop);
        bool busy = borrowing == LOOP_BORROWED && step(drive);
        is_over |= atomic_load(&request->finished) || comm_state_has_failed(cstate) ||
                   (busy && wait_is_over(end));
        if (is_over && !drive->shares_memory)
            loop_end_polling(cstate->loop);
        if (borrowing == LOOP_BORROWED) {
            has_stepped = true;
            spin.budget = budget + single_copy_spin(budget, cstate->crowded, drive->longest_send);
            if (is_over)
                leave(drive);
            loop_give_back(cstate->loop);
        }
        if (is_over)
            break;
        spin.crowded = cstate->crowded || (borrowing == LOOP_AWAKE && !cstate->spare_core);
        if (busy)
            spin_restart(&spin);
        else
            is_over = !spin_again(&spin);
    }
    /* A loop that is awake ends the polling itself, but may have missed our request or our going.
     */
    bool is_missed = drive->shares_memory ? !has_stepped : borrowing == LOOP_AWAKE;
    if (borrowing == LOOP_LENT || comm_state_has_failed(cstate) ||
        (is_missed && !atomic_load(&request->finished)))
        loop_wake(cstate->loop);
}
