/* The lane of a communicator's host collectives, which run one at a time in the order of their
 * submission: on the board if there is one and it runs such a call, else as plans.
 *
 * Whoever holds the wheel drives. That is the loop, or, on the board, a thread that waits for one
 * of the collectives, so that a blocking call needs no hand-over. Such a thread wakes the loop if
 * it leaves work behind. */
#pragma once

#include "core/exec/board.h"
#include "core/exec/executor.h"
#include "core/exec/request.h"

enum wheel {
    WHEEL_FREE,
    WHEEL_TAKEN,
    WHEEL_WANTED /* taken, and the loop sleeps until it is free */
};

struct lane {
    /* Fixed before the team opens. */
    struct team *team;
    struct mailbox *mailbox;
    struct board *board; /* or NULL */
    struct executor *executor;

    /* Shared. */
    struct inbox submitted;
    _Atomic(enum wheel) wheel;
    atomic_bool occupied;       /* `requests` is not empty */
    _Atomic uint64_t completed; /* the last sequence that succeeded */
    _Atomic uint64_t successes; /* of the application's calls, which may take more sequences */
    _Atomic uint64_t limit;     /* the last that every departed rank completed */
    atomic_int limiter;         /* the rank that set it */

    /* The driver's. */
    struct list requests;
    enum {
        NOT_BEGUN,
        ON_BOARD,
        DECLINED,
        AS_PLANS,
        WINDING_UP
    } state;                /* of the first of them */
    uint64_t deadline;      /* none of theirs is sooner */
    uint64_t rushed;        /* when the last rush began, in ticks */
    uint64_t roll_call_end; /* 0 unless the first is overdue */

    /* The loop's. */
    struct loop_poller poller;
    bool released;
};

extern const struct request_kind lane_kind;

/* Its `help`, for kinds that build on it. */
void lane_help(gyre_request *request, bool patient);

void lane_init(struct lane *lane, struct mailbox *mailbox);

/* Any thread. The request is accepted. */
void lane_submit(struct lane *lane, gyre_request *request);

/* For a blocking call, whose time is mostly that of making a request: tries to do without one.
 * After RUSH_BEGUN the caller holds the wheel, and must pass a request for `call` to lane_carry_on.
 */
enum rush {
    RUSH_REFUSED,
    RUSH_BEGUN,
    RUSH_DONE
};

enum rush lane_rush(struct lane *lane, struct call *call);
void lane_carry_on(struct lane *lane, gyre_request *request);

/* The rest is for the loop's thread. */
void lane_start(struct lane *lane);

/* `rank` has left, after completing `completed` collectives. Later ones fail. */
void lane_on_departure(struct lane *lane, int rank, uint64_t completed);

/* The collective in progress, if the loop can tell. */
bool lane_current(struct lane *lane, struct record *record);

/* The same for the recorder, and whoever holds the wheel. */
bool lane_peek(const struct lane *lane, struct entry *entry);

/* A rank whose data that collective needs, or NO_PEER if the loop cannot tell. */
int lane_awaited(struct lane *lane);

/* The team has failed and its wires have let go of all buffers: requests may now complete. */
void lane_release(struct lane *lane);

/* After the release: frees the engines and returns true, unless a thread is still driving
 * or requests remain. */
bool lane_close(struct lane *lane);
