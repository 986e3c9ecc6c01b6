#include "core/coll/coll_queue.h"

#include "base/wait.h"
#include "core/op/group.h"
#include "core/plan/tuning.h"

#define STALL_QUERY_TIMEOUT (100 * MILLISECOND)
#define LONGER_STALL_QUERY_TIMEOUT (500 * MILLISECOND)

/* Beyond this, making a request of a blocking call costs little next to the wait. */
#define INLINE_SPIN_LIMIT (5 * MICROSECOND)

/* An inline call within this and INSTANT_BYTES is well under a microsecond, of which a second look
 * at the clock would be a good part. Unless it is traced, it counts as taking no time. */
enum {
    INSTANT_TURNS = 16
};

static bool take_progress_lock(struct coll_queue *queue)
{
    enum progress_lock free = PROGRESS_LOCK_FREE;
    return atomic_load(&queue->progress_lock) == free &&
           atomic_compare_exchange_strong(&queue->progress_lock, &free, PROGRESS_LOCK_TAKEN);
}

/* Takes the lock, or has its holder wake the loop. */
static bool take_or_ask_for_progress_lock(struct coll_queue *queue)
{
    while (!take_progress_lock(queue)) {
        enum progress_lock seen = PROGRESS_LOCK_TAKEN;
        if (atomic_compare_exchange_strong(&queue->progress_lock, &seen, PROGRESS_LOCK_WANTED) ||
            seen == PROGRESS_LOCK_WANTED)
            return false;
    }
    return true;
}

static bool has_work(const struct coll_queue *queue)
{
    return atomic_load(&queue->occupied) || !inbox_empty(&queue->requests.submitted);
}

/* Returns whether the loop has asked for it. */
static bool release_progress_lock(struct coll_queue *queue)
{
    /* The exchange publishes this store. */
    atomic_store_explicit(&queue->occupied, !list_empty(&queue->requests.active),
                          memory_order_relaxed);
    return atomic_exchange(&queue->progress_lock, PROGRESS_LOCK_FREE) == PROGRESS_LOCK_WANTED;
}

static gyre_request *first_of(const struct coll_queue *queue)
{
    return list_first(&queue->requests.active, gyre_request, task.node);
}

/* ---- Driving, with the progress lock held ---- */

static uint64_t soonest_deadline(const struct list *requests)
{
    uint64_t soonest = NEVER;
    list_for_each (request, requests, gyre_request, task.node)
        soonest = least(soonest, request->deadline);
    return soonest;
}

static void collect(struct coll_queue *queue)
{
    if (inbox_empty(&queue->requests.submitted))
        return;
    struct list fresh;
    list_init(&fresh);
    inbox_collect(&queue->requests.submitted, &fresh);
    uint64_t earlier = list_empty(&queue->requests.active) ? NEVER : queue->deadline;
    queue->deadline = least(earlier, soonest_deadline(&fresh));
    list_move(&queue->requests.active, &fresh);
}

/* Finds whom an overdue call waits for, or returns false while a stall query goes on. */
static bool find_awaited(struct coll_queue *queue, int *awaited)
{
    if (queue->shm_coll) {
        *awaited = shm_coll_awaited(queue->shm_coll);
        return true;
    }
    uint64_t now = loop_now(queue->cstate->loop);
    if (!queue->stall_query_end) {
        queue->stall_query_end = now + STALL_QUERY_TIMEOUT;
        queue->has_waited_longer = false;
        matcher_start_stall_query(queue->matcher);
    }
    bool certain = false;
    *awaited = matcher_missing_rank(queue->matcher, &certain);
    /* A rank that is silent shows only to its contacts, whose word needs time to get here. */
    if (*awaited == NO_PEER && !certain && now >= queue->stall_query_end &&
        !queue->has_waited_longer) {
        queue->has_waited_longer = true;
        queue->stall_query_end = now + LONGER_STALL_QUERY_TIMEOUT;
    }
    if (*awaited == NO_PEER)
        *awaited = executor_awaited(queue->executor);
    return certain || now >= queue->stall_query_end;
}

/* Fails the communicator if the call can no longer finish, or not in time. */
static void judge(struct coll_queue *queue, const struct call *call)
{
    struct comm_state *cstate = queue->cstate;
    struct error cause;
    if (call->desc.sequence > atomic_load(&queue->limit)) {
        comm_state_explain_departure(cstate, &call->desc, atomic_load(&queue->limiter), &cause);
        comm_state_fail(cstate, &cause);
    }
    if (queue->deadline == NEVER || loop_now(cstate->loop) < queue->deadline)
        return;
    queue->deadline = soonest_deadline(&queue->requests.active); /* that one may have completed */
    int awaited = NO_PEER;
    if (loop_now(cstate->loop) < queue->deadline || !find_awaited(queue, &awaited))
        return;
    comm_state_fail_timeout(cstate, &call->desc, awaited);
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

static enum progress advance(struct coll_queue *queue, struct call *call)
{
    if (queue->state == NOT_BEGUN) {
        call->desc.sequence = atomic_load(&queue->completed) + 1;
        if (call->desc.sequence > atomic_load(&queue->limit))
            return PROGRESS_WAITING; /* to be judged */
        queue->state = RUNNING;
        if (queue->shm_coll)
            shm_coll_begin(queue->shm_coll, call);
        record_start(container_of(call, gyre_request, call));
        if (!queue->shm_coll)
            executor_begin(queue->executor, call);
    }
    return queue->shm_coll ? shm_coll_advance(queue->shm_coll) : executor_advance(queue->executor);
}

/* Completing the call publishes these to whoever goes on to destroy or shrink the communicator. */
static void count_success(struct coll_queue *queue, uint64_t sequence, bool ends_a_collective)
{
    atomic_store_explicit(&queue->completed, sequence, memory_order_relaxed);
    atomic_store_explicit(&queue->successes, atomic_load(&queue->successes) + ends_a_collective,
                          memory_order_relaxed);
    queue->state = NOT_BEGUN;
    queue->stall_query_end = 0;
    if (queue->waits.began)
        wait_history_end(&queue->waits, clock_now());
}

/* Does a bounded amount of work on the first request, and says whether there was any. */
static bool drive(struct coll_queue *queue)
{
    collect(queue);
    gyre_request *request = first_of(queue);
    if (!request || comm_state_has_failed(queue->cstate))
        return false;
    int before = queue->state;
    enum progress progress = before == WINDING_UP ? PROGRESS_DONE : advance(queue, &request->call);
    if (progress != PROGRESS_DONE) {
        judge(queue, &request->call);
        return progress == PROGRESS_MADE || (int)queue->state != before;
    }
    if (request->kind->wind_up && request->kind->wind_up(request)) {
        queue->state = WINDING_UP;
        return true;
    }
    uint64_t sequence = request->call.desc.sequence;
    bool goes_on = request->kind->go_on && request->kind->go_on(request);
    count_success(queue, sequence, !goes_on && !(request->call.desc.call & CALL_SETUP));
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

/* Spins for `extra` more than usual, until there is progress. If the request outlasts that, returns
 * when to drive again. */
static struct poll_window drive_for(struct coll_queue *queue, const gyre_request *request,
                                    uint64_t end, uint64_t extra)
{
    const struct comm_state *cstate = queue->cstate;
    uint64_t budget = end ? cstate->config->spin : 0;
    struct spin spin = {.budget = budget, .crowded = cstate->crowded, .until = end};
    /* After a wait that is too short to sleep in, a caller who said that it will wait comes back.
     */
    bool comes_back =
        request->has_waiter && end && end != NEVER && clock_until(clock_now(), end) < spin.budget;
    bool driving = false;
    while (!atomic_load(&request->finished) && !comm_state_has_failed(cstate)) {
        if (!driving && (driving = take_progress_lock(queue)) && extra)
            shm_coll_disarm(queue->shm_coll); /* the peers need not wake the loop */
        if (driving && drive(queue)) {
            if (atomic_load(&request->finished) || wait_is_over(end))
                break;
            spin_restart(&spin);
            extra = 0;
            continue;
        }
        size_t being_read = driving ? shm_coll_bytes_being_read(queue->shm_coll) : 0;
        spin.budget = budget + extra + single_copy_spin(budget, cstate->crowded, being_read);
        if (!spin_again(&spin))
            break;
    }
    bool is_left = driving && !atomic_load(&request->finished);
    struct poll_window window = {0};
    if (is_left && !cstate->crowded && !wait_is_over(end))
        window = wait_history_begin(&queue->waits, clock_now(), budget);
    comes_back &= is_left;
    if (driving)
        release_progress_lock(queue);
    if ((has_work(queue) && !comes_back) || comm_state_has_failed(cstate))
        loop_wake(cstate->loop);
    return window;
}

void coll_queue_help(gyre_request *request, uint64_t end)
{
    struct coll_queue *queue = request->runner;
    if (!queue->shm_coll) {
        if (request->has_waiter)
            drive_until_done(queue->drive, request, end);
        return;
    }
    struct poll_window window = drive_for(queue, request, end, 0);
    if (!window.until || window.from >= end)
        return;
    request_sleep(request, window.from);
    if (!request_is_done(request))
        drive_for(queue, request, end, clock_until(clock_now(), window.until));
}

const struct request_kind coll_queue_kind = {
    .help = coll_queue_help, .binding = true, .in_groups = true};

void coll_queue_submit(struct coll_queue *queue, gyre_request *request)
{
    /* Once it is pushed, an asynchronous request may complete, and its callback free the queue. */
    struct loop *loop = queue->cstate->loop;
    bool caller_drives = request->has_waiter && drive_is_worthwhile(queue->drive);
    if (!caller_drives)
        drive_leave_to_loop(queue->drive, request);
    request->runner = queue;
    /* A callback's call on an idle queue starts in the next turn, so one reading serves both. */
    if (!loop_is_current() || has_work(queue) || queue->cstate->recorder->tracer)
        request->submitted = ticks_now();
    request_queue_push(&queue->requests, request);
    if (!caller_drives)
        loop_wake(loop);
}

/* The queue may be gone afterwards. */
static void hand_progress_lock_back(struct coll_queue *queue)
{
    struct loop *loop = queue->cstate->loop;
    bool leaves_work = !list_empty(&queue->requests.active);
    if (release_progress_lock(queue) || leaves_work)
        loop_wake(loop);
}

/* Returns whether it is short enough to count as taking no time. */
static bool record_inline_start(struct coll_queue *queue, const struct call *call)
{
    const struct comm_state *cstate = queue->cstate;
    struct volume bytes = entry_volume(call, cstate->rank, cstate->size);
    queue->inline_began = ticks_now();
    recorder_begin(cstate->recorder, call, bytes, 0, queue->inline_began, queue->inline_began);
    return bytes.in + bytes.out <= INSTANT_BYTES && !cstate->recorder->tracer;
}

enum inline_result coll_queue_try_inline(struct coll_queue *queue, struct call *call)
{
    const struct comm_state *cstate = queue->cstate;
    if (!queue->shm_coll || !take_progress_lock(queue))
        return INLINE_REFUSED;
    call->desc.sequence = atomic_load(&queue->completed) + 1;
    if (has_work(queue) || comm_state_has_failed(cstate) ||
        call->desc.sequence > atomic_load(&queue->limit)) {
        hand_progress_lock_back(queue);
        return INLINE_REFUSED;
    }
    struct spin spin = {.budget = least(cstate->config->spin, INLINE_SPIN_LIMIT),
                        .crowded = cstate->crowded};
    enum progress progress;
    shm_coll_begin(queue->shm_coll, call);
    bool is_short = record_inline_start(queue, call); /* while our descriptor travels */
    while ((progress = shm_coll_advance(queue->shm_coll)) == PROGRESS_WAITING && spin_again(&spin))
        continue;
    if (progress != PROGRESS_DONE)
        return INLINE_BEGUN;
    bool was_instant = is_short && spin.turns <= INSTANT_TURNS && !spin.started;
    recorder_succeed(cstate->recorder, queue->inline_began,
                     was_instant ? queue->inline_began : ticks_now());
    count_success(queue, call->desc.sequence, true);
    hand_progress_lock_back(queue);
    return INLINE_DONE;
}

void coll_queue_carry_on(struct coll_queue *queue, gyre_request *request)
{
    request->runner = queue;
    list_append(&queue->requests.active, &request->task.node);
    queue->state = RUNNING;
    queue->deadline = request->deadline;
    request->submitted = request->started = queue->inline_began;
    shm_coll_move_call(queue->shm_coll, &request->call);
    release_progress_lock(queue); /* the caller is about to wait: to drive, or to wake the loop */
    comm_state_unpark(queue->cstate);
}

/* ---- The loop ---- */

static bool coll_queue_poll(struct loop_poller *poller)
{
    struct coll_queue *queue = container_of(poller, struct coll_queue, requests.poller);
    if (!has_work(queue) || !take_progress_lock(queue))
        return false;
    if (queue->shm_coll)
        shm_coll_disarm(queue->shm_coll);
    collect(queue);
    const gyre_request *first = first_of(queue);
    bool has_blocking_caller = first && first->has_waiter && queue->state != WINDING_UP;
    bool busy = queue->requests.released ? request_queue_flush(&queue->requests) : drive(queue);
    bool caller_resumes = has_blocking_caller && !first_of(queue);
    release_progress_lock(queue);
    /* It will drive its next calls itself. A loop that went on spinning on its core would make them
     * slow enough to take them over too, and so keep itself awake. And nobody can borrow a loop
     * that spins, as a plan needs. */
    if (caller_resumes && (!queue->cstate->spare_core || !queue->shm_coll))
        loop_stop_spinning(queue->cstate->loop);
    else if (busy)
        loop_stay_awake(queue->cstate->loop);
    return busy;
}

static uint64_t coll_queue_arm(struct loop_poller *poller)
{
    struct coll_queue *queue = container_of(poller, struct coll_queue, requests.poller);
    if (!has_work(queue) || !take_or_ask_for_progress_lock(queue))
        return NEVER;
    collect(queue);
    uint64_t timeout = NEVER;
    if (first_of(queue) && queue->requests.released) {
        timeout = 0;
    } else if (first_of(queue) && !comm_state_has_failed(queue->cstate)) {
        if (queue->shm_coll && queue->state != WINDING_UP)
            shm_coll_arm(queue->shm_coll);
        timeout = drive(queue) ? 0
                               : clock_until(loop_now(queue->cstate->loop),
                                             greatest(queue->deadline, queue->stall_query_end));
    }
    release_progress_lock(queue);
    return timeout;
}

/* In this order, as a thread that drives takes the lock, then the requests, and sets `occupied`
 * only as it gives the lock back. */
bool coll_queue_is_idle(const struct coll_queue *queue)
{
    return inbox_empty(&queue->requests.submitted) &&
           atomic_load(&queue->progress_lock) == PROGRESS_LOCK_FREE &&
           !atomic_load(&queue->occupied);
}

static bool is_idle(struct loop_poller *poller)
{
    return coll_queue_is_idle(container_of(poller, struct coll_queue, requests.poller));
}

void coll_queue_init(struct coll_queue *queue, struct drive *drive)
{
    struct matcher *matcher = drive->matcher;
    static const struct request_queue_ops ops = {
        .interrupt = on_released,
        .poller = {.poll = coll_queue_poll, .arm = coll_queue_arm, .is_idle = is_idle}};
    *queue = (struct coll_queue){
        .cstate = matcher->cstate, .matcher = matcher, .drive = drive, .limit = UINT64_MAX};
    request_queue_init(&queue->requests, matcher->cstate, &ops);
    drive->plans = &queue->requests.poller;
}

void coll_queue_on_departure(struct coll_queue *queue, int rank, uint64_t completed)
{
    if (completed >= atomic_load(&queue->limit))
        return;
    atomic_store(&queue->limiter, rank);
    atomic_store(&queue->limit, completed);
}

bool coll_queue_current(struct coll_queue *queue, struct op_desc *desc)
{
    if (!take_progress_lock(queue))
        return false;
    bool running = queue->state != NOT_BEGUN && first_of(queue);
    if (running)
        *desc = first_of(queue)->call.desc;
    release_progress_lock(queue);
    return running;
}

bool coll_queue_peek(const struct coll_queue *queue, struct entry *entry)
{
    return op_ring_peek(&queue->cstate->recorder->op_rings[OP_RING_COLL_QUEUE], entry) &&
           entry->sequence > atomic_load(&queue->completed);
}

int coll_queue_awaited(struct coll_queue *queue)
{
    int awaited = NO_PEER;
    if (!take_progress_lock(queue))
        return awaited;
    if (queue->state == RUNNING)
        awaited =
            queue->shm_coll ? shm_coll_awaited(queue->shm_coll) : executor_awaited(queue->executor);
    release_progress_lock(queue);
    return awaited;
}

bool coll_queue_close(struct coll_queue *queue)
{
    if (!take_progress_lock(queue))
        return false;
    collect(queue);
    request_queue_flush(&queue->requests);
    if (first_of(queue)) {
        release_progress_lock(queue);
        return false;
    }
    request_queue_stop(&queue->requests);
    shm_coll_close(queue->shm_coll);
    executor_free(queue->executor);
    return true; /* and the progress lock stays taken */
}
