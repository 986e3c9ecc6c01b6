/* Application-thread work: what can block, call CUDA or read the environment, and so must not run
 * on the loop. The loop sends it to a thread that waits, tests or drains a queue, and gets it back.
 */
#pragma once

#include "core/op/request.h"

struct app_work {
    /* Fixed by the set-up call. */
    gyre_request *request;
    pthread_t caller;

    /* Or, with no request, by a put or a get: any thread that waits for anything may run it. */
    struct loop *loop;
    gyre_queue *queue; /* or NULL */

    struct loop_task task;
    void (*run)(struct app_work *app_work);
    void (*then)(struct loop_task *task);
};

/* The kind of a set-up call's request: waiting for it runs its work. */
extern const struct request_kind setup_kind;
void app_work_run(gyre_request *request, uint64_t end); /* its `help` */

/* The loop's thread. `run` runs on an application's thread, and `then` back on the loop. */
void app_work_send(struct app_work *app_work, void (*run)(struct app_work *),
                   void (*then)(struct loop_task *));

/* Takes back work that was sent, unless it has started: then `then` is still to come. */
bool app_work_recall(struct app_work *app_work);

/* request_finish for a set-up call. No work may be out. */
void app_work_finish_request(struct app_work *app_work, const struct error *error);

/* Wakes the waiting threads, after a request of theirs has finished otherwise. */
void app_work_announce(void);

void app_work_run_for_queue(const gyre_queue *queue);
