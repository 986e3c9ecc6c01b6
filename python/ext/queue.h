/* The process's one gyre_queue, from which every Request learns of its completion. */
#pragma once

#include "request.h"

/* Exported GPU regions, whose peers may wait for a drain. */
extern atomic_int queue_served_regions;

bool queue_set_up(PyObject *module);

/* Makes it on first use. */
gyre_queue *queue_get(void);

/* The callback for gyre_opts, whose `user` is a request. */
void queue_on_completion(const gyre_result *result, void *request);

/* Returns how many requests it completed. It does nothing inside a group, which their callbacks'
 * operations would join. It sets no exception, and none may be set. */
size_t queue_drain(void);

/* Has the asyncio loop that is running, if any, drain the queue from now on. */
bool queue_attach_to_loop(void);

/* In a forked child. It needs no GIL. */
void queue_forget(void);
