/* One rank's trace: it reads the recorders of the rank's communicators, and fills one buffer while
 * the other is written. What it cannot keep up with is dropped and counted, and so is everything
 * after a failure of the file. The loop's thread, except where a function says otherwise. */
#pragma once

#include "base/error.h"
#include "core/trace/recorder.h"

struct trace_file;

/* NULL if memory is short. */
struct trace_file *trace_file_create(const struct trace_rank *rank);

/* Whether nobody has called trace_file_open. That is for an application's thread, and does nothing
 * the second time. */
bool trace_file_needs_opening(const struct trace_file *file);
void trace_file_open(struct trace_file *file, const char *prefix, bool may_use_ring);

/* Holds the recorder for as long as anybody else does, and takes over `members`, which is
 * allocated. Returns the communicator's number, or 0 if memory is short. */
uint32_t trace_file_add(struct trace_file *file, struct recorder *recorder,
                        const struct trace_communicator *communicator);
bool trace_file_has(const struct trace_file *file, uint64_t token);
void trace_file_add_failure(struct trace_file *file, uint32_t number, const struct error *cause);

enum trace_pace {
    PACE_RESTING,
    PACE_WAITING, /* for the disk, and something waits for that */
    PACE_WORKING
};

/* Does a bounded amount of work. A new `flush` asks that all that was recorded before be written,
 * and with `ending` the last record too. Once that is so, trace_file_has_flushed. */
enum trace_pace trace_file_work(struct trace_file *file, uint32_t flush, bool ending);
bool trace_file_has_flushed(const struct trace_file *file, uint32_t flush);

const char *trace_file_path(const struct trace_file *file); /* "" unless it is being written */
uint64_t trace_file_dropped(const struct trace_file *file);

/* An application's thread, once the loop is done with it. */
void trace_file_free(struct trace_file *file);
