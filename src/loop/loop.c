#include "loop/backend.h"

#include <sched.h>

/* Further tasks wait for the next turn, so that no number of them holds up a heartbeat. */
#define TASK_SLICE MILLISECOND

/* A borrower that keeps the loop waiting for longer may need this core to finish. */
#define RECLAIM_SPIN (5 * MICROSECOND)

enum {
    /* Seldom enough that a communicator in use is hardly ever parked between two calls. */
    TURNS_BETWEEN_PARKINGS = 32
};

enum holder {
    HELD_BY_LOOP,
    HELD_BY_NOBODY,
    HELD_BY_BORROWER,
    HELD_AND_WANTED /* the borrower hands it straight to the loop */
};

static _Thread_local bool turning;

void loop_init(struct loop *loop, const struct loop_backend *backend)
{
    *loop = (struct loop){.backend = backend, .doorbell = -1, .death_mutex = SHARED_MEM_NONE};
    list_init(&loop->tasks);
    list_init(&loop->closing);
    list_init(&loop->pollers);
    list_init(&loop->polled);
}

const char *loop_name(const struct loop *loop)
{
    return loop->backend->name;
}

uint64_t loop_now(const struct loop *loop)
{
    return loop->backend->now ? loop->backend->now(loop) : clock_now();
}

bool loop_is_current(void)
{
    return turning;
}

int loop_doorbell(const struct loop *loop)
{
    return loop->doorbell;
}

int loop_death_mutex(const struct loop *loop)
{
    return loop->death_mutex.fd;
}

void loop_wake(struct loop *loop)
{
    if (atomic_load(&loop->asleep) && !turning && atomic_exchange(&loop->asleep, false))
        eventfd_ring(loop->doorbell);
}

bool loop_is_borrowed(const struct loop *loop)
{
    return atomic_load(&loop->holder) != HELD_BY_LOOP;
}

void loop_stay_awake(struct loop *loop)
{
    if (loop_is_borrowed(loop)) /* the borrower does its own spinning */
        return;
    loop->lively = true;
    spin_restart(&loop->spin);
}

void loop_stop_spinning(struct loop *loop)
{
    loop->lively = false;
}

void loop_set_crowded(struct loop *loop)
{
    loop->spin.crowded = true;
}

void loop_set_no_spare_cores(struct loop *loop)
{
    loop->has_no_spare_cores = true;
}

bool loop_has_spare_cores(const struct loop *loop)
{
    return !loop->has_no_spare_cores;
}

void loop_post(struct loop *loop, struct loop_task *task, void (*run)(struct loop_task *))
{
    task->run = run;
    inbox_push(&loop->posted, &task->node);
    loop_wake(loop);
}

static bool run_tasks(struct loop *loop)
{
    inbox_collect(&loop->posted, &loop->tasks);
    struct loop_task *task = list_take(&loop->tasks, struct loop_task, node);
    if (!task)
        return false;
    uint64_t end = list_empty(&loop->tasks) ? 0 : loop_now(loop) + TASK_SLICE;
    task->run(task);
    while (!list_empty(&loop->tasks) && loop_now(loop) < end) {
        task = list_take(&loop->tasks, struct loop_task, node);
        task->run(task);
    }
    return true;
}

void loop_timer_start(struct loop *loop, struct loop_timer *timer, uint64_t due,
                      void (*fire)(struct loop_timer *))
{
    loop_timer_stop(timer);
    if (due == NEVER)
        return;
    timer->due = due;
    timer->fire = fire;
    tree_insert(&loop->timers, &timer->node, 0, due);
}

void loop_timer_after(struct loop *loop, struct loop_timer *timer, uint64_t delay,
                      void (*fire)(struct loop_timer *))
{
    loop_timer_start(loop, timer, clock_after(loop_now(loop), delay), fire);
}

void loop_timer_stop(struct loop_timer *timer)
{
    tree_remove(&timer->node);
}

static struct loop_timer *next_timer(const struct loop *loop)
{
    return tree_item(tree_first(&loop->timers), struct loop_timer, node);
}

static uint64_t until_next_timer(const struct loop *loop)
{
    const struct loop_timer *timer = next_timer(loop);
    return timer ? clock_until(loop_now(loop), timer->due) : NEVER;
}

/* All that are due, but each once, so that input is drained before one fires again. */
static bool fire_timers(struct loop *loop)
{
    if (until_next_timer(loop) > 0)
        return false;
    uint64_t now = loop_now(loop);
    struct tree due = {0};
    struct loop_timer *timer;
    while ((timer = next_timer(loop)) && timer->due <= now) {
        tree_remove(&timer->node);
        tree_insert(&due, &timer->node, 0, timer->due);
    }
    while ((timer = tree_take(&due, struct loop_timer, node)))
        timer->fire(timer);
    return true;
}

static bool pass_hold(struct loop *loop, uint32_t from, uint32_t to)
{
    return atomic_compare_exchange_strong(&loop->holder, &from, to);
}

void loop_lend(struct loop *loop, uint64_t timeout)
{
    const struct loop_timer *timer = next_timer(loop);
    loop->wakes_at = least(clock_after(loop_now(loop), timeout), timer ? timer->due : NEVER);
    atomic_store(&loop->holder, HELD_BY_NOBODY);
}

void loop_reclaim(struct loop *loop)
{
    while (!pass_hold(loop, HELD_BY_NOBODY, HELD_BY_LOOP) &&
           !pass_hold(loop, HELD_BY_BORROWER, HELD_AND_WANTED))
        continue;
    struct spin spin = {.budget = RECLAIM_SPIN, .crowded = loop->spin.crowded};
    while (atomic_load(&loop->holder) == HELD_AND_WANTED) {
        if (!spin_again(&spin))
            word_sleep(&loop->holder, HELD_AND_WANTED, NEVER);
    }
}

enum loop_borrowing loop_borrow(struct loop *loop)
{
    uint32_t holder = atomic_load(&loop->holder);
    if (holder == HELD_BY_NOBODY &&
        atomic_compare_exchange_strong(&loop->holder, &holder, HELD_BY_BORROWER))
        return LOOP_BORROWED;
    return holder == HELD_BY_BORROWER ? LOOP_LENT : LOOP_AWAKE;
}

void loop_give_back(struct loop *loop)
{
    const struct loop_timer *timer = next_timer(loop);
    bool would_oversleep = timer && timer->due < loop->wakes_at;
    if (!pass_hold(loop, HELD_BY_BORROWER, HELD_BY_NOBODY)) {
        atomic_store(&loop->holder, HELD_BY_LOOP);
        word_wake(&loop->holder);
    } else if (would_oversleep) {
        loop_wake(loop);
    }
}

void loop_count_messages(struct loop *loop, long change)
{
    loop->messages += change;
}

bool loop_expects_messages(const struct loop *loop)
{
    return loop->messages > 0;
}

void loop_add_poller(struct loop *loop, struct loop_poller *poller)
{
    list_append(&loop->pollers, &poller->node);
}

void loop_unpark(struct loop *loop, struct loop_poller *poller)
{
    if (atomic_load(&poller->is_parked) && atomic_exchange(&poller->is_parked, false))
        inbox_push(&loop->unparked, &poller->node);
}

static void take_back_pollers(struct loop *loop)
{
    if (inbox_empty(&loop->unparked))
        return;
    struct list back;
    list_init(&back);
    inbox_collect(&loop->unparked, &back);
    list_for_each (poller, &back, struct loop_poller, node)
        poller->is_away = false;
    list_move(&loop->pollers, &back);
}

void loop_remove_poller(struct loop *loop, struct loop_poller *poller)
{
    loop_unpark(loop, poller);
    for (take_back_pollers(loop); poller->is_away; take_back_pollers(loop))
        sched_yield(); /* another thread is between the two steps of loop_unpark */
    if (loop->next_poller == &poller->node)
        loop->next_poller = poller->node.next;
    list_remove(&poller->node);
}

/* Whoever publishes work either is seen by the second look, or sees that it is parked. */
static void park_idle_pollers(struct loop *loop)
{
    list_for_each (poller, &loop->pollers, struct loop_poller, node) {
        if (!poller->is_idle || !poller->is_idle(poller))
            continue;
        list_remove(&poller->node);
        poller->is_away = true;
        atomic_store(&poller->is_parked, true);
        if (!poller->is_idle(poller))
            loop_unpark(loop, poller);
    }
}

/* A poller may remove any poller, so the cursor is kept where removal can mend it. */
static struct loop_poller *step_to(struct loop *loop, struct list *node)
{
    loop->next_poller = node->next;
    return list_item(node, &loop->pollers, struct loop_poller, node);
}

static bool run_pollers(struct loop *loop)
{
    bool busy = false;
    if (++loop->turns % TURNS_BETWEEN_PARKINGS == 0)
        park_idle_pollers(loop);
    take_back_pollers(loop);
    for (struct loop_poller *poller = step_to(loop, loop->pollers.next); poller;
         poller = step_to(loop, loop->next_poller))
        busy |= poller->poll(poller);
    return busy;
}

bool loop_turn(struct loop *loop)
{
    turning = true;
    bool busy = loop->backend->wait(loop, 0);
    busy |= !list_empty(&loop->polled) && busy_poll_all(loop);
    busy |= run_pollers(loop);
    busy |= run_tasks(loop);
    busy |= fire_timers(loop);
    turning = false;
    return busy;
}

uint64_t loop_arm(struct loop *loop)
{
    turning = true;
    uint64_t timeout = NEVER;
    take_back_pollers(loop);
    for (struct loop_poller *poller = step_to(loop, loop->pollers.next); poller && timeout > 0;
         poller = step_to(loop, loop->next_poller))
        timeout = least(timeout, poller->arm(poller));
    if (timeout > 0)
        busy_poll_arm(loop);
    turning = false;
    bool has_tasks =
        !inbox_empty(&loop->posted) || !list_empty(&loop->tasks) || !inbox_empty(&loop->unparked);
    return has_tasks ? 0 : least(timeout, until_next_timer(loop));
}

static void sleep_until_work(struct loop *loop)
{
    /* From here on, whoever publishes work either is seen by loop_arm or rings the doorbell. */
    atomic_store(&loop->asleep, true);
    uint64_t timeout = loop_arm(loop);
    turning = true;
    loop->backend->wait(loop, timeout);
    turning = false;
    if (!atomic_exchange(&loop->asleep, false))
        loop_stay_awake(loop);
}

void loop_run(struct loop *loop)
{
    for (;;) {
        if (loop_turn(loop))
            continue;
        if (loop->stopping && loop->sockets == 0)
            return;
        /* A thread that polls sockets would take over, and needs the core. */
        if (loop->has_no_spare_cores && atomic_load(&loop->polling_threads) > 0)
            loop->lively = false;
        loop->lively = loop->lively && spin_again(&loop->spin);
        if (!loop->lively)
            sleep_until_work(loop);
    }
}
