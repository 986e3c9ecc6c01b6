/* GYRE_TRACE: which rank's file a communicator belongs in, and keeping those files written. The
 * loop's thread, except where a function says otherwise. */
#pragma once

#include "core/comm/comm.h"
#include "core/trace/trace_file.h"

struct traced_rank;

/* Where a communicator comes from. All zero without a trace. */
struct lineage {
    struct traced_rank *rank;
    enum trace_origin origin;
    uint32_t number;       /* its own in the file, once it knows its members */
    uint32_t parent;       /* the number of its nearest ancestor in the file */
    int32_t *parent_ranks; /* allocated: the world rank of each of its parent's */
    int parent_size;
};

/* An application's thread. The first sets runtime->tracer, if the settings ask for a trace. The
 * second writes the files to their ends, and the third follows the loop's stop. */
gyre_status tracing_start(struct runtime *runtime, struct error *error);
void tracing_finish(struct runtime *runtime);
void tracing_free(struct runtime *runtime);

/* An application's thread: waits, until `deadline` at most, for all that has been recorded to be in
 * the files. */
void tracing_flush(struct runtime *runtime, uint64_t deadline);

/* Any thread; a recorder's `hurry`. */
void tracing_hurry(void *argument);

/* Any thread, before `comm` starts. Its members' former ranks will be those of `parent`. */
void tracing_descend(gyre_comm *comm, const gyre_comm *parent, enum trace_origin origin);

/* Once it knows its members. Returns whether tracing_open_file must run, as application-thread
 * work. */
bool tracing_enrol(gyre_comm *comm);
void tracing_open_file(gyre_comm *comm);

/* Once the paths are agreed. */
void tracing_record_paths(gyre_comm *comm);
enum trace_path tracing_path_to(const gyre_comm *comm, int peer, gyre_memory memory);

struct trace_file *tracing_file_of(const gyre_comm *comm); /* or NULL */
