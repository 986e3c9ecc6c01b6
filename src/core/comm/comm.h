/* The communicator. Its life is split by phase, a file each:
 *
 *   create.c         the application's call
 *   join.c           finding the meeting, to get the member table
 *   grow.c           the same, for the ranks of a communicator that takes in newcomers
 *   split.c          or getting the table from a parent
 *   shrink/shrink.c  or from the consensus of a parent's survivors
 *   connect.c        connecting to every member, by the best path
 *   paths/vote.c     proving the paths that the ranks share, and voting on them
 *   peers.c          a working communicator: frames, heartbeats, departures
 *   setup_call.c     what alloc.c and suspend.c share
 *   alloc.c          memory that the ranks map together
 *   suspend.c        giving the GPU's scratch up for a while
 *   diag/status.c    telling what it is doing
 *   tracing.c        its place in a trace
 *   destroy.c        failure, destruction and freeing
 *
 * From the table on, the phases need nothing but the members. */
#pragma once

#include "core/coll/coll_queue.h"
#include "core/coll/stall.h"
#include "core/comm/paths/state.h"
#include "core/comm/runtime.h"
#include "core/comm/shrink/consensus.h"
#include "core/comm/tracing.h"
#include "core/device/completion.h"
#include "core/msg/requests.h"
#include "core/op/app_work.h"
#include "core/op/comm_watch.h"
#include "core/rma/put_get.h"
#include "net/bootstrap/root.h"
#include "net/bootstrap/root_address.h"
#include "net/liveness.h"

enum phase {
    PHASE_JOINING,
    PHASE_CONNECTING,
    PHASE_AGREEING,
    PHASE_WORKING,
    PHASE_FAILING, /* wires are closing, or an errand is out */
    PHASE_FAILED,  /* requests complete with the cause */
    PHASE_CLOSED   /* the loop is done with it */
};

struct peer {
    gyre_comm *comm;
    int rank;
    const struct transport *transport; /* NULL until connected; fixed once the team is open */
    char refusal[200];                 /* why not shared memory */
    enum refusal refusal_code;
    struct rdma_pair rdma;
    struct dial dial;
    uint64_t votes;
    uint64_t subjects[2];     /* of its last votes, by parity */
    struct shared_mem region; /* between the loop's import and the errand's mapping */
    struct liveness liveness;
    struct wire *closing_wire; /* that is delivering this rank's goodbye */
    bool departed;
    bool loss_logged; /* its process's, for this communicator or another */
};

struct attempt {
    gyre_comm *comm;
    struct dial dial;
};

struct join {
    int incumbents;                   /* how many ranks its parent has, if that grows */
    struct bootstrap_root *bootstrap; /* if this rank hosts it */
    struct error cannot_host;
    struct attempt attempts[ADDRESS_LIST_LIMIT]; /* one for each way */
    struct address reached;                      /* the way that won */
    struct wire *wire;
    struct loop_timer retry; /* for the next way, the next round or the next heartbeat */
    struct liveness liveness;
    uint64_t pause, looked_up;
    size_t way;
    bool any_silent;
    struct error obstacle; /* the last reason for not being at the meeting */
    uint8_t *table;
    size_t table_bytes;
    int assigned_rank; /* this rank's place in it */
};

/* What a part, or a communicator that grows, needs until it has its own wires. */
struct split {
    gyre_comm *parent; /* held; NULL from then on */
    struct list node;  /* in the parent's `parts` */
    int color;
    uint8_t *entries; /* by the parent's rank */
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
    bool renumbered;       /* its rank is not known before the table */
    bool formed_elsewhere; /* it failed before it formed here, but a shrink has handed it out */
    int full_size;         /* of its latest ancestor that was not shrunk */
    char full_name[COMM_NAME_BYTES]; /* likewise */
    uint64_t fingerprint;
    uint64_t resume_point[GYRE_GPU + 1];
    struct peer *peers;
    struct member terms;      /* the least of all members' liveness and scratch */
    struct error gpu_refusal; /* GYRE_OK if GPU operations work */
    struct lineage lineage;

    /* The loop's. */
    struct list listed; /* in the runtime */
    enum phase phase;
    struct member self;
    struct root_address root_address; /* where it, or its nearest ancestor, was bootstrapped */
    struct matcher matcher;
    struct join join;
    struct split split;
    struct list parts;     /* that are forming */
    struct shrink *shrink; /* that is forming this one */
    struct consensus consensus;
    struct stall_watchdog stall_watchdog;
    struct agreement agreement;
    struct rdma rdma;
    struct app_work app_work;
    bool app_work_out;
    struct error outcome; /* of a lookup, a dial or a stage; the errand's while that is out */
    struct endpoint tcp_endpoint, shm_endpoint;
    int next_to_dial, dialling, connected;
    int open_wires; /* that have yet to let go of their buffers */
    uint64_t deadline;
    struct loop_timer deadline_timer, blame_timer, tick, closing_timer;
    struct loop_task starting, destroying, closing;
    bool destroyed;

    /* What gyre_comm_destroy sleeps on. */
    _Atomic uint32_t leaving; /* it has been called, and wires are open */
    _Atomic uint32_t closed;
};

/* ---- For an application's thread. The arguments are valid, and the spec complete. ---- */

gyre_status comm_create(struct runtime *runtime, const gyre_comm_spec *spec, gyre_comm **created,
                        const gyre_opts *opts, struct error *error);
gyre_status comm_split(gyre_comm *parent, int color, int key, const char *name, gyre_comm **created,
                       const gyre_opts *opts, struct error *error);
gyre_status comm_grow(gyre_comm *parent, const gyre_comm_spec *spec, gyre_comm **created,
                      const gyre_opts *opts, struct error *error);
gyre_status comm_shrink(gyre_comm *parent, const gyre_shrink_spec *spec, gyre_comm **created,
                        const gyre_opts *opts, struct error *error);
gyre_status comm_alloc(gyre_comm *comm, size_t bytes, void **result, const gyre_opts *opts,
                       struct error *error);
gyre_status comm_set_suspended(gyre_comm *comm, bool suspends, const gyre_opts *opts,
                               struct error *error);

/* The first and the last step of those two; in between they fill in `setup`. */
gyre_status setup_call_claim(gyre_comm *comm, struct error *error);
gyre_status setup_call_run(gyre_comm *comm, enum setup_name name,
                           const struct stage_range *stage_range, const gyre_opts *opts,
                           struct error *error);

/* The others' steps: make a communicator, on `parent`'s GPU if there is a parent; give it its
 * request; and, once it has started, wait if that is `stack`. */
gyre_comm *comm_allocate(struct runtime *runtime, const gyre_comm_spec *spec,
                         const gyre_comm *parent, struct error *error);
gyre_request *comm_accept(gyre_comm *comm, gyre_request *stack, gyre_comm **created,
                          const gyre_opts *opts, struct error *error);
/* The last two steps, for one that starts at a meeting. Takes over `comm`. */
gyre_status comm_begin_bootstrap(gyre_comm *comm, const gyre_comm_spec *spec, gyre_comm **created,
                                 const gyre_opts *opts, struct error *error);
gyre_status comm_await(gyre_comm *comm, gyre_request *stack, gyre_comm **created,
                       struct error *error);

/* Any thread. */
void comm_destroy(gyre_comm *comm);

/* An application's thread, before the process ends: waits until the goodbyes of all destroyed
 * communicators have been delivered, or their peers count as dead. */
void comm_await_goodbyes(void);

/* ---- Between the phases, on the loop's thread ---- */

void comm_count_in(gyre_comm *comm); /* any thread: somebody will destroy it */
void comm_start_polling(gyre_comm *comm);
void comm_start_deadline(gyre_comm *comm);
bool comm_is_lagging(const void *context, int rank); /* whether a set-up call waits for it */

void join_start(gyre_comm *comm);
void join_on_deadline(gyre_comm *comm);
void join_stop(gyre_comm *comm, const struct error *error); /* NULL after success */

/* A communicator leaves its parent when it has its wires, or fails. Until then it fails with it. */
void split_follow_parent(gyre_comm *comm);
void split_leave_parent(gyre_comm *comm);
void split_fail_parts(gyre_comm *parent);

/* For the communicator that a shrink is forming: it has formed, or with `error` it has failed. */
void shrink_on_settled(struct shrink *shrink, const struct error *error);
void shrink_end(gyre_comm *comm, const struct error *error); /* at its last wire, or failure */

/* Opens this rank's endpoints, and completes `self`. `bind_to` may have port 0. */
gyre_status mesh_open_endpoints(gyre_comm *comm, const struct address *bind_to,
                                struct error *error);
void mesh_start(gyre_comm *comm); /* once team.members is set */
void mesh_stop(gyre_comm *comm);
/* Whether a peer that has no wire would get one at once if it lived, however large the job is. */
bool mesh_expects(const struct peer *peer);

/* With the last objection, if any; `what` is such as "suspend". The second only frees its place. */
void setup_call_finish(gyre_comm *comm, const struct error *vote_error, const char *what);
void setup_call_abandon(gyre_comm *comm);

void peers_adopt(struct peer *peer, struct wire *wire);
void peers_move(struct peer *peer, struct link *link); /* the peer does the same */
void peers_on_spare_closed(void *context); /* what counted among `open_wires`, but for no peer */
void peers_connect_self(struct comm_state *cstate, int rank);
void peers_start_ticking(gyre_comm *comm);
struct phrase peers_describe_silence(uint64_t liveness);
void peers_part(gyre_comm *comm);
uint64_t peers_timeout(const gyre_comm *comm); /* with a silent peer; any thread, once open */

/* Sends an errand. `then` must begin with comm_app_work_returned, and stop if that gives NULL. */
void comm_send_app_work(gyre_comm *comm, void (*run)(struct app_work *),
                        void (*then)(struct loop_task *));
gyre_comm *comm_app_work_returned(struct loop_task *task);

void comm_on_connected(gyre_comm *comm);
void comm_on_formed(gyre_comm *comm);

/* Ends the set-up call that is under way. */
void comm_settle(gyre_comm *comm, const struct error *error);

/* Fails the team with an error that this rank found in a creation or an allocation. */
void comm_fail_setup(gyre_comm *comm, const struct error *error);

void end_on_failure(struct loop_task *task);
void end_if_quiet(gyre_comm *comm);
void end_extend_goodbyes(uint64_t timeout); /* threads wait for them that much longer from now */
void end_free(struct comm_state *cstate);
