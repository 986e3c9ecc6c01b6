/* The event loop: tasks, timers, pollers and sockets. Everything here belongs to the thread that
 * turns the loop or has borrowed it, except where a function says "any thread". No callback runs
 * inside the call that asked for it. */
#pragma once

#include "base/clock.h"
#include "base/list.h"
#include "base/tree.h"
#include "config/config.h"

#include <sys/socket.h>

struct loop;

/* How many requests a source begins or ends in one turn, so that no number of them holds up a
 * heartbeat. */
enum {
    LOOP_BATCH = 256
};

/* Starts the one progress thread, on io_uring or epoll as `config` says. An application's thread.
 */
gyre_status loop_start(const struct config *config, struct loop **started, struct error *error);

/* Waits for the last socket to close, and ends the thread. An application's thread. */
void loop_stop(struct loop *loop);

/* Any thread. */
const char *loop_name(const struct loop *loop);
uint64_t loop_now(const struct loop *loop);
bool loop_is_current(void); /* whether the caller is inside a loop's turn */

/* Any thread: makes the loop look at its pollers, and keeps it awake for a while. Publish the work
 * with a sequentially consistent operation first. No system call unless the loop sleeps. */
void loop_wake(struct loop *loop);

/* An eventfd with which other processes wake the loop. */
int loop_doorbell(const struct loop *loop);

/* The descriptor of a death mutex that the loop's thread holds, or -1 without shared memory. */
int loop_death_mutex(const struct loop *loop);

/* Says that more work is likely soon, so that spinning is worth it. Housekeeping does not. */
void loop_stay_awake(struct loop *loop);

/* Undoes that: it sleeps as soon as it finds nothing to do. */
void loop_stop_spinning(struct loop *loop);

/* Says that this host has more ranks than cores, so that spinning must yield. */
void loop_set_crowded(struct loop *loop);

/* Whether this host has cores for the kernel's workers. It has, until somebody says otherwise. */
void loop_set_no_spare_cores(struct loop *loop);
bool loop_has_spare_cores(const struct loop *loop);

/* ---- Borrowing: while the loop sleeps, a waiting thread may use what belongs to it ---- */

enum loop_borrowing {
    LOOP_BORROWED,
    LOOP_AWAKE, /* it arms every poller between the last borrower and its next sleep */
    LOOP_LENT   /* to another thread */
};

/* An application's thread. The loop cannot turn until it is given back, so do only a bounded amount
 * of work. Timers, tasks and transfers may be started. */
enum loop_borrowing loop_borrow(struct loop *loop);
void loop_give_back(struct loop *loop);
bool loop_is_borrowed(const struct loop *loop); /* for whoever has it */

/* Counts the process's unfinished sends and receives. While there are any, a link must wake the
 * loop even for quiet bytes, whichever communicator last busy-polled it. */
void loop_count_messages(struct loop *loop, long change);
bool loop_expects_messages(const struct loop *loop);

/* ---- Tasks ---- */

struct loop_task {
    struct list node;
    void (*run)(struct loop_task *task);
};

/* Any thread. Tasks run once, in the order of posting. Slow ones take a turn each. */
void loop_post(struct loop *loop, struct loop_task *task, void (*run)(struct loop_task *));

/* An application's thread: runs a function on the loop, and waits for it. */
void loop_call(struct loop *loop, void (*run)(void *argument), void *argument);

/* ---- Timers; a zeroed one is stopped ---- */

struct loop_timer {
    struct tree_node node;
    uint64_t due;
    void (*fire)(struct loop_timer *timer);
};

void loop_timer_start(struct loop *loop, struct loop_timer *timer, uint64_t due,
                      void (*fire)(struct loop_timer *));
void loop_timer_stop(struct loop_timer *timer);
/* loop_timer_start, for `delay` from now. */
void loop_timer_after(struct loop *loop, struct loop_timer *timer, uint64_t delay,
                      void (*fire)(struct loop_timer *));

static inline bool loop_timer_is_running(const struct loop_timer *timer)
{
    return tree_linked(&timer->node);
}

/* ---- Pollers, for sources with no descriptor ---- */

struct loop_poller {
    struct list node;
    /* Does a bounded amount of work, and says whether there was any. */
    bool (*poll)(struct loop_poller *poller);
    /* Before sleep: arranges to be woken, checks again, and returns for how long the loop may
     * sleep: 0 to NEVER. */
    uint64_t (*arm)(struct loop_poller *poller);
    /* May be NULL. The loop asks now and then, and parks one that is: it leaves that alone until
     * loop_unpark. */
    bool (*is_idle)(struct loop_poller *poller);

    /* The loop's. */
    atomic_bool is_parked; /* whoever clears this hands it back */
    bool is_away;          /* parked, or on its way back */
};

void loop_add_poller(struct loop *loop, struct loop_poller *poller);
void loop_remove_poller(struct loop *loop, struct loop_poller *poller);

/* Any thread. Publish the work with a sequentially consistent operation first. It wakes nobody. */
void loop_unpark(struct loop *loop, struct loop_poller *poller);

/* ---- Sockets: one transfer or wait at a time in each direction ---- */

struct loop_socket;

/* `result` is the bytes moved, 0 at the end of the stream or after a wait, or minus an errno. */
typedef void (*loop_io_done)(struct loop_socket *socket, long result);

struct loop_io {
    struct loop_socket *socket;
    enum {
        IO_IDLE,
        IO_RECEIVE,
        IO_SEND,
        IO_AWAIT
    } kind;
    struct iovec buffer;
    struct msghdr message;
    short events;
    /* The owner's, for the transfers that follow: the kernel's worker threads may do the copying,
     * so that several sockets move bytes at once. That costs a thread's waking, so a receive may
     * then wait for all its bytes. */
    bool on_worker;
    bool is_quiet; /* likewise: they may end on a thread that has borrowed the loop */
    loop_io_done done;
    bool is_interrupted; /* until the next one starts */
    bool is_held;        /* back from the backend; see busy_poll.c */
    /* The backend's. */
    struct list node;
    bool drained; /* the last receive left nothing behind */
};

struct loop_socket {
    struct loop *loop;
    int fd;
    struct loop_io in, out;
    bool known;      /* to the backend */
    bool was_polled; /* lately */
    struct list polled;
    struct loop_task closing, closing_entry;
    void (*closed)(struct loop_socket *socket);
};

/* Takes over `fd`. It should be non-blocking for accept and connect, and blocking for transfers. */
void loop_socket_open(struct loop *loop, struct loop_socket *socket, int fd);

/* Transfers may be short. Buffers, and `parts` too, stay the loop's until `done` or `closed`. */
void loop_receive(struct loop_socket *socket, void *buffer, size_t bytes, loop_io_done done);
void loop_receive_parts(struct loop_socket *socket, struct iovec *parts, size_t count,
                        loop_io_done done);
void loop_send(struct loop_socket *socket, struct iovec *parts, size_t count, loop_io_done done);

/* Ends the transfer soon, if there is one: with the bytes that it has moved, or -ECANCELED. */
void loop_interrupt(struct loop_io *io);

/* Waits for poll(2) `events`, in place of a receive. */
void loop_await(struct loop_socket *socket, short events, loop_io_done done);

/* No `done` runs after this. `closed` runs once the kernel has let go of the buffers. */
void loop_socket_close(struct loop_socket *socket, void (*closed)(struct loop_socket *));

/* ---- Busy polling of sockets, by a thread that borrows the loop ---- */

/* Any thread. Counts the requests that may use sockets and that no thread waits for. The second
 * also holds for 2 ms after one was submitted, as more tend to follow. */
void loop_count_background(struct loop *loop, long change);
bool loop_has_background(const struct loop *loop);

/* Any thread, around its polling. */
void loop_begin_polling(struct loop *loop);
void loop_end_polling(struct loop *loop);

/* Tries the socket's quiet transfers, and says whether any ended. Those that start from now on wake
 * nobody, until the loop next wakes while no thread polls, which is within 2 ms. */
bool loop_socket_busy_poll(struct loop_socket *socket);

/* When the thread has ended its polling: wakes the loop if the socket needs it. */
void loop_socket_leave(struct loop_socket *socket);

/* Leaves the socket's transfers to the loop's thread again. */
void loop_socket_release(struct loop_socket *socket);

/* ---- What takes some turns to close, so that a caller can wait for its descriptors to go ---- */

/* `entry` is the loop's from one to the other. Ending one that has not begun does nothing. */
void loop_begin_closing(struct loop *loop, struct loop_task *entry);
void loop_end_closing(struct loop *loop, struct loop_task *entry);

/* loop_post, once all that is closing now has closed. */
void loop_post_after_closes(struct loop *loop, struct loop_task *task,
                            void (*run)(struct loop_task *));
