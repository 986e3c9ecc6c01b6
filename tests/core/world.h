/* A simulated world: one clock, one queue of events, and pretended processes that each run a real
 * loop and runtime. Everything happens on the caller's thread, in an order that the seed fixes.
 *
 * A loop is turned only while a real one would be awake. Once it has armed, only its time-out, an
 * event for it or loop_wake brings it back, so a lost wake-up shows as a hang. */
#pragma once

#include "dice.h"

#include "core/comm/runtime.h"
#include "loop/backend.h"

enum {
    FIRST_PID = 1000 /* that of process 0 */
};

/* A zeroed one is idle. */
struct event {
    struct tree_node by_time; /* in the world's events */
    struct list node;         /* then among its process's ready ones */
    struct process *process;
    bool on_loop;
    void (*fire)(struct event *event);
};

struct world {
    struct dice dice;
    uint64_t now, steps;
    struct tree events;
    uint64_t trace; /* a hash of all notes */
    bool verbose;   /* prints them too */

    /* The network's. */
    uint64_t latency;     /* at most */
    size_t window;        /* bytes that one direction of a connection can hold */
    uint64_t syn_timeout; /* after which a lost call is repeated, doubling; 0 for at once */
    bool is_steady;       /* no transfer is short but for lack of room */
    uint16_t last_port;
    struct list connections;
    struct tree ports; /* by address */
};

enum loop_state {
    LOOP_TURNING,
    LOOP_ARMING, /* its last turn found nothing */
    LOOP_SLEEPING
};

struct process {
    struct world *world;
    int number, host;
    struct loop loop;
    struct runtime runtime;
    uint64_t epoch; /* clocks differ between hosts */
    enum loop_state state;
    struct event turn;
    struct list ready; /* events for the loop's next turn */
    bool stopped;
    bool unplugged; /* see network_unplug */
    unsigned sides; /* a bit for each cut in the network; only equal ones reach each other */
    uint32_t
        unreached;  /* of the first 32, those to which its packets are lost, whatever their side */
    uint64_t sends; /* that it has begun on its links */
    unsigned links, most_links;
    int refusal; /* the errno with which a call to one of those fails; 0 for silence */
};

void world_init(struct world *world, uint64_t seed);

/* Fires the next event and returns its process, or NULL if nothing can happen any more. */
struct process *world_step(struct world *world);

/* The process whose event fired last. */
struct process *world_current(void);

/* Adds to the trace. */
void world_note(const struct process *process, const char *what, long number);

/* Fires `event` after `delay`: outside any loop, or inside the process's. An event that is already
 * on its way keeps its time. */
void event_schedule(struct event *event, struct process *process, uint64_t delay,
                    void (*fire)(struct event *));
void event_schedule_on_loop(struct event *event, struct process *process, uint64_t delay,
                            void (*fire)(struct event *));
void event_cancel(struct event *event);

static inline bool event_is_pending(const struct event *event)
{
    return tree_linked(&event->by_time) || list_linked(&event->node);
}

void process_init(struct process *process, struct world *world, int number, int host,
                  const struct config *config);

/* After calling the library for a process, other than from one of its events. */
void process_wake_if_called(struct process *process);

/* Like SIGSTOP and SIGCONT: the loop stands still, while the network goes on. */
void process_stop(struct process *process);
void process_continue(struct process *process);

/* What the process still holds, or NULL. */
const char *process_leftover(const struct process *process);
