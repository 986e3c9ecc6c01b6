/* A communicator as its operations see it: who is in it, and whether it still works. The fields are
 * grouped by the thread that owns them. */
#pragma once

#include "base/moe_fault.h"
#include "core/plan/layout.h"
#include "core/trace/recorder.h"
#include "gpu/abi/kernel_abi.h"
#include "net/bootstrap/member.h"

#include <pthread.h>
#include <string.h>

struct comm_state {
    /* Fixed at the start. */
    struct loop *loop;
    const struct config *config;
    gyre_comm *handle; /* the application's, until comm_state_close_handle */
    uint64_t serial;   /* unique in the process */
    int rank, size;    /* of a part: its parent's, until comm_state_renumber */
    char name[COMM_NAME_BYTES];
    struct recorder *recorder;
    struct gpu *gpu;                            /* or NULL */
    struct gpu_signals *signals;                /* its own */
    void (*on_failure)(struct loop_task *task); /* runs once, as `failure`, and owns a hold */
    void (*free)(struct comm_state *cstate);    /* on any thread */
    /* Makes a contact of the rank, and starts its idle connection if it can. */
    void (*connect)(struct comm_state *cstate, int rank);

    /* Fixed before the status becomes GYRE_OK. */
    struct member *members;
    struct layout layout;
    struct gpu_geometry geometry;
    bool is_sparse;  /* most pairs connect on first use; see core/comm/connect.h */
    bool crowded;    /* this host has more of the ranks than cores for them */
    bool spare_core; /* it has two cores for each */

    /* Shared. */
    atomic_size_t holds;
    _Atomic gyre_status status; /* GYRE_PENDING, then GYRE_OK, then the cause's */
    atomic_bool opened;         /* the status has been GYRE_OK */
    pthread_mutex_t lock;       /* for changing the status */
    struct error cause;         /* fixed once the status is a failure */
    bool left_cleanly;          /* likewise: the cause is this rank's own comm_state_leave */
    struct loop_task failure;
    atomic_int *leavers; /* by rank: whose destroy made it leave; usually its own */

    /* The loop's. */
    struct loop_poller poller; /* of its engines; see comm_state_unpark */
    struct conn *conns;        /* by rank; see conn.h */
    int *contacts;             /* in rising order; likewise */
    int contact_count;
};

/* Everything here is for any thread. */

static inline void comm_state_hold(struct comm_state *cstate)
{
    atomic_fetch_add(&cstate->holds, 1);
}

static inline void comm_state_drop(struct comm_state *cstate)
{
    if (atomic_fetch_sub(&cstate->holds, 1) == 1)
        cstate->free(cstate);
}

/* The loop does not poll an idle communicator's engines. Call this after giving them work. */
static inline void comm_state_unpark(struct comm_state *cstate)
{
    loop_unpark(cstate->loop, &cstate->poller);
}

static inline bool comm_state_has_failed(const struct comm_state *cstate)
{
    return atomic_load(&cstate->status) > GYRE_PENDING;
}

/* Random, and the same on all ranks. For a communicator that has opened. */
static inline uint64_t comm_state_token(const struct comm_state *cstate)
{
    uint64_t token;
    memcpy(&token, cstate->members[0].endpoint, sizeof token);
    return token;
}

/* The status, counting a kernel's abort reason that the loop has yet to see. Fills `error` unless
 * it is GYRE_OK. Lock-free. */
gyre_status comm_state_status(const struct comm_state *cstate, struct error *error);

/* Fills `error` and returns true if a kernel has given up. */
bool comm_state_gpu_gave_up(const struct comm_state *cstate, struct error *error);

/* At the end of its destruction, and again before it is freed. */
void comm_state_close_handle(struct comm_state *cstate);

/* The loop's thread, before the communicator is open. */
void comm_state_renumber(struct comm_state *cstate, int rank, int size);

/* From GYRE_PENDING to GYRE_OK, unless it has failed. */
bool comm_state_open(struct comm_state *cstate);

/* The first cause wins: it releases the kernels, and the loop then tells the peers. */
void comm_state_fail(struct comm_state *cstate, const struct error *cause);
/* These add the communicator's name to the text. */
void comm_state_blame(struct comm_state *cstate, gyre_status status, int peer, const char *format,
                      ...) PRINTF_LIKE(4, 5);
void comm_state_blame_self(struct comm_state *cstate, gyre_status status, const char *what);
void comm_state_abort(struct comm_state *cstate,
                      const char *reason); /* the application's words, or "" */
void comm_state_fail_mismatch(struct comm_state *cstate, const struct op_desc *ours, int peer,
                              const struct op_desc *theirs);
void comm_state_fail_timeout(struct comm_state *cstate, const struct op_desc *desc, int peer);

/* Like comm_state_fail, but the peers of a working communicator see a clean end. */
void comm_state_leave(struct comm_state *cstate);

/* Explanations that host and GPU operations share. */
gyre_status comm_state_explain_departure(const struct comm_state *cstate,
                                         const struct op_desc *desc, int peer, struct error *error);
gyre_status comm_state_explain_length(const struct comm_state *cstate, const struct op_desc *desc,
                                      int peer, size_t sent, size_t expected, struct error *error);
gyre_status comm_state_explain_truncation(const struct comm_state *cstate, int peer, size_t length,
                                          size_t room, struct error *error);
gyre_status comm_state_explain_moe_fault(const struct comm_state *cstate,
                                         const struct op_desc *desc, struct moe_fault fault,
                                         struct error *error);

/* As member_describe and member_number. Before the communicator is open, for the loop's thread
 * only. */
struct phrase comm_state_who(const struct comm_state *cstate, int rank);
struct phrase comm_state_number(const struct comm_state *cstate, int rank);
