/* A row of the table of paths: all that the rest of the library knows of one way between two ranks.
 * Each function may be NULL. The loop's thread, except where a field says otherwise. */
#pragma once

#include "core/comm/paths/stage.h"

/* `refusal` is NULL for a port that can be used. */
typedef void path_port_visitor(void *context, const char *name, const char *value,
                               const struct error *refusal);

struct path {
    const char *name; /* as gyre_comm_path gives it */
    gyre_memory memory;
    const char *remedy;      /* for REFUSAL_OTHER */
    const char *pins_memory; /* why it needs a high `ulimit -l`, or NULL */
    /* Its entry in `paths.states` starts as this many zeros: once, and for each rank. It has none
     * if it has `is_wanted` and no rank does want it. Then nothing that takes the communicator runs
     * but `applies` and `explain`. */
    size_t state_bytes, state_bytes_per_rank;

    /* An application's thread. `is_wanted` is cheap; its answer reaches the peers in
     * `wanted_paths`. `list_ports` is for a survey. */
    bool (*is_wanted)(const struct config *config);
    void (*list_ports)(path_port_visitor *visit, void *context);

    /* Connecting. Each pair has a wire by then, over shared memory or TCP (connect.c). The stages
     * are held if `applies` is NULL or true, which must be the same on every rank. */
    bool (*applies)(gyre_comm *comm);
    const struct stage *stages;
    size_t stage_count;
    bool (*on_frame)(struct peer *peer, struct reader *head);   /* false breaks the protocol */
    gyre_status (*start)(gyre_comm *comm, struct error *error); /* after all paths' stages */
    /* Any thread, once formed: why the pair lacks it. Only the `comm` and the `rank` of `peer` are
     * set. NULL for a path that is never refused. */
    void (*explain)(const struct peer *peer, struct error *why_not);

    /* Registering memory, as paths.h describes it. */
    void (*register_memory)(gyre_comm *comm, const void *name, void *base, size_t bytes,
                            bool is_private);
    void (*register_gpu_memory)(gyre_comm *comm, const gyre_region *region);
    void (*expose_memory)(const gyre_region *region, const struct config *config);
    void (*deregister_memory)(const void *name); /* any thread */

    /* Closing, as paths.h describes it. */
    bool (*close)(gyre_comm *comm);
    void (*retire)(gyre_comm *comm);
    void (*sweep)(void);
};

#define DECLARE(id, name) extern const struct path name##_path;
PATH_LIST(DECLARE)
#undef DECLARE

/* Declares the head of a FRAME_PATH. What is written next reaches that path's `on_frame`. */
#define PATH_HEAD_WRITER(name, id)                                                                 \
    HEAD_WRITER(name);                                                                             \
    write_u8(&(name), id)
