/* What an ncclComm_t stands for. A watchdog may abort a communicator while another thread is in a
 * call on it, so every call holds its communicator, and whoever drops the last hold frees it. */
#pragma once

#include "nccl/error.h"
#include "nccl/handle.h"

#include <stdatomic.h>

enum {
    NAME_BYTES = 64
};

/* Bits, so that a call can name the phases that it accepts. */
enum phase {
    FORMING = 1 << 0,
    UNFORMED = 1 << 1, /* its creation failed */
    WORKING = 1 << 2,  /* unless `core` has failed since */
    FINALIZED = 1 << 3,
    REVOKED = 1 << 4,
    DEPARTED = 1 << 5, /* the process is exiting */

    FORMED = WORKING | FINALIZED | REVOKED,
    ANY_PHASE = FORMING | UNFORMED | FORMED | DEPARTED
};

struct comm {
    /* Fixed at the start. */
    struct handle handle;
    int device;
    void *context;
    bool blocking;
    int max_blocks; /* from its config; 0 for no limit */
    char name[NAME_BYTES];

    /* Fixed when it leaves FORMING. */
    gyre_comm *core;
    int rank, size;
    uint64_t hash; /* the same on all ranks */

    /* Shared. */
    _Atomic enum phase phase;
    atomic_int formations; /* the set-up calls on it that are under way */
    atomic_uint splits;    /* so far */
    atomic_bool explained; /* its failure has been reported */
    atomic_bool ended;     /* destroyed or aborted: its holders stop waiting */

    /* Under the lock. */
    int holds;
    struct failure failure; /* if UNFORMED; or of the last set-up call that nobody waited for */
    struct handle_table registrations, scalings;
};

struct registration {
    struct handle handle;
    void *buffer;
    gyre_region *region;
};

/* A sum whose inputs are multiplied first. */
struct scaling {
    struct handle handle; /* its value is the ncclRedOp_t */
    ncclDataType_t dtype;
    double factor;
    const void *factor_on_gpu; /* or NULL */
};

/* Makes one that is FORMING and held, on the device of `parent` or, if that is NULL, the caller's.
 * Without a `config` it is like `parent`. */
ncclResult_t comm_open(const char *function, const struct comm *parent, const ncclConfig_t *config,
                       struct comm **opened);

/* Takes any value, and fails unless it names a communicator in one of `phases`. */
ncclResult_t comm_hold(const char *function, ncclComm_t handle, enum phase phases,
                       struct comm **held);

/* The same for any phase, but it gives NULL and reports nothing. */
struct comm *comm_try_hold(ncclComm_t handle);
void comm_drop(struct comm *comm);

/* For a holder: reports `failure`, unless that is a success. */
ncclResult_t comm_report_failure(const struct comm *comm);

/* Ends FORMING, or a formation of `parent`, and drops the hold. Either may be NULL. */
void comm_settle(struct comm *comm, enum phase phase, struct comm *parent);

/* For a holder: moves on to FINALIZED or REVOKED, unless another thread was first. */
bool comm_stop_working(struct comm *comm, enum phase next);

/* For a holder, of one that has formed: stops its operations, on every rank. */
void comm_revoke(struct comm *comm);

/* For a holder: no call finds the communicator from now on. */
void comm_end(struct comm *comm);

/* Ends the communicator without waiting for its operations. */
ncclResult_t comm_abort(const char *function, ncclComm_t handle);
