/* Runs plans, a few rounds at a time, over the matcher. The loop's thread. */
#pragma once

#include "core/coll/progress.h"
#include "core/msg/tag_match.h"
#include "core/plan/call.h"

struct executor;

gyre_status executor_create(struct executor **created, struct matcher *matcher,
                            size_t scratch_bytes, struct error *error);
void executor_free(struct executor *executor);

/* `call` must live until it is done. */
void executor_begin(struct executor *executor, const struct call *call);

/* Does a bounded amount of work. */
enum progress executor_advance(struct executor *executor);

/* A rank that the call is waiting for, or NO_PEER. */
int executor_awaited(const struct executor *executor);
