/* An engine's pending requests: their way in from any thread, their deadlines and cancellation, and
 * their release when the communicator has failed. A deadline or a cancellation costs the logarithm
 * of how many are pending. The loop's thread, except where it says otherwise. */
#pragma once

#include "core/op/request.h"

enum interruption {
    REQUEST_OVERDUE,
    REQUEST_CANCELLED,
    REQUEST_RELEASED /* the engine must finish it now; after the others it may stay pending */
};

struct request_queue_ops {
    void (*begin)(gyre_request *request);
    void (*interrupt)(gyre_request *request, enum interruption why);
    struct loop_poller poller; /* its `poll` calls request_queue_poll */
};

struct request_queue {
    /* Fixed. */
    struct comm_state *cstate;
    const struct request_queue_ops *ops;

    /* Shared. */
    struct inbox submitted;

    /* The loop's. */
    struct loop_poller poller;
    bool released, has_stopped;
    struct list fresh;  /* yet to begin */
    struct list active; /* begun, less those that the engine has moved to lists of its own */
    struct tree deadlines;
    struct loop_timer timer; /* no later than the first of them, while there is any */
};

void request_queue_init(struct request_queue *queue, struct comm_state *cstate,
                        const struct request_queue_ops *ops);

/* Its poller runs, as a part of its communicator's, until this. */
void request_queue_stop(struct request_queue *queue);

/* Whether no request is submitted, fresh or active. */
bool request_queue_is_idle(const struct request_queue *queue);

/* Any thread. The request is accepted. The queue may be gone afterwards. The first does not wake
 * the loop. */
void request_queue_push(struct request_queue *queue, gyre_request *request);
void request_queue_submit(struct request_queue *queue, gyre_request *request);

/* Begins a batch of requests, and ends a batch of released ones. Says whether there was any. */
bool request_queue_poll(struct request_queue *queue);

/* Its two halves, for an engine that takes its requests in by itself. */
void request_queue_begin(struct request_queue *queue, gyre_request *request);
bool request_queue_flush(struct request_queue *queue);

/* request_finish, for a request in any queue. */
void request_queue_finish(gyre_request *request, const struct error *error);

/* The same with "<what> on <communicator> timed out", or "was cancelled". */
void request_queue_give_up(gyre_request *request, const char *what, enum interruption why);

/* The `on_cancel` of a kind whose requests can end alone. Any thread, once. */
void request_queue_on_cancel(gyre_request *request);

/* The communicator has failed, and its wires have let go of all buffers: requests may complete. */
void request_queue_release(struct request_queue *queue);

/* Polls once, and says whether no request is fresh or active. */
bool request_queue_drain(struct request_queue *queue);
