/* A communicator as its operations see it: who is in it, and whether it still works. */
#pragma once

#include "base/kernel_abi.h"
#include "core/plan/layout.h"
#include "core/record/recorder.h"
#include "net/member.h"

#include <pthread.h>
#include <string.h>

struct team {
    /* Fixed at the start. */
    struct loop *loop;
    const struct config *config;
    gyre_comm *handle; /* the application's, until team_close_handle */
    uint64_t serial;   /* unique in the process */
    int rank, size;    /* of a part: its parent's, until team_renumber */
    char name[TEAM_NAME_BYTES];
    struct recorder *recorder;
    struct gpu *gpu;                            /* or NULL */
    struct gpu_signals *signals;                /* its own */
    void (*on_failure)(struct loop_task *task); /* runs once, as `failure`, and owns a hold */
    void (*free)(struct team *team);            /* on any thread */

    /* Fixed before the status becomes GYRE_OK. */
    struct member *members;
    struct layout layout;
    struct gpu_geometry geometry;
    bool crowded;    /* this host has more of the ranks than cores for them */
    bool spare_core; /* it has two cores for each */

    /* Shared. */
    atomic_size_t holds;
    _Atomic gyre_status status; /* GYRE_PENDING, then GYRE_OK, then the cause's */
    atomic_bool opened;         /* the status has been GYRE_OK */
    pthread_mutex_t lock;       /* for changing the status */
    struct error cause;         /* fixed once the status is a failure */
    bool left_cleanly;          /* likewise: the cause is this rank's own team_leave */
    struct loop_task failure;
    atomic_int *leavers; /* by rank: whose destroy made it leave; usually its own */

    /* The loop's. */
    struct wire **wires; /* by rank; NULL before and after a peer is connected */
};

/* Everything here is for any thread. */

static inline void team_hold(struct team *team)
{
    atomic_fetch_add(&team->holds, 1);
}

static inline void team_drop(struct team *team)
{
    if (atomic_fetch_sub(&team->holds, 1) == 1)
        team->free(team);
}

static inline bool team_has_failed(const struct team *team)
{
    return atomic_load(&team->status) > GYRE_PENDING;
}

/* Random, and the same on all ranks. For a team that has opened. */
static inline uint64_t team_token(const struct team *team)
{
    uint64_t token;
    memcpy(&token, team->members[0].door, sizeof token);
    return token;
}

/* The status, counting a kernel's verdict that the loop has yet to see. Fills `error` unless it is
 * GYRE_OK. Lock-free. */
gyre_status team_status(const struct team *team, struct error *error);

/* Fills `error` and returns true if a kernel has given up. */
bool team_gpu_gave_up(const struct team *team, struct error *error);

/* At the end of its destruction, and again before it is freed. */
void team_close_handle(struct team *team);

/* The loop's thread, before the team is open. */
void team_renumber(struct team *team, int rank, int size);

/* From GYRE_PENDING to GYRE_OK, unless it has failed. */
bool team_open(struct team *team);

/* The first cause wins: it releases the kernels, and the loop then tells the peers. */
void team_fail(struct team *team, const struct error *cause);
/* These add the communicator's name to the text. */
void team_blame(struct team *team, gyre_status status, int peer, const char *format, ...)
    PRINTF_LIKE(4, 5);
void team_blame_self(struct team *team, gyre_status status, const char *what);
void team_abort(struct team *team, const char *reason); /* the application's words, or "" */
void team_fail_mismatch(struct team *team, const struct record *ours, int peer,
                        const struct record *theirs);

/* Like team_fail, but the peers of a working team see a clean end. */
void team_leave(struct team *team);

/* Explanations that host and GPU operations share. */
gyre_status team_explain_timeout(const struct team *team, const struct record *record, int peer,
                                 struct error *error);
gyre_status team_explain_departure(const struct team *team, const struct record *record, int peer,
                                   struct error *error);
gyre_status team_explain_length(const struct team *team, const struct record *record, int peer,
                                size_t sent, size_t expected, struct error *error);
gyre_status team_explain_truncation(const struct team *team, int peer, size_t length, size_t room,
                                    struct error *error);

/* As member_describe and member_number. Before the team is open, for the loop's thread only. */
struct phrase team_who(const struct team *team, int rank);
struct phrase team_number(const struct team *team, int rank);
