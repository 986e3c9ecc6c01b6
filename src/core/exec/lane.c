#include "core/exec/lane.h"

#include "base/wait.h"
#include "core/exec/group.h"

#define ROLL_CALL_PATIENCE (100 * MILLISECOND)

/* Beyond this, making a request of a blocking call costs little next to the wait. */
#define RUSH_PATIENCE (5 * MICROSECOND)

/* A rush within both limits is well under a microsecond, of which a second look at the clock would
 * be a good part. Unless it is traced, it counts as taking no time. */
enum {
    INSTANT_TURNS = 16,
    INSTANT_BYTES = 1024
};

static bool take_wheel(struct lane *lane)
{
    enum wheel free = WHEEL_FREE;
    return atomic_load(&lane->wheel) == free &&
           atomic_compare_exchange_strong(&lane->wheel, &free, WHEEL_TAKEN);
}

/* Takes the wheel, or has its holder wake the loop. */
static bool take_or_ask_for_wheel(struct lane *lane)
{
    while (!take_wheel(lane)) {
        enum wheel seen = WHEEL_TAKEN;
        if (atomic_compare_exchange_strong(&lane->wheel, &seen, WHEEL_WANTED) ||
            seen == WHEEL_WANTED)
            return false;
    }
    return true;
}

static bool has_work(const struct lane *lane)
{
    return atomic_load(&lane->occupied) || !inbox_empty(&lane->submitted);
}

/* Returns whether the loop has asked for it. */
static bool leave_wheel(struct lane *lane)
{
    /* The exchange publishes this store. */
    atomic_store_explicit(&lane->occupied, !list_empty(&lane->requests), memory_order_relaxed);
    return atomic_exchange(&lane->wheel, WHEEL_FREE) == WHEEL_WANTED;
}

static gyre_request *first_of(const struct lane *lane)
{
    return list_first(&lane->requests, gyre_request, task.node);
}

/* ---- Driving, with the wheel held ---- */

static uint64_t soonest_deadline(const struct list *requests)
{
    uint64_t soonest = NEVER;
    list_for_each (request, requests, gyre_request, task.node)
        soonest = least(soonest, request->deadline);
    return soonest;
}

static void collect(struct lane *lane)
{
    if (inbox_empty(&lane->submitted))
        return;
    struct list fresh;
    list_init(&fresh);
    inbox_collect(&lane->submitted, &fresh);
    uint64_t earlier = list_empty(&lane->requests) ? NEVER : lane->deadline;
    lane->deadline = least(earlier, soonest_deadline(&fresh));
    list_move(&lane->requests, &fresh);
}

/* Finds whom an overdue call waits for, or returns false while a roll call goes on. */
static bool find_awaited(struct lane *lane, int *awaited)
{
    if (lane->board) { /* plans begin there only when all ranks have entered */
        *awaited =
            lane->state == AS_PLANS ? executor_awaited(lane->executor) : board_awaited(lane->board);
        return true;
    }
    uint64_t now = loop_now(lane->team->loop);
    if (!lane->roll_call_end) {
        lane->roll_call_end = now + ROLL_CALL_PATIENCE;
        mailbox_call_roll(lane->mailbox);
    }
    bool certain = false;
    *awaited = mailbox_absentee(lane->mailbox, &certain);
    if (*awaited == NO_PEER)
        *awaited = executor_awaited(lane->executor);
    return certain || now >= lane->roll_call_end;
}

/* Fails the team if the call can no longer finish, or not in time. */
static void judge(struct lane *lane, const struct call *call)
{
    struct team *team = lane->team;
    struct error cause;
    if (call->record.sequence > atomic_load(&lane->limit)) {
        team_explain_departure(team, &call->record, atomic_load(&lane->limiter), &cause);
        team_fail(team, &cause);
    }
    if (lane->deadline == NEVER || loop_now(team->loop) < lane->deadline)
        return;
    lane->deadline = soonest_deadline(&lane->requests); /* that one may have completed */
    int awaited = NO_PEER;
    if (loop_now(team->loop) < lane->deadline || !find_awaited(lane, &awaited))
        return;
    team_explain_timeout(team, &call->record, awaited, &cause);
    team_fail(team, &cause);
}

/* Plans use the wires, which are the loop's. */
static bool needs_the_loop(const struct lane *lane)
{
    return (lane->state == DECLINED || lane->state == AS_PLANS) && !loop_is_current();
}

static void record_start(gyre_request *request)
{
    if (!request->started) /* else this is its second call */
        request->started = ticks_now();
    if (!request->submitted) /* see lane_submit */
        request->submitted = request->started;
    const struct team *team = request->team;
    recorder_begin(team->recorder, &request->call,
                   entry_volume(&request->call, team->rank, team->size),
                   group_number(request->group), request->submitted,
                   greatest(request->started, request->submitted));
}

static enum progress advance(struct lane *lane, struct call *call)
{
    if (lane->state == NOT_BEGUN) {
        call->record.sequence = atomic_load(&lane->completed) + 1;
        if (call->record.sequence > atomic_load(&lane->limit))
            return PROGRESS_WAITING; /* to be judged */
        lane->state = lane->board ? ON_BOARD : DECLINED;
        if (lane->board)
            board_begin(lane->board, call);
        record_start(container_of(call, gyre_request, call));
    }
    if (lane->state == ON_BOARD) {
        enum progress progress = board_advance(lane->board);
        if (progress != PROGRESS_DECLINED)
            return progress;
        lane->state = DECLINED;
    }
    if (needs_the_loop(lane))
        return PROGRESS_WAITING;
    if (lane->state == DECLINED)
        executor_begin(lane->executor, call);
    lane->state = AS_PLANS;
    return executor_advance(lane->executor);
}

/* Completing the call publishes these to whoever goes on to destroy or shrink the communicator. */
static void count_success(struct lane *lane, uint64_t sequence, bool ends_a_collective)
{
    atomic_store_explicit(&lane->completed, sequence, memory_order_relaxed);
    atomic_store_explicit(&lane->successes, atomic_load(&lane->successes) + ends_a_collective,
                          memory_order_relaxed);
    lane->state = NOT_BEGUN;
    lane->roll_call_end = 0;
}

/* Does a bounded amount of work on the first request, and says whether there was any. */
static bool drive(struct lane *lane)
{
    collect(lane);
    gyre_request *request = first_of(lane);
    if (!request || team_has_failed(lane->team) || needs_the_loop(lane))
        return false;
    int before = lane->state;
    enum progress progress = before == WINDING_UP ? PROGRESS_DONE : advance(lane, &request->call);
    if (progress != PROGRESS_DONE) {
        if (!needs_the_loop(lane))
            judge(lane, &request->call);
        return progress == PROGRESS_MADE || (int)lane->state != before;
    }
    if (request->kind->wind_up && request->kind->wind_up(request)) {
        lane->state = WINDING_UP;
        return true;
    }
    uint64_t sequence = request->call.record.sequence;
    bool goes_on = request->kind->go_on && request->kind->go_on(request);
    count_success(lane, sequence, !goes_on && !(request->call.record.call & CALL_SETUP));
    if (goes_on)
        return true;
    list_remove(&request->task.node);
    request_finish(request, NULL);
    return true;
}

static bool fail_some(struct lane *lane)
{
    collect(lane);
    bool any = !list_empty(&lane->requests);
    for (int i = 0; i < LOOP_BATCH && !list_empty(&lane->requests); i++) {
        gyre_request *request = list_take(&lane->requests, gyre_request, task.node);
        if (!request->submitted)
            request->submitted = ticks_now();
        request_finish(request, &lane->team->cause);
    }
    return any;
}

/* ---- A waiting thread ---- */

static void drive_for(struct lane *lane, const gyre_request *request, bool patient)
{
    const struct team *team = lane->team;
    struct spin spin = {.budget = patient ? team->config->spin : 0, .crowded = team->crowded};
    bool driving = false;
    while (!atomic_load(&request->finished) && !team_has_failed(team)) {
        driving = driving || take_wheel(lane);
        if (driving && drive(lane) && patient)
            spin_restart(&spin);
        else if ((driving && needs_the_loop(lane)) || !spin_again(&spin))
            break;
    }
    if (driving)
        leave_wheel(lane);
    if (has_work(lane) || team_has_failed(team))
        loop_wake(team->loop);
}

void lane_help(gyre_request *request, bool patient)
{
    struct lane *lane = request->runner;
    if (lane->board)
        drive_for(lane, request, patient);
}

const struct request_kind lane_kind = {.help = lane_help, .binding = true, .in_groups = true};

void lane_submit(struct lane *lane, gyre_request *request)
{
    /* Once it is pushed, an asynchronous request may complete, and its callback free the lane. */
    struct loop *loop = lane->team->loop;
    bool caller_drives = request->on_stack && lane->board;
    request->runner = lane;
    /* A callback's call on an idle lane starts in the next turn, so one reading serves both. */
    if (!loop_is_current() || has_work(lane) || lane->team->recorder->tracer)
        request->submitted = ticks_now();
    inbox_push(&lane->submitted, &request->task.node);
    if (!caller_drives)
        loop_wake(loop);
}

/* The lane may be gone afterwards. */
static void hand_wheel_back(struct lane *lane)
{
    struct loop *loop = lane->team->loop;
    bool leaves_work = !list_empty(&lane->requests);
    if (leave_wheel(lane) || leaves_work)
        loop_wake(loop);
}

/* Returns whether it is short enough to count as taking no time. */
static bool record_rush(struct lane *lane, const struct call *call)
{
    const struct team *team = lane->team;
    struct volume bytes = entry_volume(call, team->rank, team->size);
    lane->rushed = ticks_now();
    recorder_begin(team->recorder, call, bytes, 0, lane->rushed, lane->rushed);
    return bytes.in + bytes.out <= INSTANT_BYTES && !team->recorder->tracer;
}

enum rush lane_rush(struct lane *lane, struct call *call)
{
    const struct team *team = lane->team;
    if (!lane->board || !take_wheel(lane))
        return RUSH_REFUSED;
    call->record.sequence = atomic_load(&lane->completed) + 1;
    if (has_work(lane) || team_has_failed(team) ||
        call->record.sequence > atomic_load(&lane->limit)) {
        hand_wheel_back(lane);
        return RUSH_REFUSED;
    }
    struct spin spin = {.budget = least(team->config->spin, RUSH_PATIENCE),
                        .crowded = team->crowded};
    enum progress progress;
    board_begin(lane->board, call);
    bool is_short = record_rush(lane, call); /* while our record is on its way to the peers */
    while ((progress = board_advance(lane->board)) == PROGRESS_WAITING && spin_again(&spin))
        continue;
    if (progress != PROGRESS_DONE)
        return RUSH_BEGUN;
    bool was_instant = is_short && spin.turns <= INSTANT_TURNS && !spin.started;
    recorder_succeed(team->recorder, lane->rushed, was_instant ? lane->rushed : ticks_now());
    count_success(lane, call->record.sequence, true);
    hand_wheel_back(lane);
    return RUSH_DONE;
}

void lane_carry_on(struct lane *lane, gyre_request *request)
{
    request->runner = lane;
    list_append(&lane->requests, &request->task.node);
    lane->state = ON_BOARD;
    lane->deadline = request->deadline;
    request->submitted = request->started = lane->rushed;
    board_move_call(lane->board, &request->call);
    leave_wheel(lane); /* the caller is about to wait, and so to drive or to wake the loop */
}

/* ---- The loop ---- */

static bool lane_poll(struct loop_poller *poller)
{
    struct lane *lane = container_of(poller, struct lane, poller);
    if (!has_work(lane) || !take_wheel(lane))
        return false;
    if (lane->board)
        board_disarm(lane->board);
    collect(lane);
    const gyre_request *first = first_of(lane);
    bool stands_in = first && first->on_stack && lane->board && lane->state <= ON_BOARD;
    bool busy = lane->released ? fail_some(lane) : drive(lane);
    bool caller_resumes = stands_in && !first_of(lane);
    leave_wheel(lane);
    /* It will drive its next calls itself. A loop that went on spinning on its core would make them
     * slow enough to take them over too, and so keep itself awake. */
    if (caller_resumes && !lane->team->spare_core)
        loop_stop_spinning(lane->team->loop);
    else if (busy)
        loop_stay_awake(lane->team->loop);
    return busy;
}

static uint64_t lane_arm(struct loop_poller *poller)
{
    struct lane *lane = container_of(poller, struct lane, poller);
    if (!has_work(lane) || !take_or_ask_for_wheel(lane))
        return NEVER;
    collect(lane);
    uint64_t timeout = NEVER;
    if (first_of(lane) && lane->released) {
        timeout = 0;
    } else if (first_of(lane) && !team_has_failed(lane->team)) {
        if (lane->board && lane->state <= ON_BOARD)
            board_arm(lane->board);
        timeout = drive(lane) ? 0
                              : clock_until(loop_now(lane->team->loop),
                                            greatest(lane->deadline, lane->roll_call_end));
    }
    leave_wheel(lane);
    return timeout;
}

void lane_init(struct lane *lane, struct mailbox *mailbox)
{
    *lane = (struct lane){.team = mailbox->team,
                          .mailbox = mailbox,
                          .limit = UINT64_MAX,
                          .poller = {.poll = lane_poll, .arm = lane_arm}};
    list_init(&lane->requests);
}

void lane_start(struct lane *lane)
{
    loop_add_poller(lane->team->loop, &lane->poller);
}

void lane_on_departure(struct lane *lane, int rank, uint64_t completed)
{
    if (completed >= atomic_load(&lane->limit))
        return;
    atomic_store(&lane->limiter, rank);
    atomic_store(&lane->limit, completed);
}

bool lane_current(struct lane *lane, struct record *record)
{
    if (!take_wheel(lane))
        return false;
    bool running = lane->state != NOT_BEGUN && first_of(lane);
    if (running)
        *record = first_of(lane)->call.record;
    leave_wheel(lane);
    return running;
}

bool lane_peek(const struct lane *lane, struct entry *entry)
{
    return journal_peek(&lane->team->recorder->journals[JOURNAL_LANE], entry) &&
           entry->sequence > atomic_load(&lane->completed);
}

int lane_awaited(struct lane *lane)
{
    int awaited = NO_PEER;
    if (!take_wheel(lane))
        return awaited;
    if (lane->state == ON_BOARD || lane->state == AS_PLANS)
        awaited =
            lane->state == AS_PLANS ? executor_awaited(lane->executor) : board_awaited(lane->board);
    leave_wheel(lane);
    return awaited;
}

void lane_release(struct lane *lane)
{
    lane->released = true;
}

bool lane_close(struct lane *lane)
{
    if (!take_wheel(lane))
        return false;
    fail_some(lane);
    if (first_of(lane)) {
        leave_wheel(lane);
        return false;
    }
    loop_remove_poller(lane->team->loop, &lane->poller);
    board_close(lane->board);
    executor_free(lane->executor);
    return true; /* and the wheel stays taken */
}
