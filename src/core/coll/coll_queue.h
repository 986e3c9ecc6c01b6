/* The queue of a communicator's host collectives, which run one at a time in the order of their
 * submission: in shared memory (shm_coll.h) if all ranks share it, and else as plans.
 *
 * Whoever holds the progress lock drives the queue. That is the loop or a thread that waits for one
 * of the collectives, so that a blocking call needs no hand-over. For a plan such a thread borrows
 * the loop (msg/drive.h). It wakes the loop if it leaves work behind. */
#pragma once

#include "base/wait_history.h"
#include "core/coll/executor.h"
#include "core/coll/shm_coll.h"
#include "core/msg/drive.h"

enum progress_lock {
    PROGRESS_LOCK_FREE,
    PROGRESS_LOCK_TAKEN,
    PROGRESS_LOCK_WANTED /* taken, and the loop sleeps until it is free */
};

struct coll_queue {
    /* Fixed before the communicator opens. */
    struct comm_state *cstate;
    struct matcher *matcher;
    struct drive *drive;
    struct shm_coll *shm_coll; /* or NULL */
    struct executor *executor;

    /* Shared. */
    _Atomic(enum progress_lock) progress_lock;
    atomic_bool occupied;       /* `requests` is not empty */
    _Atomic uint64_t completed; /* the last sequence that succeeded */
    _Atomic uint64_t successes; /* of the application's calls, which may take more sequences */
    _Atomic uint64_t limit;     /* the last that every departed rank completed */
    atomic_int limiter;         /* the rank that set it */

    /* The driver's. */
    enum {
        NOT_BEGUN,
        RUNNING,
        WINDING_UP
    } state;                  /* of the first of them */
    uint64_t deadline;        /* none of theirs is sooner */
    uint64_t inline_began;    /* when the last inline call began, in ticks */
    uint64_t stall_query_end; /* 0 unless the first is overdue */
    bool has_waited_longer;   /* for that query */
    struct wait_history waits;

    /* Its active list is the driver's. Any thread may drive, and the queue's timer is the loop's,
     * so the driver takes requests in and keeps their deadline by itself. */
    struct request_queue requests;
};

extern const struct request_kind coll_queue_kind;

/* Its `help`, for kinds that build on it. */
void coll_queue_help(gyre_request *request, uint64_t end);

void coll_queue_init(struct coll_queue *queue, struct drive *drive);

/* Any thread. The request is accepted. */
void coll_queue_submit(struct coll_queue *queue, gyre_request *request);

/* The inline path: runs a call whose caller waits without a request, which would be most of its
 * time. After INLINE_BEGUN the caller holds the progress lock, and must pass a request for `call`
 * to coll_queue_carry_on. */
enum inline_result {
    INLINE_REFUSED,
    INLINE_BEGUN,
    INLINE_DONE
};

enum inline_result coll_queue_try_inline(struct coll_queue *queue, struct call *call);
void coll_queue_carry_on(struct coll_queue *queue, gyre_request *request);

/* The rest is for the loop's thread. */

/* `rank` has left, after completing `completed` collectives. Later ones fail. */
void coll_queue_on_departure(struct coll_queue *queue, int rank, uint64_t completed);

/* The collective in progress, if the loop can tell. */
bool coll_queue_current(struct coll_queue *queue, struct op_desc *desc);

/* The same for the recorder, and whoever holds the progress lock. */
bool coll_queue_peek(const struct coll_queue *queue, struct entry *entry);

/* A rank whose data that collective needs, or NO_PEER if the loop cannot tell. */
int coll_queue_awaited(struct coll_queue *queue);

/* After the release: frees the engines and returns true, unless a thread is still driving
 * or requests remain. */
bool coll_queue_close(struct coll_queue *queue);

bool coll_queue_is_idle(const struct coll_queue *queue); /* the loop's thread */
