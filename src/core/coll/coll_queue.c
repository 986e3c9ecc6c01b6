#include "core/coll/coll_queue.h"

#include "base/wait.h"
#include "core/op/group.h"

#define STALL_QUERY_TIMEOUT (100 * MILLISECOND)

/* Beyond this, making a request of a blocking call costs little next to the wait. */
#define INLINE_SPIN_LIMIT (5 * MICROSECOND)

/* A rush within both limits is well under a microsecond, of which a second look at the clock would
 * be a good part. Unless it is traced, it counts as taking no time. */
enum {
    INSTANT_TURNS = 16,
    INSTANT_BYTES = 1024
};

static bool take_progress_lock(struct coll_queue *coll_queue)
{
    enum progress_lock free = PROGRESS_LOCK_FREE;
    return atomic_load(&coll_queue->progress_lock) == free &&
           atomic_compare_exchange_strong(&coll_queue->progress_lock, &free, PROGRESS_LOCK_TAKEN);
}

/* Takes the wheel, or has its holder wake the loop. */
static bool take_or_ask_for_progress_lock(struct coll_queue *coll_queue)
{
    while (!take_progress_lock(coll_queue)) {
        enum progress_lock seen = PROGRESS_LOCK_TAKEN;
        if (atomic_compare_exchange_strong(&coll_queue->progress_lock, &seen,
                                           PROGRESS_LOCK_WANTED) ||
            seen == PROGRESS_LOCK_WANTED)
            return false;
    }
    return true;
}

static bool has_work(const struct coll_queue *coll_queue)
{
    return atomic_load(&coll_queue->occupied) || !inbox_empty(&coll_queue->requests.submitted);
}

/* Returns whether the loop has asked for it. */
static bool release_progress_lock(struct coll_queue *coll_queue)
{
    /* The exchange publishes this store. */
    atomic_store_explicit(&coll_queue->occupied, !list_empty(&coll_queue->requests.active),
                          memory_order_relaxed);
    return atomic_exchange(&coll_queue->progress_lock, PROGRESS_LOCK_FREE) == PROGRESS_LOCK_WANTED;
}

static gyre_request *first_of(const struct coll_queue *coll_queue)
{
    return list_first(&coll_queue->requests.active, gyre_request, task.node);
}

/* ---- Driving, with the wheel held ---- */

static uint64_t soonest_deadline(const struct list *requests)
{
    uint64_t soonest = NEVER;
    list_for_each (request, requests, gyre_request, task.node)
        soonest = least(soonest, request->deadline);
    return soonest;
}

static void collect(struct coll_queue *coll_queue)
{
    if (inbox_empty(&coll_queue->requests.submitted))
        return;
    struct list fresh;
    list_init(&fresh);
    inbox_collect(&coll_queue->requests.submitted, &fresh);
    uint64_t earlier = list_empty(&coll_queue->requests.active) ? NEVER : coll_queue->deadline;
    coll_queue->deadline = least(earlier, soonest_deadline(&fresh));
    list_move(&coll_queue->requests.active, &fresh);
}

/* Finds whom an overdue call waits for, or returns false while a roll call goes on. */
static bool find_awaited(struct coll_queue *coll_queue, int *awaited)
{
    if (coll_queue->shm_coll) { /* plans begin there only when all ranks have entered */
        *awaited = coll_queue->state == AS_PLANS ? executor_awaited(coll_queue->executor)
                                                 : shm_coll_awaited(coll_queue->shm_coll);
        return true;
    }
    uint64_t now = loop_now(coll_queue->cstate->loop);
    if (!coll_queue->stall_query_end) {
        coll_queue->stall_query_end = now + STALL_QUERY_TIMEOUT;
        matcher_start_stall_query(coll_queue->matcher);
    }
    bool certain = false;
    *awaited = matcher_missing_rank(coll_queue->matcher, &certain);
    if (*awaited == NO_PEER)
        *awaited = executor_awaited(coll_queue->executor);
    return certain || now >= coll_queue->stall_query_end;
}

/* Fails the team if the call can no longer finish, or not in time. */
static void judge(struct coll_queue *coll_queue, const struct call *call)
{
    struct comm_state *cstate = coll_queue->cstate;
    struct error cause;
    if (call->desc.sequence > atomic_load(&coll_queue->limit)) {
        comm_state_explain_departure(cstate, &call->desc, atomic_load(&coll_queue->limiter),
                                     &cause);
        comm_state_fail(cstate, &cause);
    }
    if (coll_queue->deadline == NEVER || loop_now(cstate->loop) < coll_queue->deadline)
        return;
    coll_queue->deadline =
        soonest_deadline(&coll_queue->requests.active); /* that one may have completed */
    int awaited = NO_PEER;
    if (loop_now(cstate->loop) < coll_queue->deadline || !find_awaited(coll_queue, &awaited))
        return;
    comm_state_fail_timeout(cstate, &call->desc, awaited);
}

/* Plans use the wires, which are the loop's. */
static bool needs_the_loop(const struct coll_queue *coll_queue)
{
    return (coll_queue->state == DECLINED || coll_queue->state == AS_PLANS) && !loop_is_current();
}

static void record_start(gyre_request *request)
{
    if (!request->started) /* else this is its second call */
        request->started = ticks_now();
    if (!request->submitted) /* see coll_queue_submit */
        request->submitted = request->started;
    const struct comm_state *cstate = request->cstate;
    recorder_begin(cstate->recorder, &request->call,
                   entry_volume(&request->call, cstate->rank, cstate->size),
                   group_number(request->group), request->submitted,
                   greatest(request->started, request->submitted));
}

static enum progress advance(struct coll_queue *coll_queue, struct call *call)
{
    if (coll_queue->state == NOT_BEGUN) {
        call->desc.sequence = atomic_load(&coll_queue->completed) + 1;
        if (call->desc.sequence > atomic_load(&coll_queue->limit))
            return PROGRESS_WAITING; /* to be judged */
        coll_queue->state = coll_queue->shm_coll ? IN_SHM_COLL : DECLINED;
        if (coll_queue->shm_coll)
            shm_coll_begin(coll_queue->shm_coll, call);
        record_start(container_of(call, gyre_request, call));
    }
    if (coll_queue->state == IN_SHM_COLL) {
        enum progress progress = shm_coll_advance(coll_queue->shm_coll);
        if (progress != PROGRESS_DECLINED)
            return progress;
        coll_queue->state = DECLINED;
    }
    if (needs_the_loop(coll_queue))
        return PROGRESS_WAITING;
    if (coll_queue->state == DECLINED)
        executor_begin(coll_queue->executor, call);
    coll_queue->state = AS_PLANS;
    return executor_advance(coll_queue->executor);
}

/* Completing the call publishes these to whoever goes on to destroy or shrink the communicator. */
static void count_success(struct coll_queue *coll_queue, uint64_t sequence, bool ends_a_collective)
{
    atomic_store_explicit(&coll_queue->completed, sequence, memory_order_relaxed);
    atomic_store_explicit(&coll_queue->successes,
                          atomic_load(&coll_queue->successes) + ends_a_collective,
                          memory_order_relaxed);
    coll_queue->state = NOT_BEGUN;
    coll_queue->stall_query_end = 0;
}

/* Does a bounded amount of work on the first request, and says whether there was any. */
static bool drive(struct coll_queue *coll_queue)
{
    collect(coll_queue);
    gyre_request *request = first_of(coll_queue);
    if (!request || comm_state_has_failed(coll_queue->cstate) || needs_the_loop(coll_queue))
        return false;
    int before = coll_queue->state;
    enum progress progress =
        before == WINDING_UP ? PROGRESS_DONE : advance(coll_queue, &request->call);
    if (progress != PROGRESS_DONE) {
        if (!needs_the_loop(coll_queue))
            judge(coll_queue, &request->call);
        return progress == PROGRESS_MADE || (int)coll_queue->state != before;
    }
    if (request->kind->wind_up && request->kind->wind_up(request)) {
        coll_queue->state = WINDING_UP;
        return true;
    }
    uint64_t sequence = request->call.desc.sequence;
    bool goes_on = request->kind->go_on && request->kind->go_on(request);
    count_success(coll_queue, sequence, !goes_on && !(request->call.desc.call & CALL_SETUP));
    if (goes_on)
        return true;
    list_remove(&request->task.node);
    request_finish(request, NULL);
    return true;
}

static void on_released(gyre_request *request, enum interruption why)
{
    (void)why;
    if (!request->submitted)
        request->submitted = ticks_now();
    request_queue_finish(request, &request->cstate->cause);
}

/* ---- A waiting thread ---- */

static void drive_for(struct coll_queue *coll_queue, const gyre_request *request, bool patient)
{
    const struct comm_state *cstate = coll_queue->cstate;
    struct spin spin = {.budget = patient ? cstate->config->spin : 0, .crowded = cstate->crowded};
    bool driving = false;
    while (!atomic_load(&request->finished) && !comm_state_has_failed(cstate)) {
        driving = driving || take_progress_lock(coll_queue);
        if (driving && drive(coll_queue) && patient)
            spin_restart(&spin);
        else if ((driving && needs_the_loop(coll_queue)) || !spin_again(&spin))
            break;
    }
    if (driving)
        release_progress_lock(coll_queue);
    if (has_work(coll_queue) || comm_state_has_failed(cstate))
        loop_wake(cstate->loop);
}

void coll_queue_help(gyre_request *request, bool patient)
{
    struct coll_queue *coll_queue = request->runner;
    if (coll_queue->shm_coll)
        drive_for(coll_queue, request, patient);
}

const struct request_kind coll_queue_kind = {
    .help = coll_queue_help, .binding = true, .in_groups = true};

void coll_queue_submit(struct coll_queue *coll_queue, gyre_request *request)
{
    /* Once it is pushed, an asynchronous request may complete, and its callback free the lane. */
    struct loop *loop = coll_queue->cstate->loop;
    bool caller_drives = request->on_stack && coll_queue->shm_coll;
    request->runner = coll_queue;
    /* A callback's call on an idle lane starts in the next turn, so one reading serves both. */
    if (!loop_is_current() || has_work(coll_queue) || coll_queue->cstate->recorder->tracer)
        request->submitted = ticks_now();
    inbox_push(&coll_queue->requests.submitted, &request->task.node);
    if (!caller_drives)
        loop_wake(loop);
}

/* The lane may be gone afterwards. */
static void hand_progress_lock_back(struct coll_queue *coll_queue)
{
    struct loop *loop = coll_queue->cstate->loop;
    bool leaves_work = !list_empty(&coll_queue->requests.active);
    if (release_progress_lock(coll_queue) || leaves_work)
        loop_wake(loop);
}

/* Returns whether it is short enough to count as taking no time. */
static bool record_inline_start(struct coll_queue *coll_queue, const struct call *call)
{
    const struct comm_state *cstate = coll_queue->cstate;
    struct volume bytes = entry_volume(call, cstate->rank, cstate->size);
    coll_queue->inline_began = ticks_now();
    recorder_begin(cstate->recorder, call, bytes, 0, coll_queue->inline_began,
                   coll_queue->inline_began);
    return bytes.in + bytes.out <= INSTANT_BYTES && !cstate->recorder->tracer;
}

enum inline_result coll_queue_try_inline(struct coll_queue *coll_queue, struct call *call)
{
    const struct comm_state *cstate = coll_queue->cstate;
    if (!coll_queue->shm_coll || !take_progress_lock(coll_queue))
        return INLINE_REFUSED;
    call->desc.sequence = atomic_load(&coll_queue->completed) + 1;
    if (has_work(coll_queue) || comm_state_has_failed(cstate) ||
        call->desc.sequence > atomic_load(&coll_queue->limit)) {
        hand_progress_lock_back(coll_queue);
        return INLINE_REFUSED;
    }
    struct spin spin = {.budget = least(cstate->config->spin, INLINE_SPIN_LIMIT),
                        .crowded = cstate->crowded};
    enum progress progress;
    shm_coll_begin(coll_queue->shm_coll, call);
    bool is_short =
        record_inline_start(coll_queue, call); /* while our record is on its way to the peers */
    while ((progress = shm_coll_advance(coll_queue->shm_coll)) == PROGRESS_WAITING &&
           spin_again(&spin))
        continue;
    if (progress != PROGRESS_DONE)
        return INLINE_BEGUN;
    bool was_instant = is_short && spin.turns <= INSTANT_TURNS && !spin.started;
    recorder_succeed(cstate->recorder, coll_queue->inline_began,
                     was_instant ? coll_queue->inline_began : ticks_now());
    count_success(coll_queue, call->desc.sequence, true);
    hand_progress_lock_back(coll_queue);
    return INLINE_DONE;
}

void coll_queue_carry_on(struct coll_queue *coll_queue, gyre_request *request)
{
    request->runner = coll_queue;
    list_append(&coll_queue->requests.active, &request->task.node);
    coll_queue->state = IN_SHM_COLL;
    coll_queue->deadline = request->deadline;
    request->submitted = request->started = coll_queue->inline_began;
    shm_coll_move_call(coll_queue->shm_coll, &request->call);
    release_progress_lock(
        coll_queue); /* the caller is about to wait, and so to drive or to wake the loop */
}

/* ---- The loop ---- */

static bool coll_queue_poll(struct loop_poller *poller)
{
    struct coll_queue *coll_queue = container_of(poller, struct coll_queue, requests.poller);
    if (!has_work(coll_queue) || !take_progress_lock(coll_queue))
        return false;
    if (coll_queue->shm_coll)
        shm_coll_disarm(coll_queue->shm_coll);
    collect(coll_queue);
    const gyre_request *first = first_of(coll_queue);
    bool has_proxy_fifo =
        first && first->on_stack && coll_queue->shm_coll && coll_queue->state <= IN_SHM_COLL;
    bool busy = coll_queue->requests.released ? request_queue_flush(&coll_queue->requests)
                                              : drive(coll_queue);
    bool caller_resumes = has_proxy_fifo && !first_of(coll_queue);
    release_progress_lock(coll_queue);
    /* It will drive its next calls itself. A loop that went on spinning on its core would make them
     * slow enough to take them over too, and so keep itself awake. */
    if (caller_resumes && !coll_queue->cstate->spare_core)
        loop_stop_spinning(coll_queue->cstate->loop);
    else if (busy)
        loop_stay_awake(coll_queue->cstate->loop);
    return busy;
}

static uint64_t coll_queue_arm(struct loop_poller *poller)
{
    struct coll_queue *coll_queue = container_of(poller, struct coll_queue, requests.poller);
    if (!has_work(coll_queue) || !take_or_ask_for_progress_lock(coll_queue))
        return NEVER;
    collect(coll_queue);
    uint64_t timeout = NEVER;
    if (first_of(coll_queue) && coll_queue->requests.released) {
        timeout = 0;
    } else if (first_of(coll_queue) && !comm_state_has_failed(coll_queue->cstate)) {
        if (coll_queue->shm_coll && coll_queue->state <= IN_SHM_COLL)
            shm_coll_arm(coll_queue->shm_coll);
        timeout = drive(coll_queue)
                      ? 0
                      : clock_until(loop_now(coll_queue->cstate->loop),
                                    greatest(coll_queue->deadline, coll_queue->stall_query_end));
    }
    release_progress_lock(coll_queue);
    return timeout;
}

void coll_queue_init(struct coll_queue *coll_queue, struct matcher *matcher)
{
    static const struct request_queue_ops ops = {
        .interrupt = on_released, .poller = {.poll = coll_queue_poll, .arm = coll_queue_arm}};
    *coll_queue =
        (struct coll_queue){.cstate = matcher->cstate, .matcher = matcher, .limit = UINT64_MAX};
    request_queue_init(&coll_queue->requests, matcher->cstate, &ops);
}

void coll_queue_on_departure(struct coll_queue *coll_queue, int rank, uint64_t completed)
{
    if (completed >= atomic_load(&coll_queue->limit))
        return;
    atomic_store(&coll_queue->limiter, rank);
    atomic_store(&coll_queue->limit, completed);
}

bool coll_queue_current(struct coll_queue *coll_queue, struct op_desc *desc)
{
    if (!take_progress_lock(coll_queue))
        return false;
    bool running = coll_queue->state != NOT_BEGUN && first_of(coll_queue);
    if (running)
        *desc = first_of(coll_queue)->call.desc;
    release_progress_lock(coll_queue);
    return running;
}

bool coll_queue_peek(const struct coll_queue *coll_queue, struct entry *entry)
{
    return op_ring_peek(&coll_queue->cstate->recorder->op_rings[OP_RING_COLL_QUEUE], entry) &&
           entry->sequence > atomic_load(&coll_queue->completed);
}

int coll_queue_awaited(struct coll_queue *coll_queue)
{
    int awaited = NO_PEER;
    if (!take_progress_lock(coll_queue))
        return awaited;
    if (coll_queue->state == IN_SHM_COLL || coll_queue->state == AS_PLANS)
        awaited = coll_queue->state == AS_PLANS ? executor_awaited(coll_queue->executor)
                                                : shm_coll_awaited(coll_queue->shm_coll);
    release_progress_lock(coll_queue);
    return awaited;
}

bool coll_queue_close(struct coll_queue *coll_queue)
{
    if (!take_progress_lock(coll_queue))
        return false;
    collect(coll_queue);
    request_queue_flush(&coll_queue->requests);
    if (first_of(coll_queue)) {
        release_progress_lock(coll_queue);
        return false;
    }
    request_queue_stop(&coll_queue->requests);
    shm_coll_close(coll_queue->shm_coll);
    executor_free(coll_queue->executor);
    return true; /* and the wheel stays taken */
}
