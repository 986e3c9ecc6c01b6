#include "world.h"

#include "core/diag/status.h"
#include "network.h"

#include <inttypes.h>
#include <stdio.h>

#define LONGEST_TURN (20 * MICROSECOND)
#define LONGEST_STALL (2 * MILLISECOND)

static struct process *current;

/* ---- Events ---- */

void event_schedule(struct event *event, struct process *process, uint64_t delay,
                    void (*fire)(struct event *))
{
    if (event_is_pending(event))
        return;
    *event = (struct event){.process = process, .fire = fire};
    tree_insert(&process->world->events, &event->by_time, 0, process->world->now + delay);
}

void event_schedule_on_loop(struct event *event, struct process *process, uint64_t delay,
                            void (*fire)(struct event *))
{
    event_schedule(event, process, delay, fire);
    event->on_loop = true;
}

void event_cancel(struct event *event)
{
    tree_remove(&event->by_time);
    list_remove(&event->node);
}

/* ---- The loop's backend, and what replaces its thread ---- */

static uint64_t simulated_now(const struct loop *loop)
{
    const struct process *process = loop->state;
    return process->epoch + process->world->now;
}

static bool simulated_wait(struct loop *loop, uint64_t timeout)
{
    (void)timeout; /* only loop_run sleeps here */
    struct process *process = loop->state;
    bool any = !list_empty(&process->ready);
    for (struct event *event; (event = list_take(&process->ready, struct event, node));)
        event->fire(event);
    return any;
}

/* It has no `start`, so a real socket cannot go unnoticed. */
static const struct loop_backend simulated_backend = {
    .name = "simulated", .now = simulated_now, .wait = simulated_wait};

static void on_turn(struct event *event);

static void turn_after(struct process *process, uint64_t timeout)
{
    struct dice *dice = &process->world->dice;
    uint64_t lateness = dice_scale(dice, dice_one_in(dice, 100) ? LONGEST_STALL : LONGEST_TURN);
    event_cancel(&process->turn);
    if (timeout != NEVER && !process->stopped)
        event_schedule(&process->turn, process, timeout + lateness, on_turn);
}

/* Arming is a step of its own, so that work can come between the last turn and the sleep. */
static void on_turn(struct event *event)
{
    struct process *process = event->process;
    uint64_t timeout = 0;
    atomic_store(&process->loop.asleep, process->state == LOOP_ARMING);
    if (process->state == LOOP_ARMING) {
        timeout = loop_arm(&process->loop);
        process->state = LOOP_SLEEPING;
    } else {
        process->state = loop_turn(&process->loop) ? LOOP_TURNING : LOOP_ARMING;
    }
    turn_after(process, timeout);
}

void process_wake_if_called(struct process *process)
{
    bool rung = !atomic_load(&process->loop.asleep);
    if (process->state == LOOP_SLEEPING && (rung || !list_empty(&process->ready))) {
        process->state = LOOP_TURNING;
        turn_after(process, 0);
    }
}

/* ---- Processes ---- */

void process_init(struct process *process, struct world *world, int number, int host,
                  const struct config *config)
{
    uint64_t label = (uint64_t)host + 1;
    *process = (struct process){
        .world = world, .number = number, .host = host, .epoch = label * 1234567 * MILLISECOND};
    list_init(&process->ready);
    loop_init(&process->loop, &simulated_backend);
    process->loop.state = process;
    runtime_init(&process->runtime, config, &process->loop, &simulated_transport);
    process->runtime.log_last_operations = status_log_last_operations;

    struct identity *identity = &process->runtime.net.identity;
    *identity = (struct identity){.kernel = label,
                                  .host = label,
                                  .network = label,
                                  .process = (uint64_t)number + 1,
                                  .pid = FIRST_PID + (uint32_t)number};
    (void)snprintf(identity->hostname, sizeof identity->hostname, "host-%d", host);
    turn_after(process, 0);
}

void process_stop(struct process *process)
{
    process->stopped = true;
    event_cancel(&process->turn);
}

void process_continue(struct process *process)
{
    process->stopped = false;
    turn_after(process, 0);
}

const char *process_leftover(const struct process *process)
{
    const struct runtime *runtime = &process->runtime;
    if (atomic_load(&runtime->handles) > 0 || atomic_load(&runtime->open) > 0)
        return "a communicator";
    if (!list_empty(&runtime->net.servers))
        return "a handshake server";
    if (loop_has_timers(&process->loop))
        return "a timer";
    if (!list_empty(&process->loop.pollers))
        return "a poller";
    return inbox_empty(&process->loop.posted) ? NULL : "a task";
}

/* ---- The world ---- */

void world_init(struct world *world, uint64_t seed)
{
    *world = (struct world){.dice = {seed}};
    network_init(world);
}

struct process *world_step(struct world *world)
{
    struct event *event = tree_take(&world->events, struct event, by_time);
    if (!event)
        return NULL;
    struct process *process = current = event->process;
    world->now = event->by_time.key.minor;
    world->steps++;
    if (event->on_loop)
        list_append(&process->ready, &event->node);
    else
        event->fire(event);
    process_wake_if_called(process);
    return process;
}

struct process *world_current(void)
{
    return current;
}

static void absorb(struct world *world, uint64_t word)
{
    world->trace = dice_roll(&(struct dice){world->trace ^ word});
}

void world_note(const struct process *process, const char *what, long number)
{
    struct world *world = process->world;
    absorb(world, world->now);
    absorb(world, (uint64_t)process->number);
    absorb(world, (uint64_t)number);
    for (const char *letter = what; *letter; letter++)
        world->trace = world->trace * 31 + (uint8_t)*letter;
    if (world->verbose)
        (void)fprintf(stderr, "%3" PRIu64 ".%09" PRIu64 " process %d: %s %ld\n",
                      world->now / SECOND, world->now % SECOND, process->number, what, number);
}
