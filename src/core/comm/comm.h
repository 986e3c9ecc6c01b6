/* The communicator: what its phases share. lifecycle.c is the state machine that starts each phase.
 * A phase reports its end through `events`, or fails the communicator, and never calls another.
 *
 *   JOINING     gets the member table: from the bootstrap root (join.c, for create.c and grow.c),
 *               from a parent (split.c), or from the consensus of a parent's survivors (shrink/)
 *   CONNECTING  connects to every member, or to its neighbours (connect.c, graph.c)
 *   AGREEING    proves the paths that the ranks share, and votes on them (paths/)
 *   WORKING     routes frames (peers.c, frames.c), watches for silence (heartbeat.c) and for
 *               ranks that leave (departure.c), and runs set-up calls (setup_call.c, for alloc.c
 * and suspend.c) FAILING     tells the peers of a failure or a destruction (goodbye.c, destroy.c)
 *
 * The loop's thread, except where a field or a function says otherwise. */
#pragma once

#include "base/rank_set.h"
#include "core/coll/coll_queue.h"
#include "core/coll/stall.h"
#include "core/comm/paths/state.h"
#include "core/comm/runtime.h"
#include "core/comm/shrink/consensus.h"
#include "core/device/completion.h"
#include "core/msg/requests.h"
#include "core/op/app_work.h"
#include "core/op/comm_watch.h"
#include "core/rma/put_get.h"
#include "net/bootstrap/root_address.h"
#include "net/liveness.h"

enum phase {
    PHASE_JOINING,
    PHASE_CONNECTING,
    PHASE_AGREEING,
    PHASE_WORKING,
    PHASE_FAILING, /* wires are closing, or application-thread work is out */
    PHASE_FAILED,  /* requests complete with the cause */
    PHASE_CLOSED   /* the loop is done with it */
};

/* Zero until the rank is a contact. */
struct peer {
    gyre_comm *comm;
    int rank;
    const struct transport *transport; /* NULL until connected, and then fixed once formed */
    char refusal[200];                 /* why not shared memory */
    enum refusal refusal_code;
    struct dial dial;
    enum frame_kind latest_frame; /* which a body belongs to */
    uint64_t votes;
    uint64_t subjects[2];     /* of its last votes, by parity */
    struct shared_mem region; /* between its import and its mapping */
    struct liveness liveness;
    uint32_t pings, pongs;     /* see heartbeat.h */
    struct wire *closing_wire; /* that is delivering this rank's goodbye */
    bool departed;
    bool is_unreached; /* a call on first use has failed */
    bool is_blamed;    /* by this rank's own finding */
    bool loss_logged;  /* its process's, for this communicator or another */
};

/* What the phases report to the state machine. */
struct comm_events {
    /* This rank knows where its peers will call. `bind_to` may have port 0. Completes `self`. */
    gyre_status (*address_known)(gyre_comm *comm, const struct address *bind_to,
                                 struct error *error);
    void (*table_known)(gyre_comm *comm); /* `cstate.members` is set */
    void (*connected)(gyre_comm *comm);
    void (*peer_leaves)(const gyre_comm *comm); /* before its wire closes */
    void (*drained)(gyre_comm *comm); /* a wire has closed, or application-thread work is back */
};

/* Stands in for the application's request while a communicator forms. `error` may be NULL. */
struct comm_creator {
    void (*on_connected)(struct comm_creator *creator, const struct error *error);
    void (*on_formed)(struct comm_creator *creator, const struct error *error);
};

/* The one gyre_alloc, suspension or resumption that may be under way. */
struct setup_call {
    atomic_bool busy;
    atomic_bool suspended; /* from the call of a suspension to the end of a resumption */
    struct app_work app_work;
    uint64_t deadline;
    const struct stage_range *stage_range;
    uint64_t subject;
    gyre_region *buffer; /* these two are an allocation's */
    void **result;
    bool drained; /* a suspension's */
};

/* Of a sparse communicator; see departure.h. */
struct departures {
    bool is_known;      /* that some rank has left; then of those that are known, */
    int leaver;         /* this one */
    uint64_t completed; /* completed the fewest collectives */
    int gone_ahead;     /* how many of the next ranks round the ring have left */
    struct error unreached;
    struct loop_timer mending, blaming;
};

typedef void comm_step(gyre_comm *comm);

struct gyre_comm {
    struct comm_state cstate;
    struct coll_queue coll_queue;
    struct msg_requests msg_requests;
    struct rma rma;
    struct gpu_completion gpu_completion;
    struct watches watches;
    struct setup_call setup;
    atomic_bool shrinking; /* gyre_comm_shrink was called on it, and has yet to complete */

    /* Fixed by creation. */
    struct runtime *runtime;
    const struct comm_events *events;
    struct join *join; /* each of these three is its module's */
    struct connector *connector;
    struct lineage *lineage;
    int incumbents;        /* how many ranks its parent has, if that grows */
    bool renumbered;       /* its rank is not known before the table */
    bool formed_elsewhere; /* it failed before it formed here, but a shrink has handed it out */
    int full_size;         /* of its latest ancestor that was not shrunk */
    char full_name[COMM_NAME_BYTES]; /* likewise */
    uint64_t fingerprint;
    uint64_t resume_point[GYRE_GPU + 1];
    struct peer *peers;
    struct member terms;      /* the least of all members' liveness and scratch */
    struct error gpu_refusal; /* GYRE_OK if GPU operations work */

    /* The loop's. */
    struct list listed; /* in the runtime */
    enum phase phase;
    struct member self;
    struct root_address root_address; /* where it, or its nearest ancestor, was bootstrapped */
    struct matcher matcher;
    gyre_comm *parent;             /* of a split or a growth; held until this one is connected */
    struct list children, sibling; /* those that have this one as `parent`, and its node there */
    struct comm_creator *creator;  /* or NULL */
    struct consensus consensus;
    struct stall_watchdog stall_watchdog;
    struct departures departures;
    struct agreement agreement;
    struct paths paths;
    struct app_work app_work;
    comm_step *app_work_run, *app_work_then;
    struct error outcome; /* of a lookup, a dial or a stage; `app_work`'s while that is out */
    int open_wires;       /* that have yet to let go of their buffers */
    uint64_t deadline;
    struct loop_timer deadline_timer, tick, closing_timer;
    struct loop_task starting, destroying, closing;
    bool app_work_out, destroyed;
    bool has_grace; /* its deadline has passed */

    /* What gyre_comm_destroy sleeps on. */
    _Atomic uint32_t leaving; /* it has been called, and wires are open */
    _Atomic uint32_t closed;
};

/* Fails the communicator with an error that this rank found in a creation or a set-up call. */
void comm_fail_setup(gyre_comm *comm, const struct error *error);

/* Until it is connected, a part of a split shares its failure with its parent, so it blames the
 * parent's ranks. For any other communicator this is `rank`. */
int comm_rank_to_blame(const gyre_comm *comm, int rank);

/* Whether the pair waits for its first use to connect. Any thread, once the table is known. */
bool comm_connects_on_use(const gyre_comm *comm, int rank);

/* Whether it has ended for a destroy, its own or another rank's, and so says goodbye. */
bool comm_is_leaving(const gyre_comm *comm);

/* Derives `terms` and the layout from the member table. */
gyre_status comm_study_members(gyre_comm *comm, struct error *error);

uint64_t comm_setup_deadline(const gyre_comm *comm, const gyre_opts *opts); /* any thread */
void comm_start_deadline(gyre_comm *comm);           /* for connecting and voting */
struct rank_set comm_lagging(const gyre_comm *comm); /* the ranks that those wait for */

/* `run` runs on an application's thread, and `then` back on the loop, unless it has failed by then.
 */
void comm_send_app_work(gyre_comm *comm, comm_step *run, comm_step *then);

/* Something that counted among `open_wires` has let go of its buffers. */
void comm_on_wire_closed(void *context);
