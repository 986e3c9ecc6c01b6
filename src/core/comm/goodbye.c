#include "core/comm/goodbye.h"

#include "base/fork.h"
#include "base/wait.h"
#include "core/comm/heartbeat.h"

static RESET_AT_FORK _Atomic uint32_t leaving; /* how many communicators are */
/* The loop keeps it ahead, so a thread waits that long only if a callback holds the loop. */
static RESET_AT_FORK _Atomic uint64_t goodbye_deadline;

static void extend_deadline(uint64_t timeout)
{
    uint64_t wanted = clock_after(clock_now(), timeout), seen = atomic_load(&goodbye_deadline);
    while (seen < wanted && !atomic_compare_exchange_weak(&goodbye_deadline, &seen, wanted))
        continue;
}

void goodbye_await(gyre_comm *comm)
{
    _Atomic uint32_t *count = comm ? &comm->leaving : &leaving;
    for (uint32_t seen; (seen = atomic_load(count)) > 0 && clock_now() < goodbye_deadline;)
        word_sleep(count, seen, goodbye_deadline);
}

void goodbye_begin(gyre_comm *comm)
{
    if (!atomic_load(&comm->cstate.opened))
        return;
    extend_deadline(heartbeat_timeout(comm));
    atomic_fetch_add(&leaving, 1);
    atomic_store(&comm->leaving, 1);
}

void goodbye_finish(gyre_comm *comm)
{
    if (!atomic_exchange(&comm->leaving, 0))
        return;
    word_wake(&comm->leaving);
    atomic_fetch_sub(&leaving, 1);
    word_wake(&leaving);
}

/* A goodbye waits for a peer as long as that counts as alive. */
static void on_goodbye_tick(struct loop_timer *timer)
{
    gyre_comm *comm = container_of(timer, gyre_comm, tick);
    for_each_contact (rank, &comm->cstate) {
        struct peer *peer = &comm->peers[rank];
        if (peer->closing_wire && !heartbeat_check(peer, peer->closing_wire))
            wire_close(peer->closing_wire);
    }
    extend_deadline(heartbeat_timeout(comm));
    heartbeat_schedule(comm, on_goodbye_tick);
}

void goodbye_send(gyre_comm *comm)
{
    struct comm_state *cstate = &comm->cstate;
    bool is_leaving = comm_is_leaving(comm);
    loop_timer_stop(&comm->tick);
    if (is_leaving) {
        proxy_flush(&comm->gpu_completion.proxy);
        heartbeat_schedule(comm, on_goodbye_tick);
    }
    HEAD_WRITER(goodbye);
    write_u64(&goodbye, atomic_load(&comm->coll_queue.completed));
    write_u32(&goodbye, (uint32_t)cstate->cause.peer);
    for_each_contact (rank, cstate) {
        struct wire *wire = conn_set_closed(cstate, rank);
        if (wire && wire_link(wire)->transport == &self_transport) {
            wire_close(wire);
        } else if (wire && is_leaving) {
            comm->peers[rank].closing_wire = wire;
            wire_finish(wire, &goodbye);
        } else if (wire) {
            wire_part(wire, &cstate->cause);
        }
    }
}
