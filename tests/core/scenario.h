/* A job for the simulated world. Every process creates a communicator, watches it, and runs the
 * same program at its own pace, while faults strike. */
#pragma once

#include "payload.h"

#include "base/error.h"

enum {
    SCENARIO_MAX_OPERATIONS = 8,
    SCENARIO_MAX_FAULTS = 4,
    WHOEVER = -1 /* as a victim: the process at which the fault's moment came */
};

enum harm {
    HARM_KILL,    /* its connections close */
    HARM_STOP,    /* they stay open */
    HARM_CUT,     /* it and its `company` cannot reach the rest */
    HARM_LINK,    /* its links to its `company` are cut, and no others */
    HARM_BUSY,    /* its application does nothing, while its loop goes on */
    HARM_ABORT,   /* and when it shrinks it excludes its `company` */
    HARM_CANCEL,  /* whatever it waits for */
    HARM_HURRY,   /* its next shrink has a time-out of `duration` */
    HARM_LEAVE,   /* it destroys all that it has */
    HARM_DISMISS, /* all shrink a communicator that works, to be rid of it */
    HARMS
};

/* What a fault waits for, once the one before it has struck. It also strikes if the job comes to
 * rest first. */
enum moment {
    AT_ONCE,
    AT_FORMED, /* a process has got a communicator */
    AT_SHRINK, /* a process has called that */
    AT_DECISION,
    AT_GROW,
    AT_VOTE,  /* a process has all its wires to a new communicator */
    AT_GROWN, /* a process has got a communicator that has grown */
    AT_REST,  /* nothing but that */
    MOMENTS
};

/* How a link is cut. */
enum manner {
    DROPS_BOTH_WAYS,
    DROPS_OUTWARD, /* only what the victim sends is lost */
    DROPS_INWARD,
    HAS_NO_ROUTE, /* as both ways, but a call fails at once */
    REJECTS,      /* likewise, and as if nobody were listening */
    MANNERS
};

/* A stop or a cut is brief if it lasts no longer than scenario_longest_brief. */
struct fault {
    enum harm harm;
    enum moment moment;
    uint64_t steps; /* of the world, after the moment */
    int victim;     /* a process; the first ones are the first communicator's ranks */
    uint32_t company;
    uint64_t duration; /* of a stop, a cut or a busy spell; may be NEVER for the first two */
    enum manner manner;
    int flaps;        /* how often a stop or a cut comes back, */
    uint64_t respite; /* each time after this long */
};

struct scenario {
    uint64_t seed; /* for the data, the applications' whims, and every delay */
    bool verbose;  /* prints the trace */
    int size;
    int host_of[MAX_MEMBERS];
    int mesh_ranks; /* in place of MESH_RANKS, so that a small job acts as a large one; or 0 */
    size_t scratch_bytes;
    uint64_t liveness_ms;
    uint64_t deadline_ms; /* of each operation, or 0; a rank that one blames is then excluded */
    int operation_count;
    struct operation operations[SCENARIO_MAX_OPERATIONS];
    int fault_count;
    struct fault faults[SCENARIO_MAX_FAULTS];

    /* After a failure an application shrinks and resumes, and it stays until the job is at rest.
     * Otherwise it leaves then, or as soon as it is through. */
    bool recovers;
    bool grows;       /* back to full size, once through */
    bool last_resort; /* where there is no quorum, it tries again with a quorum of 1 */
};

struct verdict {
    char complaint[2 * ERROR_TEXT_BYTES]; /* the first broken promise, or "" */
    uint64_t trace, duration, steps;
    int successes, failures; /* of set-up calls and operations */
    int shrinks, growths;    /* communicators that came of those */
    int stillborn;           /* shrinks that gave one which had formed only elsewhere */
    int refusals;            /* shrinks that ended in an exclusion, or for lack of a quorum */
    int final_size;          /* where the survivors were bound to end up together; else 0 */
    uint32_t survivors;      /* the processes that work on in the end */
    int ridden_out;          /* brief faults that were not allowed to harm anybody */
    int links_cut;           /* in a job that was bound to recover */
};

/* The time by which a scenario measures: the liveness period, if it has one. */
uint64_t scenario_period(const struct scenario *scenario);

/* With the time that lost bytes take to come again, this is three quarters of the period. */
uint64_t scenario_longest_brief(const struct scenario *scenario);

struct scenario scenario_draw(uint64_t seed);
struct scenario scenario_draw_sparse(uint64_t seed); /* one whose ranks are not all neighbours */

/* judge.c and generation.c say what is required. */
struct verdict scenario_run(const struct scenario *scenario);
