/* A Chakra trace, as far as a replay needs it: each rank's graph, and the communication in it. Main
 * thread. */
#pragma once

#include "base/error.h"
#include "cli/replay/graph.h"

#include <jansson.h>
#include <stdbool.h>

#define NO_SIZE UINT64_MAX

/* A node that communicates. */
struct demand {
    uint64_t bytes;        /* `comm_size` */
    uint64_t output_bytes; /* of a collective with varied blocks; else NO_SIZE */
    uint32_t rank, node;
    uint32_t turn; /* see graph_turns */
    uint32_t group;
    uint32_t peer; /* a root, as a place in the group; or a message's other end, as a rank */
    uint32_t tag;
    uint32_t first_block, block_count; /* an all-to-all's input, in `blocks` */
    uint8_t kind;                      /* a trace_kind */
    uint8_t memory;                    /* in which it was recorded */
    uint8_t dtype, reduction;
    uint8_t width; /* of the dtype */
};

struct process_group {
    const char *name;
    uint32_t size;
    uint32_t *members; /* their ranks */
    uint32_t *places;  /* for each rank, or NOWHERE */
};

struct rank_trace {
    const char *path;
    struct graph graph;
};

struct workload {
    /* The caller sets these two. */
    uint32_t ranks;
    bool is_lone; /* several ranks follow one file */

    ARRAY(struct rank_trace) files;
    ARRAY(struct demand) demands;
    ARRAY(uint64_t) blocks;
    ARRAY(struct process_group) groups;
    json_t *group_numbers; /* by name */
};

/* Reads the next rank's file, plain or gzipped, and keeps `path`. */
gyre_status workload_read(struct workload *workload, const char *path, struct error *error);

/* Finds a group by its name, or adds it. */
uint32_t workload_group(struct workload *workload, const char *name);

/* After the last file, settles who is in each group. `path` names ASTRA-sim's file of groups, or
 * is NULL. A group that is not defined there has the ranks that use it. */
gyre_status workload_form_groups(struct workload *workload, const char *path, struct error *error);

void workload_free(struct workload *workload);

/* "run.0.et: node 12", by value so that it can be an argument to a format. */
struct node_name {
    char text[ERROR_TEXT_BYTES / 2];
};
struct node_name workload_name(const struct workload *workload, const struct demand *demand);
