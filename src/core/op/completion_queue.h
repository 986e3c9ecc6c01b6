/* The public gyre_queue: a queue of callbacks that the application drains, with an eventfd that
 * says when. Any thread. */
#pragma once

#include "loop/loop.h"

/* Gives the queue's handle. */
gyre_status queue_create(gyre_queue **created, struct error *error);
gyre_status queue_destroy(gyre_queue *queue, struct error *error);
int queue_fd(const gyre_queue *queue);

/* Promises one queue_post, and keeps the queue alive until that task starts. */
void queue_expect(gyre_queue *queue);

/* Takes such a promise back. */
void queue_forget(gyre_queue *queue);

/* `posted` runs at once, under the lock: whoever sees its effect finds the task in the queue, and
 * the task sees its effect. */
void queue_post(gyre_queue *queue, struct loop_task *task, void (*run)(struct loop_task *),
                void (*posted)(struct loop_task *));

/* Makes the descriptor readable, for application-thread work. */
void queue_nudge(gyre_queue *queue);

/* Calls `run_app_work`, then runs the tasks that are there, and returns how many tasks. */
size_t queue_drain(gyre_queue *queue, void (*run_app_work)(const gyre_queue *));
