/* The interface under the loop, for its own thread: io_uring, epoll, or a simulator that brings its
 * own clock and turns the loop by hand. */
#pragma once

#include "base/death_mutex.h"
#include "base/wait.h"
#include "loop/loop.h"

#include <pthread.h>

struct loop_backend {
    const char *name;
    /* On the loop's thread. Proves that the backend works here, and sets loop->state. */
    gyre_status (*open)(struct loop *loop, struct error *error);
    void (*close)(struct loop *loop);
    uint64_t (*now)(const struct loop *loop); /* NULL for the system's clock */
    /* Each started io ends in one loop_io_finish, from `wait`. */
    void (*start)(struct loop *loop, struct loop_io *io);
    /* Hurries one transfer to its end, once `is_interrupted` is set. */
    void (*interrupt)(struct loop *loop, struct loop_io *io);
    /* Hurries the socket's ios to their end, and forgets the socket. */
    void (*cancel)(struct loop *loop, struct loop_socket *socket);
    /* For an io that is held, on whichever thread has the loop: transfers what it can at once, and
     * returns the result or -EAGAIN. */
    long (*try_now)(struct loop *loop, struct loop_io *io);
    /* One of the socket's ios is held, and so must not wake the loop. May be NULL. */
    void (*unwatch)(struct loop *loop, struct loop_socket *socket);
    /* Finishes the ios that are ready, however many sockets have one, sleeping up to `timeout` for
     * one or for the doorbell. Returns whether any finished. */
    bool (*wait)(struct loop *loop, uint64_t timeout);
};

extern const struct loop_backend uring_backend, epoll_backend;

struct loop {
    /* Fixed before the loop turns. */
    const struct loop_backend *backend;
    void *state;
    int doorbell;
    struct shared_mem death_mutex;
    pthread_t thread;

    /* Shared. */
    struct inbox posted;
    struct inbox unparked; /* pollers */
    atomic_bool asleep;
    atomic_int polling_threads;
    atomic_long background; /* see loop_count_background */
    _Atomic uint64_t background_until;
    _Atomic uint32_t holder; /* of what is the loop's own; see loop.c */

    /* The loop's own. */
    struct list tasks; /* collected, and yet to run */
    struct tree timers;
    struct list pollers;
    struct list *next_poller; /* where a walk over the pollers goes on */
    struct list polled;       /* sockets */
    struct loop_timer hold_timer;
    unsigned turns;
    long messages;     /* see loop_count_messages */
    uint64_t wakes_at; /* at the latest, while it sleeps */
    struct spin spin;
    bool has_no_spare_cores;
    bool lively;         /* worth spinning for */
    size_t sockets;      /* open or closing */
    struct list closing; /* entries, which have no `run`, and the tasks that wait for them */
    bool stopping;
    struct loop_task stop;
};

void loop_init(struct loop *loop, const struct loop_backend *backend);

static inline bool loop_has_timers(const struct loop *loop)
{
    return !tree_empty(&loop->timers);
}

/* One pass over all sources, without sleeping. Returns whether any had work. */
bool loop_turn(struct loop *loop);

/* Arms the pollers, and returns for how long the loop has nothing to do. */
uint64_t loop_arm(struct loop *loop);

/* Turns, spins and sleeps until `stopping` is set and the last socket has closed. */
void loop_run(struct loop *loop);

/* A backend calls these around the system call in which it sleeps, and between them touches nothing
 * that starting or cancelling an io does. */
void loop_lend(struct loop *loop, uint64_t timeout);
void loop_reclaim(struct loop *loop);

void loop_io_hand_over(struct loop_io *io); /* to the backend */
void loop_io_finish(struct loop_io *io, long result);

/* busy_poll.c. The first says whether it has taken an io that is starting. */
bool busy_poll_hold(struct loop_io *io);
bool busy_poll_all(struct loop *loop);
void busy_poll_arm(struct loop *loop);
