#include "core/coll/stall.h"

#include "config/parse.h"

enum {
    LOOKS_TO_WARN = 5, /* so the first and the last are `warn_after` apart */
    MOST_WAITS_FOR_ANSWERS = 30
};

/* The acquire pairs with the kernels' report_awaiting. */
static struct op_desc awaiting(const struct comm_state *cstate, int rank)
{
    const struct gpu_signals *signals = cstate->signals;
    struct op_desc copy = {.sequence = __atomic_load_n(&signals->awaiting[rank], __ATOMIC_ACQUIRE)};
    copy.count = __atomic_load_n(&signals->awaiting_count, __ATOMIC_RELAXED);
    copy.call = __atomic_load_n(&signals->awaiting_call, __ATOMIC_RELAXED);
    return copy;
}

bool stall_find_on_gpu(const struct comm_state *cstate, struct op_desc *desc)
{
    for (int rank = 0; cstate->signals && rank < cstate->size && rank < GPU_MAX_COMM_RANKS;
         rank++) {
        *desc = awaiting(cstate, rank);
        if (desc->sequence)
            return true;
    }
    return false;
}

bool stall_is_absent(const struct coll_queue *coll_queue, gyre_memory memory, uint64_t sequence,
                     int rank)
{
    const struct comm_state *cstate = coll_queue->cstate;
    if (memory == GYRE_GPU)
        return rank < GPU_MAX_COMM_RANKS && awaiting(cstate, rank).sequence == sequence;
    if (rank == cstate->rank)
        return false;
    return coll_queue->shm_coll ? !shm_coll_has_entered(coll_queue->shm_coll, rank, sequence)
                                : !matcher_has_entered(coll_queue->matcher, rank, sequence);
}

/* ---- The warning ---- */

/* Returns false if no collective in `memory` is waiting. In shared memory an application's thread
 * may hold the progress lock whenever we look, so the segment tells. */
static bool find(struct coll_queue *queue, gyre_memory memory, struct op_desc *desc)
{
    if (memory == GYRE_GPU)
        return stall_find_on_gpu(queue->cstate, desc);
    return queue->shm_coll
               ? shm_coll_recall(queue->shm_coll, atomic_load(&queue->completed) + 1, desc)
               : coll_queue_current(queue, desc);
}

static void warn(const struct stall_watchdog *watchdog, gyre_memory memory)
{
    const struct comm_state *cstate = watchdog->coll_queue->cstate;
    struct op_desc desc;
    if (!find(watchdog->coll_queue, memory, &desc) ||
        desc.sequence != watchdog->seen[memory].sequence)
        return;
    struct rank_set absent = {0};
    for (int rank = 0; rank < cstate->size; rank++) {
        if (stall_is_absent(watchdog->coll_queue, memory, desc.sequence, rank))
            rank_set_add(&absent, rank);
    }
    bool anybody = rank_set_first(&absent) != NO_PEER;
    log_write(LOG_WARN, "rank %d has been in %s%s on \"%s\" for %s; %s%s", cstate->rank,
              memory == GYRE_GPU ? "GPU " : "", op_desc_describe(&desc).text, cstate->name,
              parse_show_duration(cstate->config->warn_after).text,
              anybody ? "not entered by " : "all ranks have entered it",
              anybody ? rank_set_describe(&absent).text : "");
}

static void on_answers(struct loop_timer *timer)
{
    struct stall_watchdog *watchdog = container_of(timer, struct stall_watchdog, answers);
    struct coll_queue *coll_queue = watchdog->coll_queue;
    /* A rank that is slow to answer may well have entered. */
    if (!coll_queue->shm_coll && !matcher_stall_query_is_complete(coll_queue->matcher) &&
        ++watchdog->waits < MOST_WAITS_FOR_ANSWERS)
        loop_timer_after(coll_queue->cstate->loop, timer, STALL_TIMEOUT, on_answers);
    else
        warn(watchdog, GYRE_HOST);
}

/* Whether this is the look at which a collective has waited long enough. */
static bool look(struct stall_watchdog *watchdog, gyre_memory memory)
{
    struct op_desc desc;
    __auto_type seen = &watchdog->seen[memory];
    if (!find(watchdog->coll_queue, memory, &desc))
        return false;
    if (desc.sequence != seen->sequence)
        seen->looks = 0;
    seen->sequence = desc.sequence;
    return seen->looks < LOOKS_TO_WARN && ++seen->looks == LOOKS_TO_WARN;
}

static void on_timer(struct loop_timer *timer)
{
    struct stall_watchdog *watchdog = container_of(timer, struct stall_watchdog, timer);
    if (look(watchdog, GYRE_GPU))
        warn(watchdog, GYRE_GPU);
    if (look(watchdog, GYRE_HOST)) {
        if (!watchdog->coll_queue->shm_coll) /* else the segment tells */
            matcher_start_stall_query(watchdog->coll_queue->matcher);
        watchdog->waits = 0;
        loop_timer_after(watchdog->coll_queue->cstate->loop, &watchdog->answers, STALL_TIMEOUT,
                         on_answers);
    }
    stall_watchdog_start(watchdog, watchdog->coll_queue);
}

void stall_watchdog_start(struct stall_watchdog *watchdog, struct coll_queue *coll_queue)
{
    const struct comm_state *cstate = coll_queue->cstate;
    watchdog->coll_queue = coll_queue;
    if (cstate->config->warn_after != NEVER && cstate->size > 1)
        loop_timer_after(cstate->loop, &watchdog->timer,
                         cstate->config->warn_after / (LOOKS_TO_WARN - 1), on_timer);
}

void stall_watchdog_stop(struct stall_watchdog *watchdog)
{
    loop_timer_stop(&watchdog->timer);
    loop_timer_stop(&watchdog->answers);
}
