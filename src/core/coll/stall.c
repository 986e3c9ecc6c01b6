#include "core/coll/stall.h"

#include "config/parse.h"

enum {
    LOOKS_TO_WARN = 5, /* so the first and the last are `warn_after` apart */
    MOST_WAITS_FOR_ANSWERS = 30
};

struct question {
    const struct coll_queue *coll_queue;
    uint64_t sequence;
};

static bool is_absent_on_host(const void *context, int rank)
{
    const struct question *question = context;
    const struct coll_queue *coll_queue = question->coll_queue;
    if (rank == coll_queue->cstate->rank)
        return false;
    return coll_queue->shm_coll
               ? !shm_coll_has_entered(coll_queue->shm_coll, rank, question->sequence)
               : !matcher_has_entered(coll_queue->matcher, rank, question->sequence);
}

/* The acquire pairs with the kernels' report_awaiting. */
static struct op_desc awaiting(const struct comm_state *cstate, int rank)
{
    const struct op_desc *desc = &cstate->signals->awaiting[rank];
    struct op_desc copy = {.sequence = __atomic_load_n(&desc->sequence, __ATOMIC_ACQUIRE)};
    copy.count = __atomic_load_n(&desc->count, __ATOMIC_RELAXED);
    copy.call = __atomic_load_n(&desc->call, __ATOMIC_RELAXED);
    return copy;
}

static bool is_absent_on_gpu(const void *context, int rank)
{
    const struct question *question = context;
    return awaiting(question->coll_queue->cstate, rank).sequence == question->sequence;
}

/* With a board, an application's thread may hold the wheel whenever we look. */
static bool find_on_host(struct coll_queue *coll_queue, struct op_desc *desc)
{
    return coll_queue->shm_coll ? shm_coll_recall(coll_queue->shm_coll,
                                                  atomic_load(&coll_queue->completed) + 1, desc)
                                : coll_queue_current(coll_queue, desc);
}

bool stall_find_on_gpu(const struct comm_state *cstate, struct op_desc *desc)
{
    for (int rank = 0; cstate->signals && rank < cstate->size && rank < GPU_MAX_RANKS; rank++) {
        *desc = awaiting(cstate, rank);
        if (desc->sequence)
            return true;
    }
    return false;
}

bool stall_is_absent(const struct coll_queue *coll_queue, gyre_memory memory, uint64_t sequence,
                     int rank)
{
    const struct question question = {coll_queue, sequence};
    return memory == GYRE_HOST ? is_absent_on_host(&question, rank)
                               : rank < GPU_MAX_RANKS && is_absent_on_gpu(&question, rank);
}

void stall_ask(struct coll_queue *coll_queue)
{
    if (!coll_queue->shm_coll)
        matcher_start_stall_query(coll_queue->matcher);
}

bool stall_find(struct coll_queue *coll_queue, gyre_memory memory, struct stall *stall)
{
    const struct comm_state *cstate = coll_queue->cstate;
    if (memory == GYRE_HOST ? !find_on_host(coll_queue, &stall->desc)
                            : !stall_find_on_gpu(cstate, &stall->desc))
        return false;
    struct rank_set absent = {0};
    for (int rank = 0; rank < cstate->size; rank++) {
        if (stall_is_absent(coll_queue, memory, stall->desc.sequence, rank))
            rank_set_add(&absent, rank);
    }
    stall->absent = rank_set_describe(&absent);
    stall->first = rank_set_first(&absent);
    return true;
}

/* ---- The warning ---- */

static void warn(const struct stall_watchdog *watchdog, gyre_memory memory)
{
    const struct comm_state *cstate = watchdog->coll_queue->cstate;
    struct stall stall;
    if (!stall_find(watchdog->coll_queue, memory, &stall) ||
        stall.desc.sequence != watchdog->seen[memory].sequence)
        return;
    bool anybody = stall.first != NO_PEER;
    log_write(LOG_WARN, "rank %d has been in %s%s on \"%s\" for %s; %s%s", cstate->rank,
              memory == GYRE_GPU ? "GPU " : "", op_desc_describe(&stall.desc).text, cstate->name,
              parse_show_duration(cstate->config->warn_after).text,
              anybody ? "not entered by " : "all ranks have entered it",
              anybody ? stall.absent.text : "");
}

static void on_answers(struct loop_timer *timer)
{
    struct stall_watchdog *watchdog = container_of(timer, struct stall_watchdog, answers);
    struct coll_queue *coll_queue = watchdog->coll_queue;
    struct loop *loop = coll_queue->cstate->loop;
    /* A rank that is slow to answer may well have entered. */
    if (!coll_queue->shm_coll && !matcher_stall_query_is_complete(coll_queue->matcher) &&
        ++watchdog->waits < MOST_WAITS_FOR_ANSWERS)
        loop_timer_start(loop, timer, loop_now(loop) + STALL_TIMEOUT, on_answers);
    else
        warn(watchdog, GYRE_HOST);
}

/* Whether this is the look at which a collective has waited long enough. */
static bool look(struct stall_watchdog *watchdog, gyre_memory memory)
{
    struct stall stall;
    __auto_type seen = &watchdog->seen[memory];
    if (!stall_find(watchdog->coll_queue, memory, &stall))
        return false;
    if (stall.desc.sequence != seen->sequence)
        seen->looks = 0;
    seen->sequence = stall.desc.sequence;
    return seen->looks < LOOKS_TO_WARN && ++seen->looks == LOOKS_TO_WARN;
}

static void on_timer(struct loop_timer *timer)
{
    struct stall_watchdog *watchdog = container_of(timer, struct stall_watchdog, timer);
    struct loop *loop = watchdog->coll_queue->cstate->loop;
    if (look(watchdog, GYRE_GPU))
        warn(watchdog, GYRE_GPU);
    if (look(watchdog, GYRE_HOST)) {
        stall_ask(watchdog->coll_queue);
        watchdog->waits = 0;
        loop_timer_start(loop, &watchdog->answers, loop_now(loop) + STALL_TIMEOUT, on_answers);
    }
    stall_watchdog_start(watchdog, watchdog->coll_queue);
}

void stall_watchdog_start(struct stall_watchdog *watchdog, struct coll_queue *coll_queue)
{
    const struct comm_state *cstate = coll_queue->cstate;
    watchdog->coll_queue = coll_queue;
    if (cstate->config->warn_after != NEVER && cstate->size > 1)
        loop_timer_start(cstate->loop, &watchdog->timer,
                         loop_now(cstate->loop) + cstate->config->warn_after / (LOOKS_TO_WARN - 1),
                         on_timer);
}

void stall_watchdog_stop(struct stall_watchdog *watchdog)
{
    loop_timer_stop(&watchdog->timer);
    loop_timer_stop(&watchdog->answers);
}
